"""Where the stored values of a matrix lie. That is not differentiable, so it is worked out on the host."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndtensor._core.convert import from_host
from ndtensor._core.devices import Place
from ndtensor._core.dispatch.modes import active
from ndtensor._core.memory.regions import read, write
from ndtensor._core.tensor import Tensor

Indices: TypeAlias = np.ndarray[Any, Any]


def is_scipy_sparse(x: object) -> bool:
    sparse: Any = sys.modules.get("scipy.sparse")  # whose `issparse` may be ours
    return hasattr(sparse, "spmatrix") and isinstance(x, (sparse.sparray, sparse.spmatrix))


def picked(values: Tensor, indices: Indices | None) -> Tensor:
    """The rows of ``values`` at ``indices``, or all of them."""
    return values if indices is None else read(values, (from_host(indices, values._kind.place),), True)


def summed(values: Tensor, indices: Indices, count: int) -> Tensor:
    """``count`` rows, to which those of ``values`` are added at ``indices``."""
    out = values.new_zeros((count, *values.shape[1:]))
    write(out, (from_host(indices, values._kind.place),), True, values, accumulate=True)
    return out


def _ascends(indices: Indices) -> bool:
    return bool((indices[1:] >= indices[:-1]).all())


class Compressed(NamedTuple):
    """The CSR or CSC form. ``order`` sorts the values for it, unless they are sorted."""

    indices: Indices
    starts: Indices
    by_columns: bool
    order: Indices | None = None


class Pattern:
    """The row and the column of each value, in any order and with repeats. Its arrays are never changed."""

    def __init__(self, shape: tuple[int, ...], coords: tuple[Indices, Indices] | Compressed) -> None:
        self.shape = shape
        self._copies: dict[Place, tuple[Tensor, Tensor]] = {}
        if isinstance(coords, Compressed):
            self.compressed = coords
        else:
            self.coords = coords[0].astype(np.int64, copy=False), coords[1].astype(np.int64, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.shape, self.coords)

    @cached_property
    def coords(self) -> tuple[Indices, Indices]:
        indices, starts, by_columns, _ = self.compressed
        major, minor = np.repeat(np.arange(len(starts) - 1), np.diff(starts)), indices.astype(np.int64)
        return (minor, major) if by_columns else (major, minor)

    def along(self, by_columns: bool) -> Compressed:
        major, minor = self.coords[::-1] if by_columns else self.coords
        order = None if _ascends(major) else np.argsort(major, kind="stable")
        narrow = np.int32 if max(*self.shape, len(major)) < 2**31 else np.int64
        starts = np.zeros(self.shape[by_columns] + 1, narrow)
        np.cumsum(np.bincount(major, minlength=self.shape[by_columns]), out=starts[1:])
        return Compressed((minor if order is None else minor[order]).astype(narrow), starts, by_columns, order)

    @cached_property
    def compressed(self) -> Compressed:
        return self.along(_ascends(self.coords[1]) and not _ascends(self.coords[0]))

    @cached_property
    def T(self) -> Pattern:
        out, known = object.__new__(Pattern), vars(self)
        out.shape, out._copies = self.shape[::-1], {}
        if "coords" in known:
            out.coords = self.coords[::-1]
        if "compressed" in known:
            out.compressed = self.compressed._replace(by_columns=not self.compressed.by_columns)
        return out

    @cached_property
    def keys(self) -> Indices:
        """The position of each value in the flattened dense matrix."""
        if self.shape[0] * self.shape[1] >= 2**63:
            raise ValueError(f"sparse: the shape {self.shape} has more elements than an int64 can count")
        return np.asarray(self.coords[0] * self.shape[1] + self.coords[1])

    @cached_property
    def _merged(self) -> tuple[Pattern, Indices] | None:
        keys = self.keys
        if (keys[1:] > keys[:-1]).all():
            return None
        order = np.argsort(keys, kind="stable")  # nearly linear for a few sorted runs
        is_first = np.diff(keys[order], prepend=-1) != 0
        targets, firsts = np.empty_like(order), order[is_first]
        targets[order] = np.cumsum(is_first) - 1
        return Pattern(self.shape, (self.coords[0][firsts], self.coords[1][firsts])), targets

    def coalesced(self, values: Tensor) -> tuple[Tensor, Pattern]:
        """The entries by rows and then by columns, with those at one position added up. Zeros stay."""
        if self._merged is None:
            return values, self
        pattern, targets = self._merged
        return summed(values, targets, len(pattern.coords[0])), pattern

    def compressed_on(self, place: Place) -> tuple[Tensor, Tensor]:
        """The indices and the starts. A GPU is sent them only once."""
        found = None if active else self._copies.get(place)
        if found is None:
            found = from_host(self.compressed.indices, place), from_host(self.compressed.starts, place)
            if not (active or place.is_cpu):
                self._copies[place] = found
        return found


def of_scipy(matrix: Any, copy: bool = True) -> tuple[np.ndarray[Any, Any], Pattern]:
    """The stored values and the pattern of SciPy's matrix. It changes its arrays in place, hence the ``copy``."""
    if matrix.ndim != 2:
        raise ValueError(f"sparse: needs a matrix, got shape {matrix.shape}")
    if matrix.format in ("csr", "csc"):
        values, indices, starts = (np.array(x, copy=copy or None) for x in (matrix.data, matrix.indices, matrix.indptr))
        return values[: starts[-1]], Pattern(
            matrix.shape, Compressed(indices[: starts[-1]], starts, matrix.format == "csc")
        )
    matrix = matrix.tocoo(copy=copy)
    return matrix.data, Pattern(matrix.shape, matrix.coords)


def to_scipy(values: np.ndarray[Any, Any], pattern: Pattern) -> Any:
    """A CSR or CSC array with memory of its own."""
    from scipy import sparse  # slow to import

    indices, starts, by_columns, order = pattern.compressed
    parts = values if order is None else values[order], indices, starts
    return (sparse.csc_array if by_columns else sparse.csr_array)(parts, shape=pattern.shape, copy=True)
