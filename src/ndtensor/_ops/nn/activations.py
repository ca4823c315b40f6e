"""ReLU and its variants, hardtanh, ELU, SELU and the sigmoid."""

from __future__ import annotations

import numpy as np

from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.elementwise import elementwise, selects
from ndtensor._core.dispatch.in_place import in_place
from ndtensor._core.dispatch.modes import active
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.operands import REAL_NUMERIC
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.elementwise.transcendental import expit, expm1
from ndtensor._ops.indexing.searching import where
from ndtensor._transforms.layers import Layer, is_worthwhile


@elementwise(REAL_NUMERIC, selects(unchanged, lambda y: y != 0), None, kernel="maximum")
def _relu(x1: Operand, x2: Operand, /) -> Tensor:
    raise NotImplementedError  # the decorator supplies the body


_LARGE_RELU = Layer("relu", lambda x: _relu(x, 0), selects(unchanged, lambda y: y != 0))


def relu(x: Tensor, /) -> Tensor:
    """``max(x, 0)``, with gradient zero at zero."""
    # Its loops save less than other layers' do, so it counts as a quarter of its size.
    if not active and type(x) is Tensor and is_recorded(x) and is_worthwhile(x, element_count(x) // 4):
        return _LARGE_RELU(x)
    return _relu(x, 0)


_relu.__name__ = "relu"  # the name in error messages
_relu_in_place = in_place(_relu)


def relu_(x: Tensor, /) -> Tensor:
    """``relu`` in place. Returns the tensor itself."""
    return _relu_in_place(x, 0)


def sigmoid(x: Tensor, /) -> Tensor:
    """The logistic function, ``1 / (1 + exp(-x))``."""
    return expit(x)


SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _leaky_relu(x: Tensor, slope: float) -> Tensor:
    if 0 < slope <= 1:
        return x.maximum(x * slope)
    return x.maximum(0.0) + x.minimum(0.0) * slope if slope else x.maximum(0.0)


leaky_relu = Layer("leaky_relu", _leaky_relu, Rule(lambda g, x, slope: where(x > 0, g, g * slope), reach=unchanged))


hardtanh = Layer(
    "hardtanh",
    lambda x, low, high: x.clip(low, high),
    selects(unchanged, lambda y, low, high: (y != low) & (y != high)),
)


def prelu(x: Tensor, slopes: Tensor) -> Tensor:
    """``leaky_relu`` with a tensor of slopes."""
    with np.errstate(over="ignore", invalid="ignore"):  # the product is discarded where x is positive
        return where(x > 0, x, x * slopes)


def elu(x: Tensor, alpha: float, width: float = 1.0) -> Tensor:
    """``x`` above zero and ``alpha * expm1(x / width)`` elsewhere."""
    below = x.clip(max=0.0)
    if width != 1:
        with np.errstate(over="ignore"):
            below = below / width
    return where(x > 0, x, expm1(below) * alpha)


def selu(x: Tensor) -> Tensor:
    """``elu`` with the constants that preserve mean 0 and variance 1."""
    return elu(x, SELU_ALPHA) * SELU_SCALE
