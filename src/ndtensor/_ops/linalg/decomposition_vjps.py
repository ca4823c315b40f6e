"""The VJPs of matrix decompositions.

Vectors that belong to a repeated value can be rotated freely within their subspace, so they have no derivative. Their
terms are left out when nothing depends on them, and are NaN otherwise: a finite value would be wrong.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ndtensor._core.autograd.graph import ArbitraryChoice
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import tril
from ndtensor._ops.data_types import finfo
from ndtensor._ops.elementwise.arithmetic import maximum
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg.matrices import adjoint, as_diagonal, on_diagonal, per_matrix
from ndtensor._ops.linalg.solvers import solve_or_nan
from ndtensor._ops.linalg.triangular import solve_triangular
from ndtensor._ops.reductions.standard import largest, widened
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import diagonal

Parts = Sequence[Tensor]
_LARGEST_UNBLOCKED = 128


def reach_of_parts(masks: Parts, y: Parts) -> Tensor:
    """A matrix reaches the result if any element of any of its factors does."""
    batch = max(part.ndim for part in y) - 2
    found = [mask.any(axis=tuple(range(batch, mask.ndim))) for mask in masks]
    for each in found[1:]:
        found[0] = found[0] | each
    return per_matrix(found[0])


def _check_invariance(name: str, what: str, dependence: Tensor, cotangents: Parts) -> None:
    """Raise if the result depends on something that the decomposition leaves arbitrary."""
    if dependence.size:
        eps = finfo(cotangents[0]).eps
        scale = functools.reduce(maximum, [widened(g.detach()).abs().max() for g in cotangents if g.size])
        raise_if(
            dependence.detach().abs() > math.sqrt(eps) * scale + 100 * eps,
            ArbitraryChoice,
            f"backward: the result depends on {what} from {name}, which is arbitrary, so it has no "
            "gradient; use only quantities that do not change with that choice",
        )


def _column_norms(g: Tensor) -> Tensor:
    return g.detach().abs().sum(axis=-2)


def _unused_vectors(norms: Tensor, vectors_reached: Tensor, values_reached: Tensor) -> Tensor:
    """The vectors that nothing depends on. In ``v * value``, a zero value only hides the dependence."""
    return (norms == 0) & ~(vectors_reached & values_reached)


def _divide_by_gaps(coupling: Tensor, values: Tensor, norms: Tensor, unused: Tensor) -> Tensor:
    """``coupling[i, j] / (values[j] - values[i])``, off the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    rounding = 8 * values.shape[-1] * finfo(values).eps
    tied = gaps.detach().abs() <= rounding * per_matrix(largest(values.detach().abs(), -1))
    skipped = on_diagonal(values) | (tied & unused[..., None, :] & unused[..., :, None])
    noise = coupling.detach().abs() <= rounding * (norms[..., None, :] + norms[..., :, None])
    return where(skipped, 0.0, coupling / where(skipped, 1.0, where(tied & noise, math.nan, gaps)))


def _safe_divide(skipped: Tensor, numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, but 0 where the denominator is 0 and the term may be ``skipped``."""
    skipped = skipped & (denominator == 0)
    return where(skipped, 0.0, numerator / where(skipped, 1.0, denominator))


def _skew(basis: Tensor, g: Tensor) -> Tensor:
    inner = adjoint(basis) @ g
    return (inner - adjoint(inner)) / 2


def _without_complement(name: str, basis: Tensor, g: Tensor, rank: int, gradients: Parts) -> tuple[Tensor, Tensor]:
    """The first ``rank`` columns, with the cotangent of the space that the others span moved onto them."""
    if basis.shape[-1] == rank:
        return basis, g
    rest, g_rest, basis = basis[..., rank:], g[..., rank:], basis[..., :rank]
    _check_invariance(name, "the basis of the complement", _skew(rest, g_rest), gradients)
    return basis, g[..., :rank] - rest @ (adjoint(g_rest) @ basis)


def _cholesky_by_halves(g: Tensor, y: Tensor) -> Tensor:
    """Back through one step of the blocked factorization, which takes a fifth of the arithmetic."""
    n = y.shape[-1] // 2
    first, below, last = y[..., :n, :n], y[..., n:, :n], cholesky(g[..., n:, n:], y[..., n:, n:])
    side = solve_triangular(first, g[..., n:, :n] / 2 - last @ below, upper=False, left=False)
    corner = cholesky(g[..., :n, :n] - 2 * (adjoint(side) @ below), first)
    return concat([concat([corner, adjoint(side)], axis=-1), concat([side, last], axis=-1)], axis=-2)


def cholesky(g: Tensor, y: Tensor) -> Tensor:
    if y.shape[-1] > _LARGEST_UNBLOCKED and y._kind.place.is_cpu:
        return _cholesky_by_halves(g, y)
    upper = adjoint(y)
    inner = tril(upper @ g)
    inner = where(on_diagonal(y), inner / 2, inner)
    half = solve_triangular(upper, adjoint(solve_triangular(upper, inner, upper=True)), upper=True)
    return (half + adjoint(half)) / 2


def eigh(g: Parts, y: Parts, reached: Parts) -> Tensor:
    (g_values, g_vectors), (values, vectors) = map(widened, g), map(widened, y)
    coupling, norms = _skew(vectors, g_vectors), _column_norms(g_vectors)
    if coupling._kind.is_complex:
        _check_invariance("eigh", "the phase of an eigenvector", diagonal(coupling), g)
    unused = _unused_vectors(norms, reached[1].any(axis=-2), reached[0])
    return vectors @ (as_diagonal(g_values) + _divide_by_gaps(coupling, values, norms, unused)) @ adjoint(vectors)


def eig(g: Parts, x: Tensor, y: Parts, reached: Parts) -> Tensor:
    (g_values, g_vectors), (values, vectors) = g, y
    left = adjoint(vectors)
    inner, norms = left @ g_vectors, _column_norms(g_vectors)
    radial = diagonal(inner)
    phase = radial.imag if x._kind.is_complex else where(values.imag == 0, 0.0, radial.imag)
    _check_invariance("eig", "the phase of an eigenvector", phase, g)
    coupling = inner - left @ vectors * radial.real[..., None, :]
    unused = _unused_vectors(norms, reached[1].any(axis=-2), reached[0])
    return solve_or_nan(left, (as_diagonal(g_values) + _divide_by_gaps(coupling, values.conj(), norms, unused)) @ left)


def svd(g: Parts, y: Parts, reached: Parts) -> Tensor:
    (g_u, g_s, g_vh), (u, s, vh) = map(widened, g), map(widened, y)
    rank = s.shape[-1]
    u, g_u = _without_complement("svd", u, g_u, rank, g)
    v, g_v = _without_complement("svd", adjoint(vh), adjoint(g_vh), rank, g)
    skew_u, skew_v = _skew(u, g_u), _skew(v, g_v)
    if u._kind.is_complex:
        _check_invariance("svd", "the phase of a singular vector", diagonal(skew_u + skew_v), g)
    norms_u, norms_v = _column_norms(g_u), _column_norms(g_v)
    unused_u = _unused_vectors(norms_u, reached[0][..., :rank].any(axis=-2), reached[1])
    unused_v = _unused_vectors(norms_v, reached[2][..., :rank, :].any(axis=-1), reached[1])
    unused = unused_u & unused_v
    both_unused = (unused[..., None, :] & unused[..., :, None]) | (on_diagonal(s) & (not u._kind.is_complex))
    inner = as_diagonal(g_s) + _divide_by_gaps(skew_u + skew_v, s, norms_u + norms_v, unused)
    inner = inner + _safe_divide(both_unused, skew_u - skew_v, s[..., None, :] + s[..., :, None])
    left, right = u @ inner, adjoint(v)
    if u.shape[-2] > rank:
        left = left + _safe_divide(unused_u[..., None, :], g_u - u @ (adjoint(u) @ g_u), s[..., None, :])
    if v.shape[-2] > rank:
        outside = _safe_divide(unused_v[..., None, :], g_v - v @ (right @ g_v), s[..., None, :])
        return left @ right + u @ adjoint(outside)
    return left @ right


def qr(g: Parts, y: Parts) -> Tensor:
    (g_q, g_r), (q, r) = map(widened, g), map(widened, y)
    rank = min(q.shape[-2], r.shape[-1])
    q, g_q = _without_complement("qr", q, g_q, rank, g)
    square, g_square, wide, g_wide = (
        m[..., :rank, part] for part in (slice(rank), slice(rank, None)) for m in (r, g_r)
    )
    g_q = g_q + q @ (wide @ adjoint(g_wide))
    mixed = square @ adjoint(g_square) - adjoint(g_q) @ q
    below = tril(mixed, k=-1)
    total = g_q + q @ (below + adjoint(below) + as_diagonal(diagonal(mixed).real))
    singular = per_matrix((diagonal(square) == 0).any(axis=-1))
    solved = solve_triangular(where(singular, on_diagonal(square), square), adjoint(total), upper=True)
    return concat([adjoint(where(singular, math.nan, solved)), q @ g_wide], axis=-1)


def pinv(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """No product is a square of the longer side."""
    if x.shape[-2] < x.shape[-1]:
        return pinv(g.mT, x.mT, y.mT).mT
    y_h, g_h = adjoint(y), adjoint(g)
    left, right = g_h @ (y @ y_h), y_h @ (y @ g_h)
    return left - x @ (y @ left) + right - right @ (y @ x) - y_h @ (g @ y_h)
