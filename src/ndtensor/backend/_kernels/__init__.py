"""The kernel table: everything that the core may ask a backend to compute.

Each row is a ``KernelSpec``. ``docs/kernels.md`` is generated from the rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ndtensor.backend._kernels.spec import AbstractArray, Fallback, KernelClass, KernelSpec

if TYPE_CHECKING:
    from ndtensor.backend._contract import Backend

__all__ = ["KERNELS", "AbstractArray", "Fallback", "KernelClass", "KernelSpec", "offers"]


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


def offers(backend: Backend, name: str) -> bool:
    """Whether a backend supplies the optional kernel ``name``, which it does by having a method of that name."""
    if hasattr(backend, KERNELS[name].method):
        return True
    if name != "convolve":
        return False
    try:  # a plugin written for 0.1 may supply this one through `kernel` or its namespace
        backend.kernel(name, np.dtype(np.float32))
    except (AttributeError, NotImplementedError):
        return False
    return True
