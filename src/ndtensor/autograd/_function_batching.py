"""How the methods of a ``Function`` run under ``vmap``: on examples, by its own rule, or once for each element."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ndtensor._core.autograd.copies import map_saved, saved_tensors
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.modes import current
from ndtensor._core.memory.storage import alias
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.batch.level import Level, outside, stacked, tried, without_effects
from ndtensor._transforms.state.snapshot import same


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str = "different"


def _filled(template: Any, tensors: Sequence[Any]) -> Any:
    source = iter(tensors)
    return map_saved(lambda _: next(source), template)


def _innermost(tensors: Sequence[Tensor]) -> Level | None:
    return next((mode for mode in current()[::-1] if isinstance(mode, Level) and any(map(mode.holds, tensors))), None)


def _for_each(name: str, function: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor]) -> list[Tensor]:
    """Call a function on copies of each element, in every batch. The results have no history."""
    if (level := _innermost(tensors)) is None:
        return [alias(y).clone() for y in function(*[alias(x).clone() for x in tensors])]

    def loop(level: Level) -> list[Tensor]:
        level.looped.append(name)
        elements = [
            [level.views.element(level.value_of(x), at) if level.holds(x) else x for x in tensors]
            for at in range(level.size)
        ]
        return list(map(level.example_of, stacked(name, [tuple(_for_each(name, function, xs)) for xs in elements])))

    return outside(level, loop, level)


class _Outcome:
    """What a call on copies has given. Each tensor is one of its arguments, or is new."""

    def __init__(self, values: Any, copies: Sequence[Tensor], written: Sequence[Tensor]) -> None:
        self.values, places = values, {id(x): at for at, x in enumerate(copies)}
        self.written = [places[id(x)] for x in written if id(x) in places]
        self.new = list({id(x): x for x in saved_tensors(values) if id(x) not in places}.values())
        places |= {id(x): at for at, x in enumerate(self.new, len(copies))}
        self.places = [places[id(x)] for x in saved_tensors(values)]
        self.results = [*self.new, *[copies[at] for at in self.written]]

    def rebuilt(self, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> Any:
        """The values, with the caller's ``arguments`` and the mapped ``results``."""
        for at, new in zip(self.written, results[len(self.new) :]):
            call_in(False, arguments[at].copy_, new)
        return _filled(self.values, [[*arguments, *results][at] for at in self.places])


class _Elements(NamedTuple):
    attributes: Callable[[int], dict[str, Any]]
    number: Tensor  # of each element


def _looped_forward(name: str, forward: Callable[..., Any], ctx: Any, given: Any) -> Any:
    """The contexts become one, whose tensors are mapped."""
    outcomes, tensors = list[_Outcome](), saved_tensors(given)

    def each(*copies: Tensor) -> list[Tensor]:
        own = type(ctx)(ctx.needs_input_grad)
        returned = call_in(False, forward, own, *_filled(given, copies))
        outcomes.append(_Outcome((returned, vars(own)), copies, own._dirty))
        if outcomes[-1].places != outcomes[0].places:
            raise RuntimeError(f"vmap: {name}.forward must return and save alike tensors for each element of the batch")
        return [*outcomes[-1].results, asarray(len(outcomes) - 1, device="cpu")]

    *results, number = _for_each(name, each, tensors)
    returned, attributes = outcomes[0].rebuilt(tensors, results)
    vars(ctx).update(attributes)
    plain = [{key: x for key, x in each.values[1].items() if not key.startswith("_")} for each in outcomes]
    plain = [{key: x for key, x in each.items() if not saved_tensors(x)} for each in plain]
    if not all(same(tuple(each.items()), tuple(plain[0].items())) for each in plain):
        ctx._elements = _Elements(plain.__getitem__, number)
    return returned


def _by_rule(cls: Any, level: Level, args: Sequence[Any]) -> Any:
    name, tensors = cls.__name__, saved_tensors(args)
    in_dims = _filled([x if saved_tensors(x) else None for x in args], [0 if level.holds(x) else None for x in tensors])

    def whole() -> tuple[_Outcome, list[Tensor]]:
        copies = [alias(level.value_of(x) if level.holds(x) else x).clone() for x in tensors]
        found = call_in(False, cls.vmap, VmapInfo(level.size), tuple(in_dims), *_filled(args, copies))
        if not isinstance(found, tuple) or len(found) != 2:
            raise TypeError(f"{name}.vmap: must return a pair (output, out_dims), got a {type(found).__name__}")
        outputs = found[0] if isinstance(found[0], tuple) else (found[0],)
        out_dims = found[1] if isinstance(found[1], tuple | list) else (found[1],) * len(outputs)
        dims = {id(y): dim for y, dim in zip(outputs, out_dims) if isinstance(y, Tensor)}
        outcome = _Outcome(found[0], copies, [y for y in saved_tensors(outputs) if dims.get(id(y)) is not None])
        results = [alias(y) if dims.get(id(y)) is None else alias(y).movedim(dims[id(y)], 0) for y in outcome.results]
        is_mapped = [dims.get(id(y)) is not None for y in outcome.results]
        if len(out_dims) != len(outputs) or any(flag and len(y) != level.size for y, flag in zip(results, is_mapped)):
            raise ValueError(
                f"{name}.vmap: out_dims must name an axis of length {level.size} in each output, or be None"
            )
        return outcome, [level.example_of(y.clone()) if flag else y for y, flag in zip(results, is_mapped)]

    outcome, results = outside(level, whole)
    return outcome.rebuilt(tensors, results)


def mapped_forward(
    cls: Any, forward: Callable[..., Any], ctx: Any, args: Sequence[Any], options: dict[str, Any]
) -> Any:
    """What ``forward(ctx, args, options)`` would return. Only ``setup_context`` can fill a context after a rule."""
    setup, level = getattr(cls, "setup_context", None), _innermost(saved_tensors(args))
    if hasattr(cls, "vmap") and level and not options and (setup or not any(ctx.needs_input_grad)):
        returned = _by_rule(cls, level, args)
        if setup:
            call_in(False, setup, ctx, args, returned)
        return returned
    fresh = vars(ctx).copy()
    if found := tried(lambda: without_effects(lambda: forward(ctx, args, options))):
        return found[0]
    vars(ctx).clear()
    vars(ctx).update(fresh)
    return _looped_forward(cls.__name__, forward, ctx, (tuple(args), options))


def mapped_method(name: str, method: Callable[..., Any], ctx: Any, given: Sequence[Any]) -> tuple[Any, bool]:
    """What ``backward`` or ``jvp`` would return, and whether it has been called for each element."""
    if ctx._elements is None:
        copies = [None if x is None else x.clone() for x in given]
        if found := tried(functools.partial(method, ctx, *copies)):
            return found[0], False
    returned: list[Any] = []

    def each(*copies: Tensor) -> list[Tensor]:
        own, *arguments = _filled((ctx, *given), copies)
        if own._elements is not None:
            vars(own).update(own._elements.attributes(int(own._elements.number)))
        returned.append(call_in(False, method, own, *arguments))
        return saved_tensors(returned[-1])

    results = _for_each(name, each, saved_tensors((ctx, *given)))
    return _filled(returned[0], results), True
