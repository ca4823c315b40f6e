"""Puts the results of a replay into the graph.

One result may depend on another, whose hooks and gradient must then see that. So the results come in stages, each
with a node of its own, whose edges go to the inputs and to the earlier stages.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ndtensor._core.autograd import graph
from ndtensor._core.autograd.engine import ancestry
from ndtensor._core.autograd.graph import Leaf, edge_of
from ndtensor._core.convert import leaf_of
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.recorder import CallRecorder
from ndtensor._transforms.record.traced import Traced
from ndtensor._transforms.replay.start import Start, refuse

_MOST_STAGES = 8  # each computes the forward values again


class Stage(NamedTuple):
    traced: Traced
    sources: list[int]  # the places of tensors
    results: list[int]


def _depths(roots: set[graph.Node], oldest: int) -> dict[graph.Node, int]:
    """For each root, the longest chain of other roots that lies behind it. A graph that is spent leads nowhere."""
    depths: dict[graph.Node | None, int] = {}
    for node in ancestry(roots, oldest):
        is_live = node.order < oldest and node.saved is not None
        depths[node] = max([depths.get(edge, 0) + (edge in roots) for edge in node.edges], default=0) * is_live
    return {root: depths[root] for root in roots}


def stages_of(start: Start, recorder: CallRecorder) -> list[Stage]:
    owners = {edge: at for at, x in enumerate(start.tensors) if (edge := edge_of(x))}
    results = [(x, edge) for x in start.made if (edge := edge_of(x)) and not isinstance(edge, Leaf)]
    has_leaves = any(isinstance(edge_of(x), Leaf) for x in start.made)
    depths, stages = _depths({edge for _, edge in results if edge not in owners}, recorder.oldest), []
    if max(depths.values(), default=0) >= _MOST_STAGES:
        refuse("returns many results that require grad and depend on each other (stack them)")
    for depth in sorted({depths.get(edge, 0) for _, edge in results}):
        own = [(x, edge) for x, edge in results if depths.get(edge, 0) == depth]
        traced = Traced(recorder, [x for x, _ in own], [*owners])
        if traced.take_edges(len(owners)):
            refuse("returns a result whose gradient goes to a tensor that its variables do not lead to")
        if has_leaves and not all(traced.is_spent):
            refuse("returns both a new leaf and a result that requires grad (detach one of them)")
        traced.is_spent = [not reach for reach in traced.reach]
        stages.append(Stage(traced, list(owners.values()), [start.place_of(x) for x, _ in own]))
        owners = {edge: start.place_of(x) for (x, edge), reach in zip(own, traced.reach) if reach} | owners
    return stages


def attach(stages: Sequence[Stage], tensors: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    """``inputs`` are the program's, as they were before it ran."""
    for traced, sources, results in stages:
        edges = [edge_of(tensors[at]) or leaf_of(tensors[at]) for at in sources]
        traced.attach([tensors[at] for at in results], inputs, edges)
