"""The tangent of a node, from those of its edges.

No op declares a rule for it. An elementwise VJP is its own transpose, a linear op runs again on the tangent, and any
other VJP is linear in its cotangent, so differentiating it in that gives the JVP.

Beside a tangent travels a mask of the elements that depend on the direction. Outside it the tangent is exactly zero,
whatever the local derivative is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ndtensor._core.autograd.copies import Boundary, boundary, copied, tracked
from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.fast_path import ElementwiseCall
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, Node, Projection, edge_of
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.host import known_everywhere, raise_if
from ndtensor._core.dispatch.joins import Join
from ndtensor._core.dispatch.modes import is_recording
from ndtensor._core.dispatch.op import OPERANDS, SAME_REACH, Call, Rule, broadcast_mask, with_history, zero_unreached
from ndtensor._core.dtypes import bool_
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.regions import READ, WRITE, Region, read, write
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, element_count


class Tangent(NamedTuple):
    value: Tensor
    reached: Tensor | None = None  # broadcasts to the value; None means every element
    is_buffer: bool = False  # the next write may change both in place


Tangents: TypeAlias = Sequence[Tangent | None]
_EVERY = slice(None)


def _filled(like: Node, value: bool, is_mask: bool = False) -> Tensor:
    return create("ones" if value else "zeros", like.kind.place.of(bool_) if is_mask else like.kind, like.shape)


def _mask(t: Tangent) -> Tensor:
    every = create("ones", t.value._kind.place.of(bool_), ()) if t.reached is None else t.reached
    return broadcast_mask(every, t.value.shape)


def _total(shape: tuple[int, ...], parts: Sequence[Tangent]) -> Tangent:
    value, reached, _ = parts[0]
    for more, mask, _ in parts[1:]:
        value = value + more
        if mask is not reached:
            reached = None if mask is None or reached is None else _needed(reached | mask)
    return Tangent(value if value.shape == shape else value.expand(shape), reached)


def _is_diagonal(node: Call, rule: Rule | None, edge: Node) -> bool:
    """A mask passes unchanged only where each element of the result depends on that one of the operand."""
    if rule is None or rule.reach is not SAME_REACH or node.op.uses_reached or len(edge.shape) > len(node.shape):
        return False
    fits = all(own in (1, length) for own, length in zip(edge.shape[::-1], node.shape[::-1]))
    return fits and (node.op.holomorphic or not (node.kind.is_complex or edge.kind.is_complex))


def _elementwise(node: Call, saved: dict[str, Any], tangents: Tangents, batch: tuple[int, ...] = ()) -> Tangent:
    op, kind, create_graph, parts = node.op, node.kind, enabled.get(), []
    if op.derived:
        saved = saved | {name: function(saved) for name, function in op.derived.items()}
    if create_graph and "y" in saved:
        saved = {**saved, "y": with_history(saved["y"], node)}
    for rule, t in zip(op.rules, tangents):
        if rule is None or t is None:
            continue
        value, reached, _ = t
        if value._kind is not kind:
            value, reached = (
                value.to(kind.place.device, kind.dtype),
                None if reached is None else reached.to(kind.place.device),
            )
        if batch and (missing := len(node.shape) + 1 - value.ndim):
            key = (_EVERY, *[None] * missing, ...)
            reached = read(reached, key, False) if reached is not None and reached.ndim == value.ndim else reached
            value = read(value, key, False)
        if type(node) is not ElementwiseCall and value.shape != node.shape:
            value = value.expand(node.shape)
        value = (rule.gradient if create_graph or kind.is_complex else rule.quick)(value, saved)
        if rule.picks is not None:
            picked = rule.picks(saved)
            picked = create("zeros", kind.place.of(bool_), ()) if picked is False else picked
            reached = picked if reached is None else reached & picked
            value = value.where(reached, 0.0)
        elif reached is not None and rule.scales:
            value = zero_unreached(value, reached)
        parts.append(Tangent(value, reached))
    return _total(batch + node.shape, parts)


def _linear(node: Call, saved: dict[str, Any], tangents: Tangents) -> Tangent:
    """With a mask, only a plain sum."""
    options, parts = {name: x for name, x in saved.items() if name not in OPERANDS}, []
    for at, t in enumerate(tangents):
        if t is not None:
            operands = [t.value if other == at else saved[f"x{other + 1}"] for other in range(len(tangents))]
            parts.append(Tangent(node.op(*operands, **options), None if t.reached is None else _mask(t).any(**options)))
    return _total(node.shape, parts)


def _join(node: Call, op: Join, saved: dict[str, Any], tangents: Tangents, batch: tuple[int, ...] = ()) -> Tangent:
    axis, parts = saved["axis"] + len(batch), saved["parts"]

    def joined(pieces: Sequence[Tensor | None], kind: Kind) -> Tensor:
        def zeros(part: int | slice) -> Tensor:
            return create("zeros", kind, ()).expand(batch + node.shape)[(*[_EVERY] * axis, part)]

        return op.join([zeros(part) if x is None else x for x, part in zip(pieces, parts)], axis, parts)

    value = joined([t and t.value for t in tangents], node.kind)
    if all(t and t.reached is None for t in tangents):
        return Tangent(value)
    return Tangent(value, joined([t and _mask(t) for t in tangents], node.kind.place.of(bool_)))


def _selected(node: Call, saved: dict[str, Any], t: Tangent) -> Tangent | None:
    if node.op is READ:
        region = saved["region"]
        if region.splits_elements():
            return None

        def take(x: Tensor) -> Tensor:
            return read(region.open(region.arrange(x)), region.key, region.fancy)

    elif node.op.retrace is not None and (view := node.op.retrace(node)) is not None:

        def take(x: Tensor) -> Tensor:
            return view.take(view.arrange(x) if view.arrange else x)

    else:
        return None
    return Tangent(take(t.value), None if t.reached is None else take(_mask(t)))


def _written(node: Call, region: Region, adds: bool, before: Tangent | None, new: Tangent | None) -> Tangent:
    """It costs only the region, if the last write has left a buffer."""
    if before is None:
        before = Tangent(_filled(node, False), _filled(node, False, is_mask=True))
    elif not before.is_buffer:
        before = Tangent(before.value.clone(), None if before.reached is None else _mask(before).clone())
    buffer, mask = region.arrange(before.value), before.reached
    if new is not None or not adds:
        write(region.open(buffer), region.key, region.fancy, 0.0 if new is None else new.value, accumulate=adds)
    if region.splits_elements():
        return Tangent(buffer, None, True)
    if mask is None and not adds and (new is None or new.reached is not None):
        mask = _filled(node, True, is_mask=True)
    if mask is not None and (new is not None or not adds):
        mask, flags = region.arrange(mask), new is not None and (new.reached is None or _mask(new))
        write(region.open(mask), region.key, region.fancy, flags, accumulate=adds and flags is not True)
    return Tangent(buffer, mask, True)


def transpose(roots: Sequence[Node | None], sources: Mapping[Node, Tangent], checked: Node | None = None) -> Tangents:
    """The tangents of ``roots``, from the VJP of their VJP. ``checked`` is a node whose VJP may not be linear."""
    cotangents = {at: tracked(_filled(root, True)) for at, root in enumerate(roots) if root}
    first = Pass(sources, True, True)
    first.stops = True
    first.run([(root, cotangents[at], None) for at, root in enumerate(roots) if root])
    seeds = []
    for source, flow in first.found.items():
        (value, reached, _), edge = sources[source], edge_of(flow.value)
        if flow.reached is not None:  # the elements that the op has not picked
            reached = flow.reached if reached is None else reached & flow.reached
            value = value.where(reached, 0.0)
        seeds += [(edge, value, reached)] if edge else []
    targets: dict[int, Any] = {at: edge_of(g) for at, g in cotangents.items()}
    second = Pass(set(targets.values()), True, enabled.get())
    second.run(seeds)
    flows = [second.found.get(targets[at]) if root else None for at, root in enumerate(roots)]
    if checked is not None:
        _check_linear(checked.name(), list(filter(None, roots)), first.found)
    return [Tangent(flow.value, _needed(flow.reached)) if flow else None for flow in flows]


def _transposed(node: Node, outputs: Sequence[Node], tangents: Tangents) -> Tangents:
    """On a copy of the node, so that the passes meet nothing else."""
    edges = [boundary(edge, (edge,)) if edge and t else edge for edge, t in zip(node.edges, tangents)]
    twin, sources = copied(node, edges, node.saved), {edge: t for edge, t in zip(edges, tangents) if edge and t}
    roots = [twin if each is node else copied(each, (twin,), each.saved) for each in outputs]
    return transpose(roots, sources, node if node.runs_user_code else None)


def _needed(mask: Tensor | None) -> Tensor | None:
    return None if mask is None or (not is_recording() and known_everywhere(lambda x: x, mask)) else mask


def _check_linear(name: str, roots: Sequence[Node], whole: Mapping[Node, Flow]) -> None:
    """``whole`` is the VJP for cotangents of one."""
    halved = Pass(whole, True, False)
    halved.stops = True
    halved.run([(root, _filled(root, True) / 2, None) for root in roots])
    message = f"jvp: the backward of {name} is not linear, so it cannot be transposed; give it a jvp method"
    for source, flow in halved.found.items():
        if element_count(full := whole[source].value.detach()):
            raise_if((2 * flow.value - full).abs() > 0.02 * full.abs().max(), NotImplementedError, message)


def _of_call(node: Call, saved: dict[str, Any], tangents: Tangents) -> Tangent | None:
    """``None`` if the VJP must be transposed."""
    op = node.op
    if isinstance(op, Join):
        return _join(node, op, saved, tangents)
    if op is WRITE:
        return _written(node, saved["region"], saved["accumulate"], *tangents)
    if len(tangents) == 1 and tangents[0] and (found := _selected(node, saved, tangents[0])):
        return found
    used = [(rule, edge, t) for rule, edge, t in zip(op.rules, node.edges, tangents) if edge and t]
    if used and all(_is_diagonal(node, rule, edge) for rule, edge, _ in used):
        return _elementwise(node, saved, tangents)
    if op.is_linear and (op.kernel == "sum" or all(t.reached is None for _, _, t in used)):
        return _linear(node, saved, tangents)
    return None


def is_write(node: Node) -> bool:
    return isinstance(node, Call) and node.op is WRITE


def pushed(node: Node, outputs: Sequence[Node], tangents: Tangents) -> list[Tangent | None]:
    """The tangents of ``outputs``, which are the node itself or the projections of a joint."""
    if node.hooks is not None and node.hooks.before is not None:
        node.hooks.before()
    if node.saved is None:
        raise node.freed()
    found: Tangents | None = None
    if not any(each.hooks and each.hooks.functions for each in outputs):
        if isinstance(node, Boundary):
            found = [tangents[0] and Tangent(*tangents[0][:2])]
        elif isinstance(node, Call):
            found = [t] if (t := _of_call(node, node.saved, tangents)) else None
        elif isinstance(node, Joint):
            own = node.forward_all([t and t[:2] for t in tangents], list(map(index_of, outputs)))
            found = None if own is None else [Tangent(*pair) if pair else None for pair in own]
    if found is None:
        found = _transposed(node, outputs, tangents)
    return [t and kept(t) for t in found]


def pushed_together(node: Node, tangents: Tangents, size: int) -> Tangent | None:
    """``pushed`` for tangents whose first axis is a batch, if the node is of a kind that needs no ``vmap`` for that."""
    if not isinstance(node, Call) or (saved := node.saved) is None or node.hooks:
        return None
    if type(node) is ElementwiseCall:
        for rule, t in zip(node.op.rules, tangents):
            if t and (rule is None or rule.reach is not SAME_REACH or t.value._kind.is_complex or node.kind.is_complex):
                return None
        return kept(_elementwise(node, saved, tangents, (size,)))
    if isinstance(node.op, Join):
        return _join(node, node.op, saved, tangents, (size,))
    if node.op is READ and (t := tangents[0]):
        if not (region := saved["region"]).fancy and region.view is None:
            key = (_EVERY, *region.key)
            return kept(Tangent(read(t.value, key, False), None if t.reached is None else read(_mask(t), key, False)))
    return None


def index_of(projection: Node) -> int:
    assert isinstance(projection, Projection) and projection.saved is not None
    index: int = projection.saved["index"]
    return index


def kept(t: Tangent) -> Tangent:
    """Safe from writes to a buffer, which it may be a view of."""
    value, reached, is_buffer = t
    if is_buffer:
        storage_of(value)
        return t
    if value._storage is None and reached is None:
        return t
    return Tangent(save(value, edge_of(value)), None if reached is None else save(reached, None))
