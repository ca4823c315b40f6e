"""A recorded function as a differentiable op.

Its derivative comes from a copy of the graph that the recording made. A backward pass over that copy is recorded in
turn, which gives the program of the VJP and a graph for the next order. That program computes the forward values
again, so a call saves nothing but its inputs.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from ndtensor._core import devices
from ndtensor._core.autograd import graph
from ndtensor._core.autograd.copies import boundary, copied, map_saved, tracked
from ndtensor._core.autograd.engine import Flow, Pass, ancestry
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, Leaf, edge_of
from ndtensor._core.dispatch.modes import KernelCall
from ndtensor._core.dispatch.op import broadcast_mask
from ndtensor._core.dtypes import bool_
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.tensor import Tensor, wrap
from ndtensor._transforms.record.recorder import Recorder, Unrecordable, check_known, current_recorder, kind_of, type_of
from ndtensor._transforms.record.sites import Site, user_line
from ndtensor.backend._ir import nodes
from ndtensor.backend._ir.builder import new_input, uniform
from ndtensor.backend._ir.executable import Executable, Interpreted, compiled
from ndtensor.backend._ir.interpreter import layout_of
from ndtensor.backend._ir.nodes import Failed, Program, Type
from ndtensor.backend._kernels import KernelClass, KernelSpec
from ndtensor.backend._locks import new_lock

Edge: TypeAlias = graph.Node | None
Cotangent: TypeAlias = tuple[Tensor, Tensor | None] | None
"""A gradient with its mask, or ``None`` where none flows."""

ABSENT, UNMASKED, MASKED = range(3)
"""The layouts of a cotangent. Each is the number of its tensors."""

_RUN = KernelSpec("program", "*inputs, program", KernelClass.FUSED, lambda *_, **__: None, lambda *_, **__: None)


def zeros_of(type: Type) -> Tensor:
    """New zeros that no mode sees."""
    kind = kind_of(type)
    return wrap(kind.backend.create("zeros", kind.place.index, type.shape, dtype=type.dtype), kind)


def copy_of(x: Tensor) -> Tensor:
    """A C-contiguous copy that no mode sees."""
    return wrap(x._kind.backend.copy(x._data), x._kind)


def cotangent_of(flow: Flow | None) -> Cotangent:
    if flow is None:
        return None
    return (flow.value, None if flow.reached is None else broadcast_mask(flow.reached, flow.value.shape))


class Runner:
    """Runs a program that writes to no input, as one kernel."""

    def __init__(self, program: Program, is_reused: bool = True) -> None:
        self.program, self.is_reused = program, is_reused

    @functools.cached_property
    def _compiled(self) -> Executable:
        return compiled(self.program)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs, recorder = self.program.outputs, current_recorder()

        def execute(call: KernelCall) -> tuple[Tensor, ...]:
            if recorder and recorder.blind:
                return tuple([zeros_of(x.type) for x in outputs])
            is_brief = (recorder or not self.is_reused) and not any(
                node.op in ("scan", "while") for node in self.program.walk()
            )
            arrays = [
                x._data if layout_of(x._kind.backend, x._data).is_contiguous else copy_of(x)._data for x in inputs
            ]
            results = (Interpreted(self.program) if is_brief else self._compiled).run(arrays)
            return tuple([wrap(data, kind_of(x.type)) for data, x in zip(results, outputs)])

        kind = devices.cpu().of(bool_)
        return list(KernelCall(_RUN, kind, tuple(inputs), {"program": self.program}, execute).run())


class _Spent(graph.Node):
    """The history of a result whose graph the function itself has been through."""

    __slots__ = ()

    def name(self) -> str:
        return "jit"

    def backward(self, flow: Flow, run: Pass) -> None:
        raise self.freed()


class Pullback(NamedTuple):
    traced: Traced
    runner: Runner
    layout: list[int]  # of each source's cotangent


class Traced:
    """The derivative of some recorded results.

    ``sources`` are the nodes at which the graph begins: ``given``, and then any that are older than the recording.
    ``reach`` has a bit for each source that a result depends on.
    """

    def __init__(self, recorder: Recorder, results: Sequence[Tensor], given: Sequence[Edge]) -> None:
        self.inputs: Sequence[nodes.Node] = ()  # of the program; the caller sets them
        self.outer: list[Edge] = list(given)  # the originals of the sources; the caller takes them away
        self._values: dict[nodes.Node, Tensor] = {}  # examples of the saved values
        self._pullbacks: dict[Any, Pullback] = {}
        self._lock = new_lock()
        roots, places = [edge_of(y) for y in results], {edge: at for at, edge in enumerate(given) if edge}
        inner = _behind(roots, places, recorder.oldest)
        used = [
            *roots,
            *[edge for node in inner if node.order < recorder.oldest and node not in places for edge in node.edges],
        ]
        for edge in used:
            if edge and edge.order > recorder.oldest and places.setdefault(edge, len(self.outer)) == len(self.outer):
                self.outer.append(edge)
        reach, spent = {edge: 1 << at for edge, at in places.items()}, set[Edge]()
        for node in inner:
            if node not in places:
                reach[node] = functools.reduce(int.__or__, [reach.get(edge, 0) for edge in node.edges if edge], 0)
                if node.saved is None or not spent.isdisjoint(node.edges):
                    spent.add(node)
        self.is_spent = [root in spent for root in roots]
        self.reach = [0 if root is None or root in spent else reach[root] for root in roots]
        self.sources = [edge and _boundary(edge) for edge in self.outer]
        copies = {edge: self.sources[at] for edge, at in places.items()}
        for node in _behind([root for root, bits in zip(roots, self.reach) if bits], places, recorder.oldest):
            if node not in copies and reach[node]:
                copies[node] = self._copied(recorder, node, copies)
        self.roots = [copies[root] if root and bits else None for root, bits in zip(roots, self.reach)]
        self.needs = nodes.ancestry(self._values)
        check_known(self.needs)

    def _copied(self, recorder: Recorder, node: graph.Node, copies: dict[graph.Node, Edge]) -> graph.Node:
        if node.runs_user_code or (node.hooks and (node.hooks.functions or node.hooks.retained)):
            raise Unrecordable(
                Site("returns a result whose gradient needs a hook or an autograd.Function", user_line())
            )

        def kept(x: Tensor) -> Tensor:
            if (value := recorder.value(x)) not in self._values:
                self._values[value] = copy_of(x)
            out = wrap(self._values[value]._data, x._kind)
            out._history = copies.get(edge) if (edge := edge_of(x)) else None
            return out

        twin = copied(node, [edge and copies.get(edge) for edge in node.edges], map_saved(kept, node.saved))
        twin.order, twin.hooks = node.order, None
        return twin

    def take_edges(self, start: int = 0) -> list[Edge]:
        """The originals of the sources from ``start`` on. Keeping them would keep their graphs alive."""
        edges, self.outer = self.outer[start:], []
        return edges

    def attach(self, results: Sequence[Tensor], inputs: Sequence[Tensor], edges: Sequence[Edge]) -> None:
        """Give their histories to the results of a call on ``inputs``, whose sources were ``edges``."""
        bits, node = sum([1 << at for at, edge in enumerate(edges) if edge]), None
        for at, y in enumerate(results):
            if self.reach[at] & bits:
                if node is None:
                    node = _Call(results, edges, {"inputs": [save(x, None) for x in inputs]})
                    node.traced = self
                y._history = node.output(at, y)
            elif self.is_spent[at]:
                y._history = spent = _Spent(y, (None,), {})
                spent.saved = None
        if node is not None:
            graph.announce(node, results[0])

    def pullback(self, pattern: Sequence[int], wanted: Sequence[bool]) -> Pullback:
        """The VJP for cotangents that are laid out as ``pattern``, to the sources that are ``wanted``."""
        key = tuple([kind if root else ABSENT for kind, root in zip(pattern, self.roots)]), tuple(wanted), enabled.get()
        with self._lock:
            if key not in self._pullbacks:
                recorder = Recorder(blind=True)
                try:
                    self._pullbacks[key] = recorder.record(self._record_pullback, recorder, *key)
                except Unrecordable as error:
                    raise RuntimeError(
                        f"backward: the gradient of a jitted function cannot be recorded, because it {error}; "
                        "put the gradient inside the jitted function, or leave out jit"
                    ) from None
            return self._pullbacks[key]

    def _record_pullback(
        self, recorder: Recorder, pattern: Sequence[int], wanted: Sequence[bool], create: bool
    ) -> Pullback:
        for value, example in self._values.items():
            recorder.memory.define(example, value)
        inputs, seeds, given = list(self.inputs), [], list(self.sources)

        def placeholder(root: graph.Node, dtype: Any) -> Tensor:
            x = zeros_of(Type(root.shape, dtype, root.kind.place))
            inputs.append(new_input(type_of(x)))
            recorder.memory.define(x, inputs[-1])
            return x

        for root, kind in zip(self.roots, pattern):
            if root and kind:
                g = placeholder(root, root.kind.dtype)
                given.append(edge_of(tracked(g)) if create else None)
                seeds.append((root, g, placeholder(root, bool_) if kind == MASKED else None))
        run = Pass({source for source, is_wanted in zip(self.sources, wanted) if source and is_wanted}, True, create)
        recorder.oldest = max([source.order for source in self.sources if source], default=recorder.oldest) + 1
        run.run(seeds)
        results, layout = list[Tensor](), []
        for source in self.sources:
            found = cotangent_of(run.found.get(source) if source else None) or ()
            parts = [x for x in found if x is not None and not (x.dtype == bool_ and uniform(recorder.value(x)))]
            results += parts
            layout.append(len(parts))
        traced = Traced(recorder, results, given)
        program = recorder.program(inputs, list(map(recorder.value, results)))
        if recorder.sources:
            recorder.refuse("uses a tensor that it has not saved")
        traced.inputs, traced.outer = inputs, []
        return Pullback(traced, Runner(program), layout)

    def vjp(
        self, inputs: Sequence[Tensor], edges: Sequence[Edge], wanted: Sequence[bool], cotangents: Sequence[Cotangent]
    ) -> list[Cotangent]:
        """The cotangent of each source, for a call on ``inputs`` whose sources were ``edges``."""
        traced, runner, layout = self.pullback(pattern_of(cotangents), wanted)
        present = [each for each, root in zip(cotangents, self.roots) if each and root]
        operands = [*inputs, *[x for each in present for x in each if x is not None]]
        try:
            results = runner(operands) if any(layout) else []
        except Failed as failure:
            raise error_behind(failure) from None
        if enabled.get():
            traced.attach(results, operands, [*edges, *[edge_of(g) for g, _ in present]])
        rest = iter(results)
        return [(next(rest), next(rest) if count == MASKED else None) if count else None for count in layout]


def pattern_of(cotangents: Sequence[Cotangent]) -> list[int]:
    return [ABSENT if each is None else UNMASKED if each[1] is None else MASKED for each in cotangents]


def error_behind(failure: Failed) -> BaseException:
    """What to raise for a backward program that has stopped."""
    site = failure.node.site
    return (
        failure.__cause__
        or copy.copy(getattr(site, "error", None))
        or RuntimeError(f"backward: {site} gave another result than it did in the jitted function; leave out jit")
    )


def _behind(roots: Sequence[Edge], sources: Collection[graph.Node], oldest: int) -> list[graph.Node]:
    """The ancestry of ``roots``, which ends at ``sources``."""
    wanted, found = set(roots), []
    for node in reversed(ancestry([root for root in roots if root], oldest)):
        if node in wanted:
            found.append(node)
            wanted.update(() if node in sources else node.edges)
    return found[::-1]


def _boundary(like: graph.Node) -> graph.Node:
    node = boundary(like, () if isinstance(like, Leaf) or not like.edges else (None,))
    node.order = like.order
    return node


def send_all(run: Pass, edges: Sequence[Edge], cotangents: Sequence[Cotangent]) -> None:
    for edge, cotangent in zip(map(run.wanted, edges), cotangents):
        if edge and cotangent:
            run.send(edge, *cotangent, False)


class _Call(Joint):
    __slots__ = ("traced",)
    traced: Traced

    def name(self) -> str:
        return "jit"

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        wanted = [run.wanted(edge) is not None for edge in self.edges]
        send_all(
            run, self.edges, self.traced.vjp(self.saved["inputs"], self.edges, wanted, [*map(cotangent_of, flows)])
        )
        if not run.retain:
            self.saved = None
