"""Makes nodes. It shares common subexpressions, folds constants and drops ops that change nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ndtensor.backend._ir import views
from ndtensor.backend._ir.nodes import (
    BOOL,
    CONTROL_FLOW,
    DType,
    Node,
    Place,
    Program,
    Type,
    nodes_in,
    substituted,
    viewed,
)
from ndtensor.backend._ir.views import Shape, View, whole
from ndtensor.backend._kernels import KERNELS, KernelClass, class_of

_LARGEST_FOLDED = 4096
_FALLIBLE = (KernelClass.DYNAMIC_SHAPE, KernelClass.GATHER, KernelClass.HOST, KernelClass.RANDOM, KernelClass.SCATTER)
_FALLIBLE_NAMES = frozenset(
    {"linalg.cholesky", "linalg.inv", "linalg.solve", "repeat", "row_sums", "solve_triangular", "unpool"}
)
_NEUTRAL = {"multiply": 1, "logical_and": True, "logical_or": False, "bitwise_and": True, "bitwise_or": False}


def _frozen(x: Any) -> Any:
    """A hashable form of arguments, which tells 1 from 1.0 and 0.0 from -0.0."""
    if type(x) is Node:
        return x
    if isinstance(x, tuple | list):
        return tuple(map(_frozen, x))
    if type(x) is dict:
        return _frozen(list(x.items()))
    return repr(x) if isinstance(x, float | complex | slice) else (type(x), x)


def uniform(x: Any) -> Any:
    """The one value of all the elements of a constant or a Python scalar, or else ``None``."""
    if type(x) is not Node:
        return x
    base = viewed(x)[0]
    return base.options["value"].reshape(())[()] if base.op == "constant" and base.size == 1 else None


def identity(reduction: str, dtype: DType) -> Any:
    if reduction not in ("max", "min"):
        return reduction in ("all", "prod")
    limits = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limits[reduction == "min"]


def known(x: Node) -> np.ndarray[Any, Any] | None:
    """The values of a constant."""
    base, view = viewed(x)
    if base.op != "constant":
        return None
    flat = base.options["value"].reshape(-1)[view.offset :]
    return np.lib.stride_tricks.as_strided(flat, view.shape, [step * flat.itemsize for step in view.strides], False)


def _can_fail(name: str, work: DType, options: Mapping[str, Any]) -> bool:
    if name in CONTROL_FLOW:
        return any(x.effects for x in options.values() if type(x) is Program)
    return name in _FALLIBLE_NAMES or class_of(name) in _FALLIBLE or (name == "pow" and work.kind == "i")


class Builder:
    def __init__(self) -> None:
        self.effects: list[Node] = []
        self.site: Any = None  # for the nodes that are made next
        self._made: dict[Any, Node] = {}

    def emit(
        self,
        op: str,
        type: Type,
        args: tuple[Any, ...] = (),
        options: Mapping[str, Any] | None = None,
        work: DType | None = None,
        results: Sequence[Type] = (),
        can_fail: bool = False,
    ) -> Node:
        """A node just as it is described, or an earlier one that is the same."""
        key = op, type, _frozen(args), _frozen(options) if options else None, work
        if (node := self._made.get(key)) is None:
            node = self._made[key] = Node(op, type, args, options, work, results)
            node.site, node.can_fail = self.site, can_fail
            if can_fail:
                self.effects.append(node)
        return node

    def program(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Program:
        return Program(inputs, outputs, self.effects)

    def constant(self, value: np.ndarray[Any, Any], place: Place) -> Node:
        """It takes a copy of ``value``."""
        value = np.array(value, order="C")
        if value.ndim and value.size:
            raw = value.reshape(-1).view(np.uint8)
            if raw[-value.itemsize :].tobytes() == raw[: value.itemsize].tobytes():
                if np.array_equal(raw[value.itemsize :], raw[: -value.itemsize]):
                    return self.broadcast(self.constant(value.reshape(-1)[0, ...], place), value.shape)
        type = Type(value.shape, value.dtype, place)
        node = Node("constant", type, (), {"value": value})
        return node if value.size > _LARGEST_FOLDED else self._made.setdefault((type, value.tobytes()), node)

    def full(self, type: Type, value: Any) -> Node:
        with np.errstate(all="ignore"):
            return self.broadcast(self.constant(np.asarray(value, type.dtype), type.place), type.shape)

    def view(self, x: Node, view: View) -> Node:
        if not view.size:
            return self.constant(np.empty(view.shape, x.dtype), x.place)
        while True:
            if x.op == "view":
                merged, source = views.compose(view, x.options["view"]), x.operands[0]
            elif x.op == "update":  # a read of what has just been written
                written = x.options["view"]
                merged, source = views.translate(view, written, whole(written.shape)), x.operands[1]
            else:
                break
            if merged is None:
                break
            x, view = source, merged
        if view == whole(x.shape):
            return x
        if x.op == "constant" and x.size > 1 and view.compact().size == 1:
            return self.broadcast(self.constant(x.options["value"].reshape(-1)[view.offset, ...], x.place), view.shape)
        return self.emit("view", Type(view.shape, x.dtype, x.place), (x,), {"view": view})

    def reshape(self, x: Node, shape: Shape) -> Node:
        return x if x.shape == shape else self.view(x, whole(shape))

    def broadcast(self, x: Node, shape: Shape) -> Node:
        """Leading axes of length 1 may be dropped."""
        if x.shape == shape:
            return x
        return self.view(x, whole(x.shape[max(len(x.shape) - len(shape), 0) :]).broadcast(shape))

    def bitcast(self, x: Node, dtype: DType) -> Node:
        if x.dtype == dtype:
            return x
        if x.op == "bitcast":
            return self.bitcast(x.operands[0], dtype)
        type = Type((x.size * x.dtype.itemsize // dtype.itemsize,), dtype, x.place)
        if (value := uniform(x)) is not None and not any(value.tobytes()):
            return self.full(type, 0)
        return self.emit("bitcast", type, (x,))

    def update(self, x: Node, view: View, value: Node) -> Node:
        """``view`` must name no element twice."""
        value = self.broadcast(value, view.shape)
        if not view.size or viewed(value) == (x, view):
            return x
        if view.size == x.size:
            return self.reshape(self.view(value, views.inverse(view)), x.shape)
        if x.op == "update" and x.options["view"] == view:
            x = x.operands[0]
        if x.size <= _LARGEST_FOLDED and (old := known(x)) is not None and (new := known(value)) is not None:
            changed = old.flatten()
            changed[view.offsets()] = new
            return self.constant(changed.reshape(x.shape), x.place)
        return self.emit("update", x.type, (x, value), {"view": view})

    def assign(self, target: Node, view: View, value: Node) -> None:
        self.emit(
            "assign", Type(view.shape, target.dtype, target.place), (target, value), {"view": view}, None, (), True
        )

    def check(self, condition: Node) -> None:
        """Stop the program unless every element is true."""
        if not uniform(condition) and condition.size:
            condition = self.reduce("all", condition, tuple(range(len(condition.shape))))
            self.emit("check", condition.type, (condition,), can_fail=True)

    def apply(self, name: str, *args: Any, **options: Any) -> Node:
        """A kernel with one result, bound for the dtype of its last node."""
        return self.apply_for(nodes_in(args)[-1].dtype, name, *args, **options)

    def apply_for(self, work: DType, name: str, /, *args: Any, **options: Any) -> Node:
        found: Any = KERNELS[name].infer(work, *args, **options)
        return self.kernel(name, work, args, options, [Type(found.shape, found.dtype, nodes_in(args)[-1].place)])[0]

    def reduce(self, name: str, x: Node, axis: tuple[int, ...]) -> Node:
        return self.apply(name, x, axis=axis, keepdims=False)

    def cast(self, x: Node, dtype: DType) -> Node:
        return self.apply("astype", x, dtype=dtype)

    def kernel(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], results: Sequence[Type]
    ) -> list[Node]:
        """The results of a kernel or of control flow."""
        if len(results) == 1 and name not in CONTROL_FLOW and name != "nonzero":
            if short := self._simplified(name, work, args, options, results[0]):
                return [short]
        return self.call(name, work, args, options, results)

    def call(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], results: Sequence[Type]
    ) -> list[Node]:
        """``kernel``, without trying to do without it."""
        can_fail = _can_fail(name, work, options)
        if len(results) == 1 and name not in CONTROL_FLOW and name != "nonzero":
            return [self.emit(name, results[0], args, options, work, (), can_fail)]
        joint = self.emit(name, Type((), BOOL, results[0].place), args, options, work, results, can_fail)
        return [self.emit("result", type, (joint,), {"index": at}) for at, type in enumerate(results)]

    def _simplified(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], type: Type
    ) -> Node | None:
        kind, size = class_of(name), math.prod(type.shape)
        if not size and not _can_fail(name, work, options):
            return self.constant(np.empty(type.shape, type.dtype), type.place)
        if kind not in (None, KernelClass.RANDOM, KernelClass.SCATTER) and type.place.is_cpu:
            if folded := self._folded(name, work, args, options, type):
                return folded
        same: Any = None
        if name == "copy":  # a copy of a part lets later writes to the whole happen in place
            same = args[0] if viewed(args[0])[0].size <= size else None
        elif name in ("astype", "positive") or (name == "conj" and work.kind != "c"):
            same = args[0]
        elif name == "where" and (choice := uniform(args[0])) is not None:
            same = args[1 if choice else 2]
            same = same if isinstance(same, Node) else self.full(type, same)
        elif name in _NEUTRAL and work.kind in ("fiu" if name == "multiply" else "b"):
            for this, other in (args, args[::-1]):
                if (value := uniform(other)) is not None and (value == _NEUTRAL[name] or work.kind == "b"):
                    same = this if value == _NEUTRAL[name] else other
        elif name in ("all", "any", "max", "min", "prod", "sum") and args[0].size == size and work == type.dtype:
            return self.reshape(args[0], type.shape)
        elif name in ("all", "any") and args[0].size and (value := uniform(args[0])) is not None:
            return self.full(type, bool(value))
        if isinstance(same, Node) and same.dtype == type.dtype and same.op != "scalar":
            return self.broadcast(same, type.shape)
        return None

    def _folded(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], type: Type
    ) -> Node | None:
        nodes = nodes_in((args, options))
        if any(viewed(x)[0].op != "constant" for x in nodes):
            return None
        is_uniform = class_of(name) is KernelClass.ELEMENTWISE and all(uniform(x) is not None for x in nodes)
        if not is_uniform and max([math.prod(type.shape), *[x.size for x in nodes]]) > _LARGEST_FOLDED:
            return None
        value_of: Callable[[Node], Any] = (lambda x: np.asarray(uniform(x))) if is_uniform else known
        args, options = substituted(value_of, Node, (args, dict(options)))
        try:
            with np.errstate(all="ignore"):
                value = KERNELS[name].bind(type.place.backend, work, None)(*args, **options)
        except (ArithmeticError, IndexError, ValueError):  # in a branch that may never run
            return None
        return self.broadcast(self.constant(value, type.place), type.shape)

    def repeat(self, node: Node, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
        """``node`` on other arguments. For a node with several results it gives their list."""
        self.site, op = node.site, node.op
        if op == "constant":
            return node if node.size > _LARGEST_FOLDED else self.constant(options["value"], node.place)
        if op == "result":
            return args[0][options["index"]]
        if op == "view":
            return self.view(args[0], options["view"])
        if op == "bitcast":
            return self.reshape(self.bitcast(args[0], node.dtype), node.shape)
        if op == "update":
            return self.update(args[0], options["view"], args[1])
        if op == "assign":
            return self.assign(args[0], options["view"], args[1])
        if op == "check":
            return self.check(args[0])
        if node.results:
            return self.kernel(op, node.work, args, options, node.results)
        return self.kernel(op, node.work, args, options, [node.type])[0]

    def inline(self, program: Program, operands: Sequence[Node]) -> list[Node]:
        """The outputs of a program, whose nodes are made again here."""
        values: dict[Node, Any] = dict(zip(program.inputs, operands))
        for node in program.nodes:
            if node not in values:
                values[node] = self.repeat(node, *substituted(values.__getitem__, Node, (node.args, node.options)))
        return [values[x] for x in program.outputs]


def new_input(type: Type) -> Node:
    return Node("input", type)
