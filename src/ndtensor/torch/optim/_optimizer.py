"""The base class of optimizers: parameter groups, state, hooks and state dicts."""

from __future__ import annotations

import copy
import functools
import itertools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ndtensor import Tensor
from ndtensor._core.dtypes import DType
from ndtensor.torch.nn._layers.hooks import RemovableHandle

__all__ = ["Optimizer", "ParamsT", "required"]

ParamsT: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]
_Hook: TypeAlias = Callable[..., Any]

required: Any = object()
"""A default that each parameter group must replace."""


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: Optimizer, /, *args: Any, **options: Any) -> Any:
        self._has_stepped = True
        if not self._hooks or type(self).step is not hooked:  # a call through super() has had its hooks
            return step(self, *args, **options)
        everything = (self, *args)
        for hook in self._hooks_for("before step"):
            everything, options = hook(self, everything, options) or (everything, options)
        result = step(*everything, **options)
        for hook in self._hooks_for("after step"):
            hook(self, everything, options)
        return result

    return hooked


class Optimizer:
    """Updates parameters from their gradients. A subclass passes its defaults on and defines ``step``.

    ``params`` holds tensors, ``(name, tensor)`` pairs, or dicts that give ``"params"`` their own options.
    """

    _has_stepped = False
    _hooks: Mapping[str, OrderedDict[int, _Hook]] = {}

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor | Mapping) or not isinstance(params, Iterable):
            raise TypeError(
                f"{name}: params must be an iterable of tensors or dicts, got a {type(params).__name__}; "
                "pass model.parameters(), or a list"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError(f"{name}: got an empty parameter list; parameters() can be iterated only once")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_hooks"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [*[""] * (number > 0), f"Parameter Group {number}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. ``closure``, if given, computes the gradients; its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, or with ``set_to_none=False`` fill them with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    parameter.grad = None if set_to_none else gradient.detach_().zero_()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Start to update more parameters. Options that the dict lacks take the optimizer's defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{name}: a parameter group must be a dict with the key 'params'")
        members = param_group["params"]
        if isinstance(members, set | frozenset):
            raise TypeError(f"{name}: the parameters are in a set, whose order changes between runs; use a list")
        members = [members] if isinstance(members, Tensor) else list(members)
        names = [each[0] for each in members if isinstance(each, tuple)]
        group = {**param_group, "params": [each[1] if isinstance(each, tuple) else each for each in members]}
        if names:
            group["param_names"] = names
        others_named = {"param_names" in each for each in self.param_groups if each["params"]}
        if 0 < len(names) < len(members) or (members and others_named - {"param_names" in group}):
            raise ValueError(f"{name}: give names to all the parameters or to none")
        self._check_parameters(group["params"])
        for key, default in self.defaults.items():
            if group.setdefault(key, default) is required:
                raise ValueError(f"{name}: {key} has no default, so each parameter group must give it")
        self._check_group(group)
        param_group.update(group)
        self.param_groups.append(param_group)

    def _live_numbers(self) -> list[tuple[dict[str, Any], str]]:
        """The options that schedulers change, which ``jit`` reads on every call."""
        return [(group, key) for group in self.param_groups for key in ("lr", "momentum", "betas") if key in group]

    def _check_parameters(self, parameters: list[Any]) -> None:
        name = type(self).__name__
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name}: can only optimize tensors, got a {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError(
                    f"{name}: can't optimize a non-leaf tensor, which gets no .grad; "
                    "call requires_grad_() after the last cast, transfer or op"
                )
        distinct = set(map(id, parameters))
        if any(id(each) in distinct for group in self.param_groups for each in group["params"]):
            raise ValueError(f"{name}: some parameters appear in more than one parameter group")
        if len(distinct) < len(parameters):
            warnings.warn(f"{name}: a group has duplicate parameters, which each step updates twice", stacklevel=4)

    def _check_group(self, group: dict[str, Any]) -> None:
        """Raise if a group's options are not valid."""

    def _restore_group(self, group: dict[str, Any], state: Mapping[Tensor, Any]) -> None:
        """Check a loaded group and its parameters' state, and bring them up to date."""

    def _state_dtype(self, parameter: Tensor, key: object) -> DType:
        """The dtype that a loaded floating-point tensor gets."""
        return parameter.dtype

    def _copied_for(self, parameter: Tensor, key: object, value: Any) -> Any:
        """A copy of saved state, in the parameter's place and precision. A count of steps stays on the CPU."""
        if isinstance(value, Tensor):
            if key == "step":
                return value.detach().to("cpu", copy=True)
            follows = value.is_floating_point() and parameter.is_floating_point() and key != "mu_product"
            dtype = self._state_dtype(parameter, key) if follows else value.dtype
            return value.detach().to(parameter.device, dtype, copy=True)
        if isinstance(value, dict):
            return {name: self._copied_for(parameter, name, each) for name, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._copied_for(parameter, None, each) for each in value)
        return copy.deepcopy(value)

    def state_dict(self) -> dict[str, Any]:
        """The options and state, with parameters numbered in order. The tensors are the live ones, not copies."""
        for hook in self._hooks_for("before state_dict"):
            hook(self)
        numbers: dict[int, int] = {}
        for number, parameter in enumerate(each for group in self.param_groups for each in group["params"]):
            numbers.setdefault(id(parameter), number)
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [numbers[id(each)] for each in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return self._through("after state_dict", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a copy of the options and state in a state dict. If it does not fit, nothing changes."""
        name = f"{type(self).__name__}.load_state_dict"
        saved = self._through("before load", dict(state_dict))
        if not {"state", "param_groups"} <= saved.keys():
            raise ValueError(f"{name}: needs the keys 'state' and 'param_groups', got {list(saved)[:8]}")
        groups = copy.deepcopy(saved["param_groups"])
        theirs, ours = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if theirs != ours:
            raise ValueError(
                f"{name}: the saved parameter groups have sizes {theirs}, but this optimizer's have {ours}"
            )
        numbers, parameters = (itertools.chain(*[g["params"] for g in each]) for each in (groups, self.param_groups))
        owners = dict(zip(numbers, parameters))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in saved["state"].items():
            state[owners.get(key, key)] = self._copied_for(owners[key], None, value) if key in owners else value
        for group, current in zip(groups, self.param_groups):
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
            self._restore_group(group, state)
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._hooks_for("after load"):
            hook(self)

    def _hooks_for(self, event: str) -> list[_Hook]:
        return list(self._hooks[event].values()) if event in self._hooks else []

    def _through(self, event: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in self._hooks_for(event):
            if (replacement := hook(self, state_dict)) is not None:
                state_dict = replacement
        return state_dict

    def _register(self, event: str, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        self._hooks = {event: OrderedDict(), **self._hooks}
        return RemovableHandle(self._hooks[event], hook, prepend)

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` before each step. It may return new ``(args, kwargs)``."""
        return self._register("before step", hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Call ``hook(optimizer, args, kwargs)`` after each step."""
        return self._register("after step", hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer)`` before a state dict is made."""
        return self._register("before state_dict", hook, prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer, state_dict)`` on each new state dict. It may return another."""
        return self._register("after state_dict", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer, state_dict)`` before a state dict is loaded. It may return another."""
        return self._register("before load", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Call ``hook(optimizer)`` after a state dict is loaded."""
        return self._register("after load", hook, prepend)
