"""Convolution and correlation of vectors."""

from __future__ import annotations

import functools
import operator
from typing import Literal

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.convert import Operand, as_tensors
from ndtensor._core.dispatch.composite import Composite, OptionalKernel, is_offered
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import ones_like
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.reductions.standard import widened
from ndtensor._ops.shape.padding import pad
from ndtensor._ops.shape.rearranging import atleast_1d
from ndtensor._ops.shape.views import flip

_Mode = Literal["full", "same", "valid"]


def _overlaps(mask: Tensor, other: Tensor, mode: str) -> Tensor:
    """The shifts at which two masks have a true element in common."""
    return _convolved(cast(mask, dtypes.float32), cast(other, dtypes.float32), mode) > 0


def _convolve_reached(g: Tensor, other: Tensor, reached: Tensor, mode: str) -> Tensor:
    finite = other.isfinite()
    cleaned = _convolved(g, where(finite, other, 0.0), mode)
    return where(_overlaps(reached, ~finite, mode), _convolved(g, other, mode), cleaned)


_CONVOLVE_REACHED = OptionalKernel("convolve_reached", _convolve_reached)


def _vjp(g: Tensor, other: Tensor, reached: Tensor | None, mode: str) -> Tensor:
    """An element of ``g`` outside the mask contributes 0 even if its factor is not finite."""
    if reached is None:
        return _convolved(g, flip(other), mode)
    return (_convolve_reached if enabled.get() else _CONVOLVE_REACHED)(g, flip(other), reached, mode=mode)


def _by_shifts(a: Tensor, v: Tensor, mode: str) -> Tensor:
    a = pad(a, len(v) - 1) if mode == "full" else a
    terms = (a[at : len(a) - len(v) + 1 + at] * v[-1 - at] for at in range(len(v)))
    return functools.reduce(operator.add, terms)


_OTHER_MODE = {"full": "valid", "valid": "full"}
_CONVOLVE = Composite(
    "convolve",
    _by_shifts,
    Rule(
        lambda g, x2, reached, mode: _vjp(g, x2, reached, _OTHER_MODE[mode]),
        reach=lambda mask, x2, mode: _overlaps(mask, ones_like(x2, dtype=bool), _OTHER_MODE[mode]),
    ),
    Rule(
        lambda g, x1, reached: _vjp(g, x1, reached, "valid"),
        reach=lambda mask, x1: _overlaps(mask, ones_like(x1, dtype=bool), "valid"),
    ),
    holomorphic=True,
    replaceable=True,
)


def _convolved(a: Tensor, v: Tensor, mode: str) -> Tensor:
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    # The fallback has a step for each element of the shorter vector, so it is differentiated step by step.
    return (_CONVOLVE if is_offered("convolve", a) else _by_shifts)(a, v, mode=mode)


def _sliding(name: str, x1: Operand, x2: Operand, mode: _Mode, correlates: bool) -> Tensor:
    checks.choice(name, "mode", mode, ("full", "same", "valid"))
    a, v = map(atleast_1d, as_tensors(name, (x1, x2)))
    if a.ndim > 1 or v.ndim > 1 or not (a.size and v.size):
        raise ValueError(f"{name}: needs two vectors that are not empty, got shapes {a.shape} and {v.shape}")
    other = flip(v.conj()) if correlates else v
    out = cast(_convolved(widened(a), widened(other), "valid" if mode == "valid" else "full"), a.dtype)
    if mode != "same":
        return out
    start = len(a) // 2 if correlates and len(a) < len(v) else (min(len(a), len(v)) - 1) // 2
    return out[start : start + max(len(a), len(v))]


def convolve(x1: Operand, x2: Operand, /, mode: _Mode = "full") -> Tensor:
    """The convolution of two vectors.

    ``mode`` is ``"full"`` for every shift at which they overlap, ``"same"`` for the middle of that, as long as the
    longer vector, or ``"valid"`` for the shifts at which one lies within the other.
    """
    return _sliding("convolve", x1, x2, mode, correlates=False)


def correlate(x1: Operand, x2: Operand, /, mode: _Mode = "valid") -> Tensor:
    """``convolve`` with ``x2`` reversed and conjugated."""
    return _sliding("correlate", x1, x2, mode, correlates=True)
