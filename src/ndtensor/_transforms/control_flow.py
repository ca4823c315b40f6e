"""``scan``, ``while_loop`` and ``cond``: plain Python, or under ``jit`` a body that is recorded once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_tensor, asarray
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.joins import CONCAT, STACK
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers, subprograms
from ndtensor._transforms.checkpoint import checkpoint as checkpointed
from ndtensor._transforms.recorder import Unrecordable, current_recorder, unseen
from ndtensor._transforms.sites import Site, user_line
from ndtensor._transforms.subprograms import Body
from ndtensor.backend._ir.nodes import Failed

R = TypeVar("R")
_FEWEST_STEPS_KEPT = 32


class _Carry:
    """The structure, shapes and dtypes that a loop's state must keep."""

    def __init__(self, name: str, init: Any) -> None:
        self.name, self.structure, given = name, init, containers.leaves(init)
        self.start = [as_tensor(x, name) for x in given]
        self.weak = [not hasattr(x, "dtype") for x in given]

    def checked(self, carry: Any) -> list[Tensor]:
        """The leaves of what a step has returned."""
        try:
            given = containers.flatten_like(self.name, self.structure, carry)
            if len(given) != len(containers.leaves(carry)):
                raise ValueError(f"{self.name}: expected {len(given)} arrays, got {len(containers.leaves(carry))}")
        except ValueError as error:
            raise TypeError(f"{error}; each step must return a carry with the structure of init") from None
        found = [x if isinstance(x, Tensor) else _like(self.name, x, old) for x, old in zip(given, self.start)]
        for at, (x, old) in enumerate(zip(found, self.start)):
            if self.weak[at] and x.shape == old.shape and x._kind is not old._kind:
                self.start[at] = old.to(x.device, x.dtype)
            elif x.shape != old.shape or x._kind is not old._kind:
                raise TypeError(
                    f"{self.name}: leaf {at} of the carry is {_described(old)} at first, but a step gives "
                    f"{_described(x)}; make init match, or convert the result"
                )
        self.weak = [False] * len(found)
        return found

    def rebuilt(self, leaves: Sequence[Tensor]) -> Any:
        return containers.unflatten(self.structure, leaves)

    def recorded(
        self, function: Callable[[list[Tensor]], Sequence[Tensor]], xs: Sequence[Tensor], blind: bool = False
    ) -> Body:
        """The body of a loop. Any floating-point carry may come to need a gradient at a later step."""
        while True:
            start = self.start.copy()
            tracks = [*[enabled.get() and x._kind.floating for x in start], *map(is_recorded, xs)]
            body = Body(function, [*start, *xs], tracks, blind)
            if all(x is old for x, old in zip(self.start, start)):
                return body
            self.start = [old.to(x.device, x.dtype) for x, old in zip(self.start, start)]  # in the outer recording


def _like(name: str, x: Any, old: Tensor) -> Tensor:
    fits = not hasattr(x, "dtype") and dtypes.SCALAR_CATEGORY.get(x.__class__, 4) <= old._kind.category
    return asarray(x, dtype=old.dtype, device=old.device) if fits else as_tensor(x, name)


def _described(x: Tensor) -> str:
    return f"{x.dtype} of shape {x.shape} on {x.device}"


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A step may write to what it gets, and nothing else must see that."""
    return [x.clone() for x in tensors]


def _compiled_or_plain(name: str, compiled: Callable[[], R], plain: Callable[[], R]) -> R:
    """Whatever stops the first way, the second one either gets past it or raises the error of eager code."""
    recorder = current_recorder()
    if recorder is None:
        return plain()
    draws = len(recorder.draws)
    try:
        return compiled()
    except Unrecordable as error:
        reason = f"its body {error}"
    except Failed as failure:
        reason = f"{failure.node.site} gives different results in different steps"
    except Exception as error:
        reason = f"its body raised {type(error).__name__} while it was recorded"
    del recorder.draws[draws:]
    recorder.notes.append(Site(f"{name} is recorded step by step, because {reason}; it is called", user_line()))
    return plain()


def _check_callable(name: str, **functions: object) -> None:
    for role, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name}: {role} must be a function, got a {type(function).__name__}")


def _truth(name: str, what: str, value: Any) -> Tensor:
    found = value if isinstance(value, Tensor) else asarray(value, device="cpu")
    if found.shape or found.dtype.kind not in "biuf":
        raise TypeError(
            f"{name}: {what} must be a boolean scalar, got {_described(found)}; reduce it with any() or all()"
        )
    return found if found.dtype is dtypes.bool_ else found != 0


# scan


def _length(xs: Sequence[Tensor], length: int | None) -> int:
    if any(not x.ndim for x in xs):
        raise ValueError("scan: each array in xs needs a leading axis to scan over, but one is 0-d")
    lengths = {x.shape[0] for x in xs} | (set() if length is None else {checks.count("scan", "length", length)})
    if len(lengths) != 1:
        problem = f"the leading axes of xs and length must agree, got {sorted(lengths)}"
        raise ValueError(f"scan: {problem if lengths else 'needs xs or length'}")
    return lengths.pop()


class _Scan:
    def __init__(self, f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, reverse: bool) -> None:
        self.f, self.carry, self.xs, self.reverse = f, _Carry("scan", init), xs, reverse
        self.ys: list[Any] = []  # the first step's, for their structure

    def step(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        count = len(self.carry.start)
        returned = self.f(self.carry.rebuilt(leaves[:count]), containers.unflatten(self.xs, leaves[count:]))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(f"scan: f must return a pair (carry, y), got a {type(returned).__name__}; y may be None")
        self.ys = self.ys or [containers.tree_map(lambda _: 0, returned[1])]
        ys = containers.flatten_like("scan", self.ys[0], returned[1])
        return [*self.carry.checked(returned[0]), *[as_tensor(y, "scan") for y in ys]]

    def plain(self, carries: Sequence[Tensor], xs: Sequence[Tensor], length: int) -> list[Tensor]:
        rows, order = [], -1 if self.reverse else 1
        for at in range(length)[::order]:
            results = self.step(_copies([*carries, *[x[at] for x in xs]]))
            carries = results[: len(carries)]
            rows.append(_copies(results[len(carries) :]))
        columns = [list(column)[::order] for column in zip(*rows)]
        for column in columns:
            if len({(y.shape, y._kind) for y in column}) > 1:
                raise TypeError("scan: y must have the same shape, dtype and device at every step")
        return [*_copies(carries), *[STACK.join(column, 0, range(length)) for column in columns]]

    def compiled(self, carries: Sequence[Tensor], xs: Sequence[Tensor], length: int) -> list[Tensor]:
        self.carry.start = list(carries)
        body = self.carry.recorded(self.step, [x[-1 if self.reverse else 0] for x in xs])
        if not body.program.outputs:
            raise Unrecordable(Site("has no results", user_line()))
        return subprograms.scan(body, self.carry.start, xs, length, self.reverse)

    def run(self, carries: Sequence[Tensor], xs: Sequence[Tensor], length: int) -> list[Tensor]:
        return _compiled_or_plain(
            "scan", lambda: self.compiled(carries, xs, length), lambda: self.plain(carries, xs, length)
        )

    def empty(self, xs: Sequence[Tensor]) -> list[Tensor]:
        """No step is taken, but one on zeros tells the shapes of ``ys``."""
        zeros = [create("zeros", x._kind, x.shape[1:]) for x in xs]
        with np.errstate(all="ignore"):
            ys = self.step(_copies([*self.carry.start, *zeros]))[len(self.carry.start) :]
        return [*_copies(self.carry.start), *[create("zeros", y._kind, (0, *y.shape)) for y in ys]]

    def in_blocks(self, xs: Sequence[Tensor], length: int) -> list[Tensor]:
        """An outer loop over blocks of steps, whose backward pass runs each block again."""
        size, count, carries = math.isqrt(length), len(self.carry.start), self.carry.start
        blocks, rest = divmod(length, size)
        main, last = (
            (slice(rest, None), slice(rest)) if self.reverse else (slice(length - rest), slice(length - rest, None))
        )

        def block(carries: list[Tensor], xs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            results = (self.run if current_recorder() else functools.partial(checkpointed, self.run))(carries, xs, size)
            return results[:count], results[count:]

        outer = _Scan(block, carries, list(xs), self.reverse)
        outer.carry.weak = self.carry.weak
        results = outer.run(carries, [x[main].reshape(blocks, size, *x.shape[1:]) for x in xs], blocks)
        carries, ys = results[:count], [y.reshape(blocks * size, *y.shape[2:]) for y in results[count:]]
        if rest:
            results = self.run(carries, [x[last] for x in xs], rest)
            pairs = [[y, more][:: -1 if self.reverse else 1] for y, more in zip(ys, results[count:])]
            cut = rest if self.reverse else length - rest
            carries, ys = results[:count], [CONCAT.join(pair, 0, [slice(cut), slice(cut, None)]) for pair in pairs]
        return [*carries, *ys]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Run ``carry, y = f(carry, x)`` along the leading axis of ``xs``. Gives the last carry and the stacked ``y``.

    Each may be nested lists, tuples and dicts, or ``None``. The carry keeps its shapes and dtypes. With ``checkpoint``
    the gradient keeps about the square root of the steps, and computes the others again.
    """
    _check_callable("scan", f=f)
    for name, flag in (("reverse", reverse), ("checkpoint", checkpoint)):
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"scan: {name} must be True or False, got {flag!r}")
    loop, leaves = _Scan(f, init, xs, bool(reverse)), [as_tensor(x, "scan") for x in containers.leaves(xs)]
    if not (steps := _length(leaves, length)):
        results = loop.empty(leaves)
    else:
        results = loop.in_blocks(leaves, steps) if checkpoint else loop.run(loop.carry.start, leaves, steps)
    count = len(loop.carry.start)
    return loop.carry.rebuilt(results[:count]), containers.unflatten(loop.ys[0], results[count:])


# while_loop


def _compiled_while(carry: _Carry, test: Callable[..., Tensor], step: Callable[..., list[Tensor]]) -> list[Tensor]:
    recorder = current_recorder()
    assert recorder is not None
    body = carry.recorded(step, (), blind=True)  # the loop may never reach it
    condition = Body(lambda leaves: [call_in(False, test, leaves)], carry.start, [False] * len(carry.start))
    body.refuse_draws()
    condition.refuse_draws()
    if not body.free and not any(map(is_recorded, carry.start)):
        return subprograms.while_loop(condition, body, carry.start)

    # The gradient needs room for every step. So this is a scan with steps to spare, which skips those at the end.
    def count_steps(leaves: list[Tensor]) -> list[Tensor]:
        return [*subprograms.called(body, leaves[:-1]), leaves[-1] + 1]

    def take_step(leaves: list[Tensor]) -> list[Tensor]:
        tracks = list(map(is_recorded, leaves))
        branches = Body(functools.partial(subprograms.called, body), leaves, tracks, True), Body(list, leaves, tracks)
        return subprograms.cond(subprograms.called(condition, leaves)[0], branches, leaves)

    def steps_taken() -> int:
        counted = [*carry.start, create("zeros", devices.cpu().of(dtypes.int64), ())]
        tracks = [False] * len(counted)
        goes_on = Body(lambda leaves: subprograms.called(condition, leaves[:-1]), counted, tracks, True)
        return int(subprograms.while_loop(goes_on, Body(count_steps, counted, tracks, True), counted)[-1])

    taken = 0 if recorder.blind else unseen(call_in, False, steps_taken)
    results = subprograms.scan(
        carry.recorded(take_step, (), True), carry.start, (), max(4 * taken, _FEWEST_STEPS_KEPT), False
    )
    recorder.require(~subprograms.called(condition, results)[0], "the room for the steps of while_loop")
    return results


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Run ``value = body(value)`` from ``init`` for as long as ``condition(value)`` is true, and give the last value.

    The value may be nested lists, tuples and dicts, and keeps its shapes and dtypes.
    """
    _check_callable("while_loop", condition=condition, body=body)
    carry = _Carry("while_loop", init)

    def test(leaves: Sequence[Tensor]) -> Tensor:
        return _truth("while_loop", "the result of condition", condition(carry.rebuilt(_copies(leaves))))

    def step(leaves: Sequence[Tensor]) -> list[Tensor]:
        return carry.checked(body(carry.rebuilt(leaves)))

    def plain() -> list[Tensor]:
        leaves = _copies(carry.start)
        while test(leaves):
            leaves = _copies(step(leaves))
        return leaves

    return carry.rebuilt(_compiled_or_plain("while_loop", lambda: _compiled_while(carry, test, step), plain))


# cond


def cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], /, *operands: Any) -> Any:
    """``if_true(*operands)`` if the predicate is true, and otherwise ``if_false(*operands)``. Only that one is computed.

    Under ``jit`` both are recorded. They should give results of the same structure, shapes and dtypes.
    """
    _check_callable("cond", if_true=if_true, if_false=if_false)
    truth, tensors = (
        _truth("cond", "the predicate", predicate),
        [as_tensor(x, "cond") for x in containers.leaves(operands)],
    )
    structures: list[Any] = []

    def branch(function: Callable[..., Any], leaves: Sequence[Tensor]) -> list[Tensor]:
        structures.append(function(*containers.unflatten(operands, leaves)))
        return [as_tensor(x, "cond") for x in containers.leaves(structures[-1])]

    def plain() -> list[Tensor]:
        return _copies(branch(if_true if truth else if_false, _copies(tensors)))

    def compiled() -> list[Tensor]:
        taken, tracks = bool(truth._kind.backend.to_host(truth._data)), list(map(is_recorded, tensors))
        branches = [
            Body(functools.partial(branch, function), tensors, tracks, blind=taken is not side)
            for function, side in ((if_true, True), (if_false, False))
        ]
        first, second = (
            containers.unflatten(tree, [x.type for x in each.program.outputs])
            for tree, each in zip(structures, branches)
        )
        if first != second or not branches[0].program.outputs:
            raise Unrecordable(Site("gives no results, or results that differ between the branches", user_line()))
        for each in branches:
            each.refuse_draws()
        return subprograms.cond(truth, branches, tensors)

    results = _compiled_or_plain("cond", compiled, plain) if isinstance(predicate, Tensor) else plain()
    return containers.unflatten(structures[-1], results)
