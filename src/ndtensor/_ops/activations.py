"""The activations that have a derivative rule of their own, and ``logsumexp``."""

from __future__ import annotations

import math

import numpy as np

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.elementwise import elementwise, selects
from ndtensor._core.op import Op, Rule, unchanged
from ndtensor._core.operands import REAL_FLOATING, REAL_NUMERIC, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops import statistical
from ndtensor._ops.composite import Composite
from ndtensor._ops.mutation import in_place
from ndtensor._ops.searching import where
from ndtensor._ops.statistical import reduced_axes, widened
from ndtensor._ops.transcendental import exp, expit, log
from ndtensor._ops.views import squeeze


@elementwise(REAL_NUMERIC, selects(unchanged, lambda y: y != 0), None, kernel="maximum")
def _relu(x1: Operand, x2: Operand, /) -> Tensor:
    raise NotImplementedError  # the decorator supplies the body


def relu(x: Tensor, /) -> Tensor:
    """``max(x, 0)``, with slope zero at zero."""
    return _relu(x, 0)


_relu.__name__ = "relu"  # as errors should name it
_relu_in_place = in_place(_relu)


def relu_(x: Tensor, /) -> Tensor:
    """``relu`` in place. Returns the tensor itself."""
    return _relu_in_place(x, 0)


def sigmoid(x: Tensor, /) -> Tensor:
    """The logistic function, ``1 / (1 + exp(-x))``."""
    return expit(x)


def total(x: Tensor, axis: Axes) -> Tensor:
    """The sum over axes, lined up with ``x``."""
    return statistical.sum(x, axis=axis, keepdims=True)


def whole_lanes(mask: Tensor, axis: Axes) -> Tensor:
    """The reach of an op in which each result depends on all of its lane."""
    return statistical.any(mask, axis=axis, keepdims=True)


_EXPONENTIALS = Op("exponentials")


def exponentials(x: Tensor, axis: tuple[int, ...]) -> tuple[Tensor, ...]:
    """``exp(x - peaks)``, which cannot overflow, the maxima of the lanes, and the sums of the first. Not recorded."""
    if hasattr(x._kind.backend, _EXPONENTIALS.name):
        return _EXPONENTIALS.several(x, axis=axis)
    peaks = statistical.max(x, axis=axis, keepdims=True)
    powers = exp(x - peaks)
    return powers, peaks, total(powers, axis)


def _softmax(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    powers, _, totals = exponentials(x, axis)
    return powers.div_(totals)


def _log_softmax(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    _, peaks, totals = exponentials(x, axis)
    return (x - peaks).sub_(log(totals))


def _logsumexp(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    peak = statistical.max(x, axis=axis, keepdims=True)
    peak = where(peak.isfinite(), peak, 0.0)
    with np.errstate(divide="ignore", over="ignore"):  # a lane whose peak is infinite has that as its result
        return log(total(exp(x - peak), axis)) + peak


def _log_softmax_rule(g: Tensor, y: Tensor, axis: tuple[int, ...]) -> Tensor:
    return g - exp(y) * total(g, axis)


_SOFTMAX = Composite("softmax", _softmax, Rule(lambda g, y, axis: y * (g - total(g * y, axis)), reach=whole_lanes))
_LOG_SOFTMAX = Composite("log_softmax", _log_softmax, Rule(_log_softmax_rule, reach=whole_lanes))
_LOGSUMEXP = Composite("logsumexp", _logsumexp, Rule(lambda g, x, y: g * exp(x - y), reach=unchanged))


def _normalized(op: Composite, x: Tensor, axis: int) -> Tensor:
    x = as_tensor(x, op.name, REAL_FLOATING)
    ndim = x._data.ndim
    axis = checks.axis_of(op.name, axis, ndim or 1)
    if not x._data.size:
        return x.clone()
    return cast(op(widened(x.contiguous()), axis=(axis,) if ndim else ()), x._kind.dtype)


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """``exp(x)``, scaled to sum to one along an axis."""
    return _normalized(_SOFTMAX, x, axis)


def log_softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """``log(softmax(x))``, without underflow."""
    return _normalized(_LOG_SOFTMAX, x, axis)


def logsumexp(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """``log(sum(exp(x)))`` over axes, or over all, without overflow."""
    x = as_tensor(x, "logsumexp", REAL_FLOATING)
    axes = reduced_axes("logsumexp", x, axis)
    if not x._data.size:
        return statistical.sum(x, axis=axes, keepdims=keepdims) - math.inf
    out = cast(_LOGSUMEXP(widened(x), axis=axes), x._kind.dtype)
    return out if keepdims else squeeze(out, axes)
