"""Limits on gradients. ``foreach`` only picks among PyTorch's implementations, whose results are the same."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Generator, Iterable

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.grad_mode import no_grad
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.modes import is_recording
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.memory.regions import check_writable
from ndtensor._core.operands import ORDERED, cast, common_dtype
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._ops.creation import zeros
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg.norms import shrunk_norm, vector_norm
from ndtensor._ops.reductions.axes import binade, try_on_cpu
from ndtensor._ops.shape.manipulation import stack
from ndtensor.backend import _scaled

__all__ = ["clip_grad_norm_", "clip_grad_value_"]

Tensors = Tensor | Iterable[Tensor]
_LEAST_FACTOR = 2.0**-126  # the smallest normal float32


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [x.grad for x in _listed(parameters) if x.grad is not None]


def _joint(norm: Callable[[Tensor], Tensor], tensors: list[Tensor], ord: float) -> Tensor:
    norms = list(map(norm, tensors))
    return vector_norm(stack([each.to(norms[0].device) for each in norms]), ord=ord)


def _measured(tensors: list[Tensor], ord: float, error_if_nonfinite: bool) -> tuple[Tensor, float]:
    """The norm in 32 bits or more, times a power of two that keeps it finite, and that power."""
    if not tensors:
        return zeros((), dtype=get_default_dtype()), 1.0
    total = try_on_cpu(tensors, lambda: _joint(lambda x: vector_norm(widened(x), ord=ord), tensors, ord))
    if total is not None:
        return total, 1.0
    shrink = _scaled.headroom(sum([x.numel() for x in tensors])) if ord else 1.0
    total = _joint(lambda x: shrunk_norm(x, ord, shrink), tensors, ord)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"the total norm of order {ord} of the gradients is non-finite, so it cannot be clipped; "
            "skip this step, or pass error_if_nonfinite=False"
        )
    return total, shrink


def _reported(total: Tensor, shrink: float, tensors: list[Tensor]) -> Tensor:
    """The norm in the dtype of the tensors."""
    given = {x.dtype for x in tensors} or {total.dtype}
    dtype = dtypes.real_of(common_dtype("get_total_norm", [*given, 0.0]))
    return cast(total if shrink == 1 else total / shrink, dtype)


@no_grad
def get_total_norm(
    tensors: Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the elements of the tensors as one vector, in their dtype.

    If it does not fit, it is infinite, with a warning, and to clip by it gives zeros. ``clip_grad_norm_`` has no such
    limit.
    """
    tensors = _listed(tensors)
    return _reported(*_measured(tensors, float(norm_type), error_if_nonfinite), tensors)


def _change_all(name: str, gradients: list[Tensor], change: Callable[[Tensor], object]) -> None:
    """Whatever might raise does so before the first gradient changes, or after the last."""

    def in_turn() -> None:
        for gradient in gradients:
            change(gradient)

    for gradient in gradients:
        check_writable(name, gradient)
    with np.errstate(all="ignore"):
        uninterrupted(in_turn)


def _scale_down(gradients: list[Tensor], max_norm: float, total: Tensor, shrink: float) -> None:
    if not float(max_norm) >= 0:
        raise ValueError(f"clip_grad_norm_: max_norm must be at least 0, got {max_norm}")
    if total.numel() != 1:
        raise ValueError(f"clip_grads_with_norm_: total_norm must be one number, got shape {total.shape}")
    limit = float(max_norm) * shrink
    if total._kind.place.is_cpu and not is_recording():  # otherwise, to ask would be to wait, or to add a guard
        ratio = limit / (total.item() + 1e-6 * shrink)
        if ratio >= 1:
            return
        if ratio > _LEAST_FACTOR:
            _change_all("clip_grad_norm_", gradients, lambda gradient: gradient.mul_(ratio))
            return
    with np.errstate(all="ignore"):  # the factor comes in two parts, since as one it might underflow
        total = cast(total.reshape(()), dtypes.float64) + 1e-6 * shrink
        is_kept, first = total <= limit, binade(math.sqrt(limit) / total.sqrt())
        parts = [where(is_kept, 1.0, part) for part in (first, limit / (total * first))]

    def scale(gradient: Tensor) -> None:
        wide = widened(gradient)
        first, second = (part.to(gradient.device, dtypes.real_of(wide.dtype)) for part in parts)
        wide.mul_(first).mul_(second)
        if wide is not gradient:
            gradient.copy_(wide)

    _change_all("clip_grad_norm_", gradients, scale)


@no_grad
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients down in place, if their norm ``total_norm`` is above ``max_norm``."""
    _scale_down(_gradients(parameters), max_norm, total_norm, 1.0)


@no_grad
def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place, so that their joint norm is at most ``max_norm``. Returns what it was.

    A norm that does not fit the dtype of the gradients is returned as infinity, but they are still scaled rightly.
    """
    once, parameters = isinstance(parameters, Generator), _listed(parameters)
    if once and not parameters:
        warnings.warn("clip_grad_norm_: got an empty generator; call parameters() anew each time", stacklevel=3)
    gradients = _gradients(parameters)
    total, shrink = _measured(gradients, float(norm_type), error_if_nonfinite)
    with np.errstate(over="ignore"):
        reported = _reported(total, shrink, gradients)
    _scale_down(gradients, max_norm, total, shrink)
    return reported


@no_grad
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Limit each element of the gradients in place to within ``clip_value`` of zero."""
    if not (bound := float(clip_value)) >= 0:
        raise ValueError(f"clip_grad_value_: clip_value must be at least 0, got {clip_value}")
    gradients = [as_tensor(gradient, "clip_grad_value_", ORDERED) for gradient in _gradients(parameters)]
    _change_all("clip_grad_value_", gradients, lambda gradient: gradient.clip_(-bound, bound))
