"""What the distributions share, and what a subclass of your own may use."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import ndtensor as xp
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import get_default_dtype

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


class lazy_property(functools.cached_property[Any]):
    """A property that is computed once, in the graph even if it is first read under ``no_grad``."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        super().__init__(xp.enable_grad(wrapped))


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the device and the dtype of the first floating-point tensor."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    if strays := [x for x in values if not isinstance(x, Tensor) and (hasattr(x, "__len__") or not hasattr(x, "real"))]:
        raise ValueError(
            f"a parameter must be a tensor or a number, got a {type(strays[0]).__name__}; use torch.tensor"
        )
    dtype = next((x.dtype for x in tensors if x._kind.floating), get_default_dtype())
    device = tensors[0].device if tensors else None
    found = [x if isinstance(x, Tensor) else xp.asarray(x, dtype=dtype, device=device) for x in values]
    return tuple(found if len({x.shape for x in found}) == 1 else xp.broadcast_arrays(*found))


def as_floats(*values: Tensor | float) -> tuple[Tensor, ...]:
    """``broadcast_all``, with integers as floating-point numbers."""
    found = broadcast_all(*values)
    dtype = next((x.dtype for x in found if x._kind.floating), get_default_dtype())
    return tuple([x if x._kind.floating else x.to(dtype) for x in found])


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities that are kept a rounding error away from 0 and 1."""
    eps = xp.finfo(probs).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds, or the logarithms, of ``clamp_probs``."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()  # `logit` would need SciPy


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """``sigmoid``, or ``softmax`` along the last axis."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def sum_last(x: Tensor, count: int) -> Tensor:
    return x.sum(tuple(range(-count, 0))) if count else x


def times_log(weight: Tensor, logarithm: Tensor) -> Tensor:
    """The product, in which a weight of 0 cancels a logarithm of minus infinity."""
    return weight * logarithm.where((weight != 0) | (logarithm != -math.inf), 0.0)
