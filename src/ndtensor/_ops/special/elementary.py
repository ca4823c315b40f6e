# mypy: disable-error-code="empty-body, has-type"
"""Accurate forms of elementary functions, entropies, losses and the Box-Cox transform."""

from __future__ import annotations

import math
from collections.abc import Callable

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.operands import FLOATING, REAL_FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_tensors
from ndtensor._ops.elementwise.arithmetic import hypot, hypot_derivative, safe_divide
from ndtensor._ops.elementwise.transcendental import exp, expit, log, log1p, sin
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn import softmax as softmax_ops
from ndtensor._ops.shape.views import moveaxis, reshape
from ndtensor._ops.special.declare import doubled, series, special

_DEGREE = math.pi / 180
_EXPREL_DERIVATIVE = [(k + 1) / math.factorial(k + 2) for k in range(14)]


@special(lambda g, y: g * y * math.log(10))
def exp10(x: Tensor, /) -> Tensor:
    """``10 ** x``."""


def _exprel_derivative(x: Tensor) -> Tensor:
    small = x.detach().abs() < 0.5
    low, high = where(x <= -0.5, x, -1.0), where(small | (x < 0), 1.0, x)  # one form cancels, the other overflows
    wide = where(x < 0, (exp(low) - exprel(low)) / low, exprel(high) * (1 - 1 / high) + 1 / high)
    return where(small, series(where(small, x, 0.0), _EXPREL_DERIVATIVE), wide)


@special(lambda g, x: g * _exprel_derivative(x))
def exprel(x: Tensor, /) -> Tensor:
    """``(exp(x) - 1) / x``, and 1 at 0."""


@special(lambda g, x: g / (x * (1 - x)))
def logit(x: Tensor, /) -> Tensor:
    """``log(x / (1 - x))``, the inverse of ``expit``."""


@special(lambda g, x: g * expit(-x))
def log_expit(x: Tensor, /) -> Tensor:
    """``log(expit(x))``, accurate in both tails."""


@special(lambda g, x: -g * sin(x))
def cosm1(x: Tensor, /) -> Tensor:
    """``cos(x) - 1``, accurate near zero."""


@special(lambda g, x: g * _DEGREE * cosdg(x))
def sindg(x: Tensor, /) -> Tensor:
    """The sine of an angle in degrees."""


@special(lambda g, x: g * -_DEGREE * sindg(x))
def cosdg(x: Tensor, /) -> Tensor:
    """The cosine of an angle in degrees."""


@special(lambda g, y: g * _DEGREE * (1 + y * y))
def tandg(x: Tensor, /) -> Tensor:
    """The tangent of an angle in degrees."""


@special(lambda g, y: g * -_DEGREE * (1 + y * y))
def cotdg(x: Tensor, /) -> Tensor:
    """The cotangent of an angle in degrees."""


def radian(d: Operand, m: Operand, s: Operand, /) -> Tensor:
    """Degrees, minutes and seconds as radians."""
    (degrees, minutes, seconds), dtype = wide_tensors("radian", (d, m, s), REAL_FLOATING)
    return narrowed(degrees * _DEGREE + minutes * (_DEGREE / 60) + seconds * (_DEGREE / 3600), dtype)


def _safe_log_argument(factor: Tensor, x: Tensor, one: float) -> Tensor:
    """``x``, but ``one`` where a zero factor hides a logarithm that is not finite."""
    return where((factor == 0) & ((x == one - 1) if x._kind.is_complex else (x <= one - 1)), one, x)


@special(
    lambda g, x1, x2: g * log(_safe_log_argument(x1, x2, 1.0)),
    lambda g, x1, x2: g * x1 / _safe_log_argument(x1, x2, 1.0),
    domain=FLOATING,
)
def xlogy(x: Operand, y: Operand, /) -> Tensor:
    """``x * log(y)``, and 0 where ``x`` is."""


@special(
    lambda g, x1, x2: g * log1p(_safe_log_argument(x1, x2, 0.0)),
    lambda g, x1, x2: g * x1 / (1 + _safe_log_argument(x1, x2, 0.0)),
    domain=FLOATING,
)
def xlog1py(x: Operand, y: Operand, /) -> Tensor:
    """``x * log1p(y)``, and 0 where ``x`` is."""


@special(lambda g, x: -g * (1 + log(x)))
def entr(x: Tensor, /) -> Tensor:
    """``-x * log(x)``; 0 at 0, and minus infinity below."""


def _log_ratio(x: Tensor, y: Tensor) -> Tensor:
    """``log(x / y)``, where the quotient may overflow, underflow or round to 1."""
    excess = (x - y) / y
    return where(excess.abs() < 0.5, log1p(excess), log(x) - log(y))


def _kl_div_by_second(g: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    y = _safe_log_argument(x1, x2, 1.0)
    return g * where(y.isinf(), 1.0, (y - x1) / y)


@special(lambda g, x1, x2: g * (1 + _log_ratio(x1, x2)), lambda g, x1, x2: -g * x1 / _safe_log_argument(x1, x2, 1.0))
def rel_entr(x: Operand, y: Operand, /) -> Tensor:
    """``x * log(x / y)``, the terms of the relative entropy."""


@special(lambda g, x1, x2: g * _log_ratio(x1, x2), _kl_div_by_second)
def kl_div(x: Operand, y: Operand, /) -> Tensor:
    """``x * log(x / y) - x + y``."""


@special(lambda g, x1, x2: g * (x2.abs() - x1).clip(min=0), lambda g, x1, x2: g * x2.clip(-x1, x1))
def huber(delta: Operand, r: Operand, /) -> Tensor:
    """``r**2 / 2`` up to ``|r| = delta``, and linear beyond."""


def _pseudo_huber_by_delta(g: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    length = hypot(x1, x2)
    excess = x2 * safe_divide(x2, length + x1)  # length - delta, without cancellation
    return g * excess * safe_divide(excess, length)


def _pseudo_huber_by_residual(g: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    length = hypot(x1, x2)  # the cosine of the shorter leg may underflow
    return g * where(x2.abs() < x1, x2 * hypot_derivative(x1, length), x1 * hypot_derivative(x2, length))


@special(_pseudo_huber_by_delta, _pseudo_huber_by_residual)
def pseudo_huber(delta: Operand, r: Operand, /) -> Tensor:
    """``delta**2 * (sqrt(1 + (r / delta)**2) - 1)``."""


def _by_power(logarithm: Tensor, power: Tensor) -> Tensor:
    """The derivative in ``power`` of ``expm1(power * logarithm) / power``."""
    limit = (logarithm * power.sign()) == -math.inf
    logarithm = where(limit, 0.0, doubled(logarithm))
    return where(limit, where(limit, power, 1.0) ** -2, logarithm**2 * _exprel_derivative(power * logarithm))


@special(lambda g, x1, x2: g * x1 ** (x2 - 1), lambda g, x1, x2: g * _by_power(log(x1), x2))
def boxcox(x: Operand, lmbda: Operand, /) -> Tensor:
    """``(x**lmbda - 1) / lmbda``, and ``log(x)`` where ``lmbda`` is 0."""


@special(lambda g, x1, x2: g * exp(xlog1py(x2 - 1, x1)), lambda g, x1, x2: g * _by_power(log1p(x1), x2))
def boxcox1p(x: Operand, lmbda: Operand, /) -> Tensor:
    """``boxcox(1 + x, lmbda)``, accurate near zero."""


@special(lambda g, x2, y: g * y ** (1 - x2), lambda g, x2, y: -g * y ** (1 - x2) * _by_power(log(y), x2))
def inv_boxcox(y: Operand, lmbda: Operand, /) -> Tensor:
    """The inverse of ``boxcox``."""


def _inv_boxcox1p_by_power(g: Tensor, x1: Tensor, x2: Tensor, y: Tensor) -> Tensor:
    shifted = inv_boxcox(x1, x2)  # 1 + y, which would cancel in the left tail
    return -g * shifted ** (1 - x2) * _by_power(where(y < -0.5, log(shifted), log1p(y)), x2)


@special(lambda g, x1, x2: g * inv_boxcox(x1, x2) ** (1 - x2), _inv_boxcox1p_by_power)
def inv_boxcox1p(y: Operand, lmbda: Operand, /) -> Tensor:
    """The inverse of ``boxcox1p``."""


def _over_axes(function: Callable[[Tensor], Tensor], x: Tensor, axis: Axes | None) -> Tensor:
    """A function of the last axis, with several axes taken as one."""
    x = as_tensor(x, function.__name__)
    axes = checks.axes_of(function.__name__, axis, x.ndim)
    last = range(x.ndim - len(axes), x.ndim)
    moved = moveaxis(x, axes, last)
    lanes = reshape(moved, (*moved.shape[: last.start], math.prod(moved.shape[last.start :])))
    return moveaxis(reshape(function(lanes), moved.shape), last, axes)


def softmax(x: Tensor, /, axis: Axes | None = None) -> Tensor:
    """``exp(x)`` scaled to sum to 1 over axes, or over all."""
    return _over_axes(softmax_ops.softmax, x, axis)


def log_softmax(x: Tensor, /, axis: Axes | None = None) -> Tensor:
    """``log(softmax(x))``, accurate where that is tiny."""
    return _over_axes(softmax_ops.log_softmax, x, axis)
