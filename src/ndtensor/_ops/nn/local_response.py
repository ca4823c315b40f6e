"""Local response normalization."""

from __future__ import annotations

import math

import numpy as np

from ndtensor._core.tensor import Tensor
from ndtensor._ops.nn.pooling import max_pool, sum_pool
from ndtensor._ops.reductions.rescaling import as_unit, eps_in, known_moderate
from ndtensor._ops.shape.padding import pad


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
    """``x / (k + alpha * mean(x**2)) ** beta`` over ``size`` neighbouring channels, for float32 or float64."""
    planes, margins = x.flatten(2)[:, None], (size // 2, (size - 1) // 2)
    windows = (size, 1), (1, 1), (margins, (0, 0))
    if x._kind.place.is_cpu:
        with np.errstate(all="ignore"):
            bases = sum_pool(planes.square(), *windows) * (alpha / size) + k
        if known_moderate(bases):
            return x / bases.reshape(x.shape) ** beta
    scale = as_unit(max_pool(planes.detach().abs(), *windows, (1, 1)), math.sqrt(abs(k)))  # one for each window
    padded = pad(planes, {2: margins})
    first, *rest = ((padded[:, :, at : at + x.shape[1]] / scale).square() for at in range(size))
    bases, power = sum(rest, first) * (alpha / size) + eps_in(scale, k), scale**beta
    return (planes / power / power / bases**beta).reshape(x.shape)
