"""Matrix decompositions, with SciPy's conventions for what they leave arbitrary."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

import ndtensor as xp
from ndtensor._core import checks, dtypes
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Op, Rule
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg import decomposition_vjps as rules
from ndtensor._ops.linalg import lu as elimination
from ndtensor._ops.linalg.matrices import adjoint, as_diagonal, matrices, whole_matrices
from ndtensor._ops.linalg.triangular import solve_triangular
from ndtensor.scipy._linalg.operands import mirrored, operands, square
from ndtensor.scipy._namesakes import ArrayLike, Host, namesake, refuse

_offered = namesake(scipy.linalg)


def _cholesky(a: Tensor, lower: bool) -> Tensor:
    if not a._kind.place.is_cpu:
        return xp.linalg.cholesky(mirrored(a, lower), upper=not lower).contiguous()

    def factor(a: Host) -> Any:  # of the transpose, which is in LAPACK's order
        return scipy.linalg.cholesky(a.T, not lower, check_finite=False).T

    return on_host(factor, (a,), (2,), (a.shape[-2:], a.dtype), unbatched=1)


def _cholesky_vjp(g: Tensor, y: Tensor, lower: bool) -> Tensor:
    """An element off the diagonal stands for its mirror image too."""
    whole = rules.cholesky(g, y) if lower else rules.cholesky(adjoint(g), adjoint(y))
    return whole.tril() + whole.tril(-1) if lower else whole.triu() + whole.triu(1)


_CHOLESKY = Composite("cholesky", _cholesky, Rule(_cholesky_vjp, reach=whole_matrices))


@_offered
def cholesky(a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The upper factor ``U`` of ``a = U^H @ U``, or the lower one."""
    return _CHOLESKY(square("cholesky", *operands("cholesky", check_finite, a)), lower=lower)


@_offered
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """The argument of ``cho_solve``: ``a`` with its factor in one triangle, and ``lower``."""
    a = square("cho_factor", *operands("cho_factor", check_finite, a))
    return _CHOLESKY(a, lower=lower) + (a.triu(1) if lower else a.tril(-1)), lower


@_offered
def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    """The argument of ``lu_solve``: both factors in one matrix, and the pivots."""
    packed, pivots = elimination.lu_factor("lu_factor", operands("lu_factor", check_finite, a)[0], True)
    return packed, pivots - 1


@_offered
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Tensor, ...]:
    """``P``, ``L`` and ``U`` of ``a = P @ L @ U``, or with ``permute_l`` just ``P @ L`` and ``U``."""
    packed, pivots = elimination.lu_factor("lu", operands("lu", check_finite, a)[0], True)
    (lower, upper), matrix = elimination.triangles(packed), elimination.permutation("lu", packed, pivots).real
    rows = matrix.argmax(axis=-1)
    if permute_l:
        return xp.take_along_axis(lower, rows[..., None], axis=-2), upper
    return rows.to(dtypes.int32) if p_indices else matrix, lower, upper


@_offered
def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The determinant, in double precision."""
    (a,) = operands("det", check_finite, a)
    return xp.linalg.det(a).to(dtypes.promote(a.dtype, dtypes.float64, "det"))


@_offered
def norm(a: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Tensor:
    """A norm of vectors or matrices."""
    return xp.linalg.norm(operands("norm", check_finite, a)[0], ord, axis, keepdims)


def _qr(name: str, a: Tensor, mode: str) -> tuple[Tensor, Tensor]:
    checks.choice(name, "mode", mode, ("full", "economic", "r", "raw"))
    if mode == "raw":
        refuse(name, "mode='raw'", "use mode='economic'")
    q, r = xp.linalg.qr(a, mode="complete" if mode == "full" else "reduced")
    return q, xp.pad(r, {-2: (0, a.shape[-2] - r.shape[-2])}) if mode == "r" else r


def _column_order(a: Host) -> Any:
    return scipy.linalg.qr(a, mode="r", pivoting=True, check_finite=False)[1]


@_offered
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Tensor, ...]:
    """``Q`` and ``R`` of ``a = Q @ R``. With ``pivoting``, of ``a[:, P]``, and ``P`` too."""
    a, orders = matrices("qr", *operands("qr", check_finite, a)), []
    if pivoting:
        orders = [on_host(_column_order, (a,), (2,), (a.shape[-1:], dtypes.int32), unbatched=1)]
        a = xp.take_along_axis(a, orders[0][..., None, :], axis=-1)
    return (*_qr("qr", a, mode)[mode == "r" :], *orders)


@_offered
def rq(
    a: ArrayLike, overwrite_a: bool = False, lwork: int | None = None, mode: str = "full", check_finite: bool = True
) -> Any:
    """``R`` and ``Q`` of ``a = R @ Q``."""
    a = matrices("rq", *operands("rq", check_finite, a))
    q, r = (xp.flip(adjoint(x), axis=(-2, -1)).clone() for x in _qr("rq", xp.flip(adjoint(a), axis=(-2, -1)), mode))
    return r if mode == "r" else (r, q)


@_offered
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """``U``, ``s`` and ``Vh``, or ``s`` alone."""
    checks.choice("svd", "lapack_driver", lapack_driver, ("gesdd", "gesvd"))
    if lapack_driver == "gesvd":
        refuse("svd", "lapack_driver='gesvd'", "leave it out")
    (a,) = operands("svd", check_finite, a)
    return tuple(xp.linalg.svd(a, full_matrices=full_matrices)) if compute_uv else xp.linalg.svdvals(a)


@_offered
def svdvals(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The singular values."""
    return xp.linalg.svdvals(*operands("svdvals", check_finite, a))


def _general(name: str, a: ArrayLike, b: ArrayLike, check_finite: bool, left: bool, homogeneous: bool) -> Tensor:
    for what, is_given in (("b", b is not None), ("left", left), ("homogeneous_eigvals", homogeneous)):
        if is_given:
            refuse(name, f"the argument {what}", "use eigh, or the eigenvalues of solve(b, a)" * (what == "b"))
    return square(name, *operands(name, check_finite, a))


@_offered
def eig(
    a: ArrayLike,
    b: ArrayLike = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    """The eigenvalues, which are complex, and the right eigenvectors, which are real if they can be."""
    a = _general("eig", a, b, check_finite, left, homogeneous_eigvals)
    if not right:
        return xp.linalg.eigvals(a)
    values, vectors = xp.linalg.eig(a)
    return values, vectors if a.is_complex() or anywhere(values.imag != 0) else vectors.real.clone()


@_offered
def eigvals(
    a: ArrayLike,
    b: ArrayLike = None,
    overwrite_a: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Tensor:
    """The eigenvalues."""
    return xp.linalg.eigvals(_general("eigvals", a, b, check_finite, False, homogeneous_eigvals))


class _SciPysEigh(Op):
    """``eigh`` with the values of the option ``function``, and so with its signs and its bases at ties."""

    def compute(self, operands: Sequence[Tensor], options: dict[str, Any]) -> Any:
        (x,) = operands
        results = (x.shape[-1:], dtypes.real_of(x.dtype)), (x.shape[-2:], x.dtype)
        return on_host(options["function"], operands, (2,), *results, unbatched=1)


_EIGH = _SciPysEigh("eigh", Rule(rules.eigh, reach=rules.reach_of_parts))


def _with_signs_of(vectors: Tensor, function: Any, given: list[Tensor], core: int) -> Tensor:
    """Each of LAPACK's drivers picks signs of its own, so those of the one that SciPy would use are copied."""
    if not vectors._kind.place.is_cpu:
        return vectors
    result = vectors.shape[-2:], vectors.dtype
    theirs = on_host(lambda *arrays: function(*arrays)[1], given, [core] * len(given), result, unbatched=len(given))
    overlap = (vectors.detach().conj() * theirs).sum(axis=-2, keepdims=True)
    return vectors * xp.sign(overlap.where(overlap != 0, 1.0))


def _subset(name: str, values: Tensor, by_index: Any, by_value: Any) -> slice:
    n = values.shape[-1]
    if by_index is not None and by_value is not None:
        raise ValueError(f"{name}: give a subset by index or by value, not both")
    if by_value is not None:
        if values.ndim > 1:
            refuse(name, "a subset by value of a batch", "choose it by index")
        if not by_value[0] < by_value[1]:
            raise ValueError(f"{name}: the bounds of a subset must ascend, got {by_value}")
        return slice(*[int((values <= bound).sum()) for bound in by_value])
    low, high = (0, n - 1) if by_index is None else map(int, by_index)
    if by_index is not None and not 0 <= low <= high < n:
        raise ValueError(f"{name}: the indices of a subset must ascend within 0 and {n - 1}, got {by_index}")
    return slice(low, high + 1)


@_offered
def eigh(
    a: ArrayLike,
    b: ArrayLike = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    """The eigenvalues and eigenvectors of a Hermitian matrix, or of ``a @ v = w * b @ v`` for a positive ``b``."""
    checks.choice("eigh", "type", type, (1, 2, 3))
    checks.choice(
        "eigh", "driver", driver, (None, "ev", "evd", "evr", "evx") if b is None else (None, "gv", "gvd", "gvx")
    )
    given = [square("eigh", x) for x in operands("eigh", check_finite, *([a] if b is None else [a, b]))]
    reduced = mirrored(given[0], lower)
    if b is not None:
        if given[1].shape[-1] != reduced.shape[-1]:
            raise ValueError(f"eigh: a has shape {reduced.shape}, but b has shape {given[1].shape}")
        factor = xp.linalg.cholesky(mirrored(given[1], lower))
        forward = functools.partial(solve_triangular, factor, upper=False)
        reduced = forward(adjoint(forward(reduced))) if type == 1 else adjoint(factor) @ reduced @ factor
    theirs = functools.partial(scipy.linalg.eigh, lower=lower, type=type, driver=driver, check_finite=False)
    is_whole = subset_by_index is None and subset_by_value is None
    if b is None and is_whole and not eigvals_only and reduced._kind.place.is_cpu:
        return _EIGH.several(reduced, function=theirs)
    values, vectors = (xp.linalg.eigvalsh(reduced), reduced) if eigvals_only else xp.linalg.eigh(reduced)
    part = _subset("eigh", values, subset_by_index, subset_by_value)
    if eigvals_only:
        return values[..., part]
    vectors = vectors[..., part]
    if b is not None:
        vectors = factor @ vectors if type == 3 else solve_triangular(adjoint(factor), vectors, upper=True)
    theirs = functools.partial(theirs, subset_by_index=subset_by_index, subset_by_value=subset_by_value)
    return values[..., part], _with_signs_of(vectors, theirs, given, 2)


@_offered
def eigvalsh(
    a: ArrayLike,
    b: ArrayLike = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Tensor:
    """The eigenvalues alone of ``eigh``."""
    subsets = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    out: Tensor = eigh(
        a, b, lower=lower, eigvals_only=True, type=type, check_finite=check_finite, driver=driver, **subsets
    )
    return out


@_offered
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    """``eigh`` of the dense matrix with the diagonal ``d`` and the neighbouring diagonals ``e``."""
    name = "eigh_tridiagonal"
    checks.choice(name, "select", select, ("a", "i", "v"))
    if tol > 0:
        refuse(name, "tol", "leave it out")
    d, e = operands(name, check_finite, d, e)
    if d.ndim < 1 or e.shape[-1:] != (d.shape[-1] - 1,):
        raise ValueError(f"{name}: d must have one more element than e, got shapes {d.shape} and {e.shape}")
    below = xp.pad(as_diagonal(e), {-2: (1, 0), -1: (0, 1)})
    values, vectors = xp.linalg.eigh(as_diagonal(d) + below + below.mT)
    part = _subset(name, values, select_range if select == "i" else None, select_range if select == "v" else None)
    if eigvals_only:
        return values[..., part]
    options = {"select": select, "select_range": select_range, "lapack_driver": lapack_driver}
    theirs = functools.partial(scipy.linalg.eigh_tridiagonal, **options)
    return values[..., part], _with_signs_of(vectors[..., part], theirs, [d, e], 1)


def _anticommutator_solve(p: Tensor, c: Tensor) -> Tensor:
    """The solution of ``p @ x + x @ p = c`` for a Hermitian ``p``. Repeated eigenvalues do no harm."""
    values, vectors = xp.linalg.eigh(p)
    inner, sums = adjoint(vectors) @ c @ vectors, values[..., None] + values[..., None, :]
    with np.errstate(all="ignore"):
        inner = xp.where((sums == 0) & (inner == 0), 0.0, inner / sums)
    return vectors @ inner @ adjoint(vectors)


def _anticommutator_vjp(g: Tensor, x1: Tensor, y: Tensor) -> Tensor:
    z = _ANTICOMMUTATOR(x1, g)
    return -(z @ adjoint(y) + adjoint(y) @ z)


_ANTICOMMUTATOR: Composite = Composite(
    "polar", _anticommutator_solve, Rule(_anticommutator_vjp), Rule(lambda g, x1: _ANTICOMMUTATOR(x1, g))
)


def _hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) / 2


def _isometry(a: Tensor) -> Tensor:
    u, _, vh = xp.linalg.svd(a, full_matrices=False)
    return u @ vh


def _isometry_vjp(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if x.shape[-2] < x.shape[-1]:
        return _isometry_vjp(g.mT, x.mT, y.mT).mT
    p, inner = _hermitian_part(adjoint(y) @ x), adjoint(y) @ g
    turn = y @ _ANTICOMMUTATOR(p, inner - adjoint(inner))
    return turn if x.shape[-2] == x.shape[-1] else turn + adjoint(xp.linalg.solve(p, adjoint(g - y @ inner)))


_ISOMETRY = Composite("polar", _isometry, Rule(_isometry_vjp, reach=whole_matrices))


@_offered
def polar(a: ArrayLike, side: str = "right") -> tuple[Tensor, Tensor]:
    """``u`` and ``p`` of ``a = u @ p``, or of ``p @ u``. The gradient is right at repeated singular values."""
    checks.choice("polar", "side", side, ("right", "left"))
    a = matrices("polar", *operands("polar", True, a))
    u = _ISOMETRY(a)
    return u, _hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u))


@_offered
def orthogonal_procrustes(A: ArrayLike, B: ArrayLike, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    """The orthogonal ``R`` that brings ``A @ R`` closest to ``B``, and the nuclear norm of ``A^H @ B``."""
    a, b = (matrices("orthogonal_procrustes", x) for x in operands("orthogonal_procrustes", check_finite, A, B))
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(f"orthogonal_procrustes: the shapes of A and B differ: {a.shape} and {b.shape}")
    rotation = _ISOMETRY(product := adjoint(a) @ b)
    return rotation, (rotation.conj() * product).real.sum(axis=(-2, -1))
