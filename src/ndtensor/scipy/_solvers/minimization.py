"""Minima of scalar functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

import ndtensor as xp
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, needs_gradient, on_the_host, place_of
from ndtensor.scipy._solvers.callbacks import as_array
from ndtensor.scipy._solvers.objectives import Bridge, bound, on_host_limits, with_solution
from ndtensor.scipy._solvers.optimality import Limits, minimum_of

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_WITH_HESSIAN, _WITH_PRODUCTS = ("dogleg", "trust-exact"), ("newton-cg", "trust-krylov", "trust-ncg")


def _box(bounds: Any) -> tuple[Any, Any]:
    if bounds is None:
        return -math.inf, math.inf
    if isinstance(bounds, scipy.optimize.Bounds):
        return bounds.lb, bounds.ub
    pairs = [(-math.inf if low is None else low, math.inf if high is None else high) for low, high in bounds]
    return tuple([xp.asarray(side, dtype=xp.float64).reshape(-1) for side in zip(*pairs)])  # type: ignore[return-value]


def _constraint(bridge: Bridge, given: Any, x0: Any, wants_derivative: bool) -> tuple[Any, Limits]:
    """For SciPy, and for the optimality conditions."""
    if isinstance(given, scipy.optimize.LinearConstraint):
        return on_host_limits(given), Limits(lambda x: xp.matmul(given.A, x), given.lb, given.ub)
    if isinstance(given, dict):
        f, jac = (bound(given.get(key), tuple(given.get("args", ()))) for key in ("fun", "jac"))
        own, limits = {"type": given["type"]}, Limits(f, 0.0, 0.0 if given["type"].lower() == "eq" else math.inf)
    else:
        f, jac, limits = given.fun, None if given.jac == "2-point" else given.jac, Limits(given.fun, given.lb, given.ub)
        own = {"hess": bridge.on_arrays(given.hess)}
    own["fun"] = bridge.on_arrays(f)
    if jac is not None or (wants_derivative and bridge.is_differentiable(f, x0)):
        own["jac"] = bridge.jacobian(f) if jac is None else bridge.on_arrays(jac)
    if not isinstance(given, dict):
        vars(given := on_host_limits(given)).update(own)
    return own if isinstance(given, dict) else given, limits


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    """A local minimum. The method gets the exact gradient, and the Hessian if it needs one."""
    bridge, x0 = Bridge("minimize", place_of("minimize", x0, args)), np.atleast_1d(as_array(x0))
    fun, jac, hess, hessp = (bound(each, args) for each in (fun, jac, hess, hessp))
    kind, has_pair, box = method.lower() if isinstance(method, str) else "", jac is True, _box(bounds)

    def objective(x: Tensor) -> Tensor:
        return xp.asarray(fun(x)[0] if has_pair else fun(x)).reshape(())

    wants_derivative = kind not in _WITHOUT_GRADIENT and {"eps", "finite_diff_rel_step"}.isdisjoint(options or ())
    solved = bridge.on_arrays(fun, has_pair)
    if wants_derivative and bridge.is_differentiable(objective, x0):
        if jac is None:
            solved, jac = bridge.value_and_gradient(objective), True
        if hess is None and hessp is None and kind in _WITH_HESSIAN:
            hess = xp.hessian(objective)
        if hess is None and hessp is None and kind in _WITH_PRODUCTS:
            hessp = lambda x, direction: xp.hvp(objective, x, direction)  # noqa: E731
    listed = constraints if isinstance(constraints, list | tuple) else [] if constraints is None else [constraints]
    pairs = [_constraint(bridge, each, x0, wants_derivative) for each in listed]
    if bounds is not None:
        bounds = on_host_limits(bounds) if isinstance(bounds, scipy.optimize.Bounds) else list(zip(*map(as_array, box)))
    derivatives = map(bridge.on_arrays, (jac, hess, hessp))
    found = scipy.optimize.minimize(
        solved,
        x0,
        (),
        method,
        *derivatives,
        bounds,
        [own for own, _ in pairs],
        tol,
        callback,
        options,
    )
    found = bridge.results(found)
    failure, lands = None if found.success else found.message, kind in ("", "l-bfgs-b", "tnc")
    x = minimum_of("minimize", objective, found.x, failure, box, [limits for _, limits in pairs], lands)
    return _with_minimum("minimize", found, x, objective)


def _with_minimum(name: str, found: Any, x: Tensor, objective: Callable[[Tensor], Tensor]) -> Any:
    value = objective(x.clone()) if xp.is_grad_enabled() else None
    return with_solution(name, found, x, {"fun": value}) if needs_gradient(x, value) else found


def minimize_scalar(
    fun: Callable[..., Any],
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: float | None = None,
    options: Any = None,
) -> Any:
    """A local minimum of a function of one variable."""
    name, fun = "minimize_scalar", bound(fun, args)
    bridge = Bridge(name, place_of(name, bracket, bounds, args))

    def objective(x: Tensor) -> Tensor:
        return xp.asarray(fun(x.reshape(()))).reshape(())

    found = scipy.optimize.minimize_scalar(
        bridge.on_arrays(fun), *on_the_host((bracket, bounds)), (), method, tol, options
    )
    found = bridge.results(found)
    box = _box(None if bounds is None else [bounds])
    x = minimum_of(name, objective, found.x.reshape(1), None if found.success else found.message, box)
    return _with_minimum(name, found, x.reshape(found.x.shape), objective)
