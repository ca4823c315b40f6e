"""Scaling slices by their norms."""

from __future__ import annotations

import numpy as np

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.linalg.norms import vector_norm
from ndtensor._ops.reductions.axes import try_on_cpu, unit_of
from ndtensor._ops.reductions.rescaling import known_moderate, lane_unit
from ndtensor._ops.reductions.standard import reduced_axes


@rounded_once
def renorm(x: Tensor, /, p: float, dim: int, maxnorm: float) -> Tensor:
    """A copy in which each slice along an axis is scaled down to a ``p``-norm of at most ``maxnorm``."""
    checks.at_least_dims("renorm", x.shape, 2)
    if not (p > 0 and maxnorm >= 0):
        raise ValueError(f"renorm: p must be positive and maxnorm at least 0, got {p} and {maxnorm}")
    axis = checks.axis_of("renorm", dim, x.ndim)
    others = tuple(at for at in range(x.ndim) if at != axis)
    scale: Tensor | float = 1.0
    scaled = x
    norms = try_on_cpu([x], lambda: vector_norm(x, axis=others, keepdims=True, ord=p))
    if norms is None:
        scale = unit_of(x, others).clip(min=1)
        norms = vector_norm(scaled := x / scale, axis=others, keepdims=True, ord=p)
    exceeds = norms > maxnorm / scale
    # Divide first: `maxnorm / norms` may underflow, and its derivative does so much sooner.
    return (scaled / (norms + 1e-7 / scale) * maxnorm).where(exceeds, x)


def unit_vectors(x: Tensor, p: float, dim: Axes, eps: float) -> Tensor:
    """``x / max(norm(x), eps)``, also where the norm would overflow or underflow."""
    if x._kind.place.is_cpu:
        with np.errstate(over="ignore"):
            norms = vector_norm(x, axis=dim, keepdims=True, ord=p)
        if known_moderate(norms, eps) or known_moderate(norms := norms.clip(min=eps)):
            return x / norms
    scale = lane_unit(x, reduced_axes("normalize", x, dim), eps) if p > 0 else 1.0
    x = x / scale
    return x / vector_norm(x, axis=dim, keepdims=True, ord=p).clip(min=eps / scale)
