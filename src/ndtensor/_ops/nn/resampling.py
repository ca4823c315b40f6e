"""Nearest, linear and cubic resampling, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.along_axis import along, taken

Host = np.ndarray[Any, Any]


def _cubic(distance: Host, a: float) -> Host:
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0))


def _tent(distance: Host) -> Host:
    return np.asarray(1 - np.abs(distance)).clip(min=0)


def _filter(size: int, count: int, step: Any, cubic: bool, align_corners: bool, antialias: bool) -> tuple[Host, Host]:
    """For each output, the inputs that it mixes and their weights. ``step`` is the inputs per output."""
    at, radius = np.arange(count, dtype=step.dtype), 2 if cubic else 1
    centers = at * step if align_corners and not antialias else (at + 0.5) * step - 0.5
    if not antialias:
        centers = centers if cubic else np.maximum(centers, 0)
        places = np.floor(centers)[:, None] + np.arange(1 - radius, radius + 1)
        distances = places - centers[:, None]
        return places.clip(0, size - 1), _cubic(distances, -0.75) if cubic else _tent(distances)
    stretch = max(step, 1)
    reach = math.ceil(radius * stretch)
    places = np.floor(centers)[:, None] + np.arange(1 - reach, reach + 1)
    distances = (places - centers[:, None]) / stretch
    weights = (_cubic(distances, -0.5) if cubic else _tent(distances)) * ((places >= 0) & (places < size))
    return places.clip(0, size - 1), weights / weights.sum(axis=1, keepdims=True)


def resample(x: Tensor, targets: Sequence[tuple[int, Any]], mode: str, align_corners: bool, antialias: bool) -> Tensor:
    """Resample the spatial axes of (batch, channels, ...). It may return ``x`` itself.

    A target is an axis's new length and a scale factor, or ``None`` for the ratio of the lengths. ``mode`` is
    ``"nearest"``, ``"nearest-exact"`` or ``"bicubic"``; any other is linear.
    """
    number = np.float64 if x.dtype == dtypes.float64 else np.float32  # rounding decides where a sample falls
    for axis, (count, factor) in reversed(list(enumerate(targets, 2))):
        old = x.shape[axis]
        step = number(1 / factor) if factor else number(old) / number(count)
        if mode in ("nearest", "nearest-exact"):
            spots = (np.arange(count, dtype=number) + number(0.5 * (mode != "nearest"))) * step
            x = taken(x, np.minimum(np.floor(spots.astype(np.float32)), old - 1), axis)
        elif count != old or (mode == "bicubic" and not antialias):
            step = number(old - 1) / number(max(count - 1, 1)) * (count > 1) if align_corners else step
            places, weights = _filter(old, count, step, mode == "bicubic", align_corners, antialias)
            first, *rest = (taken(x, at, axis) * along(share, axis, x) for at, share in zip(places.T, weights.T))
            x = sum(rest, first)
    return x
