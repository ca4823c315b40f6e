"""Nearest, linear and cubic resampling, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.along_axis import constant_along, take_host_indices

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _keys_cubic(distance: NDArray[Any], a: float) -> NDArray[Any]:
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))


def _triangle(distance: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 - np.abs(distance)).clip(min=0)


def _filter(
    size: int, count: int, step: Any, cubic: bool, align_corners: bool, antialias: bool
) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each output, the indices of its inputs and their weights. ``step`` is the inputs per output."""
    at, radius = np.arange(count, dtype=step.dtype), 2 if cubic else 1
    centers = at * step if align_corners and not antialias else (at + 0.5) * step - 0.5
    if not antialias:
        centers = centers if cubic else np.maximum(centers, 0)
        indices = np.floor(centers)[:, None] + np.arange(1 - radius, radius + 1)
        distances = indices - centers[:, None]
        return indices.clip(0, size - 1), _keys_cubic(distances, -0.75) if cubic else _triangle(distances)
    stretch = max(step, 1)
    support = math.ceil(radius * stretch)
    indices = np.floor(centers)[:, None] + np.arange(1 - support, support + 1)
    distances = (indices - centers[:, None]) / stretch
    weights = (_keys_cubic(distances, -0.5) if cubic else _triangle(distances)) * ((indices >= 0) & (indices < size))
    return indices.clip(0, size - 1), weights / weights.sum(axis=1, keepdims=True)


def resample(x: Tensor, targets: Sequence[tuple[int, Any]], mode: str, align_corners: bool, antialias: bool) -> Tensor:
    """Resample the spatial axes of (batch, channels, ...). It may return ``x`` itself.

    A target is an axis's new length and a scale factor, or ``None`` for the ratio of the lengths. ``mode`` is
    ``"nearest"``, ``"nearest-exact"`` or ``"bicubic"``; any other is linear.
    """
    real = np.float64 if x.dtype == dtypes.float64 else np.float32  # rounding decides where a sample falls
    for axis, (count, factor) in reversed(list(enumerate(targets, 2))):
        old = x.shape[axis]
        step = real(1 / factor) if factor else real(old) / real(count)
        if mode in ("nearest", "nearest-exact"):
            coordinates = (np.arange(count, dtype=real) + real(0.5 * (mode != "nearest"))) * step
            x = take_host_indices(x, np.minimum(np.floor(coordinates.astype(np.float32)), old - 1), axis)
        elif count != old or (mode == "bicubic" and not antialias):
            step = real(old - 1) / real(max(count - 1, 1)) * (count > 1) if align_corners else step
            indices, weights = _filter(old, count, step, mode == "bicubic", align_corners, antialias)
            first, *rest = (
                take_host_indices(x, at, axis) * constant_along(weight, axis, x)
                for at, weight in zip(indices.T, weights.T)
            )
            x = sum(rest, first)
    return x
