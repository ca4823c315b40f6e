"""The names that libraries mention on import, for parts of PyTorch that are not here. They exist only under the switch.

A library may import one, subclass it, annotate with it or register with it. Any real use raises.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ndtensor.torch._switch import privates

_ONE_PROCESS, _THE_REST = "training on several processes", "the internals of mixed precision"
_OF_SCRIPTS = ("ScriptFunction", "ScriptModule", "annotations", "freeze", "load", "save", "trace", "trace_module")

ABSENT = {
    "torch._C": "PyTorch's C++ internals",
    "torch._custom_ops": "custom C++ ops",
    "torch._dynamo": "TorchDynamo; use torch.compile",
    "torch.amp.autocast_mode": _THE_REST,
    "torch.amp.grad_scaler": _THE_REST,
    "torch.ao": "quantization",
    "torch.backends.opt_einsum": "opt_einsum; einsum chooses its own order",
    "torch.backends.quantized": "quantization",
    "torch.cuda.amp.autocast_mode": _THE_REST,
    "torch.cuda.amp.grad_scaler": _THE_REST,
    "torch.distributed": _ONE_PROCESS,
    "torch.export": "export",
    "torch.fx": "symbolic tracing",
    **dict.fromkeys([f"torch.jit.{name}" for name in _OF_SCRIPTS], "TorchScript; use torch.compile"),
    "torch.library": "custom C++ ops",
    "torch.multiprocessing": "tensors in shared memory; the rest is Python's own",
    "torch.nn.SyncBatchNorm": _ONE_PROCESS,
    "torch.nn.attention": "a choice of attention kernels",
    "torch.nn.modules.batchnorm.SyncBatchNorm": _ONE_PROCESS,
    "torch.nn.parallel.DistributedDataParallel": _ONE_PROCESS,
    "torch.nn.parallel.distributed": _ONE_PROCESS,
    "torch.nn.quantized": "quantization",
    "torch.nn.utils.fusion": "the folding of batch norm",
    "torch.nn.utils.parametrize": "parametrizations",
    "torch.onnx": "ONNX export",
    "torch.ops": "custom C++ ops",
    "torch.optim.swa_utils": "weight averaging",
    "torch.profiler": "its profiler; use cProfile",
    "torch.quantization": "quantization",
    "torch.types": "PyTorch's type aliases",
    "torch.utils._pytree": "PyTorch's private pytrees",
    "torch.utils.data.DistributedSampler": _ONE_PROCESS,
    "torch.utils.data.distributed": _ONE_PROCESS,
}
"""Each name stands for all the names below it too, with what it is for."""


def _unchanged(marked: Any, *args: Any, **options: Any) -> Any:
    return marked


def _marker(*args: Any, **options: Any) -> Callable[[Any], Any]:
    return _unchanged


def _nothing(*args: Any, **options: Any) -> None:
    return None


def _load_library(path: str) -> NoReturn:
    raise OSError(f"torch.ops.load_library: {path!r} is built against PyTorch's C++ library, which ndtensor lacks")


HARMLESS: dict[str, Any] = {
    "torch._C.DispatchKeySet": lambda key: frozenset({key}),
    "torch._C._get_tracing_state": _nothing,
    "torch._C._log_api_usage_once": _nothing,
    "torch._dynamo.allow_in_graph": _unchanged,
    "torch.fx.wrap": _unchanged,
    "torch.jit._overload_method": _unchanged,
    "torch.jit._script_if_tracing": _unchanged,
    "torch.jit.script": _unchanged,  # as under PYTORCH_JIT=0
    "torch.library.register_fake": _marker,
    "torch.multiprocessing.set_sharing_strategy": _nothing,
    "torch.onnx.is_in_onnx_export": lambda: False,
    "torch.onnx.register_custom_op_symbolic": _nothing,
    "torch.onnx.symbolic_helper.parse_args": _marker,
    "torch.ops.load_library": _load_library,
}
"""Notes for a tracer or an exporter, and questions about one. None ever runs, so these mean what they do in PyTorch."""


def _purpose(path: str) -> str | None:
    while path and path not in ABSENT:
        path = path.rpartition(".")[0]
    return ABSENT.get(path)


def is_module(path: str) -> bool:
    return _purpose(path) is not None and not path.rpartition(".")[2][:1].isupper()


class Absent(type):
    """The type of a name that can only be mentioned. It is a class, so that it can be a base or an annotation."""

    _path: str

    def _refuse(cls, *args: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(
            f"{cls._path} is not offered: ndtensor stands in for PyTorch, without {_purpose(cls._path)}"
        )

    __call__ = __bool__ = __iter__ = _refuse

    def __getitem__(cls, key: object) -> Absent:
        return cls

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__") or "_path" not in vars(cls):  # a library's subclass has only its own attributes
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        return _mentioned(f"{cls._path}.{name}")


class Namespace(ModuleType):
    """An absent module, once it is imported."""

    def __getattr__(self, name: str) -> Any:
        try:
            return look_up(f"{self.__name__}.{name}")
        except KeyError:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}") from None


@functools.cache
def _mentioned(path: str) -> Any:
    with contextlib.suppress(KeyError):
        return HARMLESS[path] if path in HARMLESS else privates.look_up(path)
    if _purpose(path) is None:
        raise KeyError(path)
    module, _, name = path.rpartition(".")
    return Absent(name, (), {"_path": path, "__module__": module})


def look_up(path: str) -> Any:
    """What stands for an attribute of a module. Every module is a package, since PyTorch's may be one."""
    path = path.removeprefix("ndtensor.")
    if path.endswith(".__path__"):
        return []
    if path.endswith("__"):
        raise KeyError(path)
    return _mentioned(path)
