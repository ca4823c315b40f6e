"""``state_dict`` and ``load_state_dict``."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ndtensor._core.autograd.grad_mode import no_grad
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.memory.layout import is_writable
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.torch.nn._layers.hooks import Hook, RemovableHandle
from ndtensor.torch.nn._parameter import Parameter

_EXTRA = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _copies_safely(own: Tensor, new: object) -> bool:
    """Whether the copy cannot fail. A lazy value can when it is computed, and a narrowing cast can overflow."""
    return (
        isinstance(new, Tensor)
        and isinstance(own, Tensor)
        and new.shape == own.shape
        and np.can_cast(new.dtype, own.dtype)
        and not new._kind.backend.lazy
        and is_writable(own)
    )


class Stateful:
    """The part of ``Module`` that saves and loads."""

    _version: ClassVar[int] = 1
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _own_state(self) -> dict[str, Tensor]:
        kept = {name: x for name, x in self._buffers.items() if name not in self._non_persistent_buffers_set}
        return {name: x for name, x in (self._parameters | kept).items() if x is not None}

    def _overrides_state_method(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Stateful, method)

    def get_extra_state(self) -> Any:
        """Define this, with ``set_extra_state``, to put something other than tensors in the state dict."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Define this to take back what ``get_extra_state`` gave."""
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, prefix, keep_vars)`` before ``state_dict``."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, state_dict, prefix, local_metadata)`` after ``state_dict``."""
        return RemovableHandle(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook`` with the module and the arguments of ``_load_from_state_dict``, before that runs."""
        return RemovableHandle(self._load_state_dict_pre_hooks, hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call ``hook(module, incompatible_keys)`` once the module and its children are loaded."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, x in self._own_state().items():
            destination[prefix + name] = x if keep_vars else x.detach()
        if self._overrides_state_method("get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            changed = hook(self, destination, prefix, metadata)
            destination = destination if changed is None else changed
        return destination  # type: ignore[no-any-return]

    def _load_tensor(self, name: str, own: Tensor, value: Any, assign: bool) -> None:
        is_sparse = isinstance(own, SparseTensor)
        if not isinstance(value, SparseTensor if is_sparse else Tensor):
            raise TypeError(f"expected a {'sparse ' * is_sparse}tensor, got a {type(value).__name__}")
        if own.ndim == 0 and value.shape == (1,):  # as old versions of PyTorch saved scalars
            value = value[0]
        if value.shape != own.shape:
            raise ValueError(f"the checkpoint has shape {value.shape}, but the model has {own.shape}")
        if is_sparse:  # its pattern may differ
            setattr(self, name, value if assign else value.detach().to(own.device, own.dtype, copy=True))
        elif not assign:
            with no_grad():
                own.copy_(value)
        elif isinstance(own, Parameter):
            given = value if isinstance(value, Parameter) else Parameter(value, False)
            setattr(self, name, given.requires_grad_(own.requires_grad))
        else:
            setattr(self, name, value)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors. Subclasses override it to read checkpoints of their older versions."""
        for hook in self._load_state_dict_pre_hooks.values():
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own = self._own_state()
        wanted = [*own, *[_EXTRA] * self._overrides_state_method("set_extra_state")]
        for name in wanted:
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] * strict
            elif name not in own:
                self.set_extra_state(state_dict[key])
            else:
                try:
                    self._load_tensor(
                        name, own[name], state_dict[key], local_metadata.get("assign_to_params_buffers", False)
                    )
                except (TypeError, ValueError, RuntimeError) as error:
                    differs = getattr(state_dict[key], "shape", own[name].shape) != own[name].shape
                    error_msgs.append(f"{'size mismatch for' if differs else 'cannot load'} {key}: {error}.")
        for key in state_dict:
            if strict and key.startswith(prefix):
                head, dot, _ = key[len(prefix) :].partition(".")
                if self._modules.get(head) is None if dot else head not in wanted:
                    unexpected_keys.append(key)

    def _load_tree(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: Any,
        assign: bool,
        keys: _IncompatibleKeys,
        errors: list[str],
    ) -> None:
        own = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
        self._load_from_state_dict(state, prefix, own, True, *keys, errors)
        for name, child in self._modules.items():
            if child is not None:
                start = f"{prefix}{name}."
                part = {key: value for key, value in state.items() if key.startswith(start)}
                child._load_tree(part, start, metadata, assign, keys, errors)
        for hook in self._load_state_dict_post_hooks.values():
            hook(self, keys)

    def _state_holders(self, prefix: str = "") -> Iterator[tuple[str, Stateful]]:
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._state_holders(f"{prefix}{name}.")

    def _loads_plainly(self) -> bool:
        """Whether a load runs none of the user's code, which might raise."""
        hooks = self._load_state_dict_pre_hooks or self._load_state_dict_post_hooks
        is_ours = self._load_from_state_dict.__module__.startswith("ndtensor.")
        return is_ours and not (hooks or self._overrides_state_method("set_extra_state"))

    def _way_back(self, state: Mapping[str, Any], strict: bool) -> Callable[[], None]:
        """What undoes a load. One that cannot fail needs no second copy of the model."""
        modules = list(self._state_holders())
        held = [(start + name, owner, name, x) for start, owner in modules for name, x in owner._own_state().items()]
        shared = [(x, state[key]) for key, _, _, x in held if key in state]
        if (
            (not strict or len(shared) == len(held) == len(state))
            and all(_copies_safely(x, new) for x, new in shared)
            and all(module._loads_plainly() for _, module in modules)
        ):
            held = []
        before = [x.detach().clone() for *_, x in held]

        def restore() -> None:
            for (_, module, name, x), old in zip(held, before):
                setattr(module, name, x)
                if isinstance(x, Tensor) and is_writable(x):
                    x.detach().copy_(old)

        return restore

    def _load_or_restore(self, state: Mapping[str, Any], strict: bool, assign: bool) -> _IncompatibleKeys:
        keys, restore = _IncompatibleKeys([], []), self._way_back(state, strict)
        errors: list[str] = []
        try:
            self._load_tree(OrderedDict(state), "", getattr(state, "_metadata", None) or {}, assign, keys, errors)
            for what, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
                if strict and names:
                    listed = ", ".join(f'"{name}"' for name in names)
                    errors.insert(0, f"{what} key(s) in state_dict: {listed}.")
            if errors:
                raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        except BaseException:
            restore()
            raise
        return keys

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy in the tensors of a state dict, or with ``assign`` adopt them.

        If it raises, the tensors are as they were. Ctrl-C waits until it is done.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: needs a mapping of names to tensors, got a {type(state_dict).__name__}")
        if odd := [key for key in state_dict if not isinstance(key, str)]:
            raise TypeError(f"load_state_dict: the keys must be strings, got {odd[0]!r}")
        return uninterrupted(self._load_or_restore, state_dict, strict, assign)
