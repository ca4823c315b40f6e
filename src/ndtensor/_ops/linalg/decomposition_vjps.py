"""The derivatives of matrix decompositions.

Vectors that belong to a repeated value can turn freely among themselves, so they have no derivative. Their
terms are left out when nothing depends on them, and are NaN otherwise: a finite stand-in would be wrong.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import tril
from ndtensor._ops.data_types import finfo
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg.matrices import adjoint, as_diagonal, on_diagonal, per_matrix
from ndtensor._ops.linalg.solvers import solve, solve_or_nan
from ndtensor._ops.reductions.standard import largest, widened
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import diagonal

Parts = Sequence[Tensor]


def reach_of_parts(masks: Parts, y: Parts) -> Tensor:
    """A matrix reaches the result if any element of any of its factors does."""
    batch = max(part.ndim for part in y) - 2
    found = [mask.any(axis=tuple(range(batch, mask.ndim))) for mask in masks]
    for each in found[1:]:
        found[0] = found[0] | each
    return per_matrix(found[0])


def _check_free_choice(name: str, what: str, residue: Tensor, gradients: Parts) -> None:
    """Refuse a result that depends on a choice which the decomposition leaves to the library."""
    if residue.size:
        eps = finfo(gradients[0]).eps
        scale = max(g.detach().abs().max().item() for g in gradients if g.size)
        if bool((residue.detach().abs() > math.sqrt(eps) * scale + 100 * eps).any()):
            raise RuntimeError(
                f"backward: the result depends on {what} from {name}, which is arbitrary, so it has no "
                "gradient; use only quantities that do not change with that choice"
            )


def _column_sizes(g: Tensor) -> Tensor:
    return g.detach().abs().sum(axis=-2)


def _idle(sizes: Tensor, vectors_reached: Tensor, values_reached: Tensor) -> Tensor:
    """The vectors that nothing depends on. In ``v * value``, a zero value only hides the dependence."""
    return (sizes == 0) & ~(vectors_reached & values_reached)


def _over_gaps(turn: Tensor, values: Tensor, sizes: Tensor, idle: Tensor) -> Tensor:
    """``turn[i, j] / (values[j] - values[i])``, off the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    rounding = 8 * values.shape[-1] * finfo(values).eps
    tied = gaps.detach().abs() <= rounding * per_matrix(largest(values.detach().abs(), -1))
    skipped = on_diagonal(values) | (tied & idle[..., None, :] & idle[..., :, None])
    noise = turn.detach().abs() <= rounding * (sizes[..., None, :] + sizes[..., :, None])
    return where(skipped, 0.0, turn / where(skipped, 1.0, where(tied & noise, math.nan, gaps)))


def _over_unless(skipped: Tensor, numerator: Tensor, denominator: Tensor) -> Tensor:
    skipped = skipped & (denominator == 0)
    return where(skipped, 0.0, numerator / where(skipped, 1.0, denominator))


def _skew(basis: Tensor, g: Tensor) -> Tensor:
    inner = adjoint(basis) @ g
    return (inner - adjoint(inner)) / 2


def _without_complement(name: str, basis: Tensor, g: Tensor, rank: int, gradients: Parts) -> tuple[Tensor, Tensor]:
    """The first ``rank`` columns, with the gradient of the space that the others span moved onto them."""
    if basis.shape[-1] == rank:
        return basis, g
    rest, g_rest, basis = basis[..., rank:], g[..., rank:], basis[..., :rank]
    _check_free_choice(name, "the basis of the complement", _skew(rest, g_rest), gradients)
    return basis, g[..., :rank] - rest @ (adjoint(g_rest) @ basis)


def cholesky(g: Tensor, y: Tensor) -> Tensor:
    upper = adjoint(y)
    inner = tril(upper @ g)
    inner = where(on_diagonal(y), inner / 2, inner)
    half = solve(upper, adjoint(solve(upper, inner)))
    return (half + adjoint(half)) / 2


def eigh(g: Parts, y: Parts, reached: Parts) -> Tensor:
    (g_values, g_vectors), (values, vectors) = map(widened, g), map(widened, y)
    turn, sizes = _skew(vectors, g_vectors), _column_sizes(g_vectors)
    if turn._kind.is_complex:
        _check_free_choice("eigh", "the phase of an eigenvector", diagonal(turn), g)
    idle = _idle(sizes, reached[1].any(axis=-2), reached[0])
    return vectors @ (as_diagonal(g_values) + _over_gaps(turn, values, sizes, idle)) @ adjoint(vectors)


def eig(g: Parts, x: Tensor, y: Parts, reached: Parts) -> Tensor:
    (g_values, g_vectors), (values, vectors) = g, y
    left = adjoint(vectors)
    inner, sizes = left @ g_vectors, _column_sizes(g_vectors)
    stretch = diagonal(inner)
    phase = stretch.imag if x._kind.is_complex else where(values.imag == 0, 0.0, stretch.imag)
    _check_free_choice("eig", "the phase of an eigenvector", phase, g)
    turn = inner - left @ vectors * stretch.real[..., None, :]
    idle = _idle(sizes, reached[1].any(axis=-2), reached[0])
    return solve_or_nan(left, (as_diagonal(g_values) + _over_gaps(turn, values.conj(), sizes, idle)) @ left)


def svd(g: Parts, y: Parts, reached: Parts) -> Tensor:
    (g_u, g_s, g_vh), (u, s, vh) = map(widened, g), map(widened, y)
    rank = s.shape[-1]
    u, g_u = _without_complement("svd", u, g_u, rank, g)
    v, g_v = _without_complement("svd", adjoint(vh), adjoint(g_vh), rank, g)
    turn_u, turn_v = _skew(u, g_u), _skew(v, g_v)
    if u._kind.is_complex:
        _check_free_choice("svd", "the phase of a singular vector", diagonal(turn_u + turn_v), g)
    sizes_u, sizes_v = _column_sizes(g_u), _column_sizes(g_v)
    idle_u = _idle(sizes_u, reached[0][..., :rank].any(axis=-2), reached[1])
    idle_v = _idle(sizes_v, reached[2][..., :rank, :].any(axis=-1), reached[1])
    idle = idle_u & idle_v
    unused = (idle[..., None, :] & idle[..., :, None]) | (on_diagonal(s) & (not u._kind.is_complex))
    inner = as_diagonal(g_s) + _over_gaps(turn_u + turn_v, s, sizes_u + sizes_v, idle)
    inner = inner + _over_unless(unused, turn_u - turn_v, s[..., None, :] + s[..., :, None])
    left, right = u @ inner, adjoint(v)
    if u.shape[-2] > rank:
        left = left + _over_unless(idle_u[..., None, :], g_u - u @ (adjoint(u) @ g_u), s[..., None, :])
    if v.shape[-2] > rank:
        outside = _over_unless(idle_v[..., None, :], g_v - v @ (right @ g_v), s[..., None, :])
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
    return concat([adjoint(solve_or_nan(square, adjoint(total))), q @ g_wide], axis=-1)


def pinv(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    y_h, g_h = adjoint(y), adjoint(g)
    left, right = g_h @ (y @ y_h), (y_h @ y) @ g_h
    return left - x @ (y @ left) + right - (right @ y) @ x - y_h @ (g @ y_h)
