"""Jacobians from a recorded graph: batches of rows by backward passes, or of columns by forward ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core.autograd.copies import saved_tensors
from ndtensor._core.autograd.grad_mode import set_grad_enabled
from ndtensor._core.autograd.graph import ArbitraryChoice, Joint, Node
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.modes import Unbatchable, is_recording
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.shape.manipulation import concat, stack
from ndtensor._transforms.forward.rules import Tangent
from ndtensor._transforms.forward.sweep import Sweep
from ndtensor._transforms.vmap import vmap
from ndtensor.autograd._trace import Trace

_MOST_ELEMENTS = 1 << 22
"""In all the tangents or cotangents of a chunk that are alive at once."""

_FEWEST_BATCHED = 4
_Seeds = dict[int, tuple[Tensor, Tensor]]
"""For some of the spaces, a basis vector and its mask."""

_Linear = Callable[[_Seeds], list[Tensor]]


def _peak(sweep: Sweep, sources: Sequence[Node]) -> int:
    """The most elements that one direction keeps alive."""
    alive = {node: math.prod(node.shape) for node in sources}
    peak = total = sum(alive.values())
    for node in sweep.nodes:
        alive |= (new := {each: math.prod(each.shape) for each in sweep.outputs[node]})
        total += sum(new.values())
        steps = sum(map(element_count, saved_tensors(node.saved))) if isinstance(node, Joint) else 0
        peak = max(peak, total + steps)
        total -= sum([alive.pop(edge, 0) for edge in node.edges if edge and sweep.last_users[edge] is node])
    return max(peak, 1)


def _basis(spaces: Sequence[Node], units: Sequence[complex], starts: Sequence[int], rows: Any) -> _Seeds:
    """``rows`` numbers one vector, or several, among those of all the spaces."""
    seeds = {}
    for at, (space, unit, start, stop) in enumerate(zip(spaces, units, starts, starts[1:])):
        if np.any((start <= rows) & (rows < stop)):
            is_set = np.equal.outer(rows, np.arange(start, stop)).reshape(np.shape(rows) + space.shape)
            mask = asarray(is_set, device=space.kind.place.device, copy=True)
            seeds[at] = mask.to(space.kind.dtype) if unit == 1 else mask.to(space.kind.dtype) * unit, mask
    return seeds


def _images(
    linear: _Linear, batched: _Linear, spaces: Sequence[Node], units: Sequence[complex], chunk_size: int
) -> list[list[Tensor]]:
    """For each result of a linear map and each space, the images of the basis, stacked."""
    starts = [0, *itertools.accumulate([math.prod(space.shape) for space in spaces])]
    chunks, done = [], 0
    while done < starts[-1] and chunk_size > 1:
        rows = np.arange(done, min(done + chunk_size, starts[-1]))
        try:
            chunks.append(batched(_basis(spaces, units, starts, rows)))
        except Unbatchable:  # a rule of the user's
            break
        done += len(rows)
    singles = [linear(_basis(spaces, units, starts, row)) for row in range(done, starts[-1])]
    chunks += [list(map(stack, zip(*singles)))] if singles else []
    chunks = chunks or [[y[None][:0] for y in linear({})]]
    wholes = [parts[0] if len(parts) == 1 else concat(parts) for parts in zip(*chunks)]
    return [[whole[start:stop] for start, stop in itertools.pairwise(starts)] for whole in wholes]


def _reverse(trace: Trace, keep_graph: bool, chunk_size: int) -> list[list[Tensor]]:
    used = {at: edge for at, edge in enumerate(trace.edges) if edge}
    edges = list(used.values())

    def rows(seeds: _Seeds) -> list[Tensor]:
        return trace.backward([(edges[at], *pair) for at, pair in seeds.items()], True, keep_graph)

    found = dict(zip(used, zip(*_images(rows, vmap(rows), edges, [1] * len(edges), chunk_size))))
    return [
        [
            found[at][number].reshape(y.shape + x.shape) if at in found else create("zeros", x.kind, y.shape + x.shape)
            for number, x in enumerate(trace.targets)
        ]
        for at, y in enumerate(trace.outputs)
    ]


def _forward(trace: Trace, sweep: Sweep, keep_graph: bool, chunk_size: int) -> list[list[Tensor]]:
    """A complex argument has two directions for each element."""
    targets = trace.targets
    spaces = [*targets, *[x for x in targets if x.kind.is_complex]]

    def columns(seeds: _Seeds, batch: tuple[int, ...] = ()) -> list[Tensor]:
        pairs: dict[Node, tuple[Tensor, Tensor]] = {}
        for at, (value, mask) in seeds.items():
            other = pairs.get(spaces[at])
            pairs[spaces[at]] = (value + other[0], mask | other[1]) if other else (value, mask)
        tangents = {node: Tangent(*pair) for node, pair in pairs.items()}
        found = sweep.run_together(tangents, *batch) if batch else sweep.run(tangents, keep_graph)
        return [t.value if t else y.new_zeros(batch + y.shape) for t, y in zip(found, trace.outputs)]

    def together(seeds: _Seeds) -> list[Tensor]:
        return columns(seeds, next(iter(seeds.values()))[0].shape[:1])

    batched = vmap(columns) if keep_graph else together
    units, blocks = [*[1] * len(targets), *[1j] * (len(spaces) - len(targets))], []
    for y, images in zip(trace.outputs, _images(columns, batched, spaces, units, chunk_size)):
        imaginary, row = iter(images[len(targets) :]), []
        for x, image in zip(targets, images):
            image = (image + 1j * next(imaginary) if x.kind.is_complex else image).movedim(0, -1)
            row.append(image.to(x.kind.place.device, x.kind.dtype).clone().reshape(y.shape + x.shape))
        blocks.append(row)
    return blocks


def jacobian_blocks(trace: Trace, mode: str, chunk_size: int | None, forward_on_ties: bool) -> list[list[Tensor]]:
    """For each result and each argument."""
    if any(y.is_complex() for y in trace.outputs):
        raise TypeError(f"{trace.name}: the function must return real tensors; stack the real and imaginary parts")
    sweep, keep_graph = Sweep(trace.targets, trace.edges), trace.keeps_graph()
    columns = sum([math.prod(x.shape) * (1 + x.kind.is_complex) for x in trace.targets])
    rows = sum(map(element_count, trace.outputs))
    nodes = [*trace.targets, *[each for outputs in sweep.outputs.values() for each in outputs]]
    has_hooks = any(node.hooks and node.hooks.functions for node in nodes)  # they expect one gradient at a time
    # A user's `backward` may be nonlinear, or keep its argument, unless the class has been written for transforms.
    functions = [getattr(node, "function", None) for node in sweep.nodes if node.runs_user_code]
    lacks_jvp = not all(hasattr(each, "jvp") for each in functions)
    is_wary = not all(hasattr(each, "jvp") or hasattr(each, "vmap") for each in functions)

    def chunk_for(count: int) -> int:
        if has_hooks or (chunk_size is None and (is_wary or (count < _FEWEST_BATCHED and not is_recording()))):
            return 1
        return chunk_size or max(_MOST_ELEMENTS // _peak(sweep, trace.targets), 1)

    prefers_forward = columns < rows + forward_on_ties and not (has_hooks or lacks_jvp)
    attempts: list[Callable[[], list[list[Tensor]]]] = [
        lambda: _forward(trace, sweep, keep_graph, chunk_for(columns)),
        lambda: _reverse(trace, keep_graph, chunk_for(rows)),
    ]
    first, second = attempts if mode == "forward" or (mode == "auto" and prefers_forward) else attempts[::-1]
    with set_grad_enabled(keep_graph):
        try:
            return first()
        except NotImplementedError as error:
            is_forward = first is attempts[0]
            if not (
                is_forward if isinstance(error, ArbitraryChoice) else mode == "auto" and (is_forward or not lacks_jvp)
            ):
                raise
        return second()
