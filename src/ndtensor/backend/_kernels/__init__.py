"""The kernel table: everything that the core may ask a backend to compute.

Each row is a ``KernelSpec``. ``docs/kernels.md`` is generated from the rows.
"""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtensor.backend._kernels.spec import COMPARISONS, CONNECTIVES, AbstractArray, Fallback, KernelClass, KernelSpec

if TYPE_CHECKING:
    from ndtensor.backend._contract import Backend

__all__ = [
    "COMPARISONS",
    "CONNECTIVES",
    "KERNELS",
    "AbstractArray",
    "Fallback",
    "KernelClass",
    "KernelSpec",
    "class_of",
    "offers",
]


class _Table(Mapping[str, KernelSpec]):
    """The rows by name. They are built on first use, so that ``import ndtensor`` does not pay for them."""

    _rows: dict[str, KernelSpec] | None = None

    def _load(self) -> dict[str, KernelSpec]:
        from ndtensor.backend._kernels import creation, elementwise, linalg, nn, reductions, structure

        families = elementwise, reductions, structure, linalg, nn, creation
        self._rows = {spec.name: spec for family in families for spec in family.ROWS}
        return self._rows

    def __getitem__(self, name: str) -> KernelSpec:
        return (self._rows or self._load())[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows or self._load())

    def __len__(self) -> int:
        return len(self._rows or self._load())


KERNELS: Mapping[str, KernelSpec] = _Table()


def class_of(name: str) -> KernelClass | None:
    """The class of a kernel, or ``None`` for a name that a backend has made up for its own use."""
    spec = KERNELS.get(name)
    return spec.kind if spec else None


@functools.cache
def _can_take_call(cls: type, name: str) -> bool:
    """Whether a method has the signature of the optional kernel of its name. It may be a helper that is older."""
    if (attribute := inspect.getattr_static(cls, name, None)) is None or isinstance(attribute, property):
        return True
    signature = KERNELS[name].signature
    operands, options = (
        [each for each in part.split(", ") if each.isidentifier()] for part in f"{signature}, ".partition("*")[::2]
    )
    try:
        inspect.signature(getattr(cls, name)).bind(
            *["self"] * inspect.isfunction(attribute), *operands, **dict.fromkeys(options)
        )
    except TypeError:
        warnings.warn(
            f"{cls.__name__}.{name} cannot be called as the kernel {name}({signature}), so ndtensor does not use it. "
            "If it is a helper, start its name with an underscore.",
            stacklevel=1,
        )
        return False
    except ValueError:  # a built-in function with no signature
        pass
    return True


def offers(backend: Backend, name: str, dtype: np.dtype[Any] | None = None) -> bool:
    """Whether a backend supplies the optional kernel ``name``, which it does by having a method of that name.

    Release 0.1 also took ``convolve`` from ``Backend.kernel`` or the namespace, so for that one ``dtype`` can matter.
    """
    if name != "convolve":
        return hasattr(backend, name) and _can_take_call(type(backend), name)
    try:
        backend.kernel(name, np.dtype(np.float32) if dtype is None else dtype)
    except (AttributeError, NotImplementedError):
        return False
    return True
