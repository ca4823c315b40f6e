"""What the optimizers that treat each element alone have in common."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

import ndtensor as xp
from ndtensor import Tensor
from ndtensor._core import checks
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.dispatch.modes import active
from ndtensor._core.dispatch.numbers import as_number
from ndtensor._core.dispatch.updates import update_each
from ndtensor._core.dtypes import DType
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.memory.copy_on_write import before_write
from ndtensor._core.memory.regions import ALL, check_writable, store
from ndtensor.torch.optim import _formulas
from ndtensor.torch.optim.optimizer import Optimizer, ParamsT

Options: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]
Number: TypeAlias = float | Tensor
Plan: TypeAlias = tuple[Callable[..., None], list[Tensor], dict[str, Any]]
"""A formula, the buffers that it updates, and its numbers."""
_Report: TypeAlias = Literal["ignore", "warn"]
_Step: TypeAlias = tuple[Tensor, Tensor, Plan, State]

_NOT_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "alpha", "lr_decay", "momentum_decay")
_UPPER_BOUNDS = dict.fromkeys((*_NOT_NEGATIVE, "initial_accumulator_value"), math.inf) | {"rho": 1.0}
_COUNTERS = ("step", "mu_product")  # 0-d state
# Options that older state dicts lack, with the values that keep their meaning.
_LATER_OPTIONS = dict.fromkeys(("foreach", "fused")) | dict.fromkeys(
    ("amsgrad", "capturable", "centered", "decoupled_weight_decay", "differentiable", "maximize", "nesterov"), False
)
_OPTIONS = {*_UPPER_BOUNDS, *_LATER_OPTIONS, "betas", "dampening"}


def _plain(value: Any) -> Any:
    """Python's numbers are weak in promotion, so they leave the state in its dtype."""
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    if isinstance(value, Tensor):
        return as_number(value)
    return value.item() if issubclass(type(value), np.generic) else value


def counter(value: float) -> Tensor:
    return xp.asarray(float(value), dtype=xp.float32, device="cpu")


def count_step(state: State) -> float:
    """Add one to a parameter's count of steps, and give the count."""
    old = state["step"] if "step" in state else counter(0.0)
    count: float = as_number(old) + 1
    state["step"] = (old.double() if count > 2**24 else old) + 1  # float32 would stop counting
    return count


def working_dtype(x: Tensor) -> DType:
    """The dtype of a parameter's state and of the arithmetic of its step."""
    return xp.float32 if x.dtype.itemsize == 2 else x._kind.dtype


def buffers(state: State, parameter: Tensor, *names: str) -> list[Tensor]:
    """State of the parameter's shape, which starts as zeros."""
    for name in names:
        if state.get(name) is None:
            state[name] = xp.zeros_like(parameter, dtype=working_dtype(parameter))
    return [state[name] for name in names]


def _apply(steps: list[_Step]) -> None:
    """Run steps that differ only in their tensors. The parts of a complex number count as two parameters."""
    first, _, (formula, _, numbers), _ = steps[0]
    groups = [(parameter, gradient, *held) for parameter, gradient, (_, held, _), _ in steps]
    if first._kind.is_complex:
        for tensors in groups:
            formula(*[x.real for x in tensors], **numbers)
            formula(*[x.imag for x in tensors], **numbers)
    else:
        update_each(formula, groups, **numbers)


def _batches(steps: list[_Step]) -> Iterator[list[_Step]]:
    """Runs of steps with one formula, kind and set of numbers, of which none writes what another uses."""
    batch, written, used, last = list[_Step](), set[object](), set[object](), None
    for step in steps:
        parameter, gradient, (formula, held, numbers), _ = step
        key = formula, parameter._kind, len(held), numbers
        read, *own = [x._storage or id(x) for x in (gradient, parameter, *held)]
        # Under a mode the numbers are not compared, since a recorder would guard the answer.
        if batch and (active or key != last or read in written or not used.isdisjoint(own)):
            yield batch
            batch, written, used = [], set(), set()
        batch.append(step)
        written.update(own)
        used.update(own, [read])
        last = key
    if batch:
        yield batch


def _apply_lazily(parameter: Tensor, gradient: Tensor, plan: Plan) -> None:
    """Compute the results, whose graphs would otherwise grow with every step, and write only if all succeed."""
    formula, held, numbers = plan
    copies = [x.clone() for x in (parameter, *held)]
    _apply([(copies[0], gradient, (formula, copies[1:], numbers), {})])
    for x, result in zip((parameter, *held), [each.persist() for each in copies]):
        x.copy_(result)


def _adopt(state: State, draft: State) -> None:
    """Counters change in place as the buffers do, so that a state dict which was taken earlier stays in step."""
    for key in _COUNTERS:
        if (old := state.get(key)) is not None and old is not (new := draft[key]) and old._kind is new._kind:
            before_write(old)
            store(old, ALL, False, new)
            draft[key] = old
    state.update(draft)


class ElementwiseOptimizer(Optimizer):
    """``foreach`` and ``fused`` choose among PyTorch's ways to one result. They are kept for the state dict."""

    _buffer_names: ClassVar[tuple[str, ...]]

    def __init__(self, params: ParamsT, defaults: Options) -> None:
        self.defaults = defaults
        if defaults.get("capturable"):
            raise ValueError(f"{type(self).__name__}: capturable=True needs CUDA graphs, which are not offered")
        self._check_group(defaults)
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch opens these pickles too, and steps only with state of its parameter's dtype, so that goes along."""
        halves = [x for x in self.state if isinstance(x, Tensor) and working_dtype(x) is not x.dtype]
        if not halves:
            return super().__getstate__()
        rounded = defaultdict(dict, self.state)
        with np.errstate(all="ignore"):
            for parameter in halves:
                own = rounded[parameter]
                held = [key for key in self._buffer_names if own.get(key) is not None]
                rounded[parameter] = own | {key: own[key].to(parameter.dtype) for key in held}
        return super().__getstate__() | {"state": rounded, "_exact_state": self.state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.state = vars(self).pop("_exact_state", self.state)
        for group in self.param_groups if "defaults" in state else ():  # a whole optimizer, perhaps an old one
            self._restore_group(group, self.state)

    def _check_group(self, group: Options) -> None:
        name = type(self).__name__
        if group.get("differentiable"):
            raise ValueError(f"{name}: differentiable=True is not offered; write the update with ops to record it")
        for key in _UPPER_BOUNDS.keys() & group.keys() & self.defaults.keys():
            value, most = _plain(group[key]), _UPPER_BOUNDS[key]
            if not isinstance(value, int | float):
                raise TypeError(f"{name}: {key} must be a number, got {value!r}")
            if not 0 <= value <= most:
                raise ValueError(f"{name}: {key} must be {'from 0 to 1' if most == 1 else 'at least 0'}, got {value}")
        betas = _plain(group.get("betas", (0, 0)))
        if np.shape(betas) != (2,) or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"{name}: betas must be two numbers, at least 0 and below 1, got {betas!r}")

    def _state_dtype(self, parameter: Tensor, key: object) -> DType:
        return working_dtype(parameter) if key in self._buffer_names else parameter.dtype

    def _restore_group(self, group: Options, state: Mapping[Tensor, Any]) -> None:
        name = f"{type(self).__name__}.load_state_dict"
        if missing := self.defaults.keys() - group.keys() - _LATER_OPTIONS.keys():
            raise ValueError(f"{name}: the state dict lacks {sorted(missing)}, so it is from another kind of optimizer")
        for key in self.defaults.keys() - group.keys():
            group[key] = _LATER_OPTIONS[key]
        self._check_group(group)
        for parameter in group["params"]:
            for key, value in (own := state.get(parameter, {})).items():
                if key in _COUNTERS:
                    own[key] = value.to("cpu", working_dtype(value)) if isinstance(value, Tensor) else counter(value)
                elif key in self._buffer_names and value is not None and value.shape != parameter.shape:
                    raise ValueError(
                        f"{name}: a saved {key} has shape {value.shape}, but its parameter has {parameter.shape}; "
                        "give the optimizer the same parameters in the same order"
                    )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. ``closure`` computes the gradients; its result is returned."""
        loss = None
        if closure is not None:
            with xp.enable_grad():
                loss = closure()
        report: _Report = "ignore" if np.geterr()["over"] == "ignore" else "warn"
        overflowed = call_in(False, lambda: uninterrupted(self._update, self._prepare(), report))
        if overflowed and report == "warn":
            warnings.warn(
                f"{type(self).__name__}: a parameter or its state overflowed in this step; "
                "clip the gradients, lower the rate, raise eps or use a wider dtype",
                RuntimeWarning,
                stacklevel=3,
            )
        return loss

    def _prepare(self) -> list[_Step]:
        """All of a step that can be done without a write, so that an error in it changes nothing."""
        name, steps = f"{type(self).__name__}.step", []
        drafts: dict[Tensor, State] = {}  # a group may hold a parameter twice
        for group in self.param_groups:
            options: Options = _LATER_OPTIONS | {key: _plain(value) for key, value in group.items() if key in _OPTIONS}
            if options["differentiable"] or not isinstance(options["lr"], int | float):
                self._check_group(group)
            decay, decoupled = options["weight_decay"], options["decoupled_weight_decay"]
            shared = {"maximize": options["maximize"], "decay": 0 if decoupled else decay}
            shared["shrink"] = 1 - options["lr"] * decay if decoupled else 1
            for parameter in group["params"]:
                if (gradient := parameter.grad) is None:
                    continue
                check_writable(name, parameter)
                if gradient._kind is not parameter._kind or gradient.shape != parameter.shape:
                    checks.fits(name, gradient.shape, parameter.shape)
                    gradient = gradient.to(parameter.device, working_dtype(parameter))
                if parameter._kind.backend.lazy:
                    gradient = gradient.persist()
                earlier = drafts[parameter] if parameter in drafts else self.state.get(parameter)
                state = drafts[parameter] = self._followed(name, parameter, earlier) if earlier else {}
                formula, held, numbers = plan = self._plan(parameter, state, options)
                if decay or options["maximize"]:
                    plan = _formulas.step, held, {"formula": formula, **numbers, **shared}
                before_write(parameter)
                steps.append((parameter, gradient, plan, state))
        return steps

    def _update(self, steps: list[_Step], report: _Report) -> bool:
        """Write the steps, and tell whether NumPy saw an overflow, which must not stop them halfway."""
        overflows: list[object] = []
        with np.errstate(all="ignore", over="call", divide="call", call=lambda *flags: overflows.append(flags)):
            for batch in _batches(steps):
                if not batch[0][0]._kind.backend.lazy:
                    _apply(batch)
                for parameter, gradient, plan, state in batch:
                    if parameter._kind.backend.lazy:
                        with np.errstate(over=report, divide=report):  # a graph keeps the mode, but no function to call
                            _apply_lazily(parameter, gradient, plan)
                    if state:
                        _adopt(self.state[parameter], state)
        return bool(overflows)

    def _followed(self, name: str, parameter: Tensor, state: State) -> State:
        """A shallow copy of the state, moved after a parameter that has been cast or moved since the last step."""
        state, place, dtype = dict(state), parameter._kind.place, working_dtype(parameter)
        for key in self._buffer_names:
            if (value := state.get(key)) is None:
                continue
            if value.shape != parameter.shape:
                raise ValueError(
                    f"{name}: {key} has shape {value.shape}, but its parameter now has {parameter.shape}; "
                    "make a new optimizer, or delete this parameter's state"
                )
            if value._kind.dtype is not dtype or value._kind.place is not place:
                state[key] = value.to(parameter.device, dtype)
        return state

    def _plan(self, parameter: Tensor, state: State, options: Options) -> Plan:
        """Count the step and add missing buffers in ``state``, which is a draft. It writes to no tensor."""
        raise NotImplementedError
