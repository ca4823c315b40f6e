"""A call of a module that has hooks."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.tensor import Tensor
from ndtensor.autograd import Function

if TYPE_CHECKING:
    from ndtensor.torch.nn._layers.module import Module

Hook = Callable[..., Any]
_Gradients = tuple[Tensor | None, ...]
_keys = itertools.count()


class RemovableHandle:
    """Takes a hook off again, by ``remove()`` or at the end of a ``with`` block."""

    def __init__(self, hooks: Any, hook: Hook, prepend: bool = False, flags: Sequence[dict[int, bool]] = ()) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, got {hook!r}")
        self.id = next(key for key in _keys if key not in hooks)  # an unpickled module brings keys of its own
        self._tables = [hooks, *flags]
        hooks[self.id] = hook
        hooks.move_to_end(self.id, last=not prepend)
        for table in flags:
            table[self.id] = True

    def remove(self) -> None:
        """Stop calling the hook."""
        for table in self._tables:
            table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class _Tap(Function):
    """Passes tensors on, and shows their gradients to a function together."""

    @staticmethod
    def forward(ctx: Any, watch: Hook, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.watch = watch
        ctx.set_materialize_grads(False)
        return tuple(x.clone() for x in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> _Gradients:
        return None, *ctx.watch(gradients)


def _tapped(values: tuple[Any, ...], watch: Callable[[_Gradients], _Gradients]) -> tuple[Any, ...]:
    """``values`` itself if none is recorded. ``watch`` maps a gradient or ``None`` for each value to the same."""
    places = [at for at, x in enumerate(values) if isinstance(x, Tensor) and is_recorded(x)]
    if not places:
        return values

    def spread(found: Sequence[Any], others: Sequence[Any]) -> tuple[Any, ...]:
        given = dict(zip(places, found))
        return tuple(given.get(at, other) for at, other in enumerate(others))

    def narrowed(gradients: _Gradients) -> _Gradients:
        changed = watch(spread(gradients, [None] * count))
        return tuple(changed[at] for at in places)

    count = len(values)
    return spread(_Tap.apply(narrowed, *(values[at] for at in places)), values)


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.before, self.after = list(module._backward_pre_hooks.values()), list(module._backward_hooks.values())
        self.of_outputs: _Gradients = ()
        self.unwatched: _Gradients | None = None  # stands for the inputs' gradients when they get none

    def _run(self, hooks: list[Hook], gradients: _Gradients, *others: _Gradients) -> _Gradients:
        for hook in hooks:
            if (changed := hook(self.module, gradients, *others)) is not None:
                if len(changed) != len(gradients):
                    raise RuntimeError(f"a backward hook returned {len(changed)} gradients, not {len(gradients)}")
                gradients = tuple(changed)
        return gradients

    def _at_outputs(self, gradients: _Gradients) -> _Gradients:
        self.of_outputs = self._run(self.before, gradients)
        if self.unwatched is not None:
            self._at_inputs(self.unwatched)
        return self.of_outputs

    def _at_inputs(self, gradients: _Gradients) -> _Gradients:
        return self._run(self.after, gradients, self.of_outputs)

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _tapped(args, self._at_inputs)
        self.unwatched = (None,) * len(args) if watched is args else None
        return watched

    def watch_result(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            return _tapped((result,), self._at_outputs)[0]
        if isinstance(result, tuple):
            return getattr(type(result), "_make", type(result))(_tapped(result, self._at_outputs))
        warnings.warn("backward hooks are called only if the module returns a tensor or a tuple", stacklevel=4)
        return result


def _before(module: Module, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    for key, hook in list(module._forward_pre_hooks.items()):
        if key not in module._forward_pre_hooks_with_kwargs:
            if (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        elif (changed := hook(module, args, options)) is not None:
            if not (isinstance(changed, tuple) and len(changed) == 2):
                raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), got {changed}")
            args, options = changed
    return args, options


def call_with_hooks(module: Module, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    waiting, result = dict(module._forward_hooks), None

    def after(key: int) -> Any:
        keywords = (options,) if key in module._forward_hooks_with_kwargs else ()
        changed = waiting.pop(key)(module, args, *keywords, result)
        return result if changed is None else changed

    try:
        args, options = _before(module, args, options)
        backward = _BackwardHooks(module) if module._backward_hooks or module._backward_pre_hooks else None
        args = backward.watch_inputs(args) if backward else args
        result = module.forward(*args, **options)
        waiting = dict(module._forward_hooks)
        for key in list(waiting):
            result = after(key)
        return backward.watch_result(result) if backward else result
    except Exception:
        for key in [key for key in waiting if key in module._forward_hooks_always_called]:
            after(key)
        raise
