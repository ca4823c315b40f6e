"""Making sparse matrices, with the arguments of ``scipy.sparse``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core import checks, devices
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.operands import common_place
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import ones, zeros
from ndtensor._ops.sparse import algebra
from ndtensor._ops.sparse.algebra import Entries
from ndtensor._ops.sparse.pattern import Compressed, Indices, Pattern
from ndtensor._ops.sparse.products import is_sparse
from ndtensor._ops.sparse.tensor import FORMATS, SparseTensor, entries_of, from_entries, is_matrix_type
from ndtensor._transforms.containers import leaves


def _indices(name: str, given: Any) -> Indices:
    found = np.array(to_host(given) if isinstance(given, Tensor) else given)
    if found.ndim != 1 or (found.size and found.dtype.kind not in "iu"):
        raise ValueError(f"{name}: indices must be a vector of integers, got {found.dtype} of shape {found.shape}")
    return found if found.dtype == np.int32 else found.astype(np.int64, copy=False)


def _extent(indices: Indices) -> int:
    return int(indices.max(initial=-1)) + 1


def _listed(name: str, parts: tuple[Any, ...], shape: Any, by_columns: bool) -> Entries:
    """From ``(values, (rows, columns))`` or ``(values, indices, starts)``."""
    values, given = asarray(parts[0]), [_indices(name, each) for each in (parts[1] if len(parts) == 2 else parts[1:])]
    if len(given) != 2:
        raise ValueError(f"{name}: needs the rows and the columns of a matrix, got {len(given)} index vectors")
    if len(parts) == 3:
        indices, starts = given
        if not len(starts) or starts[0] or starts[-1] != len(indices) or (starts[1:] < starts[:-1]).any():
            raise ValueError(f"{name}: indptr must rise from 0 to the number of values, which is {len(indices)}")
        shape = shape or (len(starts) - 1, _extent(indices))[:: -1 if by_columns else 1]
        pattern = Pattern(shape, Compressed(indices, starts.astype(indices.dtype, copy=False), by_columns))
        bounded = [(indices, pattern.shape[not by_columns])]
        if pattern.shape[by_columns] != len(starts) - 1:
            raise ValueError(f"{name}: indptr has {len(starts)} elements, which does not fit the shape {shape}")
    else:
        pattern = Pattern(tuple(map(_extent, given)) if shape is None else shape, (given[0], given[1]))
        bounded = list(zip(given, pattern.shape))
    if any(each.shape != values.shape for each, _ in bounded):
        lengths = " and ".join(str(len(each)) for each, _ in bounded)
        raise ValueError(f"{name}: there are values of shape {values.shape}, but {lengths} rows and columns")
    if any(each.min(initial=0) < 0 or _extent(each) > length for each, length in bounded):
        raise ValueError(f"{name}: an index lies outside the shape {pattern.shape}")
    return values, pattern


def _constructor(name: str) -> Callable[..., SparseTensor]:
    format, is_matrix = name[:3], name.endswith("matrix")

    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> SparseTensor:
        if shape is not None and len(shape := checks.shape_of(name, shape)) != 2:
            raise ValueError(f"{name}: the shape must be that of a matrix, got {shape}")
        is_compressed = isinstance(arg1, tuple) and len(arg1) == 3 and format != "coo"
        if isinstance(arg1, tuple) and len(arg1) == 2 and isinstance(arg1[0], int | np.integer):
            values, pattern = _listed(name, (zeros(0), ([], [])), checks.shape_of(name, arg1), False)
        elif is_compressed or (isinstance(arg1, tuple) and len(arg1) == 2):
            values, pattern = _listed(name, arg1, shape, format == "csc")
        else:
            values, pattern = entries_of(name, arg1)
        if shape not in (None, pattern.shape):
            raise ValueError(f"{name}: the matrix has shape {pattern.shape}, not {shape}")
        entries = asarray(values, dtype=dtype, copy=copy or None), pattern
        out = SparseTensor._of(entries, format) if is_compressed else from_entries(entries, format, is_matrix)
        out._is_matrix = is_matrix
        return out

    compressed = "" if format == "coo" else "``(data, indices, indptr)``, "
    construct.__name__ = construct.__qualname__ = name
    construct.__doc__ = (
        f"A {format.upper()} matrix from ``(data, (row, col))``, {compressed}another matrix, or a shape alone."
        + " Its ``*`` is the matrix product." * is_matrix
    )
    return construct


coo_array, csr_array, csc_array = map(_constructor, ("coo_array", "csr_array", "csc_array"))
coo_matrix, csr_matrix, csc_matrix = map(_constructor, ("coo_matrix", "csr_matrix", "csc_matrix"))


def _finished(name: str, entries: Any, format: str | None, dtype: Any, is_matrix: bool) -> SparseTensor:
    checks.choice(name, "format", format, (None, *FORMATS))
    return from_entries((asarray(entries[0], dtype=dtype), entries[1]), format or "coo", is_matrix)


def _place_of(*operands: Any) -> devices.Place:
    found = [x.values() if isinstance(x, SparseTensor) else x for x in leaves(operands)]
    tensors = [x for x in found if isinstance(x, Tensor)]
    return common_place("sparse", tensors) if tensors else devices.place(None)


def _scipy() -> Any:
    try:
        from scipy import sparse  # slow to import
    except ImportError:
        raise ImportError(
            "sparse: this needs SciPy; run `pip install scipy`, or add the extra ndtensor[scipy]"
        ) from None
    return sparse


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: str | None = None
) -> SparseTensor:
    """Ones on the diagonal that is ``k`` places above the main one."""
    shape = checks.shape_of("eye_array", (m, m if n is None else n))
    rows = np.arange(max(-k, 0), min(shape[0], shape[1] - k))
    return _finished("eye_array", (ones(len(rows), dtype=dtype), Pattern(shape, (rows, rows + k))), format, None, False)


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None
) -> SparseTensor:
    """A matrix from one diagonal and its offset, or from several. With a ``shape``, a scalar fills its diagonal."""
    is_single, device = not np.ndim(offsets), _place_of(diagonals).device
    given = [asarray(x, device=device) for x in ([diagonals] if is_single else diagonals)]
    given = [x if x._kind.floating or dtype is not None else x.double() for x in given]

    def place(*numbers: Any) -> Any:
        return _scipy().diags_array(numbers[0] if is_single else numbers, offsets=offsets, shape=shape, format="coo")

    return _finished("diags_array", algebra.rearranged(place, given), format, dtype, False)


def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None
) -> SparseTensor:
    """``diags_array``, with ``*`` as the matrix product."""
    out = diags_array(diagonals, offsets=offsets, shape=shape, format=format, dtype=dtype)
    out._is_matrix = True
    return out


def spdiags(data: Any, diags: Any, m: Any = None, n: int | None = None, format: str | None = None) -> SparseTensor:
    """A matrix whose diagonals are the rows of ``data``, aligned by columns, with ``*`` as the matrix product."""
    entries = algebra.rearranged(lambda numbers: _scipy().spdiags(numbers, diags, m, n, "coo"), [asarray(data)])
    return _finished("spdiags", entries, format, None, True)


def _are_matrices(operands: Sequence[Any]) -> bool:
    """SciPy gives its matrix type unless an operand is of its array type."""
    return all(is_matrix_type(x) or not is_sparse(x) for x in operands)


def kron(A: Any, B: Any, format: str | None = None) -> SparseTensor:
    """The Kronecker product."""
    place = _place_of(A, B)
    entries = algebra.kron(entries_of("kron", A, place), entries_of("kron", B, place))
    return _finished("kron", entries, format, None, _are_matrices([A, B]))


def kronsum(A: Any, B: Any, format: str | None = None) -> SparseTensor:
    """``kron(I, A) + kron(B, I)``, for square matrices."""
    place = _place_of(A, B)
    a, b = (from_entries(entries_of("kronsum", x, place), "coo", False) for x in (A, B))
    if any(x.shape[0] != x.shape[1] for x in (a, b)):
        raise ValueError(f"kronsum: the matrices must be square, got shapes {a.shape} and {b.shape}")
    left, right = (eye_array(x.shape[0], dtype=x.dtype).to(x.device) for x in (b, a))
    return _finished(
        "kronsum", (kron(left, a) + kron(b, right))._entries(), format or "csr", None, _are_matrices([A, B])
    )


def issparse(x: Any) -> bool:
    """Whether ``x`` is a sparse tensor, or one of SciPy's sparse arrays or matrices."""
    return bool(is_sparse(x))


def _assembled(
    name: str, blocks: Sequence[Any], arrange: Callable[..., Any], format: str | None, dtype: Any, is_matrix: bool
) -> SparseTensor:
    """``arrange`` gets SciPy's matrices in place of the blocks that are not ``None``."""
    place, present = _place_of(blocks), [x for x in blocks if x is not None]
    if not present:
        raise ValueError(f"{name}: needs at least one block")

    def with_gaps(*numbered: Any) -> Any:
        source = iter(numbered)
        return arrange([None if x is None else next(source) for x in blocks])

    entries = algebra.rearranged(with_gaps, [entries_of(name, x, place) for x in present])
    return _finished(name, entries, format, dtype, is_matrix and _are_matrices(present))


def hstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> SparseTensor:
    """Matrices side by side."""
    return _assembled("hstack", list(blocks), _scipy().hstack, format, dtype, True)


def vstack(blocks: Sequence[Any], format: str | None = None, dtype: Any = None) -> SparseTensor:
    """Matrices one above the other."""
    return _assembled("vstack", list(blocks), _scipy().vstack, format, dtype, True)


def block_diag(mats: Sequence[Any], format: str | None = None, dtype: Any = None) -> SparseTensor:
    """Matrices along the diagonal."""
    return _assembled("block_diag", list(mats), _scipy().block_diag, format, dtype, True)


def _grid(name: str, blocks: Sequence[Sequence[Any]], format: str | None, dtype: Any, is_matrix: bool) -> SparseTensor:
    def arrange(flat: list[Any]) -> Any:
        source = iter(flat)
        return _scipy().block_array([[next(source) for _ in row] for row in blocks])

    return _assembled(name, [x for row in blocks for x in row], arrange, format, dtype, is_matrix)


def block_array(blocks: Sequence[Sequence[Any]], *, format: str | None = None, dtype: Any = None) -> SparseTensor:
    """A matrix from rows of blocks. ``None`` is a block of zeros."""
    return _grid("block_array", blocks, format, dtype, False)


def bmat(blocks: Sequence[Sequence[Any]], format: str | None = None, dtype: Any = None) -> SparseTensor:
    """``block_array``, with ``*`` as the matrix product unless a block is of the array type."""
    return _grid("bmat", blocks, format, dtype, True)


def tril(A: Any, k: int = 0, format: str | None = None) -> SparseTensor:
    """The entries on and below a diagonal."""
    return _assembled("tril", [A], lambda numbered: _scipy().tril(numbered[0], k), format, None, True)


def triu(A: Any, k: int = 0, format: str | None = None) -> SparseTensor:
    """The entries on and above a diagonal."""
    return _assembled("triu", [A], lambda numbered: _scipy().triu(numbered[0], k), format, None, True)
