"""Compiled control flow on lists of tensors. Each backward pass is control flow again, so any order works."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core.autograd.copies import tracked
from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, announce, edge_of, is_recorded
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.op import with_history
from ndtensor._core.dtypes import bool_
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers
from ndtensor._transforms.record.inputs import as_input
from ndtensor._transforms.record.recorder import Recorder, Unrecordable, current_recorder, type_of
from ndtensor._transforms.record.sites import Site, user_line
from ndtensor._transforms.record.traced import (
    ABSENT,
    MASKED,
    UNMASKED,
    Cotangent,
    Edge,
    Runner,
    Traced,
    copy_of,
    cotangent_of,
    error_behind,
    pattern_of,
    send_all,
)
from ndtensor.backend._ir.builder import Builder, new_input
from ndtensor.backend._ir.nodes import BOOL, Failed, Program, Type

Function = Callable[[list[Tensor]], Sequence[Tensor]]


class Body:
    """A function that has been recorded on copies of some examples. It has changed nothing outside.

    The program takes the arguments, then the random ``draws``, then the ``constants`` that the function has captured.
    """

    def __init__(
        self, function: Function, examples: Sequence[Tensor], tracks: Sequence[bool], blind: bool = False
    ) -> None:
        outer = current_recorder()
        recorder, arguments = Recorder(blind, outer), list(map(copy_of, examples))
        inputs = [new_input(type_of(x)) for x in arguments]
        for x, node, is_tracked in zip(arguments, inputs, tracks):
            recorder.memory.define(tracked(x) if is_tracked else x, node)
        given = list(map(edge_of, arguments))
        try:
            with np.errstate(all="ignore") if blind else np.errstate():
                results = recorder.record(function, arguments)
        finally:
            self.totals = {stream: stream.count - first for stream, first in recorder.counts.items()}
            for stream, first in recorder.counts.items():
                stream.rewind(first, self.totals[stream])
        outputs, self.draws = list(map(recorder.value, results)), recorder.draws
        recorder.follows_indices = False  # a saved value is a copy in eager code too
        self.traced = Traced(recorder, results, given)
        self.traced.inputs = [*inputs, *[x.node for x in self.draws], *[x.node for x in recorder.sources]]
        self.program = recorder.program(self.traced.inputs, outputs)
        self.constants = [as_input(x.tensor, x.span) for x in recorder.sources]
        self.free = self.traced.take_edges(len(given))
        if outer is not None:
            outer.notes += recorder.notes

    def refuse_draws(self) -> None:
        if self.draws:
            raise Unrecordable(Site("draws random numbers", user_line()))

    def keys(self, length: int, reverse: bool) -> list[Tensor]:
        """For each draw, its keys at each step of a loop. The streams are left as they are."""
        rows = {
            stream: stream.recorded_rows(stream.count, length * total).reshape(length, total, -1)
            for stream, total in self.totals.items()
        }
        keys = [rows[stream][:, first : first + node.shape[0]] for node, stream, first in self.draws]
        return [x.flip(0) for x in keys] if reverse else keys


def _run(op: str, operands: Any, options: dict[str, Any], results: Sequence[Type]) -> list[Tensor]:
    """Run one node of control flow, whose arguments are nested tensors."""
    tensors, builder = containers.leaves(operands), Builder()
    inputs = [new_input(type_of(x)) for x in tensors]
    builder.site = Site(op, user_line())
    outputs = builder.kernel(op, BOOL, containers.unflatten(operands, inputs), options, results)
    return Runner(builder.program(inputs, outputs))(tensors)


def _joined(programs: Sequence[Program], count: int) -> list[Program]:
    """Programs that share their first ``count`` inputs, made to take each other's remaining ones too."""
    rest = [x for program in programs for x in program.inputs[count:]]
    return [Program([*each.inputs[:count], *rest], each.outputs, each.effects) for each in programs]


def _zeros(like: Any, mask: bool = False) -> Tensor:
    kind = like._kind if isinstance(like, Tensor) else like.kind
    return create("zeros", kind.place.of(bool_) if mask else kind, like.shape)


def _padded(cotangent: Cotangent, like: Any, layout: int) -> Cotangent:
    """A cotangent with the given layout, which is no poorer than its own."""
    if not layout:
        return None
    g, mask = cotangent or (_zeros(like), _zeros(like, mask=True))
    return g, (~_zeros(like, mask=True) if mask is None else mask) if layout == MASKED else None


def _sum(first: Cotangent, second: Cotangent) -> Cotangent:
    if first is None or second is None:
        return first or second
    return first[0] + second[0], None if first[1] is None or second[1] is None else first[1] | second[1]


def _backward_body(function: Callable[..., Any], arguments: Any) -> tuple[Body, Any]:
    """The body for a function of nested tensors, and the structure of its results."""
    found: list[Any] = []

    def flat(leaves: list[Tensor]) -> list[Tensor]:
        found.append(function(*containers.unflatten(arguments, leaves)))
        return containers.leaves(found[0])

    examples = containers.leaves(arguments)
    try:
        body = Body(flat, examples, [enabled.get() and x._kind.floating for x in examples], blind=True)
    except Unrecordable as error:
        raise RuntimeError(f"backward: the gradient of compiled control flow {error}; leave out jit") from None
    return body, found[0]


# scan


def scan(body: Body, carries: Sequence[Tensor], xs: Sequence[Tensor], length: int, reverse: bool) -> list[Tensor]:
    """The last carries, followed by the body's other results, stacked."""
    count, traced, program = len(carries), body.traced, body.program
    edges = [edge_of(x) if is_recorded(x) and source else None for x, source in zip([*carries, *xs], traced.sources)]
    edges += body.free
    bits = sum([1 << at for at, edge in enumerate(edges) if edge])
    while (more := sum([1 << at for at in range(count) if traced.reach[at] & bits and traced.sources[at]])) & ~bits:
        bits |= more
    needs_node, keys = any(each & bits for each in traced.reach), body.keys(length, reverse)
    outputs = [*program.outputs, *program.inputs[: count * needs_node]]  # the backward loop needs each step's carries
    types = [x.type if at < count else x.type._replace(shape=(length, *x.shape)) for at, x in enumerate(outputs)]
    options = {"body": Program(program.inputs, outputs, program.effects), "length": length, "reverse": reverse}
    results = _run("scan", (tuple(carries), (*xs, *keys), tuple(body.constants)), options, types)
    for stream, total in body.totals.items():
        stream.advance(length * total)
    if needs_node:
        saved = {
            "xs": [
                save(x, edge) for x, edge in zip([*xs, *keys], [*edges[count : count + len(xs)], *[None] * len(keys)])
            ],
            "constants": [save(x, None) for x in body.constants],
            "carries": [save(x, None) for x in results[len(program.outputs) :]],
        }
        node = _ScanNode(results, edges, saved)
        node.traced, node.bits, node.length, node.reverse, node.scanned = traced, bits, length, reverse, len(xs)
        for at, (y, reach) in enumerate(zip(results, traced.reach)):
            y._history = node.output(at, y) if reach & bits else None
        announce(node, results[0])
    return results[: len(program.outputs)]


class _ScanNode(Joint):
    __slots__ = ("bits", "length", "reverse", "scanned", "traced")
    bits: int  # the sources of the body that need gradients, at some step
    length: int
    reverse: bool
    scanned: int
    traced: Traced

    def name(self) -> str:
        return "scan"

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        traced, saved, cotangents = self.traced, self.saved, list(map(cotangent_of, flows))
        count, results = len(saved["carries"]), len(traced.roots)
        first_free, sources = count + self.scanned, traced.sources
        wanted = [bool(self.bits >> at & 1 if at < count else run.wanted(edge)) for at, edge in enumerate(self.edges)]
        carries = [
            with_history(x, self.output(results + at, x)) if run.create and wanted[at] else x
            for at, x in enumerate(saved["carries"])
        ]

        # The layout of the carried cotangents must be the same at every step. Masks are left out where none can arise.
        carried = [
            kind or (MASKED if is_wanted else ABSENT) for kind, is_wanted in zip(pattern_of(cotangents[:count]), wanted)
        ]
        while True:
            layout = traced.pullback([*carried, *pattern_of(cotangents[count:results])], wanted).layout
            if (
                widened := [old and (old if new == UNMASKED else MASKED) for old, new in zip(carried, layout)]
            ) == carried:
                break
            carried = widened

        def step(state: Any, inputs: Any) -> Any:
            (later, totals), (carry, x, given) = state, inputs
            edges = [*map(edge_of, [*carry, *x[: self.scanned]]), *self.edges[first_free:]]
            found = traced.vjp([*carry, *x, *saved["constants"]], edges, wanted, [*later, *given[: results - count]])
            earlier = [_sum(*pair) for pair in zip(found[:count], given[results - count :])]
            state = [*map(_padded, earlier, sources, carried)], [*map(_sum, totals, found[first_free:])]
            return state, found[count:first_free]

        start = (
            list(map(_padded, cotangents[:count], sources, carried)),
            [_padded(None, like, kind) for like, kind in zip(sources[first_free:], layout[first_free:])],
        )
        inputs = carries, saved["xs"], cotangents[count:]
        if any(carried) or any(layout):
            body, structure = _backward_body(step, (start, containers.tree_map(lambda x: x[0], inputs)))
            try:
                flat = scan(body, containers.leaves(start), containers.leaves(inputs), self.length, not self.reverse)
            except Failed as failure:
                raise error_behind(failure) from None
            (initial, totals), stacked = containers.unflatten(structure, flat)
            send_all(run, self.edges, [*initial, *stacked, *totals])
        if not run.retain:
            self.saved = None


# cond


def cond(predicate: Tensor, branches: Sequence[Body], operands: Sequence[Tensor]) -> list[Tensor]:
    """The results of the first branch or the second."""
    programs = _joined([each.program for each in branches], len(operands))
    constants = [x for each in branches for x in each.constants]
    options = dict(zip(("if_true", "if_false"), programs))
    results = _run("cond", (predicate, (*operands, *constants)), options, [x.type for x in programs[0].outputs])
    shared = [edge_of(x) if is_recorded(x) else None for x in operands]
    reaching = [
        [
            bool(reach & sum([1 << at for at, edge in enumerate([*shared, *each.free]) if edge]))
            for reach in each.traced.reach
        ]
        for each in branches
    ]
    if any(map(any, reaching)):
        saved = {
            "predicate": save(predicate, None),
            "inputs": [[save(x, None) for x in (*operands, *each.constants)] for each in branches],
        }
        node = _CondNode(results, [*shared, *branches[0].free, *branches[1].free], saved)
        node.branches, node.shared = [each.traced for each in branches], len(shared)
        for at, (y, *is_reached) in enumerate(zip(results, *reaching)):
            y._history = node.output(at, y) if any(is_reached) else None
        announce(node, results[0])
    return results


class _CondNode(Joint):
    __slots__ = ("branches", "shared")
    branches: list[Traced]
    shared: int

    def name(self) -> str:
        return "cond"

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        saved, edges, cotangents = self.saved, self.edges, list(map(cotangent_of, flows))
        middle = len(self.branches[0].sources)
        places = [range(middle), [*range(self.shared), *range(middle, len(edges))]]  # of each branch's sources
        wanted = [[run.wanted(edges[at]) is not None for at in own] for own in places]
        layouts = [
            dict(zip(own, traced.pullback(pattern_of(cotangents), flags).layout))
            for traced, own, flags in zip(self.branches, places, wanted)
        ]
        kinds = [{each.get(at, ABSENT) for each in layouts} for at in range(len(edges))]
        layout = [each.pop() if len(each) == 1 else MASKED for each in kinds]

        def backward(side: int) -> list[Cotangent]:
            own = [edges[at] for at in places[side]]
            found = dict(
                zip(places[side], self.branches[side].vjp(saved["inputs"][side], own, wanted[side], cotangents))
            )
            return [_padded(found.get(at), edge, kind) for at, (edge, kind) in enumerate(zip(edges, layout))]

        if any(layout):
            (first, structure), (second, _) = (_backward_body(functools.partial(backward, at), ()) for at in (0, 1))
            try:
                send_all(run, edges, containers.unflatten(structure, cond(saved["predicate"], (first, second), ())))
            except Failed as failure:
                raise error_behind(failure) from None
        if not run.retain:
            self.saved = None


# while


def while_loop(condition: Body, body: Body, carries: Sequence[Tensor]) -> list[Tensor]:
    """The last carries. They have no history."""
    options = dict(zip(("condition", "body"), _joined([condition.program, body.program], len(carries))))
    operands = tuple(carries), (*condition.constants, *body.constants)
    return _run("while", operands, options, list(map(type_of, carries)))


def called(body: Body, arguments: Sequence[Tensor]) -> list[Tensor]:
    """The results of a body on other arguments, with their histories."""
    inputs = [*arguments, *body.constants]
    results = Runner(body.program)(inputs)
    edges: list[Edge] = [edge_of(x) if source else None for x, source in zip(arguments, body.traced.sources)]
    if enabled.get():
        body.traced.attach(results, inputs, [*edges, *body.free])
    return results
