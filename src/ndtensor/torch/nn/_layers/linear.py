"""Dense layers."""

from __future__ import annotations

import math
from typing import Any

from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn import init
from ndtensor.torch.nn._layers.layer import Layer, new_parameter

__all__ = ["Bilinear", "Identity", "Linear", "NonDynamicallyQuantizableLinear"]


class Weighted(Layer):
    """A layer with a weight and perhaps a bias, both drawn uniformly within ``1 / sqrt(fan_in)``."""

    def _make_parameters(
        self, shape: tuple[int, ...], outputs: int, bias: bool, device: DeviceLike | None, dtype: DTypeLike | None
    ) -> None:
        self.weight = new_parameter(shape, device, dtype)
        self.register_parameter("bias", new_parameter((outputs,), device, dtype) if bias else None)
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        bound = 1 / math.sqrt(self._fan_in() or math.inf)
        for x in (self.weight, self.bias):
            if x is not None:
                init.uniform_(x, -bound, bound)


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Weighted):
    """``input @ weight.T + bias``."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(in_features=in_features, out_features=out_features)
        self._make_parameters((out_features, in_features), out_features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class NonDynamicallyQuantizableLinear(Linear):
    """The name under which PyTorch pickles the output layer of ``MultiheadAttention``."""


class Bilinear(Weighted):
    """``input1 @ weight[k] @ input2 + bias[k]`` for each output ``k``."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(in1_features=in1_features, in2_features=in2_features, out_features=out_features)
        self._make_parameters((out_features, in1_features, in2_features), out_features, bias, device, dtype)

    def _fan_in(self) -> int:
        return self.weight.shape[1]

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = ", ".join(f"{name}_features={getattr(self, f'{name}_features')}" for name in ("in1", "in2", "out"))
        return f"{sizes}, bias={self.bias is not None}"
