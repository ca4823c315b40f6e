"""The sparse tensor's arithmetic, with the spellings of SciPy's sparse arrays."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from ndtensor._core import checks, devices
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_operand, asarray, from_host
from ndtensor._core.dispatch.elementwise import is_operand
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.memory.exchange import check_export
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse import algebra
from ndtensor._ops.sparse.algebra import Entries
from ndtensor._ops.sparse.pattern import Pattern, is_scipy_sparse, of_scipy, picked, summed, to_scipy
from ndtensor._ops.sparse.products import is_sparse, sparse_matmul
from ndtensor._ops.sparse.stored import Stored

FORMATS = ("coo", "csr", "csc")
S = TypeVar("S", bound="SparseTensor")


def entries_of(name: str, x: Any, place: devices.Place | None = None) -> Entries:
    """Of a sparse or a dense matrix. What is no tensor goes to ``place``.

    A dense one that requires grad keeps its zeros, which would otherwise get no gradient.
    """
    if isinstance(x, SparseTensor):
        return x._entries()
    if is_scipy_sparse(x):
        values, pattern = of_scipy(x)
        return from_host(values, place or devices.place(None)), pattern
    dense = x if isinstance(x, Tensor) else asarray(x, device=place.device if place else None)
    if dense.ndim != 2:
        raise ValueError(f"{name}: needs a matrix, got shape {dense.shape}")
    rows, columns = np.nonzero(np.ones(dense.shape, bool) if is_recorded(dense) else to_host(dense != 0))
    pattern = Pattern(dense.shape, (rows, columns))
    return picked(dense.reshape(-1), pattern.keys), pattern


def is_matrix_type(x: Any) -> bool:
    """Whether ``*`` is the matrix product of ``x``, as for SciPy's ``csr_matrix``."""
    return x._is_matrix if isinstance(x, SparseTensor) else is_scipy_sparse(x) and hasattr(x, "getrow")


def from_entries(entries: Entries, format: str, is_matrix: bool) -> SparseTensor:
    out = SparseTensor._of(entries, format) if format == "coo" else SparseTensor._sorted(entries, format)
    out._is_matrix = is_matrix
    return out


def from_coordinates(indices: Tensor, values: Tensor, shape: tuple[int, ...], is_coalesced: bool) -> SparseTensor:
    """PyTorch's COO tensor. A matrix gets its pattern once, and not for each product."""
    out = SparseTensor(devices.layout.sparse_coo, (indices, values), shape, is_coalesced=is_coalesced)
    if len(shape) == 2 and values.ndim == 1:
        out._own = out._entries()
    else:
        out._checked_indices()
    return out


def from_scipy(matrix: Any, place: devices.Place | None = None) -> SparseTensor:
    """With the same stored values in the same order."""
    format = matrix.format if matrix.format in FORMATS else "coo"
    out = SparseTensor._of(entries_of("sparse", matrix, place), format)
    out._is_matrix = is_matrix_type(matrix)
    return out


class SparseTensor(Stored):
    """A sparse array whose stored values are a tensor, so that gradients reach them. ``ndtensor.sparse`` makes one.

    ``parts`` are ``(indices, values)`` for the layout ``sparse_coo``, and ``(crow_indices, col_indices, values)`` for
    ``sparse_csr``, with PyTorch's meanings. A matrix has the operators of SciPy's sparse arrays, and takes those too.
    No op drops a stored zero, since that has a gradient.
    """

    __module__ = "ndtensor.serialization"
    __array_ufunc__ = None  # NumPy then leaves `array @ sparse` to us
    __iter__ = None

    _is_matrix = False

    def _with_values(self, values: Tensor) -> Self:
        out = copy.copy(self) if self._own is None else self._of((values, self._own[1]), self.format)
        if self._own is None:
            out._parts = (*self._parts[:-1], values)
        out._coalesced = self._coalesced
        return self._in_my_style(out)

    def _in_my_style(self, out: S) -> S:
        out._is_matrix, out._keeps_layout = self._is_matrix, self._keeps_layout
        return out

    def _result(self, entries: Entries) -> SparseTensor:
        format = self.format if self._keeps_layout or self._by_columns else "csr"
        return self._in_my_style(SparseTensor._sorted(entries, format))

    def _theirs(self, other: Any) -> Entries:
        return entries_of("sparse", other, self.values()._kind.place)

    def _dense(self, other: Any) -> Any:
        if isinstance(other, np.ndarray | list | tuple):
            return asarray(other, device=self.device)
        return as_operand(other, "sparse") if is_operand(other) else NotImplemented

    # SciPy's attributes

    @property
    def data(self) -> Tensor:
        """The stored values."""
        return self.values()

    @data.setter
    def data(self, values: Tensor) -> None:
        values = asarray(values, device=self.device)
        if values.shape != self.values().shape:
            raise ValueError(f"data: the pattern has values of shape {self.values().shape}, got {values.shape}")
        self.__dict__ = vars(self._with_values(values))

    @property
    def nnz(self) -> int:
        """The number of stored values, zeros included."""
        return self.values().size

    @property
    def row(self) -> Tensor:
        """A copy of the row of each value."""
        return self._index_tensor(self._entries()[1].coords[0])

    @property
    def col(self) -> Tensor:
        """A copy of the column of each value."""
        return self._index_tensor(self._entries()[1].coords[1])

    @property
    def indptr(self) -> Tensor:
        """CSR and CSC: a copy of where the values of each row or column start."""
        if self.format == "coo":
            raise AttributeError("indptr: the format is coo; call tocsr() first")
        return self._index_tensor(self._entries()[1].along(self._by_columns).starts)

    # Conversions

    def asformat(self, format: str | None, copy: bool = False) -> SparseTensor:
        """As ``"coo"``, ``"csr"`` or ``"csc"``. The last two add up the values at one position."""
        checks.choice("asformat", "format", format, (None, *FORMATS))
        out = self if format in (None, self.format) else from_entries(self._entries(), format, self._is_matrix)
        return out.copy() if copy else out

    def tocoo(self, copy: bool = False) -> SparseTensor:
        """In the COO format."""
        return self.asformat("coo", copy)

    def tocsr(self, copy: bool = False) -> SparseTensor:
        """In the CSR format."""
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> SparseTensor:
        """In the CSC format."""
        return self.asformat("csc", copy)

    def coalesce(self) -> SparseTensor:
        """With the values in order, and those at one position added up."""
        if not self.is_sparse or (self.ndim == 2 and self.values().ndim == 1):
            return self._in_my_style(self._sorted(self._entries(), self.format))
        distinct, slots = np.unique(self._checked_indices()[0], axis=1, return_inverse=True)
        values = summed(self.values(), slots.reshape(-1), distinct.shape[1])
        return from_coordinates(self._index_tensor(distinct), values, self.shape, True)

    def sum_duplicates(self) -> None:
        """``coalesce`` in place."""
        self.__dict__ = vars(self.coalesce())

    def toarray(self) -> Tensor:
        """SciPy's name for ``to_dense``."""
        return self.to_dense()

    def todense(self) -> Tensor:
        """SciPy's other name for ``to_dense``."""
        return self.to_dense()

    def to_scipy(self) -> Any:
        """A copy as SciPy's sparse array or matrix. It raises if the values require grad."""
        from scipy import sparse  # slow to import

        values, pattern = self._entries()
        check_export("to_scipy", values)
        return getattr(sparse, f"{self.format}_{'matrix' if self._is_matrix else 'array'}")(
            to_scipy(to_host(values), pattern)
        )

    def to(self, *targets: Any, **options: Any) -> Self:
        """With the values moved or cast by ``Tensor.to``."""
        out = self._with_values(self.values().to(*targets, **options))
        if self._own is None:
            out._parts = tuple([part.to(out.device) for part in out._parts])
        return out

    def to_sparse(self, *, layout: devices.layout | None = None) -> SparseTensor:
        """In a sparse layout, by default COO."""
        formats = {None: "coo", devices.layout.sparse_coo: "coo", devices.layout.sparse_csr: "csr"}
        checks.choice("to_sparse", "layout", layout, tuple(formats))
        if formats[layout] == self.format:
            return self
        return self._in_my_style(self._sorted(self._entries(), formats[layout]))

    def to_sparse_coo(self) -> SparseTensor:
        """In the COO layout."""
        return self.to_sparse()

    def to_sparse_csr(self) -> SparseTensor:
        """In the CSR layout."""
        return self.to_sparse(layout=devices.layout.sparse_csr)

    def cpu(self) -> Self:
        """In host memory."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """On a GPU, by default the current one."""
        return self.to(devices.cuda_place("cuda", device).device)

    def float(self) -> Self:
        """As float32."""
        return self.to(dtype="float32")

    def double(self) -> Self:
        """As float64."""
        return self.to(dtype="float64")

    def astype(self, dtype: Any) -> Self:
        """With the values cast."""
        return self.to(dtype=dtype)

    def copy(self) -> Self:
        """With values of its own, which stay in the graph."""
        return self._with_values(self.values().clone())

    def detach(self) -> Self:
        """With the same values, outside the graph."""
        return self._with_values(self.values().detach())

    def clone(self) -> Self:
        """PyTorch's name for ``copy``."""
        return self.copy()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Make the values a leaf that collects gradients, after adding up those at one position."""
        if requires_grad and not (self.requires_grad or self._coalesced):
            self.sum_duplicates()
        self.values().requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> Self | None:
        """The gradient of the stored values, in the same pattern."""
        found = self.values().grad
        return None if found is None else self._with_values(found)

    # Structure

    @property
    def T(self) -> SparseTensor:
        """The transpose, which shares the values."""
        format = {"csr": "csc", "csc": "csr"}.get(self.format, "coo")
        return self._in_my_style(self._of(algebra.transposed(self._entries()), format))

    def transpose(self, dim0: int = 0, dim1: int = 1) -> SparseTensor:
        """``T``, unless the two axes are the same."""
        return self if checks.axis_of("transpose", dim0, 2) == checks.axis_of("transpose", dim1, 2) else self.T

    def t(self) -> SparseTensor:
        """The same as ``T``."""
        return self.T

    def __getitem__(self, key: Any) -> Any:
        """As in SciPy, except that a result of one axis is dense."""
        from scipy import sparse  # slow to import

        items = [to_host(x) if isinstance(x, Tensor) else x for x in (key if isinstance(key, tuple) else (key,))]
        kind, key = sparse.csr_matrix if self._is_matrix else sparse.csr_array, tuple(items)
        found = algebra.rearranged(lambda numbers: kind(numbers)[key], [self._entries()])
        return found if isinstance(found, Tensor) else self._result(found)

    def diagonal(self, k: int = 0) -> Tensor:
        """The diagonal ``k`` places above the main one."""
        (values, pattern), k = self._entries(), checks.integer("diagonal", "k", k)
        rows, columns = pattern.coords
        chosen = np.flatnonzero(columns - rows == k)
        length = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
        return summed(picked(values, chosen), np.minimum(rows, columns)[chosen], length)

    def trace(self, offset: int = 0) -> Tensor:
        """The sum of a diagonal."""
        return self.diagonal(offset).sum()

    def sum(self, axis: int | None = None, *, dim: int | None = None) -> Tensor:
        """The sum of all elements, or the dense sums along an axis, which PyTorch calls ``dim``."""
        if axis is not None and dim is not None:
            raise TypeError("sum: give axis or dim, not both")
        axis = dim if axis is None else axis
        if axis is None:
            return self.values().sum()
        (values, pattern), axis = self._entries(), checks.axis_of("sum", axis, 2)
        out = summed(values.to(values[:0].sum().dtype), pattern.coords[1 - axis], self.shape[1 - axis])
        return out.unsqueeze(axis) if self._is_matrix else out

    def mean(self, axis: int | None = None) -> Tensor:
        """``sum`` over the number of elements, stored or not."""
        return self.sum(axis) / (self.shape[0] * self.shape[1] if axis is None else self.shape[axis])

    # Arithmetic

    def conj(self) -> Self:
        """The complex conjugate."""
        return self._with_values(self.values().conj())

    def __neg__(self) -> Self:
        return self._with_values(-self.values())

    def __abs__(self) -> Self:
        whole = self.coalesce()
        return whole._with_values(whole.values().abs())  # type: ignore[return-value]

    def power(self, n: Any) -> SparseTensor:
        """Each element to a positive power."""
        if not n > 0:
            raise ValueError(f"power: the exponent {n} would change the elements that are not stored; use to_dense()")
        whole = self.coalesce()
        return whole._with_values(whole.values() ** n)

    def __pow__(self, n: Any) -> SparseTensor:
        if not self._is_matrix:
            return self.power(n)
        out = self
        for _ in range(checks.count("pow", "the power of a sparse matrix", n, 1) - 1):
            out = out @ self
        return out

    def _scaled(self, name: str, function: Callable[[Any, Any], Tensor], other: Any) -> Any:
        if (other := self._dense(other)) is NotImplemented:
            return other
        if getattr(other, "ndim", 0):
            other = algebra.elements_of(name, other, self._entries()[1])
        return self._with_values(function(self.values(), other))

    def multiply(self, other: Any) -> Any:
        """The elementwise product with a sparse matrix, or with anything dense that broadcasts to this one."""
        if is_sparse(other):
            return self._result(algebra.multiply(self._entries(), self._theirs(other)))
        return self._scaled("multiply", operator.mul, other)

    def _is_product(self, other: Any) -> bool:
        return self._is_matrix and (is_sparse(other) or bool(getattr(self._dense(other), "ndim", 0)))

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_product(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return from_scipy(other, self.values()._kind.place) * self
        return self.__rmatmul__(other) if self._is_product(other) else self.multiply(other)

    def __truediv__(self, other: Any) -> Any:
        return self._scaled("divide", operator.truediv, other)

    def _become(self, result: Any) -> Any:
        """As in SciPy, scaling is in place, so that other names for the matrix see it."""
        if not isinstance(result, SparseTensor):
            return result
        self.__dict__ = vars(result)
        return self

    def __imul__(self, other: Any) -> Any:
        return self * other if is_sparse(other) or np.ndim(other) else self._become(self * other)

    def __itruediv__(self, other: Any) -> Any:
        return self / other if np.ndim(other) else self._become(self / other)

    def __add__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._result(algebra.add(self._entries(), self._theirs(other)))
        if (other := self._dense(other)) is NotImplemented:
            return other
        if getattr(other, "ndim", 0):
            return self.to_dense() + other
        if isinstance(other, Tensor) or other != 0:
            raise TypeError("add: a scalar would fill a sparse matrix; add it to to_dense(), or add a sparse identity")
        return self.copy()

    def __radd__(self, other: Any) -> Any:
        return from_scipy(other, self.values()._kind.place) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        other = other if is_sparse(other) else self._dense(other)
        return other if other is NotImplemented else self + -other

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def __matmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._result(algebra.matmul(self._entries(), self._theirs(other)))
        return other if (other := self._dense(other)) is NotImplemented else sparse_matmul(self, asarray(other))

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return from_scipy(other, self.values()._kind.place) @ self
        return other if (other := self._dense(other)) is NotImplemented else sparse_matmul(asarray(other), self)

    def dot(self, other: Any) -> Any:
        """The matrix product."""
        return self @ other

    mm = matmul = dot
