"""What a sparse tensor stores, in PyTorch's terms. ``tensor.py`` adds the arithmetic and SciPy's terms."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.convert import from_host
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import ElementCount, Tensor
from ndtensor._ops.sparse import algebra
from ndtensor._ops.sparse.algebra import Entries
from ndtensor._ops.sparse.pattern import Compressed, Pattern, summed

_INDEX_COUNTS = {"sparse_coo": 1, "sparse_csr": 2}


class _Indices:
    """PyTorch's method of the COO layout has the name of SciPy's attribute of the compressed ones."""

    def __init__(self, method: Callable[..., Tensor]) -> None:
        self.__wrapped__ = method

    def __get__(self, x: Stored | None, owner: type) -> Any:
        if x is None or x.format == "coo":
            return self.__wrapped__.__get__(x, owner)
        return x._index_tensor(x._entries()[1].along(x.format == "csc").indices)


class Stored(abc.ABC):  # noqa: B024 (as SciPy's classes are, so that `install` can turn their instances into these)
    """One that was made from ``parts`` reads them at each use. A result of an op has a pattern instead."""

    _own: Entries | None = None
    _by_columns = False
    _keeps_layout = False  # whether arithmetic gives this layout, as in PyTorch, or a compressed one, as in SciPy

    def __init__(
        self, layout: devices.layout, parts: Sequence[Tensor], shape: Sequence[int], *, is_coalesced: bool = False
    ) -> None:
        count = _INDEX_COUNTS.get(getattr(layout, "name", ""))
        if count is None or len(parts) != count + 1 or not all(isinstance(part, Tensor) for part in parts):
            raise ValueError("SparseTensor: needs sparse_coo with two tensors, or sparse_csr with three")
        self._layout, self._parts, self._coalesced = layout, tuple(parts), is_coalesced
        self._keeps_layout = True
        self._shape = checks.shape_of("SparseTensor", tuple(shape))
        if not self._shapes_agree() or any(part.dtype not in (dtypes.int32, dtypes.int64) for part in parts[:-1]):
            described = ", ".join(f"{part.dtype} {part.shape}" for part in parts)
            raise ValueError(f"SparseTensor: the parts ({described}) do not fit the shape {self._shape}")

    @classmethod
    def _of(cls, entries: Entries, format: str) -> Self:
        """The entries must be in the order of the format."""
        out = object.__new__(cls)
        out._own, out._shape, out._by_columns, out._coalesced = entries, entries[1].shape, format == "csc", False
        out._layout = devices.layout.sparse_csr if format == "csr" else devices.layout.sparse_coo
        return out

    @classmethod
    def _sorted(cls, entries: Entries, format: str) -> Self:
        """With the entries in order, and those at one position added up."""
        if format == "csc":
            return cls._of(algebra.transposed(algebra.coalesced(algebra.transposed(entries))), format)
        out = cls._of(algebra.coalesced(entries), format)
        out._coalesced = format == "coo"
        return out

    def _index_tensor(self, indices: np.ndarray[Any, Any]) -> Tensor:
        return from_host(np.array(indices, np.int64), self.values()._kind.place)

    @cached_property
    def _parts(self) -> tuple[Tensor, ...]:
        values, pattern = self._entries()
        if self.is_sparse:
            return self._index_tensor(np.stack(pattern.coords)), values
        indices, starts, _, _ = pattern.along(False)
        return self._index_tensor(starts), self._index_tensor(indices), values

    def _entries(self) -> Entries:
        if self._own is not None:
            return self._own
        if self.ndim != 2 or self.values().ndim != 1:
            raise ValueError(
                f"SparseTensor: arithmetic needs a matrix of scalars, but this has shape {self._shape} and values of "
                f"shape {self.values().shape}; call to_dense() first"
            )
        found = [np.array(each, np.int64) for each in self._checked_indices()]
        coords = (found[0][0], found[0][1]) if self.is_sparse else Compressed(found[1], found[0], False)
        return self.values(), Pattern(self._shape, coords)

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("_layout", "_parts", "_shape", "_coalesced")}
        return {name: x for name, x in vars(self).items() if name != "_own"} | kept

    def _shapes_agree(self) -> bool:
        first, values, shape = self._parts[0].shape, self._parts[-1].shape, self._shape
        if self.is_sparse:
            return len(first) == 2 and first[0] <= len(shape) and values == (first[1], *shape[first[0] :])
        columns = self._parts[1].shape
        batch = len(columns) - 1
        if not 0 <= batch <= len(shape) - 2 or columns[:-1] != shape[:batch]:
            return False
        return first == (*shape[:batch], shape[batch] + 1) and values == (*columns, *shape[batch + 2 :])

    def _checked_indices(self) -> list[np.ndarray[tuple[int, ...], np.dtype[np.int64]]]:
        """The index parts on the host, after a check that they lie within the shape."""
        found = [to_host(part) for part in self._parts[:-1]]
        if self.is_sparse:
            bounded = list(zip(found[0], self._shape))
        else:
            starts, columns = found
            bounded = [(columns, self._shape[columns.ndim])]
            ends_right = (starts[..., 0] == 0).all() and (starts[..., -1] == columns.shape[-1]).all()
            if not ends_right or (starts[..., 1:] < starts[..., :-1]).any():
                raise ValueError("SparseTensor: crow_indices must rise from 0 to the number of values")
        if any(index.size and not 0 <= index.min() <= index.max() < length for index, length in bounded):
            raise ValueError(f"SparseTensor: an index lies outside the shape {self._shape}")
        return found

    @property
    def layout(self) -> devices.layout:
        """``sparse_coo`` or ``sparse_csr``."""
        return self._layout

    @property
    def format(self) -> str:
        """SciPy's name for the order of the values: ``"coo"``, ``"csr"`` or ``"csc"``. CSC has the COO layout."""
        return "csc" if self._by_columns else "coo" if self.is_sparse else "csr"

    @property
    def is_sparse(self) -> bool:
        """Whether the layout is ``sparse_coo``, as in PyTorch."""
        return self._layout is devices.layout.sparse_coo

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense tensor."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes of the dense tensor."""
        return len(self._shape)

    @property
    def size(self) -> ElementCount:
        """The number of stored values, as in SciPy. ``size()`` is the shape, as in PyTorch."""
        count = ElementCount(self.values().size)
        count._shape = self._shape
        return count

    def dim(self) -> int:
        """``ndim``."""
        return len(self._shape)

    def numel(self) -> int:
        """The number of elements, stored or not."""
        return math.prod(self._shape)

    def is_floating_point(self) -> bool:
        """Whether the dtype is real floating-point."""
        return self.values().is_floating_point()

    @property
    def is_cuda(self) -> bool:
        """Whether the values are on a GPU."""
        return self.values().is_cuda

    @property
    def dtype(self) -> DType:
        """The dtype of the values."""
        return self.values().dtype

    @property
    def device(self) -> devices.device:
        """Where the values are."""
        return self.values().device

    @property
    def requires_grad(self) -> bool:
        """Whether the values require grad."""
        return self.values().requires_grad

    def _part(self, name: str, layout: str, at: int) -> Tensor:
        if self._layout.name != layout:
            raise TypeError(f"{name}: only the layout {layout} has this part, and this is {self._layout.name}")
        return self._parts[at]

    def values(self) -> Tensor:
        """The stored values."""
        return self._parts[-1] if self._own is None else self._own[0]

    @_Indices
    def indices(self) -> Tensor:
        """COO: the position of each value, with a row for each sparse axis.

        For the formats CSR and CSC this is no method, but SciPy's attribute: the column or the row of each value.
        """
        return self._part("indices", "sparse_coo", 0)

    def _indices(self) -> Tensor:
        return self._part("_indices", "sparse_coo", 0)

    def _values(self) -> Tensor:
        return self.values()

    def _nnz(self) -> int:
        return self.values().shape[0 if self.is_sparse else self._parts[1].ndim - 1]

    def crow_indices(self) -> Tensor:
        """CSR: where the values of each row start."""
        return self._part("crow_indices", "sparse_csr", 0)

    def col_indices(self) -> Tensor:
        """CSR: the column of each value."""
        return self._part("col_indices", "sparse_csr", 1)

    def is_coalesced(self) -> bool:
        """Whether the COO indices are marked as sorted and distinct."""
        return self._coalesced

    def to_dense(self) -> Tensor:
        """An ordinary tensor, through which gradients reach ``values()``. Values at the same index add up."""
        if self._own is not None:
            values, pattern = self._own
            return summed(values, pattern.keys, self._shape[0] * self._shape[1]).reshape(self._shape)
        found, values = self._checked_indices(), self.values()
        if self.is_sparse:
            axes = list(found[0])
        else:
            starts, columns = found
            counts = np.diff(starts)
            rows = np.repeat(np.arange(counts.size), counts.reshape(-1))
            axes = [*np.unravel_index(rows, counts.shape), columns.reshape(-1)]
        inner = self._shape[len(axes) :]
        flat, size = np.zeros(len(axes[0]) if axes else len(values), np.int64), 1
        for index, length in zip(axes, self._shape):
            flat, size = flat * length + index, size * length
        return summed(values.reshape(len(flat), *inner), flat, size).reshape(self._shape)

    def __repr__(self) -> str:
        return f"SparseTensor(layout={self._layout.name}, shape={self._shape}, dtype={self.dtype})"
