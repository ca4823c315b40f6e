"""Bernoulli and multinomial sampling."""

from __future__ import annotations

import math

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch import numbers
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.searching import searchsorted, where
from ndtensor._ops.random.generator import Generator
from ndtensor._ops.random.streams import require
from ndtensor._ops.reductions.scans import cumulative_sum
from ndtensor._ops.shape.views import reshape
from ndtensor._ops.sorting.sort import argsort


def bernoulli(name: str, generator: Generator, x: Tensor, p: float | Tensor) -> Tensor:
    """Booleans with the shape and device of ``x``, each true with probability ``p``."""
    probability = p.detach() if isinstance(p, Tensor) else float(p)
    require(name, (probability >= 0) & (probability <= 1), "each probability must be from 0 to 1")
    if x.dtype == dtypes.float64:
        return generator.random(x.shape, dtype=x.dtype, device=x.device) < probability
    # Float32 draws are multiples of 2**-24, which would round every probability up to such a multiple. One
    # shared random offset below 2**-24 removes that bias; it affects only a draw that ties with its probability.
    offset: float = generator._stream.fraction()
    draws = generator.random(x.shape, dtype=dtypes.float32, device=x.device)
    if isinstance(probability, Tensor):
        return draws - probability < -offset / 2**24
    threshold: float = numbers.ceil(probability * 2.0**24 - offset) / 2**24
    return draws < threshold


def multinomial(generator: Generator, x: Tensor, num_samples: int, replacement: bool) -> Tensor:
    """Indices drawn from each row of weights."""
    name = "multinomial"
    weights, count = (
        as_tensor(x, name).detach().to(dtypes.float64),
        checks.count(name, "num_samples", num_samples, 1),
    )
    if weights.ndim not in (1, 2):
        raise ValueError(f"{name}: needs 1 or 2 dimensions, got shape {weights.shape}")
    require(name, (weights >= 0) & (weights < math.inf), "the weights must be finite and not negative")
    positive = weights > 0
    require(name, positive.any(-1), "each row needs a weight above 0")
    if not replacement or count == 1:  # the Gumbel top-k trick
        require(name, count <= weights.shape[-1], f"cannot take {count} of {weights.shape[-1]} without replacement")
        draws = generator.exponential(size=weights.shape, dtype=weights.dtype, device=weights.device)
        times = where(positive, draws.log() - weights.where(positive, 1.0).log(), math.inf)
        return times.argmin(-1, True) if count == 1 else argsort(times)[..., :count].clone()
    if as_tensor(x, name).dtype == dtypes.float64:  # their sum may overflow
        weights = weights / where(weights.amax(-1, True) > 2.0**900, weights.new_tensor(2.0**100), 1.0)
    cumulative = cumulative_sum(reshape(weights, (-1, weights.shape[-1])), axis=-1)
    uniforms = generator.random((len(cumulative), count), dtype=dtypes.float64, device=weights.device)
    out = uniforms.new_empty(uniforms.shape, dtype=dtypes.int64)
    for at, row in enumerate(cumulative / cumulative[:, -1:]):
        out[at] = searchsorted(row, uniforms[at], side="right")
    return out if weights.ndim == 2 else out[0]
