"""Linear systems with triangular matrices."""

from __future__ import annotations

from ndtensor._core import checks
from ndtensor._core.dispatch.composite import Composite, is_offered
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.operands import FLOATING, unify
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops import creation
from ndtensor._ops.linalg import solvers
from ndtensor._ops.linalg.matrices import adjoint, matrices, square_matrices, whole_matrices
from ndtensor._ops.linalg.products import columns, times_transpose

SMALLEST_FOR_A_KERNEL = 32
"""A stack of smaller matrices is quicker in the general solver, and the smallest are generated code under ``jit``."""


def _triangle(a: Tensor, upper: bool, unit: bool) -> Tensor:
    return a.triu(int(unit)) if upper else a.tril(-int(unit))


def _by_general_solver(a: Tensor, b: Tensor, upper: bool, unit: bool) -> Tensor:
    triangle = _triangle(a, upper, unit)
    return solvers.solve(triangle + creation.eye(a.shape[-1], dtype=a.dtype, device=a.device) if unit else triangle, b)


def _rhs_vjp(g: Tensor, x1: Tensor, upper: bool, unit: bool) -> Tensor:
    return _SOLVE(x1.mT, g, upper=not upper, unit=unit)


def _matrix_vjp(g: Tensor, x1: Tensor, y: Tensor, upper: bool, unit: bool, reached: Tensor | None) -> Tensor:
    mask = None if reached is None else columns(reached).expand(y.shape)
    return _triangle(times_transpose(-_rhs_vjp(g, x1, upper, unit), y, mask), upper, unit)


_SOLVE: Composite = Composite(
    "solve_triangular",
    _by_general_solver,
    Rule(
        _matrix_vjp,
        reach=whole_matrices,
        picks=lambda x1, upper, unit: _triangle(x1.new_ones(x1.shape[-2:], dtype=bool), upper, unit),
    ),
    Rule(_rhs_vjp, reach=columns),
    holomorphic=True,
    replaceable=True,
)


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, reading one triangle of ``A``. ``unitriangular`` takes its diagonal as ones."""
    name = "solve_triangular"
    a, b = unify(name, (square_matrices(name, A), matrices(name, B)), FLOATING)
    if a.shape[-1] != b.shape[-2 if left else -1]:
        raise ValueError(f"{name}: the shapes {a.shape} and {b.shape} do not line up, with left={left}")
    checks.broadcast(name, a.shape[:-2], b.shape[:-2])
    solve = _SOLVE if a.shape[-1] >= SMALLEST_FOR_A_KERNEL and is_offered(name, a) else _by_general_solver
    unit = bool(unitriangular)
    return solve(a, b, upper=bool(upper), unit=unit) if left else solve(a.mT, b.mT, upper=not upper, unit=unit).mT


@rounded_once
def cholesky_solve(x: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """The solution for right-hand sides ``x``, given a matrix's Cholesky factor."""
    lower, is_vector = adjoint(factor) if upper else factor, x.ndim == 1
    half = solve_triangular(lower, x[:, None] if is_vector else x, upper=False)
    out = solve_triangular(adjoint(lower), half, upper=True)
    return out[..., 0] if is_vector else out
