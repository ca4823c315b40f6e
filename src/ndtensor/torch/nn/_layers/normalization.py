"""Norm layers that keep no statistics."""

from __future__ import annotations

from ndtensor._core import checks
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn import init
from ndtensor.torch.nn._layers.layer import Layer, new_parameter
from ndtensor.torch.nn.functional._arguments import Sizes

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]

_ELEMENTWISE = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}"


class Scaled(Layer):
    """A norm that may end in a learned scale and shift."""

    def _make_parameters(
        self,
        shape: tuple[int, ...],
        affine: bool,
        bias: bool | None,
        device: DeviceLike | None,
        dtype: DTypeLike | None,
    ) -> None:
        """With ``bias=None`` there is not even a place for one."""
        self.register_parameter("weight", new_parameter(shape, device, dtype) if affine else None)
        if bias is not None:
            self.register_parameter("bias", new_parameter(shape, device, dtype) if affine and bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the scale to one and the shift to zero."""
        for name, value in (("weight", 1), ("bias", 0)):
            if (x := self._parameters.get(name)) is not None:
                init.constant_(x, value)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", bias={self.bias is not None}" if "bias" in self._parameters else "")


class LayerNorm(Scaled, shows=_ELEMENTWISE):
    """Standardizes over the last axes, whose lengths are ``normalized_shape``."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        shape = checks.shape_of("LayerNorm", normalized_shape)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._make_parameters(shape, elementwise_affine, bool(bias), device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Scaled, shows=_ELEMENTWISE):
    """Divides by the root mean square over the last axes."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            normalized_shape=checks.shape_of("RMSNorm", normalized_shape),
            eps=eps,
            elementwise_affine=elementwise_affine,
        )
        self._make_parameters(self.normalized_shape, elementwise_affine, None, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Scaled, shows="{num_groups}, {num_channels}, eps={eps}, affine={affine}"):
    """Standardizes each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_channels % checks.count("GroupNorm", "num_groups", num_groups, 1):
            raise ValueError(f"GroupNorm: num_channels {num_channels} must be divisible by num_groups {num_groups}")
        super().__init__(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)
        self._make_parameters((num_channels,), affine, bool(bias), device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LocalResponseNorm(Layer, function=F.local_response_norm, shows="{size}, alpha={alpha}, beta={beta}, k={k}"):
    """Damps each element by the squares in its neighbouring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)
