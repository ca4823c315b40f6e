"""Nonlinear least squares."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

import ndtensor as xp
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.triangular import solve_triangular
from ndtensor.scipy._linalg.operands import mirrored
from ndtensor.scipy._namesakes import ArrayLike, needs_gradient, on_the_host, place_of, tensors_in
from ndtensor.scipy._solvers.callbacks import as_array
from ndtensor.scipy._solvers.objectives import Bridge, bound, on_host_limits, with_solution
from ndtensor.scipy._solvers.optimality import minimum_of
from ndtensor.scipy._solvers.problems import without_derivative

_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "soft_l1": lambda z: 2 * z / ((1 + z).sqrt() + 1),
    "huber": lambda z: xp.where(z <= 1, z, 2 * z.clip(min=1).sqrt() - 1),
    "cauchy": xp.log1p,
    "arctan": xp.atan,
}


def _cost(name: str, residuals: Tensor, loss: Any, scale: Any) -> Tensor:
    if loss == "linear":
        return residuals.square().sum() / 2
    if callable(loss):
        if needs_gradient(residuals):
            raise NotImplementedError(
                f"{name}: there is no gradient with a function as the loss; use one of {[*_LOSSES]}"
            )
        return residuals.new_zeros(())
    return _LOSSES[loss]((residuals / scale).square()).sum() * scale**2 / 2


def _sides(bounds: Any) -> tuple[Any, Any]:
    return (bounds.lb, bounds.ub) if isinstance(bounds, scipy.optimize.Bounds) else (bounds[0], bounds[1])


def _for_scipy(bounds: Any) -> Any:
    return on_host_limits(bounds) if isinstance(bounds, scipy.optimize.Bounds) else tuple(map(as_array, _sides(bounds)))


def least_squares(
    fun: Callable[..., Any],
    x0: ArrayLike,
    jac: Any = "2-point",
    bounds: Any = (-math.inf, math.inf),
    method: str = "trf",
    ftol: float | None = 1e-08,
    xtol: float | None = 1e-08,
    gtol: float | None = 1e-08,
    x_scale: ArrayLike = None,
    loss: Any = "linear",
    f_scale: ArrayLike = 1.0,
    diff_step: ArrayLike = None,
    tr_solver: str | None = None,
    tr_options: Any = None,
    jac_sparsity: ArrayLike = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: Any = None,
    callback: Any = None,
    workers: Any = None,
) -> Any:
    """The minimum of a sum of squares. The exact Jacobian takes the place of the default finite differences."""
    name, x0 = "least_squares", np.atleast_1d(as_array(given := x0))
    bridge, fun, box = (
        Bridge(name, place_of(name, given, args, kwargs)),
        bound(fun, tuple(args), kwargs),
        _sides(bounds),
    )
    jac = bridge.on_arrays(bound(jac, tuple(args), kwargs))
    if jac == "2-point" and diff_step is None and jac_sparsity is None and workers is None:
        jac = bridge.jacobian(fun) if bridge.is_differentiable(fun, x0) else jac
    options = (
        ftol,
        xtol,
        gtol,
        x_scale,
        loss,
        f_scale,
        diff_step,
        tr_solver,
        tr_options,
        jac_sparsity,
        max_nfev,
        verbose,
    )
    limits = _for_scipy(bounds)
    found = scipy.optimize.least_squares(
        bridge.on_arrays(fun), x0, jac, limits, method, *on_the_host(options), callback=callback, workers=workers
    )
    found = bridge.results(found)

    def residuals(x: Tensor) -> Tensor:
        return xp.atleast_1d(xp.asarray(fun(x)))

    failure = None if found.success else found.message
    x = minimum_of(
        name, lambda x: _cost(name, residuals(x), loss, f_scale), found.x, failure, box, (), method == "dogbox"
    )
    if not (xp.is_grad_enabled() and needs_gradient(x, last := residuals(x.clone()))):
        return found
    return with_solution(name, found, x, {"fun": last, "cost": _cost(name, last, loss, f_scale)}, ["active_mask"])


def _without_nan(xdata: Any, ydata: Tensor, sigma: Tensor | None) -> tuple[Any, Tensor, Tensor | None]:
    gaps = np.isnan(on_the_host(xdata))
    kept = np.flatnonzero(~(gaps.reshape(-1, gaps.shape[-1]).any(axis=0) | np.isnan(on_the_host(ydata))))
    if sigma is not None and sigma.size > 1:
        sigma = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    return xdata[..., kept], ydata[kept], sigma


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike = None,
    sigma: ArrayLike = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-math.inf, math.inf),
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The parameters with which ``f(xdata, *parameters)`` fits ``ydata`` best, and their covariance."""
    bridge, box = Bridge("curve_fit", place_of("curve_fit", xdata, ydata, p0, sigma)), _sides(bounds)
    device = bridge.place.device
    y = xp.asarray(ydata, dtype=xp.float64, device=device)
    deviations = None if sigma is None else xp.asarray(sigma, dtype=xp.float64, device=device)
    if isinstance(xdata, list | tuple | np.ndarray):
        xdata = xp.asarray(xdata, dtype=xp.float64, device=device) if tensors_in([xdata]) else np.asarray(xdata, float)
    if nan_policy == "omit" and not check_finite:
        xdata, y, deviations = _without_nan(xdata, y, deviations)

    def model(parameters: Tensor) -> Tensor:
        out = xp.asarray(f(xdata, *parameters))
        return out if (out.shape, out.dtype, out.device) == (y.shape, y.dtype, y.device) else out + xp.zeros_like(y)

    def in_scipy(function: Callable[..., Any]) -> Any:
        return functools.wraps(f)(lambda _, *parameters: function(np.array(parameters)))

    start = np.ones(max(len(inspect.getfullargspec(f).args) - 1, 0)) if p0 is None else np.atleast_1d(as_array(p0))
    if callable(jac):
        derivative = in_scipy(bridge.on_arrays(lambda parameters: jac(xdata, *parameters)))
    elif (
        jac is None
        and {"epsfcn", "diff_step", "jac_sparsity", "col_deriv"}.isdisjoint(kwargs)
        and bridge.is_differentiable(model, start)
    ):
        derivative = in_scipy(bridge.jacobian(model))
    else:
        derivative = jac
    data = on_the_host((xdata, y, None if p0 is None else start, deviations))
    limits = _for_scipy(bounds)
    best, covariance, info, *rest = scipy.optimize.curve_fit(
        in_scipy(bridge.on_arrays(model)), *data, absolute_sigma, check_finite, limits, method, derivative,
        full_output=True, nan_policy=nan_policy, **on_the_host(kwargs),
    )  # fmt: skip

    def residuals(parameters: Tensor) -> Tensor:
        misfit = model(parameters) - y
        if deviations is None or deviations.size == 1 or deviations.ndim == 1:
            return misfit if deviations is None else misfit / deviations
        return solve_triangular(xp.linalg.cholesky(mirrored(deviations, True)), misfit[:, None], upper=False)[:, 0]

    def cost(parameters: Tensor) -> Tensor:
        return _cost("curve_fit", residuals(parameters), kwargs.get("loss", "linear"), kwargs.get("f_scale", 1.0))

    x, spread = (
        minimum_of("curve_fit", cost, bridge.point(best), None, box, (), method == "dogbox"),
        bridge.point(covariance),
    )
    info = bridge.results(info)
    if needs_gradient(x):
        (info := with_solution("curve_fit", info, x, {"fvec": residuals(x.clone())})).pop("x")
        if kwargs.get("loss", "linear") == "linear" and np.isfinite(covariance).all():
            inverse = xp.linalg.pinv(xp.jacobian(residuals)(x))
            spread = inverse @ inverse.mT * (1 if absolute_sigma else info["fvec"].square().sum() / (y.size - len(x)))
        else:
            spread = without_derivative("the covariance of curve_fit", spread, x)
    return (x, spread, info, *rest) if full_output else (x, spread)
