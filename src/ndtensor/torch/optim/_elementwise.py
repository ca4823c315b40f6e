"""What the optimizers that treat each element alone have in common."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

import ndtensor as xp
from ndtensor import Tensor
from ndtensor._core.fusing import update_fused
from ndtensor._core.interrupts import uninterrupted
from ndtensor.torch.optim.optimizer import Optimizer, ParamsT

Options: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]
Number: TypeAlias = float | Tensor

_NOT_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "alpha", "lr_decay", "momentum_decay")
_UPPER_BOUNDS = dict.fromkeys((*_NOT_NEGATIVE, "initial_accumulator_value"), math.inf) | {"rho": 1.0}
_COUNTERS = ("step", "mu_product")  # 0-d state
# Options that older state dicts lack, with the values that keep their meaning.
_LATER_OPTIONS = dict.fromkeys(("foreach", "fused")) | dict.fromkeys(
    ("amsgrad", "capturable", "centered", "decoupled_weight_decay", "differentiable", "maximize", "nesterov"), False
)
_OPTIONS = {*_UPPER_BOUNDS, *_LATER_OPTIONS, "betas", "dampening"}


def _plain(value: Any) -> Any:
    """Python's numbers are weak in promotion, so they leave the state in its parameter's dtype."""
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    return value.item() if isinstance(value, Tensor | np.generic) else value


def counter(value: float) -> Tensor:
    return xp.asarray(value, dtype=xp.float32, device="cpu")


def count_step(state: State) -> float:
    """Add one to a parameter's count of steps, and give the count."""
    if "step" not in state:
        state["step"] = counter(0.0)
    state["step"] += 1
    count: float = state["step"].item()
    return count


def buffers(state: State, like: Tensor, *names: str) -> list[Tensor]:
    """State of the parameter's shape, which starts as zeros."""
    for name in names:
        if name not in state:
            state[name] = xp.zeros_like(like)
    return [state[name] for name in names]


def apply(formula: Callable[..., None], *tensors: Tensor, **numbers: Any) -> None:
    """Run an update formula. The parts of a complex number count as two parameters; half types use float32."""
    if tensors[0].is_complex():
        formula(*[x.real for x in tensors], **numbers)
        formula(*[x.imag for x in tensors], **numbers)
    elif tensors[0].itemsize == 2:
        wide = [x.float() for x in tensors]
        formula(*wide, **numbers)
        for at in (0, *range(2, len(tensors))):  # all but the gradient
            tensors[at].copy_(wide[at])
    else:
        update_fused(formula, *tensors, **numbers)


class ElementwiseOptimizer(Optimizer):
    """``foreach`` and ``fused`` choose among PyTorch's ways to one result. They are kept for the state dict."""

    _buffer_names: ClassVar[tuple[str, ...]]

    def __init__(self, params: ParamsT, arguments: Options) -> None:
        """``arguments`` is ``locals()`` of the subclass's constructor, whose options are the defaults."""
        self.defaults = defaults = {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}
        if defaults.get("capturable"):
            raise ValueError(f"{type(self).__name__}: capturable=True needs CUDA graphs, which are not offered")
        self._check_group(defaults)
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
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
                    own[key] = value.cpu() if isinstance(value, Tensor) else counter(float(value))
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
        uninterrupted(self._update_all)
        return loss

    def _update_all(self) -> None:
        with xp.no_grad(), np.errstate(all="ignore"):
            for group in self.param_groups:
                options = _LATER_OPTIONS | {key: _plain(value) for key, value in group.items() if key in _OPTIONS}
                for parameter in group["params"]:
                    if (gradient := parameter.grad) is not None:
                        self._follow(parameter)
                        lazy = parameter._kind.backend.lazy
                        direction = self._direction(parameter, gradient.persist() if lazy else gradient, options)
                        self._update(parameter, direction, options)
                        if lazy:
                            self._settle(parameter)

    def _settle(self, parameter: Tensor) -> None:
        """Compute a lazy parameter and its state, whose graphs would otherwise grow with every step."""
        state = self.state.get(parameter, {})
        for each in (parameter, *[state[key] for key in self._buffer_names if state.get(key) is not None]):
            each.copy_(each.persist())

    def _follow(self, parameter: Tensor) -> None:
        """Move the state after a parameter that has been cast or moved since the last step."""
        state = self.state.get(parameter, {})
        for key in self._buffer_names:
            if (value := state.get(key)) is not None and value._kind is not parameter._kind:
                state[key] = value.to(parameter.device, parameter.dtype)

    def _direction(self, parameter: Tensor, gradient: Tensor, options: Options) -> Tensor:
        """The gradient of what is minimised, with the weight decay unless that is decoupled."""
        if options["maximize"]:
            gradient = -gradient
        if options["weight_decay"] and not options["decoupled_weight_decay"]:
            gradient = gradient + parameter * options["weight_decay"]
        return gradient

    def _update(self, parameter: Tensor, gradient: Tensor, options: Options) -> None:
        raise NotImplementedError
