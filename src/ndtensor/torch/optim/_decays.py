"""Schedulers that multiply the learning rate by a factor."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

from ndtensor import Tensor
from ndtensor._core import checks
from ndtensor.torch.optim._optimizer import Optimizer
from ndtensor.torch.optim._scheduler import LRScheduler, function_state


class _Decay(LRScheduler):
    """Each step multiplies the current rate, so that schedulers and changes made by hand combine."""

    def _factor(self, epoch: int) -> float:
        """The rate at a step, as a multiple of the initial one."""
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """The rate at a step, as a multiple of that at the step before."""
        if epoch == 0:
            return self._factor(0)
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1.0

    def get_lr(self) -> list[Any]:
        if self._is_initial and self.last_epoch > 0:
            return self._resumed(self._rates_at)
        change = self._change(self.last_epoch)
        return [rate * change for rate in self._values()]

    def _get_closed_form_lr(self) -> list[Any]:
        return self._rates_at(self.last_epoch)

    def _rates_at(self, epoch: int) -> list[Any]:
        return [rate * self._factor(epoch) for rate in self.base_lrs]


class StepLR(_Decay):
    """Multiplies the rate by ``gamma`` every ``step_size`` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, "step_size", "positive", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1.0


class MultiStepLR(_Decay):
    """Multiplies the rate by ``gamma`` at each milestone."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(times for milestone, times in self.milestones.items() if milestone <= epoch)

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Decay):
    """Multiplies the rate by ``gamma`` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return 1.0 if self._is_initial else self.gamma


class ConstantLR(_Decay):
    """Holds the rate at ``factor`` times itself for the first ``total_iters`` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 <= factor <= 1, "factor", "from 0 to 1", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0

    def get_lr(self) -> list[Any]:
        if self.factor == 0 and self.last_epoch == self.total_iters:  # no multiple of 0 gives the rate back
            return self._get_closed_form_lr()
        return super().get_lr()


class LinearLR(_Decay):
    """Moves the rate's factor evenly from ``start_factor`` to ``end_factor`` over ``total_iters`` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor", "above 0 and at most 1", start_factor)
        self._require(0 <= end_factor <= 1, "end_factor", "from 0 to 1", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * _progress(epoch, self.total_iters)


class PolynomialLR(_Decay):
    """Brings the rate to 0 over ``total_iters`` steps, as a power of the part that is left."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(1 - _progress(epoch, self.total_iters), self.power)


def _progress(epoch: int, total: int) -> float:
    return min(epoch / total, 1.0) if total else 0.0


class _ByFunction(LRScheduler):
    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be a function of the step, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def _times(self, rates: list[Any]) -> list[Any]:
        return [rate * function(self.last_epoch) for rate, function in zip(rates, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": [function_state(each) for each in self.lr_lambdas]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        states = self._per_group("the saved lr_lambdas", state_dict.get("lr_lambdas", ()))
        super().load_state_dict(state_dict)
        for function, state in zip(self.lr_lambdas, states):
            if state:
                vars(function).update(state)


class LambdaLR(_ByFunction):
    """Sets the rate to the initial one times ``lr_lambda(step)``. Each group may have its own function."""

    _compounds = False

    def get_lr(self) -> list[Any]:
        return self._times(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate by ``lr_lambda(step)`` at every step. Each group may have its own function."""

    def get_lr(self) -> list[Any]:
        if not self._is_initial:
            return self._times(self._values())
        return self._resumed(self._rates_at) if self.last_epoch > 0 else self._values()

    def _rates_at(self, epoch: int) -> list[Any]:
        steps = range(1, int(epoch) + 1)
        return [rate * math.prod(map(function, steps)) for rate, function in zip(self.base_lrs, self.lr_lambdas)]

    def _jump(self, epoch: int) -> None:
        is_next, self.last_epoch = epoch == self.last_epoch + 1, epoch
        self._set_rates(self.get_lr() if is_next else self._rates_at(epoch))


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by ``factor`` when a metric has not improved for more than ``patience`` steps."""

    default_min_lr: Any = None

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "factor", "below 1", factor)
        checks.choice("ReduceLROnPlateau", "mode", mode, ("min", "max"))
        checks.choice("ReduceLROnPlateau", "threshold_mode", threshold_mode, ("rel", "abs"))
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._values()

    @property
    def in_cooldown(self) -> bool:
        """Whether the rate fell so recently that steps without improvement do not count."""
        return self.cooldown_counter > 0

    def _improves(self, value: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return sign * value > sign * bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take the latest value of the metric."""
        value = float(metrics.detach() if isinstance(metrics, Tensor) else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        improved, resting = self._improves(value), self.in_cooldown
        self.best = value if improved else self.best
        self.num_bad_epochs = 0 if improved or resting else self.num_bad_epochs + 1
        self.cooldown_counter -= resting
        rates = self._values()
        if self.num_bad_epochs > self.patience:
            if len(self.min_lrs) != len(rates):  # a group has been added
                floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = self._per_group("min_lrs", floors)
            lower = [max(float(rate) * self.factor, floor) for rate, floor in zip(rates, self.min_lrs)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lower)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)
