"""The equations of Sylvester and Lyapunov. Each gradient solves the adjoint equation."""

from __future__ import annotations

import functools

import scipy.linalg

from ndtensor._core import checks
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.matrices import adjoint, matrices, whole_matrices
from ndtensor.scipy._linalg.operands import operands, square
from ndtensor.scipy._namesakes import SHARED, ArrayLike, namesake

_offered = namesake(scipy.linalg)


def _sylvester_adjoint(g: Tensor, x1: Tensor, x2: Tensor, shared: list[Tensor]) -> Tensor:
    if not shared:
        shared.append(SYLVESTER(x1.mT, x2.mT, g))
    return shared[0]


SYLVESTER: Composite = Composite(
    "solve_sylvester",
    lambda a, b, q: on_host(scipy.linalg.solve_sylvester, (a, b, q), (2, 2, 2), (q.shape[-2:], q.dtype), unbatched=3),
    Rule(lambda g, x1, x2, y, shared: -_sylvester_adjoint(g, x1, x2, shared) @ y.mT, reach=whole_matrices),
    Rule(lambda g, x1, x2, y, shared: -y.mT @ _sylvester_adjoint(g, x1, x2, shared), reach=whole_matrices),
    Rule(_sylvester_adjoint, reach=whole_matrices),
    derived=SHARED,
    holomorphic=True,
)


def _lyapunov(a: Tensor, q: Tensor, is_discrete: bool, method: str | None) -> Tensor:
    discrete = functools.partial(scipy.linalg.solve_discrete_lyapunov, method=method)
    function = discrete if is_discrete else scipy.linalg.solve_continuous_lyapunov
    out: Tensor = on_host(function, (a, q), (2, 2), (q.shape[-2:], q.dtype), unbatched=2)
    return out


def _lyapunov_adjoint(g: Tensor, x1: Tensor, is_discrete: bool, method: str | None, shared: list[Tensor]) -> Tensor:
    if not shared:
        shared.append(_LYAPUNOV(adjoint(x1), g, is_discrete=is_discrete, method=method))
    return shared[0]


def _lyapunov_vjp(
    g: Tensor, x1: Tensor, y: Tensor, is_discrete: bool, method: str | None, shared: list[Tensor]
) -> Tensor:
    z = _lyapunov_adjoint(g, x1, is_discrete, method, shared)
    return z @ x1 @ adjoint(y) + adjoint(z) @ x1 @ y if is_discrete else -(z @ adjoint(y) + adjoint(z) @ y)


_LYAPUNOV: Composite = Composite(
    "solve_lyapunov",
    _lyapunov,
    Rule(_lyapunov_vjp, reach=whole_matrices),
    Rule(_lyapunov_adjoint, reach=whole_matrices),
    derived=SHARED,
)


def _checked(name: str, *arguments: ArrayLike) -> list[Tensor]:
    *sides, q = operands(name, True, *arguments)
    sides = [square(name, x) for x in sides]
    q = matrices(name, q) if q.ndim > 1 else q.reshape(1, -1)
    if q.shape[-2:] != (sides[0].shape[-1], sides[-1].shape[-1]):
        raise ValueError(
            f"{name}: q has shape {q.shape}, which does not fit {' and '.join(str(x.shape) for x in sides)}"
        )
    checks.broadcast(name, *[x.shape[:-2] for x in (*sides, q)])
    return [*sides, q]


@_offered
def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Tensor:
    """The solution of ``a @ x + x @ b = q``."""
    return SYLVESTER(*_checked("solve_sylvester", a, b, q))


@_offered
def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Tensor:
    """The solution of ``a @ x + x @ a^H = q``."""
    return _LYAPUNOV(*_checked("solve_continuous_lyapunov", a, q), is_discrete=False, method=None)


@_offered
def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> Tensor:
    """The solution of ``a @ x @ a^H - x + q = 0``."""
    return _LYAPUNOV(*_checked("solve_discrete_lyapunov", a, q), is_discrete=True, method=method)
