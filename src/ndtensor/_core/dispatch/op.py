"""The op declaration: a kernel's name with its derivative rules, and the node that records a call.

A rule is a function of the incoming gradient and of whatever else it names. The names say what is saved:

- ``x``, or ``x1``, ``x2``, ``x3``: the operands;
- ``y``: the result (a tuple, like the gradient, when there are several);
- ``x_shape``: the shape of the first operand;
- ``reached``: the mask that came with the gradient, or ``None``;
- any keyword that the op was called with.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, Node, Recipe, announce, edge_of, next_order, observers
from ndtensor._core.dispatch.deferred import Deferred, keep, open_scopes, scope
from ndtensor._core.dtypes import bool_
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.storage import alias, storage_of
from ndtensor._core.tensor import Tensor, blank, new, wrap, wrap_result

RuleFunction: TypeAlias = Callable[..., Any]
_RESULT, _SHAPE = -1, -2
_SOURCES = {"x": 0, "x1": 0, "x2": 1, "x3": 2, "y": _RESULT, "x_shape": _SHAPE}
KERNEL_ERRORS = (ValueError, IndexError, TypeError, OverflowError)


def unchanged(g: Any) -> Any:
    """The rule of an op that passes its gradient on, and the reach of an elementwise op."""
    return g


def _names(formula: RuleFunction | None, skip: int = 1) -> tuple[str, ...]:
    return () if formula is None else formula.__code__.co_varnames[skip : formula.__code__.co_argcount]


def _bind(formula: RuleFunction) -> Callable[[Any, dict[str, Any]], Any]:
    names = _names(formula)
    if not names:
        return lambda g, saved: formula(g)
    if len(names) == 1:
        return lambda g, saved: formula(g, saved[names[0]])
    pick = operator.itemgetter(*names)
    return lambda g, saved: formula(g, *pick(saved))


SAME_REACH = _bind(unchanged)


class Rule:
    """The derivative with respect to one operand.

    ``gradient`` maps the result's gradient to the operand's; the engine undoes broadcasting and promotion.
    ``reach`` maps the result's mask to one that broadcasts to that gradient; without it the mask is dropped.
    ``picks``, for a selecting op, gives the elements of the operand that the result took, or ``False`` for none.
    A rule that ``cancels`` uses ``reached`` itself to leave zeros outside its reach.
    ``quick`` is a cheaper form of ``gradient`` for real numbers, in a backward pass that is not itself recorded.
    """

    __slots__ = ("cancels", "formula", "gradient", "names", "picks", "quick", "reach", "scales")

    def __init__(
        self,
        gradient: RuleFunction,
        *,
        reach: RuleFunction | None = None,
        picks: RuleFunction | None = None,
        cancels: bool = False,
        quick: RuleFunction | None = None,
    ) -> None:
        self.formula, self.cancels = quick or gradient, cancels
        self.gradient, self.quick = _bind(gradient), _bind(self.formula)
        self.reach = SAME_REACH if reach is unchanged else reach and _bind(reach)
        self.picks = picks and functools.partial(_pick, picks, _names(picks, 0))
        self.names = {*_names(gradient), *_names(quick), *_names(reach), *_names(picks, 0)}
        self.scales = not self.names.isdisjoint({"x", "x1", "x2", "x3", "y"})  # otherwise a zero stays a zero


def _pick(picks: RuleFunction, names: tuple[str, ...], saved: dict[str, Any]) -> Any:
    return picks(*[saved[name] for name in names])


def moves(gradient: RuleFunction) -> Rule:
    """The rule of an op that only moves and adds elements. The same rule then moves the mask."""
    return Rule(gradient, reach=gradient)


class Op:
    """A kernel and one rule for each operand. With no rules, the result never requires grad.

    An operand whose rule is ``None`` raises at backward if it needs a gradient.
    ``holomorphic`` rules are written as for real numbers, and the conjugates are added for complex ones.
    """

    __slots__ = ("holds", "holomorphic", "kernel", "name", "node_type", "rules", "saves", "uses_reached")

    def __init__(self, name: str, *rules: Rule | None, kernel: str | None = None, holomorphic: bool = False) -> None:
        self.name = name
        self.kernel = kernel or name
        self.rules = rules
        self.holomorphic = holomorphic
        self.holds = any(rule.scales for rule in rules if rule)
        # What to save for each choice of operands that require grad, read as a binary number.
        self.saves = [
            tuple(
                {
                    (name, _SOURCES[name])
                    for rule in itertools.compress(rules, wanted)
                    if rule
                    for name in rule.names & _SOURCES.keys()
                }
            )
            for wanted in itertools.product((False, True), repeat=len(rules))
        ]
        self.uses_reached = any("reached" in rule.names for rule in rules if rule)
        self.node_type: Callable[[], Call] = Call

    def explain(self, error: Exception, operands: Sequence[Any]) -> Exception:
        """A kernel's error, with the op's name and operands. One with notes is another op's, from a lazy tensor."""
        if hasattr(error, "__notes__"):
            return error
        parts = [f"{x.dtype} {x.shape}" if isinstance(x, Tensor) else repr(x) for x in operands]
        message = f"{self.name}: {str(error).strip()} (given {' and '.join(parts)})"
        try:
            return type(error)(message)
        except TypeError:
            return next(kind for kind in KERNEL_ERRORS if isinstance(error, kind))(message)

    def compute(self, operands: Sequence[Tensor], options: dict[str, Any]) -> Any:
        try:
            return operands[0]._kind.kernels[self.kernel](*[x._data for x in operands], **options)
        except KERNEL_ERRORS as error:
            raise self.explain(error, operands) from None

    def __call__(self, *operands: Tensor, **options: Any) -> Tensor:
        """Run the kernel on checked operands that are in one place."""
        return self.run(operands, options)

    def run(self, operands: Sequence[Tensor], options: dict[str, Any]) -> Tensor:
        """The same as a call, without the cost of packing its arguments. ``options`` is kept."""
        x = operands[0]
        if open_scopes and (fusing := scope.get()) and (out := fusing.call(self, x, options)) is not None:
            return out
        kind, out, is_alone = x._kind, new(Tensor), len(operands) == 1
        if is_alone:
            try:
                data = kind.kernels[self.kernel](x._data, **options)
            except KERNEL_ERRORS as error:
                raise self.explain(error, operands) from None
        else:
            data = self.compute(operands, options)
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

    def several(self, x: Tensor, **options: Any) -> tuple[Tensor, ...]:
        """Run a kernel that has several results."""
        results = tuple([wrap_result(data, x._kind) for data in self.compute((x,), options)])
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
        if tracked and type(out) is Deferred and (fusing := scope.get()):
            return fusing.node(self, operands, edges, saved, out)
        return self.node(operands, edges, tracked, saved, out) if tracked else None

    def node(
        self, operands: Sequence[Any], edges: Sequence[Node | None], tracked: int, saved: dict[str, Any], out: Tensor
    ) -> Node:
        """``tracked`` has a binary digit for each operand, which is 1 if it has an edge."""
        recipe = observers.get() and Recipe(self._bound(operands, saved), operands)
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
        if recipe:
            announce(node, out, recipe)
        return node

    def _bound(self, operands: Sequence[Any], options: dict[str, Any]) -> RuleFunction:
        kind = next(x._kind for x in operands if isinstance(x, Tensor) and x._kind.floating)
        return functools.partial(kind.kernels[self.kernel], **options)


def with_history(kept: Tensor, node: Node | None) -> Tensor:
    out = keep(kept, None) if type(kept) is Deferred else alias(kept)
    out._history = node
    return out


def whole(mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A mask broadcast to ``shape``."""
    if mask.shape == shape:
        return mask
    return wrap(mask._kind.kernels["broadcast_to"](mask._data, shape), mask._kind, storage_of(mask))


def zero_unreached(gradient: Tensor, reached: Tensor) -> Tensor:
    """Clear what zero times a non-finite derivative left in the elements that do not reach the result."""
    if enabled.get() or type(gradient) is Deferred:  # the next derivative may be infinite where this one is finite
        return gradient.where(reached, 0.0)
    data = gradient._kind.kernels["zero_unreached"](gradient._data, reached._data)
    return gradient if data is gradient._data else wrap(data, gradient._kind)


class Call(Node):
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
        if run.create and "y" in saved:
            saved = {**saved, "y": with_history(saved["y"], self)}
        if op.uses_reached:
            saved = {**saved, "reached": reached if reached is None else whole(reached, self.shape)}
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
        mask, clears = None, rule.scales and (not rule.cancels or enabled.get())
        if reached is not None and rule.reach is not None and (clears or edge.edges):
            mask = reached if rule.reach is SAME_REACH else rule.reach(whole(reached, self.shape), saved)
            mask = mask if mask._kind.dtype is bool_ else mask.to(bool_)
        if rule.picks is not None:
            picked = rule.picks(saved)
            picked = blank("zeros", part._kind.place.of(bool_), ()) if picked is False else picked
            mask = picked if mask is None else mask & picked
            return part.where(mask, 0.0), mask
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
