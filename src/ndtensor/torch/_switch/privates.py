"""The private and the older names of PyTorch's that libraries really use. They exist only under the switch."""

from __future__ import annotations

import functools
import multiprocessing
import pkgutil
from typing import Any
from urllib.parse import urlparse

from ndtensor import Tensor, torch

ALIASES = {
    "torch._C.Generator": "Generator",
    "torch._C.TensorBase": "Tensor",
    "torch._C._TensorBase": "Tensor",
    "torch._dynamo.OptimizedModule": "compiler._OptimizedModule",
    "torch._dynamo.disable": "compiler.disable",
    "torch._dynamo.eval_frame.OptimizedModule": "compiler._OptimizedModule",
    "torch._dynamo.is_compiling": "compiler.is_compiling",
    "torch._dynamo.reset": "compiler.reset",
    "torch.amp.autocast_mode.autocast": "amp.autocast",
    "torch.amp.grad_scaler.GradScaler": "amp.GradScaler",
    "torch.cuda.amp.autocast_mode.autocast": "cuda.amp.autocast",
    "torch.cuda.amp.grad_scaler.GradScaler": "cuda.amp.GradScaler",
    "torch.types._device": "device",
    "torch.types._dtype": "dtype",
}
_FOREACH = "torch._foreach_"
_SPELLINGS = {"maximum": "clamp_min", "maximum_": "clamp_min_", "minimum": "clamp_max", "minimum_": "clamp_max_"}


def _for_each(name: str, *args: Any, **options: Any) -> Any:
    """A function or an in-place method, on the items of lists in turn. Any other argument serves them all."""
    count, found = max([len(x) for x in args if isinstance(x, list | tuple)]), []
    for x, *rest in zip(*[x if isinstance(x, list | tuple) else [x] * count for x in args], strict=True):
        factor = {"value": rest.pop()} if name.startswith("addc") and len(rest) == 3 else {}
        function = getattr(Tensor if name.endswith("_") else torch, name)
        found.append(function(x, *rest, **options, **factor))
    return None if name.endswith("_") else tuple(found)


def _sample_dirichlet(concentration: Tensor) -> Any:
    return pkgutil.resolve_name("ndtensor.torch.distributions:Dirichlet")(concentration).sample()


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Any:
    return torch.randn(shape, dtype=dtype, device=device)


def _progress_bar(*args: Any, **options: Any) -> Any:
    from tqdm import tqdm  # only a download of torchvision's needs it

    return tqdm(*args, **options)


_OTHERS: dict[str, Any] = {
    "torch._sample_dirichlet": _sample_dirichlet,
    "torch.distributions.utils._standard_normal": _standard_normal,
    "torch.hub.urlparse": urlparse,
    "torch.types.Number": int | float,
    "torch.utils.model_zoo.tqdm": _progress_bar,
    **{f"torch.multiprocessing.{name}": getattr(multiprocessing, name) for name in multiprocessing.__all__},
}


def look_up(path: str) -> Any:
    """It raises ``KeyError`` for any other name."""
    if path in ALIASES:
        return pkgutil.resolve_name(f"ndtensor.torch:{ALIASES[path]}")
    name = _SPELLINGS.get(name := path.removeprefix(_FOREACH), name)
    if path.startswith(_FOREACH) and hasattr(Tensor, name):
        return functools.partial(_for_each, name)
    return _OTHERS[path]
