"""Pseudo-inverses and least squares."""

from __future__ import annotations

from typing import Any

import scipy.linalg

import ndtensor as xp
from ndtensor._core import checks, dtypes
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.modes import is_batched
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.least_squares import refined_solution
from ndtensor._ops.linalg.matrices import adjoint, matrices, whole_matrices
from ndtensor._ops.linalg.products import columns
from ndtensor._ops.reductions.standard import squared_modulus
from ndtensor.scipy._linalg.operands import by_columns, mirrored, operands, square
from ndtensor.scipy._namesakes import SHARED, ArrayLike, Host, namesake, refuse

_offered = namesake(scipy.linalg)


def _singular_vjp(g: Tensor, x1: Tensor) -> Tensor:
    u, _, vh = xp.linalg.svd(x1, full_matrices=False)
    return (u * g[..., None, :]) @ vh


_SINGULAR_VALUES = Composite("svdvals", lambda a, known: known.clone(), Rule(_singular_vjp), None)
"""For a result that is seldom used: the vectors wait until a gradient needs them."""


def _pseudo_inverse(a: Tensor, values: Tensor, atol: Any, rtol: Any) -> tuple[Tensor, Any]:
    """With the rank."""
    largest = values.detach()[..., :1].sum(axis=-1)
    cutoff = max(a.shape[-2:]) * xp.finfo(a).eps if rtol is None else rtol
    if atol:
        cutoff = cutoff + atol / largest.where(largest > 0, 1.0)
    rank = (values > (largest * cutoff)[..., None]).sum(axis=-1)
    return xp.linalg.pinv(a, rtol=cutoff if atol or rtol is not None else None), rank


def _as_rank(rank: Tensor) -> Tensor | int:
    return rank if rank.ndim or is_batched(rank) else int(rank)


def _pinv(name: str, a: Tensor, atol: float | None, rtol: float | None, return_rank: bool) -> Any:
    if (atol or 0) < 0 or (rtol or 0) < 0:
        raise ValueError(f"{name}: atol and rtol must not be negative, got {atol} and {rtol}")
    if not (atol or return_rank):
        return xp.linalg.pinv(a, rtol=rtol)
    inverse, rank = _pseudo_inverse(a, xp.linalg.svdvals(a.detach()), atol, rtol)
    return (inverse, _as_rank(rank)) if return_rank else inverse


@_offered
def pinv(
    a: ArrayLike,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """The pseudo-inverse, whose gradient is that at constant rank."""
    return _pinv("pinv", operands("pinv", check_finite, a)[0], atol, rtol, return_rank)


@_offered
def pinvh(
    a: ArrayLike,
    atol: float | None = None,
    rtol: float | None = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """``pinv`` of a Hermitian matrix."""
    return _pinv(
        "pinvh", mirrored(square("pinvh", *operands("pinvh", check_finite, a)), lower), atol, rtol, return_rank
    )


def _shortest(a: Tensor, b: Tensor, cond: float | None, driver: str | None) -> tuple[Tensor, Tensor, Tensor]:
    """The solution, the rank and the singular values. On the CPU, a matrix of full rank takes LAPACK's shorter way."""
    if a._kind.place.is_cpu and a.ndim == b.ndim == 2:

        def solve(a: Host, b: Host) -> Any:
            x, _, rank, values = scipy.linalg.lstsq(a, b, cond, check_finite=False, lapack_driver=driver)
            return x, rank, values

        results = ((a.shape[1], b.shape[1]), a.dtype), ((), xp.int64), ((min(a.shape),), dtypes.real_of(a.dtype))
        x, rank, values = on_host(solve, (a.detach(), b.detach()), (2, 2), *results, unbatched=2)
        if not anywhere(rank < min(a.shape)):
            return _OF_FULL_RANK(a, b, x), rank, values
    inverse, rank = _pseudo_inverse(a, values := xp.linalg.svdvals(a.detach()), None, cond)
    return refined_solution(a, inverse, b), rank, values


def _inverse_once(a: Tensor, shared: list[Tensor]) -> Tensor:
    if not shared:
        shared.append(xp.linalg.pinv(a, rtol=0.0))
    return shared[0]


def _matrix_vjp(g: Tensor, x1: Tensor, x2: Tensor, y: Tensor, shared: list[Tensor]) -> Tensor:
    """Three outer products, for the solution itself, the residual and the null space."""
    inverse = _inverse_once(x1, shared)
    h = adjoint(inverse) @ g
    left = xp.concat([-h, x2 - x1 @ y, adjoint(inverse) @ y], axis=-1)
    return left @ adjoint(xp.concat([y, inverse @ h, g - inverse @ (x1 @ g)], axis=-1))


_OF_FULL_RANK = Composite(
    "lstsq",
    lambda a, b, known: known.clone(),
    Rule(_matrix_vjp, reach=whole_matrices),
    Rule(lambda g, x1, shared: adjoint(_inverse_once(x1, shared)) @ g, reach=columns),
    None,
    derived=SHARED,
)


@_offered
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Tensor, Tensor, Any, Tensor]:
    """The shortest least-squares solution, the squared residuals, the rank and the singular values."""
    checks.choice("lstsq", "lapack_driver", lapack_driver, (None, "gelsd", "gelss", "gelsy"))
    if lapack_driver == "gelsy":
        refuse("lstsq", "lapack_driver='gelsy'", "leave it out")
    a, b = operands("lstsq", check_finite, a, b)
    m, n = matrices("lstsq", a).shape[-2:]
    found: list[Tensor] = []

    def solve(b: Tensor) -> Tensor:
        x, *found[:] = _shortest(a, b, cond, lapack_driver)
        return x

    x, (rank, values) = by_columns("lstsq", m, b, solve), found
    if m > n and not anywhere(rank != n):
        residues = squared_modulus(b - (a @ x[..., None])[..., 0] if b.ndim == 1 else b - a @ x).sum(
            axis=-min(b.ndim, 2)
        )
    else:
        residues = values.new_zeros((*a.shape[:-2], 0), dtype=dtypes.real_of(a.dtype))
    return x, residues, _as_rank(rank), _SINGULAR_VALUES(a, values)
