"""A user's function as SciPy's optimizers call it, with exact derivatives, and what they return as tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import scipy.optimize

import ndtensor as xp
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.devices import Place
from ndtensor._core.dispatch.modes import announce_hidden_state
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import Host, as_results, on_the_host
from ndtensor.scipy._solvers.callbacks import as_array, as_point, strictly
from ndtensor.scipy._solvers.problems import without_derivative


def on_host_limits(given: Any) -> Any:
    """A copy of SciPy's ``Bounds`` or of one of its constraints, with arrays in place of tensors."""
    vars(own := copy.copy(given)).update(on_the_host(vars(given)))
    return own


def bound(function: Any, args: Any = (), kwargs: Any = None) -> Any:
    """A function of the unknowns alone. As in SciPy, ``args`` that are no tuple are one argument."""
    if not callable(function):
        return function
    given = args if isinstance(args, tuple) else (args,)
    return lambda *x: function(*x, *given, **(kwargs or {}))


def _mended(derivative: Host, function: Callable[[Host], Host], x: Host) -> Host:
    """With finite differences where the chain rule has met ``0 * inf``, as it does in ``sqrt(k * t)`` at ``t = 0``."""
    if (is_finite := np.isfinite(derivative)).all():
        return derivative
    steps = 1.5e-8 * np.where(x == 0, 1.0, np.abs(x)).ravel()
    estimate = scipy.optimize.approx_fprime(x.ravel(), lambda own: function(own.reshape(x.shape)).ravel(), steps)
    return np.where(is_finite, derivative, estimate.reshape(derivative.shape))


class Bridge:
    """Turns functions of tensors on one device into functions of arrays."""

    def __init__(self, name: str, place: Place) -> None:
        announce_hidden_state(f"calls {name}, whose steps depend on values (call it outside)")
        self.name, self.place = name, place

    def point(self, x: Any) -> Tensor:
        return as_point(on_the_host(x), self.place)

    def on_arrays(self, function: Any, has_pair: bool = False) -> Any:
        """Anything but a function stays as it is. ``has_pair`` is for one that returns a value and its derivative."""

        def converted(out: Any) -> Any:
            return on_the_host(out) if hasattr(out, "dot") and not isinstance(out, Tensor) else as_array(out)[()]

        def call(*arrays: Any) -> Any:
            out = call_in(False, function, *map(self.point, arrays))
            return tuple(map(converted, out)) if has_pair else converted(out)

        return call if callable(function) else function

    def is_differentiable(self, function: Callable[[Tensor], Any], x0: Any) -> bool:
        """If not, as when it calls ``math.exp``, SciPy's finite differences stand in for the derivative."""
        x = self.point(x0)
        if x.is_complex():
            return False
        try:
            with np.errstate(all="ignore"):
                out = strictly(lambda x: function(x.clone()), x.requires_grad_())
                xp.autograd.grad(out, x, xp.ones_like(out), retain_graph=True)
        except Exception:  # an error of the function's own is raised again when the solver calls it
            return False
        return True

    def jacobian(self, function: Callable[[Tensor], Any]) -> Any:
        def vector(x: Tensor) -> Tensor:
            return xp.atleast_1d(xp.asarray(function(x)))

        exact, plain = self.on_arrays(xp.jacobian(vector)), self.on_arrays(vector)

        def call(x: Host) -> Host:
            with np.errstate(divide="ignore", invalid="ignore"):
                return _mended(exact(x), plain, x)

        return call

    def value_and_gradient(self, function: Callable[[Tensor], Tensor]) -> Any:
        exact, plain = self.on_arrays(xp.value_and_grad(function), True), self.on_arrays(function)

        def call(x: Host) -> tuple[Any, Host]:
            with np.errstate(divide="ignore", invalid="ignore"):
                value, gradient = exact(x)
                return value, _mended(gradient, plain, x) if np.isfinite(value) else gradient

        return call

    def results(self, found: Any) -> Any:
        for key, value in found.items():
            found[key] = as_results(value, self.place)
        return found


def with_solution(name: str, found: Any, x: Tensor, exact: dict[str, Any], constant: Collection[str] = ()) -> Any:
    """Put a solution that is in the graph into a result. Its other numbers raise at backward, unless ``exact``."""
    for key, value in found.items():
        if isinstance(value, Tensor) and key not in constant:
            found[key] = without_derivative(f"the {key} of {name}", value, x)
    found.update(x=x, **exact)
    return found
