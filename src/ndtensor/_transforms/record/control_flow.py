"""``scan``, ``while_loop`` and ``cond`` under ``jit``: their functions are recorded once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ndtensor._core import devices, dtypes
from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.modes import is_batching, pooled
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers
from ndtensor._transforms.record import subprograms
from ndtensor._transforms.record.recorder import Recorder, Unrecordable, current_recorder, unseen
from ndtensor._transforms.record.sites import Site, user_line
from ndtensor._transforms.record.subprograms import Body, Function
from ndtensor._transforms.state.snapshot import Savepoint
from ndtensor._transforms.state.walk import Walk
from ndtensor.backend._ir.nodes import Failed

if TYPE_CHECKING:
    from ndtensor._transforms.control_flow import Carry

R = TypeVar("R")
_FEWEST_STEPS_KEPT = 32
_DEEPEST = 12


def _loop_body(carry: Carry, function: Function, xs: Sequence[Tensor] = (), blind: bool = False) -> Body:
    """Any floating-point carry may come to need a gradient at a later step."""
    while True:
        start = carry.start.copy()
        tracks = [*[enabled.get() and x._kind.floating for x in start], *map(is_recorded, xs)]
        body = Body(function, [*start, *xs], tracks, blind)
        if all(x is old for x, old in zip(carry.start, start)):
            return body
        carry.start = [old.to(x.device, x.dtype) for x, old in zip(carry.start, start)]  # in the outer recording


def _scan(_: Recorder, step: Function, carry: Carry, xs: Sequence[Tensor], length: int, reverse: bool) -> list[Tensor]:
    body = _loop_body(carry, step, [x[-1 if reverse else 0] for x in xs])
    if not body.program.outputs:
        raise Unrecordable(Site("has no results", user_line()))
    return subprograms.scan(body, carry.start, xs, length, reverse)


def _steps_taken(condition: Body, body: Body, start: Sequence[Tensor]) -> int:
    counted = [*start, create("zeros", devices.cpu().of(dtypes.int64), ())]
    tracks = [False] * len(counted)
    goes_on = Body(lambda leaves: subprograms.called(condition, leaves[:-1]), counted, tracks, blind=True)
    step = Body(lambda leaves: [*subprograms.called(body, leaves[:-1]), leaves[-1] + 1], counted, tracks, blind=True)
    most = pooled(subprograms.while_loop(goes_on, step, counted)[-1], "max")
    return int(most._kind.backend.to_host(most._data))  # it needs no guard


def _while_loop(recorder: Recorder, test: Callable[..., Tensor], step: Function, carry: Carry) -> list[Tensor]:
    body = _loop_body(carry, step, blind=True)  # the loop may never reach it
    condition = Body(lambda leaves: [call_in(False, test, leaves)], carry.start, [False] * len(carry.start))
    body.refuse_draws()
    condition.refuse_draws()
    if not body.free and not any(map(is_recorded, carry.start)):
        return subprograms.while_loop(condition, body, carry.start)

    # The gradient needs room for every step. So this is a scan with steps to spare, which skips those at the end.
    def step_or_skip(leaves: list[Tensor]) -> list[Tensor]:
        tracks = list(map(is_recorded, leaves))
        branches = [Body(each, leaves, tracks) for each in (functools.partial(subprograms.called, body), list)]
        return subprograms.cond(subprograms.called(condition, leaves)[0], branches, leaves)

    count = functools.partial(call_in, False, _steps_taken, condition, body, carry.start)
    taken = 0 if recorder.blind else count() if is_batching() else unseen(count)
    room = max(4 * taken, _FEWEST_STEPS_KEPT)
    results = subprograms.scan(_loop_body(carry, step_or_skip, blind=True), carry.start, (), room, False)
    recorder.require(~subprograms.called(condition, results)[0], "the room for the steps of while_loop")
    return results


def _cond(
    _: Recorder, if_true: Function, if_false: Function, truth: Tensor, operands: Sequence[Tensor], structures: list[Any]
) -> list[Tensor]:
    """Each function appends the structure of its results to ``structures``."""
    taken, tracks = bool(truth._kind.backend.to_host(truth._data)), list(map(is_recorded, operands))
    branches = [Body(if_true, operands, tracks, blind=not taken), Body(if_false, operands, tracks, blind=taken)]
    types = [[x.type for x in each.program.outputs] for each in branches]
    if not types[0] or types[0] != types[1] or repr(_outline(structures[0])) != repr(_outline(structures[1])):
        raise Unrecordable(Site("gives no results, or results that differ between the branches", user_line()))
    for each in branches:
        each.refuse_draws()
    return subprograms.cond(truth, branches, operands)


def _outline(tree: Any) -> Any:
    return containers.tree_map(lambda _: 0, tree)


_BY_NAME: dict[str, Callable[..., list[Tensor]]] = {"cond": _cond, "scan": _scan, "while_loop": _while_loop}


def _pure(state: Savepoint, function: Callable[..., R], /, *arguments: Any) -> R:
    """It runs once in place of many times or none, so it must not change Python state."""
    result = function(*arguments)
    names = [*[each.slot.name for each in state.changes()], *filter(None, [state.changed_array()])]
    if names or state.has_drawn():
        what = f"changes `{names[0]}`" if names else "draws from NumPy's or Python's random generator"
        raise Unrecordable(Site(what, user_line()))
    return result


def attempt(name: str, own: Sequence[Any], functions: Sequence[Any], *arguments: Any) -> list[Tensor] | None:
    """The results, or ``None``. Whatever has stopped it, plain Python then gets past, or raises eager code's error.

    ``functions`` take lists of tensors, and call the user's ``own``.
    """
    if (recorder := current_recorder()) is None:
        return None
    draws, state = len(recorder.draws), Savepoint(Walk(own[0], own[1:], recorder.names_read))
    try:
        if state.walk.obstacle or recorder.depth >= _DEEPEST:
            raise Unrecordable(Site(state.walk.obstacle or "calls itself, or is nested too deep", user_line()))
        return _BY_NAME[name](recorder, *[functools.partial(_pure, state, each) for each in functions], *arguments)
    except Unrecordable as error:
        reason = f"its body {error}"
    except Failed as failure:
        reason = f"{failure.node.site} gives different results in different steps"
    except Exception as error:
        reason = f"its body raised {type(error).__name__} while it was recorded"
    state.restore()
    del recorder.draws[draws:]
    if recorder.blind and name != "scan":  # on values that eager code never gives it, it may not end
        raise Unrecordable(Site(f"has a {name} that cannot be compiled", user_line()))
    recorder.notes.append(Site(f"{name} is recorded step by step, because {reason}; it is called", user_line()))
    return None
