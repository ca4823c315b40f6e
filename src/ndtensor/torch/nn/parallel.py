"""The wrapper that many scripts and checkpoints expect round a model."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ndtensor._core import devices
from ndtensor._core.devices import DeviceLike
from ndtensor._core.tensor import Tensor
from ndtensor.backend import get_backend
from ndtensor.torch._front import not_offered
from ndtensor.torch.nn.modules.module import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """Runs ``module`` on one device, and gives its state dict's keys the prefix "module.".

    With a GPU, the module and each tensor argument are moved to it. The batch is never split, so ``dim`` has no effect.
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

        def moved(x: Any, device: Any = held.device) -> Any:
            return x.to(device) if isinstance(x, Tensor) else x

        out = self.module(*map(moved, inputs), **{name: moved(x) for name, x in kwargs.items()})
        return moved(out, self.output_device)


__getattr__ = functools.partial(not_offered, __name__)
