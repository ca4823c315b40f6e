"""Batch norm, and what instance norm shares with it."""

from __future__ import annotations

from typing import Any, ClassVar

from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.numbers import as_number
from ndtensor._core.dtypes import DTypeLike, int64
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import zeros
from ndtensor.torch.nn._layers.layer import new_parameter
from ndtensor.torch.nn._layers.normalization import Scaled
from ndtensor.torch.nn.functional._arguments import tensor
from ndtensor.torch.nn.functional._normalization import channel_norm

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d"]

_SHOWN = "{num_features}, eps={eps}, momentum={momentum}, affine={affine}"


class _NormBase(Scaled, shows=_SHOWN):
    _version = 2  # the first had no num_batches_tracked
    _ranks: ClassVar[tuple[int, ...]] = ()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features=num_features, eps=eps, momentum=momentum, affine=affine)
        self.track_running_stats = tracks = track_running_stats
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, new_parameter((num_features,), device, dtype).detach() if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), dtype=int64, device=device) if tracks else None)
        self._make_parameters((num_features,), affine, bias, device, dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        mean = self._buffers.get("running_mean")
        self._buffers.setdefault("num_batches_tracked", None if mean is None else mean.new_zeros((), dtype=int64))

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        name = type(self).__name__
        if tensor(name, input).ndim not in self._ranks:
            wanted = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{name}: expected {wanted} input (got {input.ndim}D input of shape {input.shape})")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        if local_metadata.get("version", 1) < 2 and self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, track_running_stats={self.track_running_stats}"


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        training, momentum = self.training, self.momentum
        mean, variance = (
            (None, None) if training and not self.track_running_stats else (self.running_mean, self.running_var)
        )
        seen = self.num_batches_tracked if training and self.track_running_stats else None
        if momentum is None:
            momentum = 0.0 if seen is None else 1 / (as_number(seen.double()) + 1)
        measure = training or mean is None
        return channel_norm(
            "batch_norm", input, (mean, variance), self.weight, self.bias, measure, momentum, self.eps, seen
        )


class BatchNorm1d(_BatchNorm):
    """Standardizes each channel of (batch, channels) or (batch, channels, length). See ``F.batch_norm``."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardizes each channel of a batch of images. See ``F.batch_norm``."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardizes each channel of a batch of volumes. See ``F.batch_norm``."""

    _ranks = (5,)
