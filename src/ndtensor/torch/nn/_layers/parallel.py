"""The wrapper that many scripts and checkpoints expect round a model."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from ndtensor._core import devices
from ndtensor._core.devices import DeviceLike
from ndtensor._core.tensor import Tensor
from ndtensor.backend import get_backend
from ndtensor.torch.nn._layers.module import Module
from ndtensor.torch.nn.utils._rnn import PackedSequence

__all__ = ["DataParallel"]


def _moved(x: Any, device: Any) -> Any:
    if isinstance(x, Tensor | PackedSequence):
        return x.to(device)
    if isinstance(x, dict):
        out = copy.copy(x)
        for key, value in x.items():
            out[key] = _moved(value, device)
        return out
    if isinstance(x, list | tuple):
        return getattr(x, "_make", type(x))([_moved(each, device) for each in x])
    return x


class DataParallel(Module):
    """Runs ``module`` on one device, and gives its state dict's keys the prefix "module.".

    With a GPU, the module and the arguments' tensors move to it. The batch is never split, so ``dim`` has no effect.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[int | DeviceLike] | None = None,
        output_device: int | DeviceLike | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.dim, self.output_device = module, dim, output_device
        self.device_ids: list[Any] = []
        if get_backend("cuda").device_indices():
            if device_ids is not None and len(device_ids) != 1:
                raise ValueError(f"DataParallel: runs on one GPU only; give one of device_ids={device_ids}")
            self.device_ids = [devices.cuda_place("DataParallel", device_ids[0] if device_ids else None).index]
            module.cuda(self.device_ids[0])

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        held = next(self.parameters(), None)
        if held is None or held.device.type != "cuda":
            return self.module(*inputs, **kwargs)
        out = self.module(*_moved(inputs, held.device), **_moved(kwargs, held.device))
        return out if self.output_device is None else _moved(out, self.output_device)
