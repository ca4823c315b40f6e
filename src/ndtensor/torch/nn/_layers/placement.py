"""Where a module's tensors go, and what to say when some were left behind."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ndtensor._core import devices, dtypes
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import MixedDevicesError
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import CHANNEL_DIMS
from ndtensor._methods.defaults import memory_format as Format
from ndtensor._ops.creation import empty
from ndtensor.backend import backend_names
from ndtensor.torch.nn.utils._rnn import PackedSequence

if TYPE_CHECKING:
    from ndtensor.torch.nn._layers.module import Module


class StrayLayerError(MixedDevicesError):
    """Mixed devices, traced to one layer."""


def stray_advice(layer: Module, given: list[Any]) -> str | None:
    """What to do if the layer's own tensors are not where its input is."""
    parts = [each.data if isinstance(each, PackedSequence) else each for each in given]
    name, inputs = type(layer).__name__, [x.device for x in parts if isinstance(x, Tensor) and x.ndim]
    held = [x.device for x in (*layer.parameters(False), *layer.buffers(False)) if x.ndim]
    for here, there in itertools.product(held, inputs):
        if here != there:
            move_input = f"Move the input with .to({str(here)!r})"
            move_layer = (
                ".cuda() and .to() move only what a module holds as attributes, so a layer that is made inside "
                "forward or a function, or kept in a plain list, stays behind. Make it in __init__ and assign it to "
                f"self (or to an nn.ModuleList), call .to({str(there)!r}) on it, or make it under "
                f"`with torch.device({str(there)!r}):`"
            )
            fix = f"{move_input}." if there == "cpu" else f"{move_layer}."
            return f"{name}: this layer's tensors are on {here}, but its input is on {there}. {fix}"
    return None


def _is_device(target: Any) -> bool:
    if isinstance(target, str):
        return target.partition(":")[0] in backend_names()
    return isinstance(target, devices.device | int)


def converter(
    targets: tuple[Any, ...],
    device: DeviceLike | None,
    dtype: DTypeLike | None,
    non_blocking: bool,
    memory_format: Format | None,
) -> Callable[[Tensor], Tensor]:
    """What ``Module.to`` does to each tensor."""
    given: list[Any] = [each for each in (*targets, device, dtype) if each is not None]
    probe = empty(0, dtype=dtypes.bool_, device="cpu").to(*targets, device=device, dtype=dtype)
    moves = [isinstance(each, Tensor) or _is_device(each) for each in given]
    casts = any(isinstance(each, Tensor) or not _is_device(each) for each in given)
    if casts and not probe._kind.floating:
        raise TypeError(f"Module.to: takes only floating-point and complex dtypes, got {probe.dtype}")
    where, kind = probe.device if any(moves) else None, probe.dtype if casts else None

    def convert(x: Tensor) -> Tensor:
        out = x.to(where, kind if dtypes.category(x.dtype) >= dtypes.REAL else None, non_blocking=non_blocking)
        arranged = (
            memory_format is not None and isinstance(x, Tensor) and x.ndim == CHANNEL_DIMS.get(memory_format, x.ndim)
        )
        return out.to(memory_format=memory_format) if arranged else out

    return convert
