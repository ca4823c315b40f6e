"""Rewrites a program in the few ops that generated loops are made of.

Afterwards the operands of an elementwise node are all nodes of its shape, and a view's base is no view. A node that
``is_library`` stays as it was, and runs on its backend's ordinary kernel. These ops are new:

==============================  ======================================================================================
``product(a, b, [row])``        ``matmul`` of two stacks whose elements lie at ``options["layouts"]``, plus a row
``small_matmul(a, b)``          The sums along the last axis but one of the products of two broadcast values
``piece(x)``, ``assemble(...)``  New memory, whose parts are written at each piece's ``options["view"]``
``join(...)``                   The same for a few elements, with ``options["views"]``
``take(x, offsets)``            The elements of ``x`` at ``options["view"]``, each moved by its offset
``put(x, offsets, value)``      ``x`` with values stored there, or added if ``options["adds"]``, in C order
==============================  ======================================================================================
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ndtensor.backend._ir import contractions, views, windows
from ndtensor.backend._ir.builder import Builder, new_input, uniform
from ndtensor.backend._ir.complexes import in_reals
from ndtensor.backend._ir.nodes import (
    BOOL,
    CONTROL_FLOW,
    DType,
    Node,
    Program,
    Type,
    nodes_in,
    root_of,
    substituted,
    viewed,
)
from ndtensor.backend._ir.views import Shape, View, strided, whole
from ndtensor.backend._kernels import COMPARISONS, KernelClass, class_of

Supports = Callable[[str, DType, DType], bool]
"""Whether there is code for an op, given the dtypes of its operands and its result.

It is asked about elementwise ops, control flow, ``product``, ``join`` (and so all ops on values in registers),
``write`` and ``scatter_add``.
"""

FEW = 36
"""The most elements that a value may have in registers."""

REDUCTIONS = frozenset({"all", "any", "max", "min", "prod", "sum"})
SMALL_LINALG = frozenset({"linalg.cholesky", "linalg.det", "linalg.inv", "linalg.slogdet", "linalg.solve"})
CHEAP = frozenset(
    {"abs", "add", "astype", "copy", "maximum", "minimum", "multiply", "negative", "square", "subtract", "where"}
    | {"bitwise_and", "bitwise_invert", "bitwise_or", "logical_and", "logical_not", "logical_or", *COMPARISONS}
)
COMBINERS = {
    "all": "logical_and", "any": "logical_or", "max": "maximum", "min": "minimum", "prod": "multiply", "sum": "add"
}  # fmt: skip
_SINGLE, _INDEX = np.dtype(np.float32), np.dtype(np.int64)
_DEEPEST_PUSH = 16
_LARGEST_LOOPED_PRODUCT = 1 << 9


def is_elementwise(node: Node) -> bool:
    return not node.is_library and (node.op == "copy" or class_of(node.op) is KernelClass.ELEMENTWISE)


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtype.kind in "fV"


class Lowerer(Builder):
    def __init__(self, supports: Supports) -> None:
        super().__init__()
        self.supports, self.shared = supports, set[Node]()  # values with several users
        self._depth = 0

    # Views

    def view(self, x: Node, view: View) -> Node:
        """A view of an elementwise op becomes the op of views, unless that would repeat work."""
        out = super().view(x, view)
        base, view = viewed(out)
        if base is out:
            return out
        if base.op == "view":
            return super().view(self.copy(base), view)
        if (
            not is_elementwise(base)
            or base.op == "copy"
            or view.repeats
            or view.size > base.size
            or base.size <= FEW
            or self._depth > _DEEPEST_PUSH
        ):
            return out
        if base in self.shared and not _expands(base):
            return out
        if any(views.compose(view, viewed(each)[1]) is None for each in base.operands):
            return out
        self._depth += 1
        operands = tuple([self.view(each, view) for each in base.operands])
        self._depth -= 1
        return self.emit(base.op, out.type, operands, base.options, base.work)

    def copy(self, x: Node, **distinct: object) -> Node:
        if x.dtype.kind == "c":
            return self._library("copy", x.dtype, (x,), {}, [x.type])[0]
        return self.emit("copy", x.type, (x,), distinct)

    def contiguous(self, x: Node) -> Node:
        return x if viewed(x)[1].is_contiguous else self.copy(x)

    def bitcast(self, x: Node, dtype: DType) -> Node:
        base, view = viewed(x)
        return super().bitcast(base if view.is_contiguous and view.size == base.size else self.contiguous(x), dtype)

    def update(self, x: Node, view: View, value: Node) -> Node:
        out = super().update(x, view, value)
        if out.op != "update" or out.options["view"] != view:
            return out
        x, value = out.operands
        if x.size > FEW and x.op in ("constant", "input", "view") and (rest := _complement(view, x.shape)) is not None:
            return self._assembled(x.type, [(view, value), *[(part, self.view(x, part)) for part in rest]])
        return super().update(x, view, self.copy(value)) if root_of(value) is root_of(x) else out

    def _assembled(self, type: Type, parts: Sequence[tuple[View, Node]]) -> Node:
        parts = [(view, self.reshape(x, view.shape)) for view, x in parts if view.size]
        if math.prod(type.shape) <= FEW and self.supports("join", type.dtype, type.dtype):
            return self.emit("join", type, tuple([x for _, x in parts]), {"views": tuple([view for view, _ in parts])})
        return self.emit("assemble", type, tuple([Node("piece", x.type, (x,), {"view": view}) for view, x in parts]))

    def check(self, condition: Node) -> None:
        base = viewed(condition)[0]
        condition = base if base.size == condition.size == 1 else condition
        if condition.op == "all" and not condition.is_library:
            condition = condition.operands[0]
        if not uniform(condition) and condition.size:
            self.emit("check", condition.type, (condition,), can_fail=True)

    # Kernels

    def kernel(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], results: Sequence[Type]
    ) -> list[Node]:
        if name in CONTROL_FLOW:
            args = substituted(self.contiguous, Node, args)
            if not self.supports(name, work, work):
                return self._library(name, work, args, options, results)
            options = {key: lowered(x, self.supports) if type(x) is Program else x for key, x in options.items()}
            return self.call(name, work, args, options, results)
        if name == "interleave":
            return [self.reshape(self.apply("stack", list(args), axis=len(args[0].shape)), results[0].shape)]
        if name == "scalar":
            return [args[0]]
        if class_of(name) is KernelClass.ELEMENTWISE and len(args) > 1:  # a weak scalar takes the other's dtype
            args = tuple([self.cast(x, work) if type(x) is Node and x.dtype not in (work, BOOL) else x for x in args])
        if len(results) == 1 and name != "nonzero":
            if short := self._simplified(name, work, args, options, results[0]):
                return [short]
            if found := self._generated(name, work, args, options, results[0]):
                return [found]
        if name in SMALL_LINALG and work.kind == "f" and not is_half(work) and self.supports("join", work, work):
            if 0 < args[0].size <= FEW and all(0 < math.prod(x.shape) <= FEW for x in (*args, *results)):
                return self.call(name, work, args, options, results)
        return self._library(name, work, args, options, results)

    def _library(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], results: Sequence[Type]
    ) -> list[Node]:
        found = self.call(name, work, args, options, results)
        node = found[0].operands[0] if found[0].op == "result" else found[0]
        node.is_library = True
        return found

    def _generated(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], type: Type
    ) -> Node | None:
        if work.kind == "c" or type.dtype.kind == "c" or 0 in type.shape or not all(x.size for x in nodes_in(args)):
            return None
        if name == "copy":
            return self.copy(args[0])
        if class_of(name) is KernelClass.ELEMENTWISE:
            return self._elementwise(name, work, args, options, type)
        if name in REDUCTIONS:
            return self._reduction(name, args[0], options["axis"], type)
        if name in ("concat", "stack"):
            axis, start, parts = options["axis"], 0, []
            for x in args[0]:
                stop = start + (x.shape[axis] if name == "concat" else 1)
                view = whole(type.shape).sliced(axis, start, stop)
                parts.append(
                    (view if name == "concat" else view.permuted([*range(axis), *range(axis + 1, len(type.shape))]), x)
                )
                start = stop
            return self._assembled(type, parts)
        if name == "roll":
            rolled: Node = functools.reduce(self._rolled, zip(options["shift"], options["axis"]), args[0])
            return rolled
        if name in ("matmul", "matmul_reached", "vecdot") and work.kind in "fiu" and not is_half(work):
            return self._product(name, args, type)
        if name in windows.LOWERINGS and not is_half(work):
            return windows.LOWERINGS[name](self, type, *args, **options)
        if name == "gather" or (name in ("scatter_add", "write") and self.supports(name, work, work)):
            if not any(getattr(x, "dtype", None) in (BOOL, np.uint64) for x in args[1]):
                return self._indexed(name, args, type)
        return None

    def _elementwise(
        self, name: str, work: DType, args: tuple[Any, ...], options: Mapping[str, Any], type: Type
    ) -> Node | None:
        if name == "clip":
            return self.apply("minimum", self.apply("maximum", args[0], options["low"]), options["high"])
        if name == "astype" and is_half(work) and type.dtype != _SINGLE:
            return self.cast(self.cast(args[0], _SINGLE), type.dtype) if self.supports(name, work, _SINGLE) else None
        if is_half(work) and name not in ("astype", "where"):
            if name == "nextafter" or not (
                self.supports("astype", work, _SINGLE) and self.supports(name, _SINGLE, _SINGLE)
            ):
                return None
            rounded = [
                self.full(Type((), work, type.place), x) if type.dtype == BOOL and x.__class__ is not Node else x
                for x in args
            ]
            wide = substituted(functools.partial(self.cast, dtype=_SINGLE), Node, rounded)
            return self.cast(self.apply(name, *wide), type.dtype)
        if name == "add" and (found := contractions.with_row_added(self, *args)):
            return found
        if name == "pow" and (found := self._power(args[0], uniform(args[1]), work)):
            return self.broadcast(found, type.shape)
        if not self.supports(name, work, type.dtype):
            return None
        try:
            operands = [x if isinstance(x, Node) else self.full(Type((), work, type.place), x) for x in args]
        except OverflowError:
            return None
        return self.emit(name, type, tuple([self.broadcast(x, type.shape) for x in operands]), None, work)

    def _power(self, x: Any, exponent: Any, work: DType) -> Node | None:
        if type(x) is not Node or exponent is None or (work.kind != "f" and exponent < 0):
            return None
        if exponent in (0, 1):
            return x if exponent else self.full(x.type, 1)
        if exponent in (2, 3, 4, 5, 6):
            root = self._power(x, exponent // 2, work)
            return self.apply("multiply", self.apply("square", root), x) if exponent % 2 else self.apply("square", root)
        if exponent == -1:
            return self.apply("reciprocal", x)
        if exponent in (-2, -3):  # the reciprocal first, so that nothing overflows before the result does
            return self._power(self.apply("reciprocal", x), -exponent, work)
        if exponent in (0.5, -0.5, 1.5, -1.5, 2.5, -2.5):
            # -inf and -0.0 count as positive, as they do for pow.
            x = self.apply("where", self.apply("equal", x, -math.inf), math.inf, self.apply("add", x, 0.0))
            root = self.apply("sqrt", x)
            for _ in range(int(abs(exponent)) if exponent > 0 else 0):
                root = self.apply("multiply", root, x)
            root = root if exponent > 0 else self.apply("reciprocal", root)
            for _ in range(int(abs(exponent)) if exponent < 0 else 0):
                root = self.apply("divide", root, x)
            return root
        return None

    def _reduction(self, name: str, x: Node, axes: tuple[int, ...], type: Type) -> Node | None:
        if is_half(x.dtype) and not self.supports("astype", x.dtype, _SINGLE):
            return None
        name = {"max": "any", "min": "all"}.get(name, name) if x.dtype == BOOL else name
        x = self.cast(x, _SINGLE if is_half(type.dtype) else type.dtype)
        axes = tuple(sorted([axis for axis in axes if x.shape[axis] > 1]))
        if not axes:
            out = x
        elif len(axes) == 1 and x.shape[axes[0]] <= windows.LONGEST_UNROLLED and x.size > FEW:
            slices = [
                self.view(x, whole(x.shape).sliced(axes[0], at, at + 1).squeezed()) for at in range(x.shape[axes[0]])
            ]
            out = functools.reduce(functools.partial(self.apply, COMBINERS[name]), slices)
        else:
            kept = tuple([1 if axis in axes else length for axis, length in enumerate(x.shape)])
            out = self.emit(name, x.type._replace(shape=kept), (x,), {"axis": axes})
        return self.reshape(self.cast(out, type.dtype), type.shape)

    def _rolled(self, x: Node, move: tuple[int, int]) -> Node:
        (shift, axis), every = move, whole(x.shape)
        length = x.shape[axis]
        if not (shift := shift % length):
            return x
        pairs = ((shift, length), (0, length - shift)), ((0, shift), (length - shift, length))
        return self._assembled(
            x.type, [(every.sliced(axis, *new), self.view(x, every.sliced(axis, *old))) for new, old in pairs]
        )

    def _product_reached(self, args: tuple[Node, ...], type: Type) -> Node | None:
        """The mask matters only if the second factor has an element that is not finite."""
        if not self.supports("cond", BOOL, BOOL):
            return None
        bases = [viewed(x)[0] for x in args]
        inputs, branches = [new_input(x.type) for x in bases], dict[str, Program]()
        for name in ("if_true", "if_false"):
            inner = Lowerer(self.supports)
            inner.site = self.site
            own = tuple([inner.view(x, viewed(outer)[1]) for x, outer in zip(inputs, args)])
            out = (
                inner.apply("matmul", *own[:2])
                if name == "if_true"
                else inner._library("matmul_reached", type.dtype, own, {}, [type])[0]
            )
            branches[name] = inner.program(inputs, [_owner(out) or inner.copy(out)])
        finite = self.apply("isfinite", bases[1] if bases[1].size <= args[1].size else args[1])
        predicate = self.reduce("all", finite, tuple(range(len(finite.shape))))
        return self.call("cond", BOOL, (predicate, tuple(bases)), branches, [type])[0]

    def _product(self, name: str, args: tuple[Node, ...], type: Type) -> Node | None:
        a, b, *reached = args
        if name != "vecdot":
            rows, inner, columns = (1, *a.shape)[-2], a.shape[-1], b.shape[-1] if len(b.shape) > 1 else 1
            if (
                min(rows, columns) > 1
                and inner > windows.LONGEST_UNROLLED
                and rows * inner * columns > _LARGEST_LOOPED_PRODUCT
            ):
                return self._product_reached(args, type) if reached else contractions.product(self, a, b, type)
            a = self.reshape(a, (*a.shape[:-2], rows, inner, 1))
            b = self.reshape(b, (*b.shape[:-2], 1, inner, columns))
        shape = np.broadcast_shapes(a.shape, b.shape)
        if name == "matmul" and max(args[0].size, args[1].size, math.prod(type.shape)) <= FEW:
            if self.supports("join", type.dtype, type.dtype):
                return self.emit("small_matmul", type, (self.broadcast(a, shape), self.broadcast(b, shape)))
        terms = self.apply("multiply", a, b)
        if reached:
            mask = self.broadcast(reached[0], args[0].shape)
            terms = self.apply("where", self.reshape(mask, a.shape), terms, 0.0)
        total = self.reduce("sum", terms, (len(shape) - 1 - (name != "vecdot"),))
        return self.reshape(self.cast(total, type.dtype), type.shape)

    def _indexed(self, name: str, args: tuple[Any, ...], type: Type) -> Node:
        """An index is checked, and replaced by 0 if it is out of range, so that no access can leave the array."""
        (x, source), key = viewed(args[0]) if name == "gather" else (args[0], whole(args[0].shape)), args[1]
        is_advanced = [part is not None and part is not ... and not isinstance(part, slice) for part in key]
        first, count = is_advanced.index(True), sum(is_advanced)
        basic = views.selected(
            args[0].shape, tuple([slice(None) if flag else part for flag, part in zip(is_advanced, key)])
        )
        view = views.compose(basic, source)
        assert view is not None
        spare = len(view.shape) - len(key)  # the axes that `...` stands for, less one
        axes = [at + spare * any(part is ... for part in key[:at]) for at, flag in enumerate(is_advanced) if flag]
        offsets = self.full(Type((), _INDEX, x.place), 0)
        for axis, part in zip(axes, [part for flag, part in zip(is_advanced, key) if flag]):
            length = view.shape[axis]
            index = self.cast(part, _INDEX) if isinstance(part, Node) else self.full(Type((), _INDEX, x.place), part)
            fits = self.apply(
                "logical_and", self.apply("greater_equal", index, -length), self.apply("less", index, length)
            )
            self.check(fits)
            index = self.apply("where", self.apply("less", index, 0), self.apply("add", index, length), index)
            offsets = self.apply(
                "add", offsets, self.apply("multiply", self.apply("where", fits, index, 0), view.strides[axis])
            )
        rest = view.permuted([at for at in range(len(view.shape)) if at not in axes])
        lead = axes[0] if all(is_advanced[first : first + count]) else 0
        shape = (*rest.shape[:lead], *offsets.shape, *rest.shape[lead:])
        view = strided(shape, (*rest.strides[:lead], *[0] * len(offsets.shape), *rest.strides[lead:]), rest.offset)
        offsets = self.broadcast(self.reshape(offsets, offsets.shape + (1,) * (len(rest.shape) - lead)), shape)
        if name == "gather":
            return self.emit("take", type, (x, offsets), {"view": view})
        value = self.broadcast(args[2], shape)
        value = self.copy(value) if root_of(value) is root_of(x) else value
        return self.emit("put", type, (x, offsets, value), {"view": view, "adds": name == "scatter_add"})


def _expands(x: Node, depth: int = 2) -> bool:
    """Whether a value is cheap to compute again from smaller ones."""
    if x.op not in CHEAP or x.is_library:
        return False
    return all(viewed(each)[0].size < x.size or (depth and _expands(each, depth - 1)) for each in x.operands)


def _complement(view: View, shape: Shape) -> list[View] | None:
    """The boxes around a box that is most of an array, or ``None`` if ``view`` is no such box."""
    rest = whole(shape)
    if len(view.shape) != len(shape) or 2 * view.size < rest.size:
        return None
    parts = []
    for axis, (start, length) in enumerate(zip(map(int, np.unravel_index(view.offset, shape)), view.shape)):
        if start + length > shape[axis]:
            return None
        parts += [rest.sliced(axis, 0, start), rest.sliced(axis, start + length, shape[axis])]
        rest = rest.sliced(axis, start, start + length)
    return parts if rest == view else None


def lowered(program: Program, supports: Supports) -> Program:
    """Each output of the result is a distinct value with memory of its own, in any shape of the same size."""
    program, lowerer = in_reals(program), Lowerer(supports)
    uses = collections.Counter([*[x for node in program.nodes for x in set(node.operands)], *program.outputs])
    values, writes = dict[Node, Any](zip(program.inputs, program.inputs)), []
    for node in program.nodes:
        if node.op == "input":
            continue
        args, options = substituted(values.__getitem__, Node, (node.args, node.options))
        if node.op == "assign":
            writes.append(
                (args[0], options["view"], lowerer.copy(args[1]) if root_of(args[1]).op == "input" else args[1])
            )
            continue
        values[node] = value = lowerer.repeat(node, args, options)
        assert type(value) is not Node or value.type == node.type, f"lowering has changed the type of {node.op}"
        if uses[node] > 1 and type(value) is Node:
            lowerer.shared.add(viewed(value)[0])
    outputs: list[Node] = []
    for at, x in enumerate(map(values.__getitem__, program.outputs)):
        own = _owner(x)
        outputs.append(own if own and own not in outputs else lowerer.copy(_as_bits(lowerer, x), output=at))
    for target, view, value in sorted(writes, key=lambda write: root_of(write[2]).order):
        lowerer.assign(target, view, value)
    return lowerer.program(program.inputs, outputs)


def _as_bits(lowerer: Lowerer, x: Node) -> Node:
    return lowerer.bitcast(x, np.finfo(x.dtype).dtype) if x.dtype.kind == "c" else x


def _owner(x: Node) -> Node | None:
    """The temporary value whose memory is exactly that of ``x``."""
    while x.op in ("bitcast", "view"):
        base, view = viewed(x)
        if not (view.is_contiguous and view.size == base.size):
            return None
        x = x.operands[0]
    return None if x.op in ("constant", "input") else x
