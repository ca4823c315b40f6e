"""Norms of layers and of vectors, and distances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.memory.regions import check_writable
from ndtensor._core.operands import cast, conform
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.data_types import finfo
from ndtensor._ops.linalg.normalize import unit_vectors
from ndtensor._ops.linalg.norms import vector_norm
from ndtensor._ops.nn import local_response
from ndtensor._ops.nn.normalization import LARGEST_OFFSET, over_root_of_squares, standardize
from ndtensor._ops.shape.manipulation import stack
from ndtensor._ops.shape.views import broadcast_arrays
from ndtensor._transforms.fuse import fuse
from ndtensor.torch._front import store
from ndtensor.torch.nn.functional._arguments import Sizes, per_channel, real, tensor, with_wide_weights
from ndtensor.torch.nn.functional._loss_helpers import promote_operands

__all__ = [
    "batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "normalize",
    "pairwise_distance", "rms_norm",
]  # fmt: skip


def _working_operands(
    name: str, x: Tensor, shape: tuple[int, ...], *weights: Tensor | None
) -> tuple[Any, Sequence[Any]]:
    """The dtype of the result, and the operands in the dtype that is computed in."""
    found = with_wide_weights(name, real(name, x).contiguous(), *weights)  # so that the result can be viewed
    for weight in weights:
        if weight is not None and weight.shape != shape:
            raise ValueError(
                f"{name}: input of shape {x.shape} needs weights and statistics of shape {shape}, got {weight.shape}"
            )
    return found


def _channel_operands(name: str, x: Tensor, *weights: Tensor | None) -> tuple[Any, Sequence[Any]]:
    checks.at_least_dims(name, tensor(name, x).shape, 2)
    return _working_operands(name, x, x.shape[1:2], *weights)


def _updated_running_stats(running: Sequence[Any], steps: Sequence[Tensor], momentum: float) -> list[Tensor]:
    """The new running statistics. ``steps`` holds the batch's statistics times ``momentum``."""
    found = stack(steps).flatten(2)
    found = (found[:, 0] if found.shape[1] == 1 else found.mean(axis=1)).to(running[0].device)
    return [conform(widened(old.detach()) * (1 - momentum) + step, old._kind) for old, step in zip(running, found)]


def _write_all(name: str, targets: Sequence[Any], values: Sequence[Tensor]) -> None:
    """Write all the values, or raise and leave the targets as they were."""
    targets = [x.detach() for x in targets]
    for x in targets:
        check_writable(name, x)
    before = [x.clone() for x in targets]
    try:
        for x, value in zip(targets, values):
            x.copy_(value)
    except BaseException:
        for x, value in zip(targets, before):
            x.copy_(value)
        raise


def _normalize_with_stats(x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    """``(x - mean) * scale + bias`` for vectors, in two passes if the mean is small enough to fold into the bias."""
    ndim = x.ndim
    with np.errstate(over="ignore"):
        offset = mean * scale
    if known_within(offset, -LARGEST_OFFSET, LARGEST_OFFSET):
        return x * per_channel(scale, ndim) + per_channel(-offset if bias is None else bias - offset, ndim)
    out = (x * 0.5 - per_channel(mean * 0.5, ndim)) * per_channel(scale * 2, ndim)  # the whole difference may overflow
    return out if bias is None else out + per_channel(bias, ndim)


def channel_norm(
    name: str,
    input: Tensor,
    running: Sequence[Any],
    weight: Tensor | None,
    bias: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    batches: Tensor | None = None,
    per_instance: bool = False,
) -> Tensor:
    """Batch or instance normalization. ``batches`` is incremented together with the running statistics."""
    dtype, (x, weight, bias, mean, variance) = _channel_operands(name, input, weight, bias, *running)
    if (mean is None) != (variance is None) or (mean is None and not use_input_stats):
        raise ValueError(f"{name}: give both running_mean and running_var; only training can do without them")
    if not eps >= 0:
        raise ValueError(f"{name}: eps must be at least 0, got {eps}")
    ndim = x.ndim
    if not use_input_stats:
        std = (variance + eps).sqrt()
        return cast(_normalize_with_stats(x, mean, 1.0 / std if weight is None else weight / std, bias), dtype)
    axes = (*([] if per_instance else [0]), *range(2, ndim))
    count = math.prod([x.shape[axis] for axis in axes])
    if count == 1:
        raise ValueError(f"{name}: expected more than 1 value per channel when training, got input of shape {x.shape}")
    weight, bias = (None if each is None else per_channel(each, ndim) for each in (weight, bias))
    targets, values = ([], []) if batches is None else ([batches], [batches + 1])
    if x.numel():
        out, moments = standardize(x, weight, bias, axes, eps)
        if mean is not None:
            values += _updated_running_stats(running, moments.of_input(momentum, count / (count - 1)), momentum)
            targets += running
    else:
        out = (x if weight is None else x * weight).clone()
    out = cast(out, dtype)
    _write_all(name, targets, values)
    return out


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
    return channel_norm("batch_norm", input, (running_mean, running_var), weight, bias, training, momentum, eps)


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
    return channel_norm(
        "instance_norm", input, running, weight, bias, use_input_stats, momentum, eps, per_instance=True
    )


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize each group of channels of each sample."""
    dtype, (x, *affine) = _channel_operands("group_norm", input, weight, bias)
    each, left = divmod(x.shape[1], checks.count("group_norm", "num_groups", num_groups, 1))
    if left:
        raise ValueError(f"group_norm: the channels of shape {x.shape} do not divide into {num_groups} groups")
    weight, bias = (None if part is None else part.reshape(num_groups, each, 1) for part in affine)
    grouped = x.reshape(x.shape[0], num_groups, each, math.prod(x.shape[2:]))
    return cast(standardize(grouped, weight, bias, (2, 3), eps)[0].reshape(x.shape), dtype)


def _last_axes(name: str, x: Tensor, normalized_shape: Sizes) -> tuple[tuple[int, ...], tuple[int, ...]]:
    shape, ndim = checks.shape_of(name, normalized_shape), tensor(name, x).ndim
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: the input's shape {x.shape} must end in normalized_shape {shape}")
    return shape, tuple(range(ndim - len(shape), ndim))


def layer_norm(
    input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """Standardize over the last axes, whose lengths are ``normalized_shape``."""
    shape, axes = _last_axes("layer_norm", input, normalized_shape)
    dtype, (x, weight, bias) = _working_operands("layer_norm", input, shape, weight, bias)
    return cast(standardize(x, weight, bias, axes, eps)[0], dtype)


@fuse
def rms_norm(input: Tensor, normalized_shape: Sizes, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide by the root mean square over the last axes. By default ``eps`` is that of the dtype computed in."""
    shape, axes = _last_axes("rms_norm", input, normalized_shape)
    dtype, (x, weight) = _working_operands("rms_norm", input, shape, weight)
    out = over_root_of_squares(x, axes, finfo(x).eps if eps is None else eps, math.prod(shape))
    return cast(out if weight is None else out * weight, dtype)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide by ``(k + alpha * mean(x**2)) ** beta``, with the mean over ``size`` neighbouring channels."""
    x = widened(real("local_response_norm", input))
    checks.at_least_dims("local_response_norm", x.shape, 3)
    size = checks.count("local_response_norm", "size", size, 1)
    return cast(local_response.local_response_norm(x, size, alpha, beta, k), input.dtype)


def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """Divide by the ``p``-norm along a dimension, or by ``eps`` if that is greater."""
    if not tensor("normalize", input)._kind.is_complex:
        real("normalize", input)
    result = cast(unit_vectors(widened(input), p, dim, eps), input.dtype)
    return result if out is None else store("normalize", result, out)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along a dimension."""
    dtype, operands = promote_operands("cosine_similarity", x1, x2)
    a, b = (unit_vectors(x, 2.0, dim, eps) for x in broadcast_arrays(*operands))
    return cast((a * b).sum(axis=dim), dtype)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last axis."""
    dtype, (x1, x2) = promote_operands("pairwise_distance", x1, x2)
    return cast(vector_norm(x1 - x2 + eps, axis=-1, keepdims=keepdim, ord=p), dtypes.real_of(dtype))
