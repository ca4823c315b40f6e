"""Instance norm."""

from __future__ import annotations

import warnings

from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.batchnorm import _NormBase
from ndtensor.torch.nn.functional._arguments import unbatched

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        x, measure = (
            input[None] if input.ndim == self._ranks[0] else input,
            self.training or not self.track_running_stats,
        )
        if x.shape[1] != self.num_features and self.weight is None and self.running_mean is None:
            warnings.warn(
                f"{type(self).__name__}: the input has {x.shape[1]} channels, but num_features is {self.num_features}",
                stacklevel=3,
            )
        held = self.running_mean, self.running_var, self.weight, self.bias
        return unbatched(F.instance_norm(x, *held, measure, self.momentum or 0.0, self.eps), input)


class InstanceNorm1d(_InstanceNorm):
    """Standardizes each channel of each sample over one spatial axis."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardizes each channel of each sample over two spatial axes."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Standardizes each channel of each sample over three spatial axes."""

    _ranks = (4, 5)
