"""Schedulers that move the learning rate between two bounds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ndtensor._core import checks
from ndtensor.torch.optim._optimizer import Optimizer
from ndtensor.torch.optim._scheduler import LRScheduler, function_state

_PerGroup: TypeAlias = float | Sequence[float]


def _cosine(progress: float) -> float:
    """Falls from 1 to 0 as ``progress`` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to ``eta_min`` along half a cosine wave of ``T_max`` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        if self._is_initial:
            return self._resumed(self._rates_at) if self.last_epoch > 0 and self.T_max else self._values()
        self._require(self.T_max > 0, "T_max", "positive", self.T_max)
        if self._step_count == 1:
            return self._get_closed_form_lr()
        before, now = (_cosine(epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # leaving the trough, where `before` is 0
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._values(), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * (now / before) for rate in self._values()]

    def _get_closed_form_lr(self) -> list[Any]:
        return self._rates_at(self.last_epoch)

    def _rates_at(self, epoch: int) -> list[Any]:
        return [self.eta_min + (base - self.eta_min) * _cosine(epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Repeats a cosine decay. The first takes ``T_0`` steps, and each is ``T_mult`` times as long as the last."""

    _compounds = False

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_0 = self.T_i = checks.count(type(self).__name__, "T_0", T_0, 1)
        self.T_mult, self.eta_min = checks.count(type(self).__name__, "T_mult", T_mult, 1), eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [self.eta_min + (base - self.eta_min) * _cosine(self.T_cur / self.T_i) for base in self.base_lrs]

    def _jump(self, epoch: float) -> None:
        self._require(0 <= epoch < math.inf, "epoch", "finite and at least 0", epoch)
        self.last_epoch = math.floor(epoch)
        self._settle(epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0)

    def _settle(self, position: float, period: int) -> None:
        while position >= period:
            position, period = position - period, period * self.T_mult
        self.T_cur, self.T_i = position, period
        self._set_rates(self.get_lr())

    def step(self, epoch: float | None = None) -> None:
        """Move to the next step, or to ``epoch``, which may have a fraction."""
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch += 1
            self._settle(self.T_cur + 1, self.T_i)
        else:
            self._jump(epoch or 0)


class _WithMomentum(LRScheduler):
    """Momentum, or Adam's first beta, moves against the rate."""

    _compounds = False

    def _start_momentum(self, cycle: bool, low: _PerGroup, high: _PerGroup) -> None:
        self.cycle_momentum = cycle
        if not cycle:
            return
        if not self.optimizer.defaults.keys() & {"betas", "momentum"}:
            raise ValueError(f"{type(self).__name__}: this optimizer has no momentum; pass cycle_momentum=False")
        self.use_beta1 = "betas" in self.optimizer.defaults
        bounds = zip(self._per_group("base_momentum", low), self._per_group("max_momentum", high))
        for group, (least, most) in zip(self.optimizer.param_groups, bounds):
            group.update(base_momentum=least, max_momentum=most)

    def _set_momentum(self, values: Iterable[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, values):
            group.update({"betas": (value, group["betas"][1])} if self.use_beta1 else {"momentum": value})


class CyclicLR(_WithMomentum):
    """Moves the rate up and down between ``base_lr`` and ``max_lr``. ``mode`` or ``scale_fn`` shrinks the peaks.

    A ``scale_fn``, with its ``scale_mode``, takes the place of ``mode`` and ``gamma``.
    """

    _unsaved = ("optimizer", "_scale_fn_custom")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: _PerGroup,
        max_lr: _PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.8,
        max_momentum: _PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(step_size_up > 0, "step_size_up", "positive", step_size_up)
        checks.choice("CyclicLR", "scale_mode", scale_mode, ("cycle", "iterations"))
        if scale_fn is None:
            checks.choice("CyclicLR", "mode", mode, ("triangular", "triangular2", "exp_range"))
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        floors, self.max_lrs = self._per_group("base_lr", base_lr), self._per_group("max_lr", max_lr)
        self._start_momentum(cycle_momentum, base_momentum, max_momentum)
        if cycle_momentum:
            self.base_momentums = self._per_group("base_momentum", base_momentum)
            self.max_momentums = self._per_group("max_momentum", max_momentum)
        if last_epoch == -1:
            self._set_rates(floors)
        super().__init__(optimizer, last_epoch)
        if self.base_lrs != floors:  # the optimizer has another schedule's initial rates
            self.base_lrs = floors
            self._set_rates(self.get_lr())

    def scale_fn(self, x: float) -> float:
        """The height of the peak in a cycle, or at a step, as a part of the full height."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return math.pow(*{"triangular": (1, 0), "triangular2": (0.5, x - 1), "exp_range": (self.gamma, x)}[self.mode])

    def get_lr(self) -> list[Any]:
        finished, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            self._set_momentum(top - (top - low) * height for low, top in zip(self.base_momentums, self.max_momentums))
        return [low + (top - low) * height for low, top in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": function_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if state := state_dict.get("_scale_fn_custom"):
            vars(self._scale_fn_custom).update(state)


class OneCycleLR(_WithMomentum):
    """Raises the rate to ``max_lr`` over the first ``pct_start`` of the steps, then lowers it far below its start.

    The cycle takes ``total_steps`` steps, or if that is not given, ``epochs * steps_per_epoch``.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: _PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: _PerGroup = 0.85,
        max_momentum: _PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        name = "OneCycleLR"
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError(f"{name}: give total_steps, or both epochs and steps_per_epoch")
            total_steps = checks.count(name, "epochs", epochs, 1) * steps_per_epoch
        self._require(0 <= pct_start <= 1, "pct_start", "from 0 to 1", pct_start)
        checks.choice(name, "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.total_steps, self._anneal_func_type = checks.count(name, "total_steps", total_steps, 1), anneal_strategy
        rise = pct_start * total_steps - 1.0
        corners = [  # the step, and the keys under which a group holds its rate and momentum there
            (0, "initial_lr", "max_momentum"),
            (rise, "max_lr", "base_momentum"),
            *[(2 * rise, "initial_lr", "max_momentum")] * bool(three_phase),
            (total_steps - 1, "min_lr", "max_momentum"),
        ]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in itertools.pairwise(corners)
        ]
        peaks = self._per_group("max_lr", max_lr)
        self._start_momentum(cycle_momentum, base_momentum, max_momentum)
        for group, peak in zip(optimizer.param_groups, peaks):
            group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        step, phases = self.last_epoch, self._schedule_phases
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR: stepped {step} times, but total_steps is {self.total_steps}")
        at = next((at for at, phase in enumerate(phases) if step <= phase["end_step"]), len(phases) - 1)
        start, end = phases[at - 1]["end_step"] if at else 0, phases[at]["end_step"]
        progress = (step - start) / (end - start) if end != start else 1.0
        left = _cosine(progress) if self._anneal_func_type == "cos" else 1 - progress

        def between(what: str) -> list[Any]:
            firsts, lasts = (self._values(phases[at][f"{side}_{what}"]) for side in ("start", "end"))
            return [last + (first - last) * left for first, last in zip(firsts, lasts)]

        if self.cycle_momentum:
            self._set_momentum(between("momentum"))
        return between("lr")
