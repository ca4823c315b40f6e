"""Smooth activations for float32 and float64, each one graph node. They are accurate in both tails and at infinity."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import maximum, minimum
from ndtensor._ops.elementwise.transcendental import exp, expit, log1p, tanh
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.normal import erfc
from ndtensor._transforms.layers import Layer

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_CUBIC, _GELU_GAIN = 0.044715, math.sqrt(8 / math.pi)  # GELU's tanh approximation, written with the sigmoid
_SATURATION = 1e3
"""Beyond this, every gate is exactly 0 or 1. Clamping there avoids ``inf * 0``."""


def _activation(name: str, forward: Callable[..., Tensor], vjp: Callable[..., Tensor]) -> Composite:
    return Layer(name, forward, Rule(vjp, reach=unchanged))


def _gated(x: Tensor, gate: Tensor) -> Tensor:
    return maximum(x, -_SATURATION) * gate


def _clamp(x: Tensor) -> Tensor:
    return x.clip(-_SATURATION, _SATURATION)


def _with_saved_gate(
    name: str, gate_of: Callable[[Tensor], Tensor], vjp: Callable[..., Tensor]
) -> Callable[[Tensor], Tensor]:
    """``x * gate_of(x)``, with the gate as a residual."""
    return Layer(name, lambda x: (_gated(x, gate := gate_of(x)), gate), Rule(vjp, reach=unchanged), residuals=["gate"])


def _silu_vjp(g: Tensor, x: Tensor, gate: Tensor, y: Tensor) -> Tensor:
    gate = expit(x) if enabled.get() else gate
    return g * (gate + (1 - gate) * minimum(y, _SATURATION))


silu = _with_saved_gate("silu", expit, _silu_vjp)


def _tanh_gate(clamped: Tensor) -> Tensor:
    return expit(clamped * (clamped * clamped * (_CUBIC * _GELU_GAIN) + _GELU_GAIN))


def _tanh_gelu_vjp(g: Tensor, x: Tensor) -> Tensor:
    x = _clamp(x)
    gate, x_times_inner_grad = _tanh_gate(x), x * (x * x * (3 * _CUBIC * _GELU_GAIN) + _GELU_GAIN)
    return g * (gate * ((1 - gate) * x_times_inner_grad + 1))


tanh_gelu = _activation("gelu", lambda x: _gated(x, _tanh_gate(_clamp(x))), _tanh_gelu_vjp)


def _normal_pdf(x: Tensor) -> Tensor:
    return exp(x * x * -0.5 - _LOG_ROOT_TWO_PI)


_NORMAL_CDF = Composite(
    "normal_cdf",
    lambda x: erfc(x * -math.sqrt(0.5)) * 0.5,
    Rule(lambda g, x: g * _normal_pdf(_clamp(x)), reach=unchanged),
    replaceable=True,
)


def _gelu_vjp(g: Tensor, x: Tensor, gate: Tensor) -> Tensor:
    x = _clamp(x)
    return g * ((_NORMAL_CDF(x) if enabled.get() else gate) + x * _normal_pdf(x))


gelu = _with_saved_gate("gelu", _NORMAL_CDF, _gelu_vjp)


def _mish_gate(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``tanh(softplus(x))`` as a rational function of ``exp(x)``. Also returns ``exp(x)`` and the denominator."""
    exp_x = exp(minimum(x, 40.0))
    numerator = exp_x * (exp_x + 2)
    denominator = numerator + 2
    return numerator / denominator, exp_x, denominator


def _mish_vjp(g: Tensor, x: Tensor) -> Tensor:
    gate, exp_x, denominator = _mish_gate(x)
    return g * (gate + _clamp(x) * 4 * (exp_x / denominator) * ((exp_x + 1) / denominator))


mish = _activation("mish", lambda x: _gated(x, _mish_gate(x)[0]), _mish_vjp)


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    with np.errstate(over="ignore"):
        scaled = x * beta
    ramp = maximum(x, 0.0) if beta > 0 else minimum(x, 0.0)
    return where(scaled > threshold, x, ramp + log1p(exp(-scaled.abs())) / beta)


softplus = _activation(
    "softplus", _softplus, lambda g, x, beta, threshold: where(x * beta > threshold, g, g * expit(x * beta))
)


def _softsign(x: Tensor) -> Tensor:
    x = x.clip(-1e30, 1e30)
    return x / (x.abs() + 1)


softsign = _activation("softsign", _softsign, lambda g, x: g / (size := x.abs() + 1) / size)


def _tanhshrink(x: Tensor) -> Tensor:
    """``x - tanh(x)``. Near zero, where that cancels, it uses Lambert's continued fraction for ``tanh``."""
    clamped = x.clip(-0.5, 0.5)
    squares = clamped * clamped
    fraction = squares / 17
    for odd in range(15, 1, -2):
        fraction = squares / (fraction + odd)
    return where(clamped == x, clamped * (fraction / (fraction + 1)), x - tanh(x))


tanhshrink = _activation("tanhshrink", _tanhshrink, lambda g, x: g * tanh(x).square())
