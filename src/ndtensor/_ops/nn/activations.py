"""The rectifiers, and the logistic function."""

from __future__ import annotations

from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.elementwise import elementwise, selects
from ndtensor._core.dispatch.in_place import in_place
from ndtensor._core.dispatch.op import unchanged
from ndtensor._core.operands import REAL_NUMERIC
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.transcendental import expit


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
