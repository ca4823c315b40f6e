"""What the names in a pickle stand for, beyond the built-in ones.

``register_torch`` is the private hook through which ``ndtensor.torch`` takes part in ``save`` and ``load``.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

PARAMETER = "torch.nn.parameter.Parameter"
SIZE = "torch.Size"

STORAGE_CLASSES = {
    "float64": "DoubleStorage", "float32": "FloatStorage", "float16": "HalfStorage", "bfloat16": "BFloat16Storage",
    "complex64": "ComplexFloatStorage", "complex128": "ComplexDoubleStorage", "int64": "LongStorage",
    "int32": "IntStorage", "int16": "ShortStorage", "int8": "CharStorage", "uint8": "ByteStorage",
    "bool": "BoolStorage",
}  # fmt: skip
DTYPE_NAMES = (*STORAGE_CLASSES, "uint16", "uint32", "uint64")

torch_objects: dict[str, Any] = {}
torch_names: dict[int, str] = {}


def register_torch(objects: Mapping[str, Any], *, save: bool = True) -> None:
    """Let our objects stand for PyTorch's, given by full name: ``{"torch.nn.modules.linear.Linear": Linear}``.

    A file that names one gets ours, under ``weights_only=False`` or once ours has gone through ``add_safe_globals``.
    Instances are made as pickle makes them, so ``__setstate__`` gets PyTorch's attributes. With ``save``, ours is
    written under PyTorch's name (the first, if it has several); without, under its own.

    Two names need no permission. ``torch.nn.parameter.Parameter`` is a subclass of ``Tensor`` that is called as
    ``cls(tensor, requires_grad)`` for each saved parameter, and whose instances are saved as parameters.
    ``torch.Size`` is a subclass of ``tuple``. Until they are registered, a file gives plain tensors and tuples.

    ``ndtensor.torch.serialization`` calls this, and ``meet_torch`` imports that module when it may matter.
    """
    torch_objects.update(objects)
    for name, obj in objects.items():
        if save or name in (PARAMETER, SIZE):
            torch_names.setdefault(id(obj), name)


def meet_torch(*, needed: bool = False) -> None:
    """Have ``ndtensor.torch`` register its names, if a file needs them or the program uses its layers."""
    if needed or "ndtensor.torch.nn" in sys.modules:
        importlib.import_module("ndtensor.torch.serialization")


_added: dict[str, Any] = {}
_scoped: ContextVar[tuple[dict[str, Any], ...]] = ContextVar("ndtensor.safe_globals", default=())


def _by_name(caller: str, entries: Iterable[Any]) -> dict[str, Any]:
    if isinstance(entries, str | type) or not isinstance(entries, Iterable):
        raise TypeError(f"{caller}: takes a list of classes or functions, got {entries!r}")
    found = {}
    for entry in entries:
        if isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], str):
            found[entry[1]] = entry[0]
        elif hasattr(entry, "__qualname__") and hasattr(entry, "__module__"):
            found[f"{entry.__module__}.{entry.__qualname__}"] = entry
        else:
            raise TypeError(f"{caller}: expected a class, a function or a pair (object, 'module.name'), got {entry!r}")
    return found


def allowed() -> dict[str, Any]:
    """What the user has allowed, under every name that a file may give it."""
    found = {name: obj for each in (_added, *_scoped.get()) for name, obj in each.items()}
    known = set(map(id, found.values()))
    return {name: obj for name, obj in torch_objects.items() if id(obj) in known} | found


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let ``load`` call these classes and functions with whatever arguments a file gives.

    An entry may be a pair ``(object, "module.name")``, for a file that knows the object under another name.
    """
    _added.update(_by_name("add_safe_globals", safe_globals))


def get_safe_globals() -> list[Any]:
    """The classes and functions that have been allowed."""
    return list({id(obj): obj for obj in allowed().values()}.values())


def clear_safe_globals() -> None:
    """Undo every ``add_safe_globals``."""
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """``add_safe_globals`` for the length of a ``with`` block, in this thread or task alone."""
    token = _scoped.set((*_scoped.get(), _by_name("safe_globals", safe_globals)))
    try:
        yield
    finally:
        _scoped.reset(token)
