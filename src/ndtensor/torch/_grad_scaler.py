"""Loss scaling, which keeps small float16 gradients from underflowing."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndtensor import cuda
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._transforms.containers import tree_map


@dataclass
class _Progress:
    """What an optimizer has been through since the last ``update``."""

    is_finite: bool
    has_stepped: bool = False


class GradScaler:
    """Multiplies the loss by a scale, divides the gradients by it, and skips a step whose gradients are not finite.

    The scale shrinks after such a step, and grows after ``growth_interval`` good ones.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not cuda.is_available():
            warnings.warn("GradScaler: there is no GPU, so it is disabled; for the CPU pass 'cpu'", stacklevel=2)
            enabled = False
        if not (init_scale > 0 and growth_factor > 1 and 0 < backoff_factor < 1):
            raise ValueError("GradScaler: needs init_scale > 0, growth_factor > 1 and 0 < backoff_factor < 1")
        self._enabled, self._scale, self._good_steps = enabled, float(init_scale), 0
        self._growth, self._backoff = growth_factor, backoff_factor
        self._interval = checks.count("GradScaler", "growth_interval", growth_interval, 1)
        self._progress: dict[int, _Progress] = {}

    def scale(self, outputs: Any) -> Any:
        """A tensor, or those of a list or tuple, times the scale."""
        return tree_map(lambda x: (x if x.ndim else widened(x)) * self._scale, outputs) if self._enabled else outputs

    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale, as is needed before clipping them. Otherwise ``step`` does it."""
        if not self._enabled:
            return
        if id(optimizer) in self._progress:
            raise RuntimeError(
                "unscale_: unscale_() or step() has been called on this optimizer since the last update()"
            )
        found = [x.grad for group in optimizer.param_groups for x in group["params"] if x.grad is not None]
        if any(x.dtype == np.float16 for x in found):
            raise ValueError(
                "unscale_: float16 gradients would underflow; keep the parameters in float32 under autocast"
            )
        with np.errstate(all="ignore"):
            finite = [x.detach().mul_(1 / self._scale).isfinite().all() for x in found]
        self._progress[id(optimizer)] = _Progress(all(finite))

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that has not been done, and call ``optimizer.step`` if they are finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("step: the gradients of a closure would stay scaled; call backward() before step()")
        if id(optimizer) not in self._progress:
            self.unscale_(optimizer)
        progress = self._progress[id(optimizer)]
        if progress.has_stepped:
            raise RuntimeError("step: step() has been called on this optimizer since the last update()")
        progress.has_stepped = True
        return optimizer.step(*args, **kwargs) if progress.is_finite else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale after the steps of one iteration, or set it."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._progress:
            raise RuntimeError("update: no gradients have been checked; call step() first")
        elif not all(each.is_finite for each in self._progress.values()):
            self._scale, self._good_steps = self._scale * self._backoff, 0
        else:
            self._good_steps = (self._good_steps + 1) % self._interval
            if not self._good_steps and self._scale * self._growth <= float(np.finfo(np.float32).max):
                self._scale *= self._growth
        self._progress = {}

    def get_scale(self) -> float:
        """The scale, which is 1 if the scaler is disabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by after ``growth_interval`` good steps."""
        return self._growth

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after a skipped step."""
        return self._backoff

    def get_growth_interval(self) -> int:
        """The number of good steps after which the scale grows."""
        return self._interval

    def is_enabled(self) -> bool:
        """Whether it scales."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """The scale and its schedule, under PyTorch's keys. It is empty if the scaler is disabled."""
        return {key: getattr(self, name) for key, name in _KEYS.items()} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume from ``state_dict``."""
        if not self._enabled:
            return
        if missing := _KEYS.keys() - state_dict.keys():
            raise RuntimeError(
                f"load_state_dict: {sorted(missing)} are missing; was it saved by a disabled GradScaler?"
            )
        vars(self).update({name: state_dict[key] for key, name in _KEYS.items()})


_KEYS = {
    "scale": "_scale",
    "growth_factor": "_growth",
    "backoff_factor": "_backoff",
    "growth_interval": "_interval",
    "_growth_tracker": "_good_steps",
}
