"""The optimizers' updates. Each takes real tensors of one shape and dtype, then numbers, and works in place.

``p`` is the parameter and ``g`` its gradient, which is never written. They may be a backend's own arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndtensor import Tensor


def step(
    p: Tensor,
    g: Tensor,
    *state: Tensor,
    formula: Callable[..., None],
    maximize: bool,
    decay: float,
    shrink: float,
    **numbers: Any,
) -> None:
    """``formula`` after the weight decay, which joins the gradient as ``decay`` or is decoupled as ``shrink``."""
    if maximize:
        g = -g
    if decay:
        g = g + p * decay
    if shrink != 1:
        p *= shrink
    formula(p, g, *state, **numbers)


def _sqrt(x: Tensor) -> Tensor:
    root: Tensor = x.__array_namespace__().sqrt(x)
    return root


def _raise_to(peak: Tensor, x: Tensor) -> None:
    if isinstance(peak, Tensor):
        peak.clamp_min_(x)
    else:
        peak[...] = peak.__array_namespace__().maximum(peak, x)


def descend(p: Tensor, g: Tensor, *, lr: float) -> None:
    p -= g * lr


def heavy_ball(p: Tensor, g: Tensor, velocity: Tensor, *, lr: float, momentum: float, gain: float) -> None:
    velocity *= momentum
    velocity += g if gain == 1 else g * gain
    p -= velocity * lr


def nesterov(p: Tensor, g: Tensor, velocity: Tensor, *, lr: float, momentum: float, gain: float) -> None:
    velocity *= momentum
    velocity += g if gain == 1 else g * gain
    p -= (g + velocity * momentum) * lr


def _average(mean: Tensor, x: Tensor, keep: float) -> None:
    mean *= keep
    mean += x * (1 - keep)


def _average_square(mean: Tensor, x: Tensor, keep: float) -> None:
    mean *= keep
    share = x * (1 - keep)  # first, so that a large x overflows no sooner than the mean
    share *= x
    mean += share


def _scaled_step(p: Tensor, direction: Tensor, square: Tensor, lr: float, eps: float) -> None:
    size = _sqrt(square)
    size += eps
    change = direction / size
    change *= lr
    p -= change


def adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, *, lr: float, beta1: float, beta2: float, eps: float) -> None:
    """The bias corrections are part of ``lr`` and ``eps``, which saves two passes."""
    _average(m, g, beta1)
    _average_square(v, g, beta2)
    _scaled_step(p, m, v, lr, eps)


def amsgrad(
    p: Tensor, g: Tensor, m: Tensor, v: Tensor, peak: Tensor, *, lr: float, beta1: float, beta2: float, eps: float
) -> None:
    _average(m, g, beta1)
    _average_square(v, g, beta2)
    _raise_to(peak, v)
    _scaled_step(p, m, peak, lr, eps)


def unscaled_adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, *, lr: float, beta1: float, beta2: float) -> None:
    _average(m, g, beta1)
    _average_square(v, g, beta2)
    p -= m * lr


def nadam(
    p: Tensor, g: Tensor, m: Tensor, v: Tensor, *, lr: float, beta1: float, beta2: float, eps: float, mix: list[float]
) -> None:
    _average(m, g, beta1)
    _average_square(v, g, beta2)
    _scaled_step(p, g * mix[0] + m * mix[1], v, lr, eps)


def adamax(p: Tensor, g: Tensor, m: Tensor, peak: Tensor, *, lr: float, beta1: float, beta2: float, eps: float) -> None:
    _average(m, g, beta1)
    peak *= beta2
    _raise_to(peak, abs(g) + eps)
    p -= m / peak * lr


def adagrad(p: Tensor, g: Tensor, total: Tensor, *, lr: float, eps: float) -> None:
    total += g * g
    _scaled_step(p, g, total, lr, eps)


def adadelta(p: Tensor, g: Tensor, v: Tensor, moves: Tensor, *, lr: float, rho: float, eps: float) -> None:
    _average_square(v, g, rho)
    change = _sqrt(moves + eps) / _sqrt(v + eps) * g
    _average_square(moves, change, rho)
    p -= change * lr


def rmsprop(
    p: Tensor, g: Tensor, v: Tensor, *more: Tensor, lr: float, alpha: float, eps: float, momentum: float, centered: bool
) -> None:
    """``more`` is the mean gradient if ``centered``, and then the velocity if there is momentum."""
    _average_square(v, g, alpha)
    if centered:
        _average(more[0], g, alpha)
        v = abs(v - more[0] * more[0])  # under a steady gradient, rounding takes the variance below 0
    if momentum:
        heavy_ball(p, g / (_sqrt(v) + eps), more[-1], lr=lr, momentum=momentum, gain=1)
    else:
        _scaled_step(p, g, v, lr, eps)
