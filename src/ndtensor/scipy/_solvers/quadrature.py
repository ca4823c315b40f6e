"""Integrals. The gradient in a parameter is the integral of the integrand's, with an error control of its own."""

from __future__ import annotations

import abc
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

import ndtensor as xp
from ndtensor._core import devices
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.recorder import unseen
from ndtensor.scipy._namesakes import ArrayLike, Host, fixed, floats, needs_gradient, on_the_host, place_of
from ndtensor.scipy._solvers.callbacks import Callback, Gradients, as_point, gradients, tangent_of
from ndtensor.scipy._solvers.objectives import bound
from ndtensor.scipy._solvers.problems import Problem, not_converged

_TANHSINH = scipy.integrate.tanhsinh  # before `install` can replace it
_MOST_ONE_BY_ONE = 64
"""So many parameters get a run of ``quad`` each, which copes with singular ends. The runs share their samples."""


def _just_inside(limits: Sequence[Tensor], at: int) -> Tensor:
    """A limit, or 0 for an infinite one, moved by a few last places, since the integrand may jump right there."""
    limit, info = limits[at].where(limits[at].isfinite(), 0.0), xp.finfo(limits[at])
    inwards = xp.sign(limits[1 - at].detach() - limit.detach())
    return limit + inwards * (limit.detach().abs() * (4 * info.eps) + math.sqrt(info.smallest_normal))


class _Integral(Problem):
    """Its inputs are the limits."""

    @abc.abstractmethod
    def by_parameters(self, g: Tensor) -> Host:
        """The flat gradient of the captured tensors."""

    @abc.abstractmethod
    def again(self, integrand: Callable[[Tensor], Tensor]) -> Tensor:
        """The integral of another function, in the same way."""

    def _sample(self, t: Tensor, g: Tensor, reached: Tensor | None = None) -> Host:
        out = call_in(True, self.callback(t).expand, g.shape)
        return self.callback.flattened(gradients(out, g, list(self.callback.captured), reached=reached))

    def _at_limit(self, at: int) -> Tensor:
        """The derivative in the lower or the upper limit."""
        return (self.callback(_just_inside(self.inputs, at)) * (2 * at - 1)).where(self.inputs[at].isfinite(), 0.0)

    def pull(self, g: Tensor) -> Gradients:
        self.callback.check_unchanged()
        parts = self.callback.unflattened(self.by_parameters(g)) if self.callback.captured else []
        limits = [
            (g * self._at_limit(at).conj()).real.sum_to_size(x.shape) if edge_of(x) else None
            for at, x in enumerate(self.inputs)
        ]
        return [*limits, *parts]

    def push(self, tangents: Gradients) -> Tensor:
        self.callback.check_unchanged()
        callback, nodes, own = self.callback, list(self.callback.captured), tangents[2:]
        out = xp.zeros_like(self.value)
        if any(t is not None for t in own):
            out = out + self.again(lambda t: tangent_of(callback(t), [edge_of(t), *nodes], [xp.zeros_like(t), *own]))
        return sum((self._at_limit(at) * t for at, t in enumerate(tangents[:2]) if t is not None), out)


def _complaint(found: tuple[Any, ...], epsabs: float) -> str | None:
    """What a run of ``quad`` says, unless only rounding has kept it from a tolerance far below the usual one."""
    is_close = found[1] <= 1e-6 * abs(found[0]) + max(epsabs, 1e-12)
    return None if len(found) < 4 or (is_close and "roundoff" in str(found[3]).lower()) else found[3]


class _Adaptive(_Integral):
    options: dict[str, Any]
    failure: str | None

    def _node(self, t: float) -> Tensor:
        return as_point(t, devices.cpu())

    @functools.cached_property
    def _gradient(self) -> Host:
        """For a cotangent of 1."""
        name, one, size = self.callback.name, xp.ones_like(self.value), self.callback.flat_size()
        limits, options = [x.item() for x in self.inputs], self.options

        def sample(t: float) -> Host:
            return self._sample(self._node(t), one)

        if size > _MOST_ONE_BY_ONE and options["weight"] is None:
            chosen = {key: options[key] for key in ("epsabs", "epsrel", "points")}
            return _vector_integral(name, sample, limits, chosen)
        shared = functools.cache(sample)
        runs = [scipy.integrate.quad(lambda t, at=at: shared(t)[at], *limits, (), 1, **options) for at in range(size)]
        largest = max([abs(run[0]) for run in runs], default=0)
        for run in runs:
            if complaint := _complaint(run, max(options["epsabs"], 1e-8 * largest)):
                raise not_converged(f"the derivative of {name}", complaint)
        return np.array([run[0] for run in runs])

    def _check(self) -> None:
        if self.failure:
            raise not_converged(self.callback.name, self.failure)
        ends = [[_just_inside(self.inputs, at).detach()] for at, x in enumerate(self.inputs) if x.isfinite()]
        self.callback.check_continuous("give its position as a limit, or in points", ends)

    def pull(self, g: Tensor) -> Gradients:
        self._check()
        return super().pull(g)

    def by_parameters(self, g: Tensor) -> Host:
        return g.item() * unseen(lambda: self._gradient)

    def again(self, integrand: Callable[[Tensor], Tensor]) -> Tensor:
        self._check()
        return quad(integrand, self.inputs[0], self.inputs[1], **self.options)[0]


def _vector_integral(name: str, sample: Callable[[float], Host], limits: list[float], options: dict[str, Any]) -> Host:
    total, _, report = scipy.integrate.quad_vec(sample, *limits, **options | {"norm": "max", "full_output": True})
    if report.status in (1, 3):
        raise not_converged(f"the derivative of {name}", report.message)
    return total


def _limits(name: str, a: ArrayLike, b: ArrayLike) -> list[Tensor]:
    return [xp.asarray(x, dtype=xp.float64).reshape(()).cpu() for x in (a, b)]


def quad(
    func: Callable[..., Any],
    a: ArrayLike,
    b: ArrayLike,
    args: Any = (),
    full_output: int = 0,
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
    limit: int = 50,
    points: ArrayLike = None,
    weight: str | None = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[Any, ...]:
    """The integral from ``a`` to ``b``, and an estimate of its error, which is a float."""
    f, limits = bound(func, args), _limits("quad", a, b)
    options = {"epsabs": epsabs, "epsrel": epsrel, "limit": limit, "points": on_the_host(points), "weight": weight}
    options |= {"wvar": fixed("quad", "wvar", wvar), "wopts": wopts, "maxp1": maxp1, "limlst": limlst}
    if weight is not None:
        fixed("quad", "a limit, with a weight function. Move the weight into the integrand, or", limits)
    if complex_func:
        real, imag = (
            quad(lambda t, part=part: part(xp.asarray(f(t)) + 0j), a, b, (), full_output, **options)
            for part in (xp.real, xp.imag)
        )
        both = real[0] + 1j * imag[0], real[1] + 1j * imag[1]
        return (*both, {"real": real[2:], "imag": imag[2:]}) if full_output else both
    if needs_gradient(points):
        if full_output:
            raise NotImplementedError("quad: there is no derivative in points with full_output; leave that out")
        inner = [x for x in xp.asarray(points, dtype=xp.float64).cpu() if min(limits) < x < max(limits)]
        ends = [limits[0], *sorted(inner, reverse=bool(limits[0] > limits[1])), limits[1]]
        options["points"] = None
        pieces = [quad(f, low, high, **options) for low, high in itertools.pairwise(ends)]
        return tuple(map(sum, zip(*pieces)))
    callback = Callback("quad", lambda t: xp.asarray(f(t)).reshape(()))
    found = scipy.integrate.quad(
        lambda t: callback.array(as_point(t, devices.cpu()))[()], *on_the_host(limits), (), 1, **options
    )
    if len(found) > 3 and not full_output:
        warnings.warn(found[3], scipy.integrate.IntegrationWarning, stacklevel=2)
    for at in (0, 1):
        if needs_gradient(limits[at]):  # its gradient needs the integrand there, which quad has not called
            with np.errstate(all="ignore"):
                callback.array(_just_inside(limits, at).detach())
    callback.capture_switches()
    problem = _Adaptive(callback, as_point(found[0], place_of("quad", a, b, args)), limits)
    problem.options, problem.failure = options, _complaint(found, epsabs)
    return problem.solution(), *(found[1:] if full_output else found[1:2])


def dblquad(
    func: Callable[..., Any],
    a: ArrayLike,
    b: ArrayLike,
    gfun: Any,
    hfun: Any,
    args: Any = (),
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
) -> tuple[Tensor, float]:
    """The integral of ``func(y, x)`` over ``y`` from ``gfun(x)`` to ``hfun(x)``, and over ``x`` from ``a`` to ``b``."""
    errors = [0.0]

    def inner(x: Tensor) -> Tensor:
        ends = [end(x) if callable(end) else end for end in (gfun, hfun)]
        value, error = quad(func, ends[0], ends[1], (x, *args), 0, epsabs, epsrel)
        errors[0] = max(errors[0], error)
        return value

    value, error = quad(inner, a, b, (), 0, epsabs, epsrel)
    return value, max(error, errors[0])


class _DoubleExponential(_Integral):
    has_succeeded: Tensor

    def _nodes(self, s: float) -> tuple[Tensor, Tensor]:
        """The point of each interval for one value of the tanh-sinh variable, and its weight."""
        a, b = (x.detach() for x in self.inputs)
        low, high, u, speed = xp.minimum(a, b), xp.maximum(a, b), math.pi / 2 * math.sinh(s), math.pi / 2 * math.cosh(s)
        gap = 1 / (1 + math.exp(2 * abs(u)))  # to the nearer end, as a share of the interval
        t, weight = (
            low + (high - low) * gap if s < 0 else high - (high - low) * gap,
            (high - low) * (2 * speed * gap * (1 - gap)),
        )
        for is_open, point, slope in (
            (high.isinf(), low + math.exp(u), math.exp(u)),
            (low.isinf(), high - math.exp(u), math.exp(u)),
            (low.isinf() & high.isinf(), xp.full_like(low, math.sinh(u)), math.cosh(u)),
        ):
            t, weight = xp.where(is_open, point, t), xp.where(is_open, speed * slope, weight)
        return t, xp.where((t > low) & (t < high), weight * xp.sign(b - a), 0.0)

    def pull(self, g: Tensor) -> Gradients:
        if anywhere((g != 0) & ~self.has_succeeded):
            raise not_converged(self.callback.name, "see the status of the result")
        return super().pull(g)

    def by_parameters(self, g: Tensor) -> Host:
        """The trapezoidal rule in the tanh-sinh variable, whose error is squared each time that the step is halved."""

        def sample(s: float) -> Host:
            t, weight = self._nodes(s)
            found = self._sample(t, g * weight, (weight != 0) & (g != 0))
            return np.nan_to_num(found, nan=0.0, posinf=0.0, neginf=0.0) if abs(s) > 3 else found

        terms = np.array([sample(s) for s in range(-6, 7)])
        total, size = terms.sum(axis=0), np.abs(terms).sum(axis=0)
        reach = 1 + max([abs(s - 6) for s, term in enumerate(terms) if (np.abs(term) > 1e-17 * size).any()], default=3)
        for level in range(1, 11):
            step, before = 0.5**level, total
            for s in np.arange(step - min(max(reach, 3), 6), min(max(reach, 3), 6), 2 * step):
                term = sample(s)
                total, size = total + term, size + np.abs(term)
            tolerance = math.sqrt(xp.finfo(g).eps) * (size + 1e-6 * size.max(initial=0))
            if level > 2 and not (np.abs(total - 2 * before) > tolerance).any():
                return total * step
        raise not_converged(
            f"the derivative of {self.callback.name}", "the integrand is not smooth; split the interval"
        )

    def again(self, integrand: Callable[[Tensor], Tensor]) -> Tensor:
        def at_each_node(t: Tensor) -> Tensor:
            """The tangent is taken at one node of every interval at a time, since the parameters have that shape."""
            return (
                integrand(t)
                if t.ndim == self.value.ndim
                else xp.stack([integrand(each) for each in t.unbind(-1)], axis=-1)
            )

        return tanhsinh(at_each_node, *self.inputs, preserve_shape=True).integral


def tanhsinh(
    f: Callable[..., Any],
    a: ArrayLike,
    b: ArrayLike,
    *,
    args: Any = (),
    log: bool = False,
    maxlevel: int | None = None,
    minlevel: int = 2,
    atol: float | None = None,
    rtol: float | None = None,
    preserve_shape: bool = False,
    callback: Any = None,
) -> Any:
    """The integral of an elementwise function over each of many intervals."""
    device = place_of("tanhsinh", a, b, args).device

    def tensors(arrays: Any) -> list[Tensor]:
        return [xp.asarray(x, device=device) for x in arrays]

    given = args if isinstance(args, list | tuple) else [args]
    (a, b, *_), args = floats("tanhsinh", a, b, *given), tuple(tensors(given))
    a, b, options = (
        a.real,
        b.real,
        {"maxlevel": maxlevel, "minlevel": minlevel, "atol": atol, "rtol": rtol, "callback": callback},
    )
    integrand = Callback("tanhsinh", lambda t: xp.asarray(f(t, *args)))
    found = call_in(
        False,
        _TANHSINH,
        lambda *given: xp.asarray(f(*tensors(given))),
        a,
        b,
        args=args,
        log=log,
        preserve_shape=preserve_shape,
        **options,
    )
    for key in found.keys() - {"_order_keys"}:
        (found[key],) = tensors([found[key]])
    value, limits = found.integral, [x.expand(found.integral.shape) for x in (a, b)]
    if not xp.is_grad_enabled():
        return found
    if log:
        integrand = Callback("tanhsinh", lambda t: xp.exp(xp.asarray(f(t, *args)) - value))
    with np.errstate(all="ignore"):
        integrand.array(xp.nan_to_num((limits[0].detach() + limits[1].detach()) / 2, posinf=0.0, neginf=0.0))
    problem = _DoubleExponential(integrand, xp.ones_like(value) if log else value, limits)
    problem.has_succeeded = found.success
    if needs_gradient(out := problem.solution()):
        found.integral = value + xp.log(out) if log else out
    return found
