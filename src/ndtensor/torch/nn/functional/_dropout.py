"""Dropout of elements and of whole channels."""

from __future__ import annotations

from ndtensor._core.dtypes import float32
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened, working_dtype
from ndtensor._methods.sampling import draw_uniform
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.activations import SELU_ALPHA, SELU_SCALE
from ndtensor.torch.nn.functional._arguments import batched, maybe_in_place, real, tensor

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d"]


def probability(name: str, p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the dropout probability must be from 0 to 1, got {p}")
    return p


def _keep_mask(name: str, x: Tensor, p: float, shared: int = 0) -> Tensor:
    """Which elements stay. Each choice holds for all of the last ``shared`` axes."""
    shape = real(name, x).shape[: x.ndim - shared] + (1,) * shared
    return draw_uniform(None, shape, float32, x.device) >= p


def _drop(name: str, x: Tensor, p: float, training: bool, inplace: bool, shared: int) -> Tensor:
    if probability(name, p) == 0 or not training:
        return x
    scales = cast(_keep_mask(name, x, p, shared), working_dtype(x.dtype)) * (1 / (1 - p) if p < 1 else 0.0)
    return maybe_in_place(x, cast(widened(x) * scales, x.dtype), inplace)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability ``p``, and scale the rest to keep the mean."""
    return _drop("dropout", input, p, training, inplace, 0)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """``dropout`` of whole channels, for (batch, channels, length) or (channels, length)."""
    batched("dropout1d", input, 1)
    return _drop("dropout1d", input, p, training, inplace, 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """``dropout`` of whole channels. The first two axes are taken as batch and channels, as in PyTorch."""
    return _drop("dropout2d", input, p, training, inplace, max(tensor("dropout2d", input).ndim - 2, 0))


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """``dropout`` of whole channels, for 5-D input. Any other is taken as one sample, with the channels first."""
    rank = tensor("dropout3d", input).ndim
    return _drop("dropout3d", input, p, training, inplace, 3 if rank == 5 else max(rank - 1, 0))


def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """The dropout that keeps mean 0 and variance 1, for use with ``selu``."""
    if probability("alpha_dropout", p) == 0 or not training:
        return input
    floor = -SELU_ALPHA * SELU_SCALE
    gain = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0.0
    out = (where(_keep_mask("alpha_dropout", input, p), widened(input), floor) - floor * p) * gain
    return maybe_in_place(input, cast(out, input.dtype), inplace)
