"""Iterative solvers. The gradient runs the same method on the transposed system, to the same relative tolerance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.sparse.linalg
from scipy.sparse.linalg import LinearOperator

import ndtensor as xp
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse.pattern import Pattern, to_scipy
from ndtensor._ops.sparse.tensor import entries_of
from ndtensor.scipy._namesakes import ArrayLike, Host, floats, on_the_host, place_of
from ndtensor.scipy._solvers.problems import not_converged
from ndtensor.scipy._solvers.sparse import SOLVE, square


def _transposed(name: str, operator: Any, is_preconditioner: bool = False) -> Any:
    if not isinstance(operator, LinearOperator):
        return None if operator is None else operator.T
    if name == "cg":  # it is Hermitian
        return LinearOperator(operator.shape, lambda x: np.conj(operator @ np.conj(x)), dtype=operator.dtype)
    try:
        operator.rmatvec(np.zeros(operator.shape[0], operator.dtype))
    except NotImplementedError:
        if is_preconditioner:  # any will do
            return operator
        raise NotImplementedError(
            f"backward: the gradient of {name} needs the transpose; give the operator an rmatvec"
        ) from None
    return operator.T


def _iterate(
    name: str, A: Any, b: ArrayLike, x0: Any, M: Any, watching: dict[str, Any], **options: Any
) -> tuple[Tensor, int]:
    method, place = getattr(scipy.sparse.linalg, name), place_of(name, A, b)
    if is_operator := isinstance(A, LinearOperator):
        values, pattern = xp.zeros(0, dtype=A.dtype, device=place.device), Pattern(A.shape, (np.zeros(0), np.zeros(0)))
    else:
        values, pattern = square(name, entries_of(name, A, place))
    (values, b), (x0, M), operator = floats(name, values, b), on_the_host((x0, M)), A if is_operator else None
    if b.shape not in (pattern.shape[:1], (pattern.shape[0], 1)):
        raise ValueError(f"{name}: a matrix of shape {pattern.shape} does not fit a right-hand side of shape {b.shape}")

    def matrix_of(values: Host) -> Any:
        return operator if is_operator else to_scipy(values, pattern)

    def forward(values: Host, b: Host) -> Any:
        return method(matrix_of(values), np.array(b[:, 0]), x0, M=M, **options, **watching)

    b = b.reshape(-1, 1)
    x, status = on_host(forward, (values.detach(), b.detach()), (1, 2), (b.shape, b.dtype), ((), xp.int64), unbatched=2)
    info = int(pooled(status, "max")) or int(pooled(status, "min"))
    size = float(pooled(xp.linalg.vector_norm(b.detach()), "max")) if options["atol"] else 0
    relative = options | {"atol": 0.0, "rtol": max(options["rtol"], min(options["atol"] / (size or math.inf), 1e-5))}

    def solver(transposed: bool, values: Host, b: Host) -> Any:
        if info:
            raise not_converged(name, f"info is {info}")
        matrix, preconditioner = matrix_of(values), M
        if transposed:
            matrix, preconditioner = _transposed(name, matrix), _transposed(name, M, True)
        scale = np.abs(b).max(initial=0) or 1
        found, flag = method(matrix, b[:, 0] / scale, M=preconditioner, **relative)
        if flag:
            raise not_converged(f"the derivative of {name}", f"info is {flag}")
        return found * scale

    return SOLVE(values, b, x, pattern=pattern, solver=solver, transposed=False)[:, 0], info


def _declare(name: str, summary: str) -> Any:
    def solve(
        A: Any,
        b: ArrayLike,
        x0: ArrayLike = None,
        *,
        rtol: float = 1e-05,
        atol: float = 0.0,
        maxiter: int | None = None,
        M: Any = None,
        callback: Any = None,
    ) -> tuple[Tensor, int]:
        return _iterate(name, A, b, x0, M, {"callback": callback}, rtol=rtol, atol=atol, maxiter=maxiter)

    solve.__name__ = solve.__qualname__ = name
    solve.__doc__ = f"The solution of ``A @ x = b`` by {summary}, and a status that is 0 if it has converged."
    return solve


cg = _declare("cg", "conjugate gradients, for a positive definite matrix")
bicgstab = _declare("bicgstab", "stabilized biconjugate gradients")


def gmres(
    A: Any,
    b: ArrayLike,
    x0: ArrayLike = None,
    *,
    rtol: float = 1e-05,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
    callback_type: str | None = None,
) -> tuple[Tensor, int]:
    """The solution of ``A @ x = b`` by generalized minimal residuals, and a status that is 0 if it has converged."""
    watching = {"callback": callback, "callback_type": callback_type}
    return _iterate("gmres", A, b, x0, M, watching, rtol=rtol, atol=atol, restart=restart, maxiter=maxiter)
