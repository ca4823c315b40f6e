"""Limits on gradients. ``foreach`` only picks among PyTorch's implementations, whose results are the same."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterable

from ndtensor._core.grad_mode import no_grad
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._ops.creation import zeros
from ndtensor._ops.manipulation import stack
from ndtensor._ops.norms import vector_norm

__all__ = ["clip_grad_norm_", "clip_grad_value_"]

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [x.grad for x in _listed(parameters) if x.grad is not None]


@no_grad
def get_total_norm(
    tensors: Tensors, norm_type: float | str = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of all the elements of the tensors as one vector."""
    norms = [vector_norm(x, ord=float(norm_type)) for x in _listed(tensors)]
    if not norms:
        return zeros((), dtype=get_default_dtype())
    total = vector_norm(stack([norm.to(norms[0].device) for norm in norms]), ord=float(norm_type))
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"the total norm of order {norm_type} of the gradients is non-finite, so it cannot be clipped; "
            "skip this step, or pass error_if_nonfinite=False"
        )
    return total


@no_grad
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients down in place, if their norm ``total_norm`` is above ``max_norm``."""
    if not float(max_norm) >= 0:
        raise ValueError(f"clip_grad_norm_: max_norm must be at least 0, got {max_norm}")
    factor = (float(max_norm) / (total_norm + 1e-6)).clip(max=1.0)
    if not (factor._kind.place.is_cpu and factor == 1):  # elsewhere, to ask would be to wait for the device
        for gradient in _gradients(parameters):
            gradient.mul_(factor.to(gradient.device))


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place, so that their joint norm is at most ``max_norm``. Returns what it was."""
    once, parameters = isinstance(parameters, Generator), _listed(parameters)
    if once and not parameters:
        warnings.warn("clip_grad_norm_: got an empty generator; call parameters() anew each time", stacklevel=2)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@no_grad
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Limit each element of the gradients in place to within ``clip_value`` of zero."""
    if not float(clip_value) >= 0:
        raise ValueError(f"clip_grad_value_: clip_value must be at least 0, got {clip_value}")
    for gradient in _gradients(parameters):
        gradient.clip_(-float(clip_value), float(clip_value))
