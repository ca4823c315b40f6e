"""``scan``, ``while_loop`` and ``cond``: plain Python, or under ``jit`` a body that is recorded once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import as_tensor, asarray
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.joins import CONCAT, STACK
from ndtensor._core.dispatch.modes import is_batched, is_recording, pooled
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers
from ndtensor._transforms.checkpoint import checkpoint as checkpointed


class Carry:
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


def _like(name: str, x: Any, old: Tensor) -> Tensor:
    fits = not hasattr(x, "dtype") and dtypes.SCALAR_CATEGORY.get(x.__class__, 4) <= old._kind.category
    return asarray(x, dtype=old.dtype, device=old.device) if fits else as_tensor(x, name)


def _described(x: Tensor) -> str:
    return f"{x.dtype} of shape {x.shape} on {x.device}"


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A step may write to what it gets, and nothing else must see that."""
    return [x.clone() for x in tensors]


def _compiled(name: str, *arguments: Any) -> list[Tensor] | None:
    """The results from a body that is recorded once, or ``None`` if plain Python must run."""
    if not is_recording():
        return None
    from ndtensor._transforms.record.control_flow import attempt  # `import ndtensor` does without the recorder

    return attempt(name, *arguments)


def _for_some(function: Callable[..., list[Tensor]], leaves: Sequence[Tensor], is_meant: Tensor) -> list[Tensor]:
    """Run a function for a whole batch. An element that it is not meant for gets the arguments of one that it is."""
    from ndtensor._transforms.batch.level import as_where, without_effects

    with np.errstate(all="ignore"):
        return without_effects(lambda: function([as_where(is_meant, x) for x in leaves]))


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
        self.f, self.carry, self.xs, self.reverse = f, Carry("scan", init), xs, reverse
        self.own = f  # the user's function, which f may only call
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

    def run(self, carries: Sequence[Tensor], xs: Sequence[Tensor], length: int) -> list[Tensor]:
        self.carry.start = list(carries)
        results = _compiled("scan", [self.own], [self.step], self.carry, xs, length, self.reverse)
        return results or self.plain(carries, xs, length)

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
            results = checkpointed(self.run, carries, xs, size)
            return results[:count], results[count:]

        outer = _Scan(block, carries, list(xs), self.reverse)
        outer.own, outer.carry.weak = self.own, self.carry.weak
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
    checks.booleans("scan", reverse=reverse, checkpoint=checkpoint)
    loop, leaves = _Scan(f, init, xs, bool(reverse)), [as_tensor(x, "scan") for x in containers.leaves(xs)]
    if not (steps := _length(leaves, length)):
        results = loop.empty(leaves)
    else:
        results = loop.in_blocks(leaves, steps) if checkpoint else loop.run(loop.carry.start, leaves, steps)
    count = len(loop.carry.start)
    return loop.carry.rebuilt(results[:count]), containers.unflatten(loop.ys[0], results[count:])


# while_loop


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    """Run ``value = body(value)`` from ``init`` for as long as ``condition(value)`` is true, and give the last value.

    The value may be nested lists, tuples and dicts, and keeps its shapes and dtypes.
    """
    _check_callable("while_loop", condition=condition, body=body)
    carry = Carry("while_loop", init)

    def test(leaves: Sequence[Tensor]) -> Tensor:
        return _truth("while_loop", "the result of condition", condition(carry.rebuilt(_copies(leaves))))

    def step(leaves: Sequence[Tensor]) -> list[Tensor]:
        return carry.checked(body(carry.rebuilt(leaves)))

    def plain() -> list[Tensor]:
        leaves = _copies(carry.start)
        while pooled(goes_on := test(leaves), "any"):
            if is_batched(goes_on):  # the elements that have finished keep their values
                new = _for_some(step, leaves, goes_on)
                leaves = [x.where(goes_on.to(x.device), old.to(x.device, x.dtype)) for x, old in zip(new, leaves)]
            else:
                leaves = _copies(step(leaves))
        return leaves

    return carry.rebuilt(_compiled("while_loop", [condition, body], [test, step], carry) or plain())


# cond


def cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], /, *operands: Any) -> Any:
    """``if_true(*operands)`` if the predicate is true, and otherwise ``if_false(*operands)``.

    Under ``jit`` both are recorded, and one is computed. Their results should agree in structure, shapes and dtypes.
    """
    _check_callable("cond", if_true=if_true, if_false=if_false)
    truth = _truth("cond", "the predicate", predicate)
    tensors = [as_tensor(x, "cond") for x in containers.leaves(operands)]
    structures: list[Any] = []

    def branch(function: Callable[..., Any], leaves: Sequence[Tensor]) -> list[Tensor]:
        structures.append(function(*containers.unflatten(operands, leaves)))
        return [as_tensor(x, "cond") for x in containers.leaves(structures[-1])]

    functions = [functools.partial(branch, each) for each in (if_true, if_false)]
    is_traced = isinstance(predicate, Tensor)
    results = _compiled("cond", [if_true, if_false], functions, truth, tensors, structures) if is_traced else None
    if results is None and is_batched(truth) and pooled(truth, "any") and not pooled(truth, "all"):
        first, second = (_for_some(each, tensors, mask) for each, mask in zip(functions, (truth, ~truth)))
        outlines = [
            repr(containers.tree_map(lambda x: _described(as_tensor(x, "cond")), each)) for each in structures[-2:]
        ]
        if outlines[0] != outlines[1]:
            raise TypeError(f"cond: under vmap the branches must give alike results, got {' and '.join(outlines)}")
        results = [x.where(truth.to(x.device), other) for x, other in zip(first, second)]
    results = results or _copies(functions[not pooled(truth, "any")](_copies(tensors)))
    return containers.unflatten(structures[-1], results)
