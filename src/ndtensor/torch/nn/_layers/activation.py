"""Activations as modules. Each calls the function of the same name."""

from __future__ import annotations

from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._init import constant_
from ndtensor.torch.nn._layers.attention import MultiheadAttention
from ndtensor.torch.nn._layers.layer import Layer, new_parameter
from ndtensor.torch.nn.functional._arguments import batched

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Mish", "MultiheadAttention", "PReLU", "RReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid",
    "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink", "Threshold",
]  # fmt: skip


class _Plain(Layer):
    def __init__(self) -> None:
        super().__init__()


class _ShowsInplace(Layer):
    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), "inplace=True" * bool(self.inplace)]))


class _OnlyInplace(Layer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class _WithAlpha(_ShowsInplace, shows="alpha={alpha}"):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class _Shrink(Layer, shows="{lambd}"):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class _AlongDim(Layer, shows="dim={dim}"):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class ReLU(_OnlyInplace, _ShowsInplace):
    """``max(x, 0)``."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class Hardtanh(_ShowsInplace, function=F.hardtanh, shows="min_val={min_val}, max_val={max_val}"):
    """Clips to a range."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)


class ReLU6(Hardtanh, shows=""):
    """``min(max(x, 0), 6)``."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class LeakyReLU(_ShowsInplace, function=F.leaky_relu, shows="negative_slope={negative_slope}"):
    """``x`` above zero and ``negative_slope * x`` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class RReLU(_ShowsInplace, function=F.rrelu, shows="lower={lower}, upper={upper}"):
    """``LeakyReLU`` with random slopes in training."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(lower=lower, upper=upper, inplace=inplace)


class PReLU(Layer, shows="num_parameters={num_parameters}"):
    """``LeakyReLU`` with a learned slope, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            num_parameters=num_parameters, init=init, weight=new_parameter((num_parameters,), device, dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the slopes to ``init``."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class Threshold(_ShowsInplace, function=F.threshold, shows="threshold={threshold}, value={value}"):
    """``x`` above ``threshold`` and ``value`` elsewhere."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)


class GELU(Layer, function=F.gelu, shows="approximate={approximate!r}"):
    """``x`` times the normal distribution function."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class GLU(Layer, function=F.glu, shows="dim={dim}"):
    """The first half along a dimension, times the sigmoid of the second."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Softplus(Layer, function=F.softplus, shows="beta={beta}, threshold={threshold}"):
    """``log(1 + exp(beta * x)) / beta``."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class Softmax2d(_Plain):
    """``softmax`` over the channels of an image."""

    def forward(self, input: Tensor) -> Tensor:
        batched("Softmax2d", input, 2)
        return F.softmax(input, -3)


class ELU(_WithAlpha, function=F.elu):
    """``x`` above zero and ``alpha * expm1(x)`` elsewhere."""


class CELU(_WithAlpha, function=F.celu):
    """``x`` above zero and ``alpha * expm1(x / alpha)`` elsewhere."""


class SELU(_OnlyInplace, _ShowsInplace, function=F.selu):
    """``ELU`` with the constants that keep mean 0 and variance 1."""


class SiLU(_OnlyInplace, _ShowsInplace, function=F.silu):
    """``x * sigmoid(x)``."""


class Mish(_OnlyInplace, _ShowsInplace, function=F.mish):
    """``x * tanh(softplus(x))``."""


class Hardsigmoid(_OnlyInplace, function=F.hardsigmoid):
    """``relu6(x + 3) / 6``."""


class Hardswish(_OnlyInplace, function=F.hardswish):
    """``x * hardsigmoid(x)``."""


class Hardshrink(_Shrink, function=F.hardshrink):
    """Zero within ``lambd`` of zero, and ``x`` elsewhere."""


class Softshrink(_Shrink, function=F.softshrink):
    """``x`` moved toward zero by ``lambd``."""


class Sigmoid(_Plain, function=F.sigmoid):
    """``1 / (1 + exp(-x))``."""


class LogSigmoid(_Plain, function=F.logsigmoid):
    """``log(sigmoid(x))``."""


class Tanh(_Plain, function=F.tanh):
    """The hyperbolic tangent."""


class Tanhshrink(_Plain, function=F.tanhshrink):
    """``x - tanh(x)``."""


class Softsign(_Plain, function=F.softsign):
    """``x / (1 + abs(x))``."""


class Softmax(_AlongDim, function=F.softmax):
    """``exp(x)``, scaled to sum to one along a dimension."""


class Softmin(_AlongDim, function=F.softmin):
    """``softmax(-x)``."""


class LogSoftmax(_AlongDim, function=F.log_softmax):
    """``log(softmax(x))``."""
