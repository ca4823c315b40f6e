"""Roots of functions, and the elementwise solvers."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import elementwise

import ndtensor as xp
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, needs_gradient, on_the_host, place_of
from ndtensor.scipy._solvers.callbacks import strictly
from ndtensor.scipy._solvers.implicit import elementwise_root, root_of
from ndtensor.scipy._solvers.objectives import Bridge, bound, with_solution
from ndtensor.scipy._solvers.problems import without_derivative

_RTOL = 4 * np.finfo(float).eps
_FIND_ROOT, _FIND_MINIMUM = elementwise.find_root, elementwise.find_minimum  # before `install` can replace them


def _scalar_root(bridge: Bridge, f: Callable[..., Any], report: Any) -> Tensor:
    def residual(x: Tensor) -> Tensor:
        return xp.asarray(f(x)).reshape(())

    x = bridge.point(report.root)
    has_succeeded, failure = (
        x.new_full((), bool(report.converged), dtype=bool),
        None if report.converged else report.flag,
    )
    report.root = elementwise_root(bridge.name, residual, x, has_succeeded, 0.0, failure)
    return report.root


def _bracketing(name: str, summary: str) -> Callable[..., Any]:
    def solve(
        f: Callable[..., Any],
        a: ArrayLike,
        b: ArrayLike,
        args: Any = (),
        xtol: float = 2e-12,
        rtol: float = _RTOL,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        bridge, f = Bridge(name, place_of(name, a, b, args)), bound(f, args)
        ends = [np.asarray(on_the_host(end)).item() for end in (a, b)]
        _, report = getattr(scipy.optimize, name)(bridge.on_arrays(f), *ends, (), xtol, rtol, maxiter, True, disp)
        root = _scalar_root(bridge, f, report)
        return (root, report) if full_output else root

    solve.__name__ = solve.__qualname__ = name
    solve.__doc__ = f"A root between ``a`` and ``b``, by {summary}."
    return solve


brentq = _bracketing("brentq", "Brent's method")
brenth = _bracketing("brenth", "Brent's method with hyperbolic steps")
bisect = _bracketing("bisect", "bisection")
ridder = _bracketing("ridder", "Ridders' method")


def root_scalar(
    f: Callable[..., Any],
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: ArrayLike = None,
    x1: ArrayLike = None,
    xtol: float | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    options: Any = None,
) -> Any:
    """A root of a function of one variable, as the ``root`` of a report."""
    bridge, f = Bridge("root_scalar", place_of("root_scalar", args, bracket, x0)), bound(f, args)
    has_more = fprime is True or fprime2 is True
    derivatives = [bridge.on_arrays(bound(each, args)) for each in (fprime, fprime2)]
    starts = on_the_host((x0, x1))
    report = scipy.optimize.root_scalar(
        bridge.on_arrays(f, has_more),
        (),
        method,
        on_the_host(bracket),
        *derivatives,
        *starts,
        xtol,
        rtol,
        maxiter,
        options,
    )
    _scalar_root(bridge, (lambda x: f(x)[0]) if has_more else f, report)
    return report


def _system_root(name: str, f: Callable[..., Any], x: Tensor, count: int, failure: str | None) -> Tensor:
    """With more equations than unknowns, it is a least-squares solution."""
    residual = f if count == x.size else xp.grad(lambda x: xp.asarray(f(x)).square().sum())
    return root_of(name, residual, x, failure) if xp.is_grad_enabled() and needs_gradient(strictly(f, x.clone())) else x


def root(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: float | None = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    """A root of a system of equations. The methods that take a Jacobian get the exact one."""
    bridge, fun, x0 = Bridge("root", place_of("root", x0, args)), bound(fun, args), on_the_host(x0)
    has_pair = bool(jac) and not callable(jac)
    f, derivative = (lambda x: fun(x)[0]) if has_pair else fun, bridge.on_arrays(bound(jac, args))
    wants_differences = not {"eps", "band", "col_deriv"}.isdisjoint(options or ())
    if jac is None and method.lower() in ("hybr", "lm") and not wants_differences:
        derivative = bridge.jacobian(f) if bridge.is_differentiable(f, np.ravel(x0)) else None
    found = scipy.optimize.root(bridge.on_arrays(fun, has_pair), x0, (), method, derivative, tol, callback, options)
    found = bridge.results(found)
    x = _system_root("root", f, found.x, found.fun.size, None if found.success else found.message)
    if not needs_gradient(x):
        return found
    return with_solution("root", found, x, {} if found.fun.size == x.size else {"fun": xp.asarray(f(x))}, ["fun"])


def fsolve(
    func: Callable[..., Any],
    x0: ArrayLike,
    args: Any = (),
    fprime: Any = None,
    full_output: int = 0,
    col_deriv: int = 0,
    xtol: float = 1.49012e-08,
    maxfev: int = 0,
    band: Any = None,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: ArrayLike = None,
) -> Any:
    """A root of a system of equations, by Powell's hybrid method with the exact Jacobian."""
    bridge, f, x0 = Bridge("fsolve", place_of("fsolve", x0, args)), bound(func, args), np.ravel(on_the_host(x0))
    derivative = bridge.on_arrays(bound(fprime, args))
    if fprime is None and band is None and epsfcn is None and bridge.is_differentiable(f, x0):
        derivative, col_deriv = bridge.jacobian(f), 0
    options = col_deriv, xtol, maxfev, band, epsfcn, factor, on_the_host(diag)
    found, info, status, message = scipy.optimize.fsolve(bridge.on_arrays(f), x0, (), derivative, True, *options)
    if status != 1 and not full_output:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    x = _system_root("fsolve", f, bridge.point(found), x0.size, None if status == 1 else message)
    if not full_output:
        return x
    info = with_solution("fsolve", bridge.results(info), x, {}, ["fvec"])
    return info.pop("x"), info, status, message


def _elementwise(name: str, solver: Any, f: Callable[..., Any], init: Any, args: Any, options: dict[str, Any]) -> Any:
    """SciPy's solver follows the Array API, so it runs on the tensors themselves."""
    args, place = tuple(args) if isinstance(args, list | tuple) else (args,), place_of(name, init, args)
    Bridge(name, place)

    def tensors(arrays: Any) -> list[Tensor]:
        return [xp.asarray(x, device=place.device) for x in arrays]

    def as_given(x: Any) -> Any:
        return x if type(x) in (int, float) else xp.asarray(x, device=place.device)

    ends, args = [as_given(x) for x in init], tuple(map(as_given, args))
    ends[0] = ends[0] if any(isinstance(x, Tensor) for x in (*ends, *args)) else tensors(ends)[0]
    found = call_in(False, solver, lambda *given: xp.asarray(f(*tensors(given))), ends, args=args, **options)
    for key in found.keys() - {"_order_keys"}:
        found[key] = tuple(tensors(found[key])) if key.endswith("bracket") else tensors([found[key]])[0]
    value = bound(f, tuple(tensors(args)))
    residual = value if name == "find_root" else xp.grad(lambda x: xp.asarray(value(x)).sum())
    with np.errstate(all="ignore"):
        start = call_in(False, found.x.where, found.x.isfinite(), tensors(ends)[0])
        if not needs_gradient(value(start.clone())):
            return found
        x = elementwise_root(name, residual, found.x, found.success, start)
        for key in ("bracket", "f_bracket"):
            found[key] = tuple([without_derivative(f"the {key} of {name}", each, x) for each in found[key]])
        found.update(x=x, **({} if name == "find_root" else {"f_x": value(x)}))
    return found


def find_root(
    f: Callable[..., Any],
    init: Any,
    /,
    *,
    args: Any = (),
    tolerances: Any = None,
    maxiter: int | None = None,
    callback: Any = None,
) -> Any:
    """For each element, a root within a bracket. The gradient is right even if the solver has stopped at once."""
    return _elementwise(
        "find_root", _FIND_ROOT, f, init, args, {"tolerances": tolerances, "maxiter": maxiter, "callback": callback}
    )


def find_minimum(
    f: Callable[..., Any],
    init: Any,
    /,
    *,
    args: Any = (),
    tolerances: Any = None,
    maxiter: int = 100,
    callback: Any = None,
) -> Any:
    """For each element, a minimum within a bracket of three points."""
    options = {"tolerances": tolerances, "maxiter": maxiter, "callback": callback}
    return _elementwise("find_minimum", _FIND_MINIMUM, f, init, args, options)
