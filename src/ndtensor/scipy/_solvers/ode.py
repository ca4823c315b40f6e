"""Initial value problems."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse.products import is_sparse
from ndtensor.scipy._namesakes import ArrayLike, floats, needs_gradient, on_the_host, place_of
from ndtensor.scipy._solvers.callbacks import as_array, as_point
from ndtensor.scipy._solvers.implicit import elementwise_root
from ndtensor.scipy._solvers.objectives import bound
from ndtensor.scipy._solvers.systems import System
from ndtensor.scipy._solvers.trajectories import States

_METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
_ODEINT_TOLERANCE = 1.49012e-8


def _start(name: str, y0: ArrayLike, *others: Any) -> Tensor:
    return floats(name, xp.asarray(y0, device=place_of(name, y0, others).device), least=xp.float64)[0]


def _times(x: ArrayLike) -> Tensor:
    return xp.asarray(x, dtype=xp.float64, device="cpu")


def _matrix(x: Any) -> Any:
    return on_the_host(x) if is_sparse(x) else as_array(x)


def _on_arrays(function: Callable[..., Any], y0: Tensor, convert: Callable[[Any], Any]) -> Callable[..., Any]:
    """For a function of the time and the state whose result the solution does not depend on smoothly."""
    return lambda t, y: convert(call_in(False, function, t, as_point(y, y0._kind.place)))


class DenseSolution:
    """The solution as a function of time, with the attributes of SciPy's ``OdeSolution``."""

    def __init__(self, system: System, solution: Any) -> None:
        self._system, self._solution = system, solution

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_solution"), name)

    def __call__(self, t: ArrayLike) -> Tensor:
        """The state at a time, or a column for each of a vector of times."""
        given = _times(t)
        times = as_array(given).reshape(-1)
        out = States(self._system, given.reshape(-1), self._solution(times).T).solution()
        if needs_gradient(out) and not ((times >= self.t_min) & (times <= self.t_max)).all():
            raise ValueError(
                f"sol: there is no gradient outside the interval from {self.t_min} to {self.t_max} that was solved"
            )
        return out.mT.contiguous() if given.ndim else out[0]


def _event_time(system: System, event: Callable[..., Any], time: float, state: Any) -> Tensor:
    def residual(t: Tensor) -> Tensor:
        return xp.asarray(event(t, States(system, t[None], state[None]).solution()[0])).reshape(())

    found = _times(time)
    return elementwise_root(f"an event of {system.name}", residual, found, found.isfinite(), 0.0)


def solve_ivp(
    fun: Callable[..., Any],
    t_span: ArrayLike,
    y0: ArrayLike,
    method: Any = "RK45",
    t_eval: ArrayLike = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    """The solution of ``dy/dt = fun(t, y)``. The function gets a float and a tensor.

    The states, the dense solution and the times of events differentiate in the start, in the times, and in every
    tensor that the functions read. Without ``t_eval``, the solver's own times between the two ends are constants.
    """
    name = "solve_ivp"
    if not inspect.isclass(method):
        checks.choice(name, "method", method, _METHODS)
    if isinstance(args, Tensor) and not args.ndim:
        raise TypeError(f"{name}: args must be a tuple; write args=(x,)")
    args, span = () if args is None else tuple(args), _times(t_span)
    start, f = _start(name, y0, args), bound(fun, args)
    if start.ndim != 1 or span.shape != (2,):
        raise ValueError(f"{name}: y0 must be a vector and t_span a pair, got shapes {start.shape} and {span.shape}")
    options = on_the_host(options)
    for key in options.keys() & {"jac", "jac_sparsity"}:
        given = options[key]
        options[key] = (
            _on_arrays(bound(given, args), start, _matrix)
            if callable(given)
            else None
            if given is None
            else _matrix(given)
        )
    solver = getattr(scipy.integrate, method) if isinstance(method, str) else method
    system = System(name, (lambda t, y: f(t, y[:, None])) if vectorized else f, span[0], start, solver, options)
    listed = [] if events is None else [events] if callable(events) else list(events)
    watched = [_on_arrays(bound(event, args), start, lambda x: as_array(x).item()) for event in listed]
    for own, event in zip(watched, listed):
        vars(own).update({key: getattr(event, key) for key in ("terminal", "direction") if hasattr(event, key)})
    wanted = None if t_eval is None else _times(t_eval)
    found = scipy.integrate.solve_ivp(
        system.slope,
        span.tolist(),
        system.start[1],
        solver,
        on_the_host(wanted),
        dense_output,
        None if events is None else watched,
        **options,
    )
    system.callback.capture_switches()
    system.failure, end = None if found.success else found.message, span[1]
    for at, event in enumerate(listed):
        states = found.y_events[at].reshape(-1, len(start))
        moments = [_event_time(system, bound(event, args), *pair) for pair in zip(found.t_events[at], states)]
        if found.status == 1 and t_eval is None and moments and found.t_events[at][-1] == found.t[-1]:
            end = moments[-1]
        found.t_events[at] = xp.stack(moments) if moments else _times([])
        found.y_events[at] = States(system, found.t_events[at], states).solution()
    if wanted is None:
        times = _times(found.t)
        if needs_gradient(span, end) and found.success and len(times) > 1:
            times = xp.concat([span[:1], times[1:-1], end[None]])
    else:
        times = wanted[: len(found.t)].clone()
    found.y = States(system, times, np.reshape(found.y, (len(start), -1)).T).solution().mT.contiguous()
    found.t, found.sol = times, found.sol and DenseSolution(system, found.sol)
    return found


def odeint(
    func: Callable[..., Any],
    y0: ArrayLike,
    t: ArrayLike,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: int = 0,
    full_output: int = 0,
    ml: int | None = None,
    mu: int | None = None,
    rtol: ArrayLike = None,
    atol: ArrayLike = None,
    tcrit: ArrayLike = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: int = 0,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: int = 0,
    tfirst: bool = False,
) -> Any:
    """The solution of ``dy/dt = func(y, t)`` by LSODA, with a row for each time. The gradient is ``solve_ivp``'s."""

    def with_time_first(function: Callable[..., Any]) -> Any:
        own = bound(function, args)
        return own if tfirst else lambda t, y: own(y, t)

    start, times = xp.atleast_1d(_start("odeint", y0, args)), xp.atleast_1d(_times(t))
    if start.ndim != 1 or start.is_complex() or times.ndim != 1 or not len(times):
        raise ValueError(f"odeint: needs a real vector y0 and a vector t, got shapes {start.shape} and {times.shape}")
    rtol, atol, tcrit = on_the_host((rtol, atol, tcrit))
    jac = Dfun and _on_arrays(with_time_first(Dfun), start, as_array)
    options = {key: _ODEINT_TOLERANCE if x is None else x for key, x in (("rtol", rtol), ("atol", atol))}
    if max(-1 if ml is None else ml, -1 if mu is None else mu) >= 0:
        options |= {"lband": max(ml or 0, 0), "uband": max(mu or 0, 0)}
    elif jac:
        options["jac"] = (lambda t, y: jac(t, y).T) if col_deriv else jac
    system = System(
        "odeint", with_time_first(func), times[0], start, scipy.integrate.LSODA, options | {"max_step": hmax or np.inf}
    )
    settings = ml, mu, rtol, atol, tcrit, h0, hmax, hmin, ixpr, mxstep, mxhnil, mxordn, mxords, printmessg
    values, info = scipy.integrate.odeint(
        system.slope, system.start[1], as_array(times), (), jac, col_deriv, True, *settings, True
    )
    has_succeeded = info["message"].startswith(("Integration successful", "Nothing was done"))
    system.callback.capture_switches()
    system.failure = None if has_succeeded else info["message"]
    out = States(system, times, values).solution()
    return (out, info) if full_output else out
