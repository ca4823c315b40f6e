"""The base class of schedulers, and those that combine others.

A scheduler's attributes are its state dict, so their names are those that PyTorch saves.
"""

from __future__ import annotations

import bisect
import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from ndtensor import Tensor
from ndtensor.torch.optim._optimizer import Optimizer


def snapshot(value: Any) -> Any:
    """A rate may be a tensor, which is updated in place."""
    return value.clone() if isinstance(value, Tensor) else value


def function_state(function: Any) -> dict[str, Any] | None:
    """What a state dict keeps of a callable: an object's attributes, and nothing of a function."""
    return None if function is None or inspect.isroutine(function) else dict(vars(function))


class LRScheduler:
    """Sets an optimizer's learning rates at each ``step()``. A subclass defines ``get_lr``.

    To resume without a state dict, give the number of the last finished step as ``last_epoch``.
    """

    _unsaved: ClassVar[tuple[str, ...]] = ("optimizer",)
    _compounds: ClassVar[bool] = True  # whether a step starts from the current rate, rather than from the initial one
    _is_initial = False
    _step_count: int
    _last_lr: list[Any]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch={last_epoch} resumes a schedule, but the optimizer has no "
                    "'initial_lr'; load its state dict first"
                )
        self.base_lrs = self._values("initial_lr")
        self.last_epoch = last_epoch
        self._begin()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: needs an Optimizer, got a {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _values(self, key: str = "lr") -> list[Any]:
        return [snapshot(group[key]) for group in self.optimizer.param_groups]

    def _per_group(self, what: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = value if isinstance(value, list | tuple) else [value] * count
        if len(values) != count:
            raise ValueError(f"{type(self).__name__}: {what} has {len(values)} values for {count} parameter groups")
        return [snapshot(each) for each in values]

    def _require(self, holds: bool, what: str, words: str, value: Any) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {what} must be {words}, got {value!r}")

    def _set_rates(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, self._per_group("the schedule", list(rates))):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(float(rate))
            else:
                group["lr"] = rate
        self._last_lr = self._values()

    def _begin(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _rewind(self) -> None:
        """Take back the step that the constructor made, unless an inner sequence has done so."""
        self.last_epoch = max(self.last_epoch - 1, -1)

    def _reset(self) -> None:
        """Go back to before the first step."""
        self.last_epoch = -1

    def _resumed(self, closed_form: Callable[[int], list[Any]]) -> list[Any]:
        """The rates with which a compounding schedule resumes.

        A loaded optimizer holds them already, with other schedulers' factors. It does not if it was saved just before
        the scheduler's step, or if it is new and was only given an ``initial_lr``.
        """
        rates, due = self._values(), closed_form(self.last_epoch)
        for stale in (self.base_lrs, list(map(max, closed_form(self.last_epoch - 1), due))):
            if all(math.isclose(rate, each) for rate, each in zip(rates, stale)):
                return due
        return rates

    def _jump(self, epoch: int) -> None:
        self.last_epoch = epoch
        self._set_rates(getattr(self, "_get_closed_form_lr", self.get_lr)())

    def get_lr(self) -> list[Any]:
        """Compute each group's rate for step ``last_epoch``. For the rates in use, see ``get_last_lr``."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[Any]:
        """The rate that the last step gave each parameter group."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Move to the next step of the schedule, or to step ``epoch``. Call it after ``optimizer.step()``."""
        if self._step_count == 1 and not self.optimizer._has_stepped:
            warnings.warn(
                "lr_scheduler.step() was called before optimizer.step(), which skips the schedule's first rate",
                stacklevel=2,
            )
        self._step_count += 1
        if epoch is None:
            self.last_epoch += 1
            self._set_rates(self.get_lr())
        else:
            self._jump(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The schedule and its position. The current rates are in the optimizer's state dict."""
        return {key: value for key, value in vars(self).items() if key not in self._unsaved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a state dict. Make the scheduler first, and then load its state and the optimizer's."""
        if "_last_lr" not in state_dict and "last_epoch" not in state_dict:
            raise ValueError(f"{type(self).__name__}: this is no scheduler's state dict: {list(state_dict)[:8]}")
        vars(self).update({key: value for key, value in state_dict.items() if key not in self._unsaved})


class _Combination(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._schedulers = list(schedulers)
        self._require(bool(self._schedulers), "schedulers", "one or more", schedulers)
        for each in self._schedulers:
            if not isinstance(each, LRScheduler):
                raise TypeError(f"{type(self).__name__}: needs schedulers, got a {type(each).__name__}")
            optimizer = optimizer or each.optimizer
            self._require(each.optimizer is optimizer, "each scheduler", "of the same optimizer", each)
            needs_metric = "metrics" in inspect.signature(each.step).parameters
            self._require(not needs_metric, "each scheduler", "one that steps without a metric", each)
            self._attach(optimizer)

    def _rewind(self) -> None:
        for each in self._schedulers:
            each._rewind()

    def _reset(self) -> None:
        for each in self._schedulers:
            each._reset()

    def _replay(self, epoch: int) -> None:
        """Run the schedule from its start, since making its members has overwritten the optimizer's rates."""
        self.optimizer._has_stepped = True
        self._set_rates(self._values("initial_lr"))
        self._reset()
        self._begin()
        for _ in range(epoch):
            self.step()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        states, count = state_dict.get("_schedulers", ()), len(self._schedulers)
        self._require(len(states) == count, "the number of saved schedulers", str(count), len(states))
        super().load_state_dict(state_dict)
        for each, state in zip(self._schedulers, states):
            each.load_state_dict(state)


class SequentialLR(_Combination):
    """Runs schedulers one after another. Each milestone is the step at which the next one starts."""

    _compounds = False

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._require(len(milestones) == len(schedulers) - 1, "milestones", "one fewer than schedulers", milestones)
        self._require(sorted(milestones) == list(milestones), "milestones", "in rising order", milestones)
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        if last_epoch >= 0:
            self._replay(last_epoch + 1)
            return
        self._set_rates(self._values("initial_lr"))
        self._rewind()
        self._begin()

    def _reset(self) -> None:
        super()._reset()
        self.last_epoch = 0

    def _begin(self) -> None:
        self._schedulers[bisect.bisect(self._milestones, 0)]._begin()
        self._last_lr = self._values()

    def _jump(self, epoch: int) -> None:
        self.last_epoch, at = epoch, bisect.bisect(self._milestones, epoch)
        self._schedulers[at]._jump(epoch - [0, *self._milestones][at])
        self._last_lr = self._values()

    def step(self) -> None:  # type: ignore[override]
        """Step the scheduler whose turn it is."""
        self.last_epoch += 1
        if self.last_epoch in self._milestones:
            self._jump(self.last_epoch)
        else:
            self._schedulers[bisect.bisect(self._milestones, self.last_epoch)].step()
            self._last_lr = self._values()


class ChainedScheduler(_Combination):
    """Steps several schedulers together, so that their factors multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)
        self._last_lr = self._values()
        epoch, *others = {getattr(each, "last_epoch", 0) for each in self._schedulers}
        if epoch > 0 and not others and not all(each._compounds for each in self._schedulers):
            self._replay(epoch)

    def _begin(self) -> None:
        for each in self._schedulers:
            each._begin()
        self._last_lr = self._values()

    def _jump(self, epoch: int) -> None:
        """A ``SequentialLR`` starts the chain afresh, so ``epoch`` is 0."""
        self._set_rates(self._values("initial_lr"))
        self._begin()

    def step(self) -> None:  # type: ignore[override]
        """Step each scheduler in turn."""
        for each in self._schedulers:
            each.step()
        self._last_lr = self._values()
