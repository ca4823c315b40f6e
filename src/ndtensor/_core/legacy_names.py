"""The private paths that release 0.1 wrote into pickles, and where each object is now.

New pickles name public modules only, so this table does not grow, and moving a public class does not change it.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

LEGACY_NAMES = {
    "ndtensor._core.devices": {"device": "ndtensor:device"},
    "ndtensor._core.grad_mode": {
        "_Mode": "ndtensor._core.autograd.grad_mode:_Mode",
        "enable_grad": "ndtensor:enable_grad",
        "no_grad": "ndtensor:no_grad",
        "set_grad_enabled": "ndtensor:set_grad_enabled",
    },
    "ndtensor._core.operands": {"MixedDevicesError": "ndtensor:MixedDevicesError"},
    "ndtensor._core.size": {"Size": "ndtensor.torch:Size"},
    "ndtensor._interop.numpy_protocols": {
        "array_function": "ndtensor:Tensor.__array_function__",
        "array_ufunc": "ndtensor:Tensor.__array_ufunc__",
    },
    "ndtensor._methods.algebra": {"OldSVDResult": "ndtensor.return_types:OldSVDResult"},
    "ndtensor._methods.defaults": {
        "get_default_dtype": "ndtensor.torch:get_default_dtype",
        "set_default_dtype": "ndtensor.torch:set_default_dtype",
    },
    "ndtensor._methods.memory": {"TypedStorage": "ndtensor:TypedStorage"},
    "ndtensor._methods.numpy_attributes": {"Flat": "ndtensor.return_types:Flat"},
    "ndtensor._methods.reductions": {"ValuesAndIndices": "ndtensor.return_types:ValuesAndIndices"},
    "ndtensor._methods.sampling": {"Generator": "ndtensor.torch:Generator"},
    "ndtensor._methods.summaries": {
        "Histogram": "ndtensor.return_types:Histogram",
        "MinAndMax": "ndtensor.return_types:MinAndMax",
    },
    "ndtensor._methods.tracking": {"RemovableHandle": "ndtensor._methods.autograd:RemovableHandle"},
    "ndtensor._ops.activations": {"relu": "ndtensor:Tensor.relu", "sigmoid": "ndtensor:Tensor.sigmoid"},
    "ndtensor._ops.contractions": {"LstsqResult": "ndtensor.return_types:LstsqResult"},
    "ndtensor._ops.data_types": {
        "FloatInfo": "ndtensor.return_types:FloatInfo",
        "IntegerInfo": "ndtensor.return_types:IntegerInfo",
    },
    "ndtensor._ops.indexing": {"getitem": "ndtensor:Tensor.__getitem__", "setitem": "ndtensor:Tensor.__setitem__"},
    "ndtensor._ops.info": {"Info": "ndtensor.return_types:Info"},
    "ndtensor._ops.results": {
        "EigResult": "ndtensor.return_types:EigResult",
        "QRResult": "ndtensor.return_types:QRResult",
        "SVDResult": "ndtensor.return_types:SVDResult",
        "SlogdetResult": "ndtensor.return_types:SlogdetResult",
    },
    "ndtensor._ops.sampling": {"Generator": "ndtensor.random:Generator"},
    "ndtensor._ops.sets": {
        "UniqueAllResult": "ndtensor.return_types:UniqueAllResult",
        "UniqueCountsResult": "ndtensor.return_types:UniqueCountsResult",
        "UniqueInverseResult": "ndtensor.return_types:UniqueInverseResult",
    },
    "ndtensor.autograd._function": {
        "Function": "ndtensor.autograd:Function",
        "FunctionCtx": "ndtensor.autograd:FunctionCtx",
    },
    "ndtensor.backend._contract": {"Backend": "ndtensor.backend:Backend", "Event": "ndtensor.backend:Event"},
    "ndtensor.backend._draws": {"draw_on_host": "ndtensor.backend:draw_on_host"},
    "ndtensor.backend._formulas": {
        "Formula": "ndtensor.backend:Formula",
        "Output": "ndtensor.backend:Output",
        "Step": "ndtensor.backend:Step",
    },
    "ndtensor.backend._registry": {
        "backend_names": "ndtensor.backend:backend_names",
        "get_backend": "ndtensor.backend:get_backend",
        "one_thread": "ndtensor.backend:one_thread",
    },
    "ndtensor.backend._scalars": {"with_scalars": "ndtensor.backend:with_scalars"},
    "ndtensor.backend._selection": {"Selection": "ndtensor.backend:Selection", "select": "ndtensor.backend:select"},
    "ndtensor.backend._sliding": {"Slide": "ndtensor.backend:Slide"},
    "ndtensor.backend._standard": {"StandardBackend": "ndtensor.backend:StandardBackend"},
    "ndtensor.backend._windows": {
        "Buffer": "ndtensor.backend:Buffer",
        "Window": "ndtensor.backend:Window",
        "WindowBackend": "ndtensor.backend:WindowBackend",
    },
    "ndtensor.serialization._sparse": {"SparseTensor": "ndtensor.serialization:SparseTensor"},
    "ndtensor.testing._contract": {"BackendContract": "ndtensor.testing:BackendContract"},
    "ndtensor.torch._algebra": {"_PLU": "ndtensor.torch.return_types:linalg_lu"},
    "ndtensor.torch._backends": {"_Absent": "ndtensor.torch.backends:_Absent"},
    "ndtensor.torch._linalg": {
        "_LeastSquares": "ndtensor.torch.return_types:linalg_lstsq",
        "_PackedLU": "ndtensor.torch.return_types:linalg_lu_factor",
    },
    "ndtensor.torch.nn._layers.hooks": {"RemovableHandle": "ndtensor.torch.nn.modules.module:_RemovableHandle"},
    "ndtensor.torch.nn._layers.placement": {"StrayLayerError": "ndtensor.torch.nn.modules.module:_StrayLayerError"},
    "ndtensor.torch.nn._layers.state": {"_IncompatibleKeys": "ndtensor.torch.nn.modules.module:_IncompatibleKeys"},
    "ndtensor.torch.utils.data._worker": {"WorkerInfo": "ndtensor.torch.utils.data.dataloader:_WorkerInfo"},
}

# These packages load on first use, so their modules cannot be patched on import. Each must keep its listed names.
_LAZY = ("ndtensor.testing.", "ndtensor.torch.")


def current_name(module: str, name: str) -> str | None:
    """The dotted path that a pickle would give today, if this is a legacy one."""
    path = LEGACY_NAMES.get(module, {}).get(name)
    return path and path.replace(":", ".")


def _resolve(module: str, name: str) -> Any:
    if name not in LEGACY_NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, qualname = LEGACY_NAMES[module][name].partition(":")
    return functools.reduce(getattr, qualname.split("."), importlib.import_module(home))


def install_legacy_names() -> None:
    """Let any unpickler find the legacy names. A module that is gone gets an empty one in ``sys.modules``."""
    for path, names in LEGACY_NAMES.items():
        if not path.startswith(_LAZY):
            if path not in sys.modules:
                sys.modules[path] = ModuleType(path)
            namespace = vars(sys.modules[path])
            if not names.keys() <= namespace.keys():  # only then, since it slows the module's attribute lookups
                namespace["__getattr__"] = functools.partial(_resolve, path)
