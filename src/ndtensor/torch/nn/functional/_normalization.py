"""Norms of layers and of vectors, and distances."""

from __future__ import annotations

import math
from typing import Any

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.fusing import fuse
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo
from ndtensor._ops.manipulation import stack
from ndtensor._ops.norms import vector_norm
from ndtensor._ops.pooling import sum_pool
from ndtensor._ops.standardizing import standardize
from ndtensor._ops.statistical import widened
from ndtensor._ops.views import broadcast_arrays
from ndtensor.torch._front import promoted, store
from ndtensor.torch.nn.functional._arguments import Sizes, per_channel, real, tensor, with_weights

__all__ = [
    "batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize",
    "pairwise_distance", "rms_norm",
]  # fmt: skip


def _wide(name: str, x: Tensor, shape: tuple[int, ...], *weights: Tensor | None) -> tuple[Any, list[Any]]:
    """The dtype of the result, and the operands in the dtype that is computed in."""
    operands = with_weights(name, real(name, x).contiguous(), *weights)  # so that the result can be viewed
    for weight in weights:
        if weight is not None and weight._data.shape != shape:
            raise ValueError(
                f"{name}: input of shape {x.shape} needs weights and statistics of shape {shape}, got {weight.shape}"
            )
    return operands[0]._kind.dtype, [None if each is None else widened(each) for each in operands]


def _by_channel(name: str, x: Tensor, *weights: Tensor | None) -> tuple[Any, list[Any]]:
    checks.at_least_dims(name, tensor(name, x).shape, 2)
    return _wide(name, x, x.shape[1:2], *weights)


def _channel_norm(
    name: str,
    input: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    measure: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    dtype, (x, weight, bias, mean, variance) = _by_channel(name, input, weight, bias, *running)
    if (mean is None) != (variance is None) or (mean is None and not measure):
        raise ValueError(f"{name}: give both running_mean and running_var; only training can do without them")
    if not eps >= 0:
        raise ValueError(f"{name}: eps must be at least 0, got {eps}")
    ndim = x._data.ndim
    if not measure:
        spread = (variance + eps).sqrt()
        scale = 1.0 / spread if weight is None else weight / spread
        shift = -(mean * scale) if bias is None else bias - mean * scale
        return cast(x * per_channel(scale, ndim) + per_channel(shift, ndim), dtype)
    axes = (*[0] * (name == "batch_norm"), *range(2, ndim))
    count = math.prod([x.shape[axis] for axis in axes])
    if count == 1:
        raise ValueError(f"{name}: expected more than 1 value per channel when training, got input of shape {x.shape}")
    weight, bias = (None if each is None else per_channel(each, ndim) for each in (weight, bias))
    if not x.size:
        return cast(x if weight is None else x * weight, dtype).clone()
    out, moments = standardize(x, weight, bias, axes, eps)
    if mean is not None:
        found = stack([moments.mean, moments.variance * (count / (count - 1))]).flatten(2).mean(axis=1)
        for old, new in zip(running, found.to(running[0].device)):  # type: ignore[union-attr]
            assert old is not None
            old.detach().copy_(widened(old.detach()) * (1 - momentum) + new * momentum)
    return cast(out, dtype)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel: in training by the batch's statistics, which the running ones follow; else by those."""
    return _channel_norm("batch_norm", input, (running_mean, running_var), weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardize each channel of each sample."""
    running = running_mean, running_var
    return _channel_norm("instance_norm", input, running, weight, bias, use_input_stats, momentum, eps)


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each group of channels of each sample."""
    dtype, (x, *affine) = _by_channel("group_norm", input, weight, bias)
    each, left = divmod(x.shape[1], checks.count("group_norm", "num_groups", num_groups, 1))
    if left:
        raise ValueError(f"group_norm: the channels of shape {x.shape} do not divide into {num_groups} groups")
    weight, bias = (None if part is None else part.reshape(num_groups, each, 1) for part in affine)
    grouped = x.reshape(x.shape[0], num_groups, each, math.prod(x.shape[2:]))
    return cast(standardize(grouped, weight, bias, (2, 3), eps)[0].reshape(x.shape), dtype)


def _last_axes(name: str, x: Tensor, normalized_shape: Sizes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape, ndim = checks.shape_of(name, normalized_shape), tensor(name, x)._data.ndim
    if not shape or x._data.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: the input's shape {x.shape} must end in normalized_shape {shape}")
    return shape, tuple(range(ndim - len(shape), ndim))


def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize over the last axes, whose lengths are ``normalized_shape``."""
    shape, axes = _last_axes("layer_norm", input, normalized_shape)
    dtype, (x, weight, bias) = _wide("layer_norm", input, shape, weight, bias)
    return cast(standardize(x, weight, bias, axes, eps)[0], dtype)


@fuse
def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide by the root mean square over the last axes. By default ``eps`` is that of the dtype computed in."""
    shape, axes = _last_axes("rms_norm", input, normalized_shape)
    dtype, (x, weight) = _wide("rms_norm", input, shape, weight)
    out = x * (1.0 / (x.square().mean(axis=axes, keepdims=True) + (finfo(x).eps if eps is None else eps)).sqrt())
    return cast(out if weight is None else out * weight, dtype)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide by ``(k + alpha * mean(x**2)) ** beta``, with the mean over ``size`` neighbouring channels."""
    x = widened(real("local_response_norm", input))
    checks.at_least_dims("local_response_norm", x.shape, 3)
    sums = sum_pool(x.square().flatten(2)[:, None], (size, 1), (1, 1), ((size // 2, (size - 1) // 2), (0, 0)))
    return cast(x / (sums.reshape(x.shape) * (alpha / size) + k) ** beta, input.dtype)


def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide by the ``p``-norm along a dimension, or by ``eps`` if that is greater."""
    if not tensor("normalize", input)._kind.is_complex:
        real("normalize", input)
    x = widened(input)
    result = cast(x / vector_norm(x, axis=dim, keepdims=True, ord=p).clip(min=eps), input.dtype)
    return result if out is None else store("normalize", result, out)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along a dimension."""
    a, b = broadcast_arrays(x1, x2)
    return (normalize(a, 2.0, dim, eps) * normalize(b, 2.0, dim, eps)).sum(axis=dim)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last axis."""
    x1, x2 = promoted("pairwise_distance", x1, x2, floats=True)
    return vector_norm(x1 - x2 + eps, axis=-1, keepdims=keepdim, ord=p)
