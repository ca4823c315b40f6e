"""The op declaration: a kernel's name with its derivative rules, and the node that records a call.

A rule is a VJP: a function of the result's cotangent ``g`` and of whatever else it names. The names say what is saved:

- ``x``, or ``x1`` to ``x4``: the operands;
- ``y``: the result (a tuple, like the cotangent, when there are several);
- ``x_shape``: the shape of the first operand;
- ``reached``: the gradient mask that came with the cotangent, or ``None``;
- any keyword that the op was called with, any residual of a ``Composite``, and any ``derived`` value.

A rule must not branch on the values of a tensor. It may branch on shapes, dtypes and Python scalars.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, Node, announce, edge_of, next_order, observers
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.apply import KERNEL_ERRORS, apply, create, plain_view
from ndtensor._core.dispatch.deferred import Deferred, keep
from ndtensor._core.dispatch.modes import active, current, scope
from ndtensor._core.dtypes import bool_
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.storage import alias
from ndtensor._core.tensor import Tensor, new, wrap, wrap_result

if TYPE_CHECKING:
    from ndtensor._core.autograd.engine import Flow, Pass

RuleFunction: TypeAlias = Callable[..., Any]
_RESULT, _SHAPE = -1, -2
OPERANDS = {"x": 0, "x1": 0, "x2": 1, "x3": 2, "x4": 3, "y": _RESULT, "x_shape": _SHAPE}
ALL_AXES = [tuple(range(ndim)) for ndim in range(65)]


def unchanged(g: Any) -> Any:
    """The VJP of an op that passes its cotangent on, and the reach of an elementwise op."""
    return g


def parameters(function: RuleFunction | None, skip: int = 1) -> tuple[str, ...]:
    return () if function is None else function.__code__.co_varnames[skip : function.__code__.co_argcount]


def _bind(function: RuleFunction) -> Callable[[Any, dict[str, Any]], Any]:
    names = parameters(function)
    if not names:
        return lambda g, saved: function(g)
    if len(names) == 1:
        return lambda g, saved: function(g, saved[names[0]])
    pick = operator.itemgetter(*names)
    return lambda g, saved: function(g, *pick(saved))


def _of_saved(function: RuleFunction) -> Callable[[dict[str, Any]], Any]:
    names = parameters(function, 0)
    return lambda saved: function(*[saved[name] for name in names])


SAME_REACH = _bind(unchanged)


class Rule:
    """The derivative with respect to one operand.

    ``gradient`` maps the result's cotangent to the operand's; the engine undoes broadcasting and promotion.
    ``reach`` maps the result's mask to one that broadcasts to that cotangent; without it the mask is dropped.
    ``picks``, for a selecting op, gives the elements of the operand that the result took, or ``False`` for none.
    A rule that ``cancels`` leaves zeros outside its mask by itself, so the engine need not clear them.
    ``quick`` is a cheaper form of ``gradient`` for real numbers, in a backward pass that is not itself recorded.
    """

    __slots__ = ("cancels", "function", "gradient", "names", "picks", "quick", "reach", "scales")

    def __init__(
        self,
        gradient: RuleFunction,
        *,
        reach: RuleFunction | None = None,
        picks: RuleFunction | None = None,
        cancels: bool = False,
        quick: RuleFunction | None = None,
    ) -> None:
        self.function, self.cancels = quick or gradient, cancels
        self.gradient, self.quick = _bind(gradient), _bind(self.function)
        self.reach = SAME_REACH if reach is unchanged else reach and _bind(reach)
        self.picks = picks and _of_saved(picks)
        self.names = {*parameters(gradient), *parameters(quick), *parameters(reach), *parameters(picks, 0)}
        self.scales = not self.names.isdisjoint({"x", "x1", "x2", "x3", "x4", "y"})  # otherwise a zero stays a zero


def moves(gradient: RuleFunction) -> Rule:
    """The rule of an op that only moves and adds elements. The same function then moves the mask."""
    return Rule(gradient, reach=gradient)


@functools.cache
def _saves(needs: tuple[frozenset[str], ...]) -> list[tuple[tuple[str, int], ...]]:
    """What to save, and from where, for each choice of the operands that require grad, read as a binary number."""
    return [
        tuple([(name, OPERANDS[name]) for name in frozenset[str]().union(*itertools.compress(needs, wanted))])
        for wanted in itertools.product((False, True), repeat=len(needs))
    ]


class BufferView(NamedTuple):
    """How to take an op's view of the cotangent buffer of its operand, so as to add into it in place."""

    take: Callable[[Tensor], Tensor]
    arrange: Callable[[Tensor], Tensor] | None = None  # if the buffer needs a certain layout first


Retrace: TypeAlias = Callable[["Call"], BufferView | None]


class Op:
    """A kernel and one rule for each operand. With no rules, the result never requires grad.

    An operand whose rule is ``None`` raises at backward if it needs a gradient.
    ``holomorphic`` rules are written as for real numbers, and the conjugates are added for complex ones.
    ``derived`` names functions of the saved values, which backward computes once for all the rules.
    An op that ``is_linear`` in each operand is its own JVP, which is quicker than to transpose the rules.

    An op that works on parts of the cotangent buffer has one ``vjp(node, flow, run)`` in place of rules.
    A view op may say how to ``retrace`` it on such a buffer.
    """

    __slots__ = (
        "derived", "holds", "holomorphic", "is_linear", "kernel", "name", "node_type", "retrace", "rules", "saves",
        "uses_reached",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        *rules: Rule | None,
        kernel: str | None = None,
        holomorphic: bool = False,
        derived: dict[str, RuleFunction] | None = None,
        vjp: Callable[[Call, Flow, Pass], None] | None = None,
        retrace: Retrace | None = None,
        is_linear: bool = False,
    ) -> None:
        self.is_linear = is_linear
        self.name = name
        self.kernel = kernel or name
        self.rules = rules
        self.holomorphic = holomorphic
        self.retrace = retrace
        self.derived = derived and {key: _of_saved(function) for key, function in derived.items()}
        always = {source for function in (derived or {}).values() for source in parameters(function, 0)}
        self.holds = bool(always) or any(rule.scales for rule in rules if rule)
        needs = [always.union(rule.names if rule else ()).intersection(OPERANDS) for rule in rules]
        self.saves = _saves(tuple(map(frozenset, needs)))
        self.uses_reached = any("reached" in rule.names for rule in rules if rule)
        self.node_type: Callable[[], Call] = Call
        if vjp is not None:  # as a method, it costs the engine no further call
            self.node_type = type(Call.__name__, (Call,), {"__slots__": (), "backward": vjp})

    def explain(self, error: Exception, operands: Sequence[Any]) -> Exception:
        return explained(self.name, error, operands)

    def __call__(self, *operands: Tensor, **options: Any) -> Tensor:
        """Run the kernel on checked operands that are on one device, and record it."""
        return self.run(operands, options)

    def dispatch(self, kind: Kind, operands: Sequence[Any], options: dict[str, Any]) -> Tensor:
        """The general form of a call: ``apply``, then a node if one is needed. ``options`` is kept.

        The other ways to call an op are fast paths, which come here when a mode is active.
        """
        try:
            out: Tensor = apply(self.kernel, kind, operands, options)
        except KERNEL_ERRORS as error:
            raise self.explain(error, operands) from None
        if self.rules and out._kind.floating and enabled.get():
            out._history = self.record(operands, options, out)
        return out

    def run(self, operands: Sequence[Tensor], options: dict[str, Any]) -> Tensor:
        """``dispatch`` for operands that are all tensors, bound for the first. ``options`` must hold no tensor."""
        x = operands[0]
        kind = x._kind
        if active:
            return self.dispatch(kind, operands, options)
        out, is_alone = new(Tensor), len(operands) == 1
        try:
            if is_alone:
                data = kind.kernels[self.kernel](x._data, **options)
            else:
                data = kind.kernels[self.kernel](*[x._data for x in operands], **options)
        except KERNEL_ERRORS as error:
            raise self.explain(error, operands) from None
        if data.dtype is not kind.dtype:
            kind = kind.place.of(data.dtype)
        out._data = data
        out._kind = kind
        out._storage = out._history = None
        if is_alone and isinstance(edge := x._history, Node):
            if self.rules and kind.floating and enabled.get():
                out._history = self.node(operands, (edge,), 1, options, out)
            return out
        for x in operands:
            if x._history is not None:
                if self.rules and kind.floating and enabled.get():
                    out._history = self.record(operands, options, out)
                break
        return out

    def over_all_axes(self, x: Tensor) -> Tensor:
        """``run`` for a reduction of every axis that keeps the dtype."""
        if active or x._history is not None:
            return self.run((x,), {"axis": ALL_AXES[x.ndim], "keepdims": False})
        out, data = new(Tensor), x._data
        out._data = x._kind.kernels[self.kernel](data, axis=ALL_AXES[data.ndim], keepdims=False)
        out._kind, out._storage, out._history = x._kind, None, None
        return out

    def select(self, kind: Kind, condition: Tensor, x1: Any, x2: Any) -> Tensor:
        """``dispatch`` for ``where``, whose branches are tensors of ``kind`` or Python scalars."""
        operands = condition, x1, x2
        if active:
            return self.dispatch(kind, operands, {})
        a, first = (x1._data, x1._history) if isinstance(x1, Tensor) else (x1, None)
        b, second = (x2._data, x2._history) if isinstance(x2, Tensor) else (x2, None)
        try:
            out = wrap(kind.kernels[self.kernel](condition._data, a, b), kind)
        except KERNEL_ERRORS as error:
            raise self.explain(error, operands) from None
        if (first is not None or second is not None) and kind.floating and enabled.get():
            out._history = self.record(operands, {}, out)
        return out

    def compute(self, operands: Sequence[Tensor], options: dict[str, Any]) -> Any:
        """The kernel's result or tuple of results, unrecorded."""
        kind = operands[0]._kind
        try:
            if active:
                return apply(self.kernel, kind, operands, options)
            keywords = {name: x._data if isinstance(x, Tensor) else x for name, x in options.items()}
            found = kind.kernels[self.kernel](*[x._data for x in operands], **keywords)
        except KERNEL_ERRORS as error:
            raise self.explain(error, operands) from None
        return tuple([wrap_result(x, kind) for x in found]) if isinstance(found, tuple) else wrap_result(found, kind)

    def several(self, x: Tensor, **options: Any) -> tuple[Tensor, ...]:
        """Run and record a kernel that has several results."""
        results: tuple[Tensor, ...] = self.compute((x,), options)
        edge = edge_of(x) if self.rules and enabled.get() else None
        if edge is not None:
            saved = {**options, "x": save(x, edge)} if ("x", 0) in self.saves[1] else options
            saved["y"] = tuple(save(out, None) for out in results)
            node = _JointCall(results, (edge,), saved)
            node.op = self
            for index, out in enumerate(results):
                out._history = node.output(index, out)
            announce(node, results[0])
        return results

    def record(self, operands: Sequence[Any], saved: dict[str, Any], out: Tensor) -> Node | None:
        """The node for ``out``, if an operand requires grad. ``saved`` holds the options, and is kept."""
        edges, tracked = [], 0
        for x in operands:
            edge = x._history if isinstance(x, Tensor) else None
            if edge is not None and not isinstance(edge, Node):
                edge = edge_of(x)
            edges.append(edge)
            tracked += tracked + (edge is not None)
        if tracked and type(out) is Deferred and (fusion := scope.get()):
            return fusion.node(self, operands, edges, saved, out)
        return self.node(operands, edges, tracked, saved, out) if tracked else None

    def node(
        self, operands: Sequence[Any], edges: Sequence[Node | None], tracked: int, saved: dict[str, Any], out: Tensor
    ) -> Node:
        """``tracked`` has a binary digit for each rule, which is 1 if its operand has an edge."""
        for name, at in self.saves[tracked]:
            if at >= 0:
                x = operands[at]
                saved[name] = save(x, edges[at]) if isinstance(x, Tensor) else x
            elif at == _RESULT:
                saved[name] = save(out, None)  # with its history, it would point back at its own node
            else:
                saved[name] = operands[0]._data.shape
        node = self.node_type()
        node.op = self
        node.edges = edges
        node.hooks = None
        node.kind = out._kind
        node.order = next_order()
        node.saved = saved
        node.shape = out._data.shape
        if observers.get():
            announce(node, out)
        return node


def explained(name: str, error: Exception, operands: Sequence[Any]) -> Exception:
    """A kernel's error, with the op's name and operands. One with notes is another op's, from a lazy tensor."""
    if hasattr(error, "__notes__"):
        return error
    parts = [f"{x.dtype} {x.shape}" if isinstance(x, Tensor) else repr(x) for x in operands]
    message = f"{name}: {str(error).strip()} (given {' and '.join(parts)})"
    try:
        return type(error)(message)
    except TypeError:
        return next(kind for kind in KERNEL_ERRORS if isinstance(error, kind))(message)


def with_history(kept: Tensor, node: Node | None) -> Tensor:
    out = keep(kept, None) if type(kept) is Deferred else alias(kept)
    out._history = node
    return out


def broadcast_mask(mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    return mask if mask.shape == shape else plain_view("broadcast_to", mask, shape)


def zero_unreached(gradient: Tensor, reached: Tensor) -> Tensor:
    """Clear the NaN that zero times an infinite derivative left outside the mask."""
    if enabled.get() or type(gradient) is Deferred:  # the next derivative may be infinite where this one is finite
        return gradient.where(reached, 0.0)
    kind = gradient._kind
    if active and current():
        data = apply("zero_unreached", kind, (gradient, reached))._data
    else:
        data = kind.kernels["zero_unreached"](gradient._data, reached._data)
    return gradient if data is gradient._data else wrap(data, kind)


class Call(Node):
    """The node of a declared op."""

    __slots__ = ("op",)
    __init__ = object.__init__  # `Op.node` fills it in, which is faster
    op: Op

    def name(self) -> str:
        return self.op.name

    def backward(self, flow: Flow, run: Pass) -> None:
        op, saved, g, reached = self.op, self.saved, flow.value, flow.reached
        if saved is None:
            raise self.freed()
        if op.holds and not run.retain:
            self.saved = None
        if op.derived:
            saved = saved | {name: function(saved) for name, function in op.derived.items()}
        if run.create and "y" in saved:
            saved = {**saved, "y": with_history(saved["y"], self)}
        if op.uses_reached:
            saved = {**saved, "reached": reached if reached is None else broadcast_mask(reached, self.shape)}
        conjugate = op.holomorphic and self.kind.is_complex
        if conjugate:
            g = g.conj()
        needed = run.needed
        for edge, rule in zip(self.edges, op.rules):
            if edge is None or (needed is not None and edge not in needed):
                continue
            if rule is None:
                raise NotImplementedError(
                    f"backward: {op.name} has no derivative with respect to one of its operands; "
                    "detach() that operand, or give the rule in an autograd.Function"
                )
            part = rule.gradient(g, saved) if conjugate or run.create else rule.quick(g, saved)
            if conjugate:
                part = part.conj()
            mask = None
            if reached is not None or rule.picks is not None:
                part, mask = self._mask(rule, saved, part, reached, edge)
            run.send(edge, part, mask, part._storage is None and part is not g)

    def _mask(
        self, rule: Rule, saved: dict[str, Any], part: Tensor, reached: Tensor | None, edge: Node
    ) -> tuple[Tensor, Tensor | None]:
        """The operand's cotangent, with zeros outside its mask, and that mask. A leaf needs no mask."""
        mask, clears = None, rule.scales and (not rule.cancels or enabled.get())
        if reached is not None and rule.reach is not None and (clears or edge.edges):
            mask = reached if rule.reach is SAME_REACH else rule.reach(broadcast_mask(reached, self.shape), saved)
            mask = mask if mask._kind.dtype is bool_ else mask.to(bool_)
        if rule.picks is not None and (edge.edges or not rule.cancels):
            picked = rule.picks(saved)
            picked = create("zeros", part._kind.place.of(bool_), ()) if picked is False else picked
            mask = picked if mask is None else mask & picked
            return part if rule.cancels else part.where(mask, 0.0), mask
        return (zero_unreached(part, mask) if clears and mask is not None else part), mask


class _JointCall(Joint):
    __slots__ = ("op",)
    op: Op

    def name(self) -> str:
        return self.op.name

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        """The rule gets zeros and an all-false mask for a result that was not used."""
        (edge,), (rule,) = self.edges, self.op.rules
        assert edge and rule and rule.reach
        if self.saved is None:
            raise self.freed()
        results = self.saved["y"]
        if run.create:
            results = tuple(with_history(y, self.output(index, y)) for index, y in enumerate(results))
        gradients, masks = [], []
        for flow, y in zip(flows, results):
            gradients.append(y.new_zeros(y.shape) if flow is None else flow.value)
            reached = None if flow is None else flow.reached
            masks.append(
                (y.new_full((), flow is not None, dtype=bool_) if reached is None else reached).expand(y.shape)
            )
        saved = {**self.saved, "y": results, "reached": masks}
        part, mask = rule.gradient(gradients, saved), None
        if all(flow is None or flow.reached is not None for flow in flows):
            mask = rule.reach(masks, saved)
            part = zero_unreached(part, mask)
        run.send(edge, part, mask, False)
        if not run.retain:
            self.saved = None
