"""Slices, positions and constants along one axis, which the caller has checked and made non-negative."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor._core.convert import from_host
from ndtensor._core.memory.regions import read
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange


def slice_axis(x: Tensor, axis: int, key: int | slice) -> Tensor:
    """The view ``x[..., key, ...]`` along an axis."""
    return read(x, (*[slice(None)] * axis, key, ...), False)


def positions_along(x: Tensor, axis: int) -> Tensor:
    """Each element's position along an axis."""
    return (
        arange(x.shape[axis], device=x.device)
        .view(-1 if x.shape[axis] else 0, *[1] * (x.ndim - axis - 1))
        .expand(x.shape)
    )


def constant_along(values: np.ndarray[Any, Any], axis: int, like: Tensor) -> Tensor:
    """A NumPy array as a tensor with the dtype and device of ``like``, with its first axis at ``axis``."""
    aligned = values.reshape(values.shape + (1,) * (like.ndim - axis - values.ndim))
    return from_host(aligned.astype(like.dtype), like._kind.place)


def take_host_indices(x: Tensor, indices: np.ndarray[Any, Any], axis: int) -> Tensor:
    """The elements at NumPy indices along an axis."""
    return x[*[slice(None)] * axis, from_host(indices.astype(np.int64), x._kind.place)]
