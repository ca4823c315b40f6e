"""The pass that turns complex arithmetic into real arithmetic, so that no code generator has to know of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ndtensor.backend._ir.builder import Builder, known
from ndtensor.backend._ir.nodes import DType, Node, Program, substituted
from ndtensor.backend._ir.views import View, strided, whole

_BY_PARTS = frozenset(
    {"add", "concat", "copy", "negative", "roll", "stack", "subtract", "sum", "update", "view", "where"}
)
_LARGEST_PRODUCT = 1 << 12


class _Pair(NamedTuple):
    real: Any
    imag: Any


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def _part(view: View, at: int) -> View:
    return strided(view.shape, [2 * step for step in view.strides], 2 * view.offset + at)


class _Splitter(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[Node, Any] = {}

    def split(self, x: Any, dtype: DType) -> _Pair:
        """The parts of a node of the old program, or of a Python scalar."""
        real = _real(dtype)
        if type(x) is not Node:
            return _Pair(complex(x).real, complex(x).imag)
        if type(value := self.values[x]) is _Pair:
            return value
        if x.op == "scalar":
            return _Pair(self.cast(value.operands[0], real), 0.0)
        if (constant := known(value)) is not None:
            return _Pair(self.constant(constant.real, x.place), self.constant(constant.imag, x.place))
        return _Pair(*[self.view(self.bitcast(value, real), _part(whole(x.shape), at)) for at in (0, 1)])

    def joined(self, x: Node) -> Any:
        if type(value := self.values[x]) is not _Pair:
            return value
        return self.reshape(self.bitcast(self.apply("stack", list(value), axis=len(x.shape)), x.dtype), x.shape)

    def rewritten(self, node: Node) -> Any:
        op, dtype = node.op, node.work
        if op == "assign" and dtype.kind == "c":
            target = self.bitcast(self.values[node.args[0]], _real(dtype))
            for at, part in enumerate(self.split(node.args[1], dtype)):
                self.assign(target, _part(node.options["view"], at), part)
            return None
        if op == "astype" and node.dtype.kind == "c":
            parts = self.split(node.args[0], dtype) if dtype.kind == "c" else (self.values[node.args[0]], None)
            real = self.cast(parts[0], _real(node.dtype))
            return _Pair(real, self.full(real.type, 0) if parts[1] is None else self.cast(parts[1], real.dtype))
        if op == "bitcast" and type(value := self.values[node.args[0]]) is _Pair and node.dtype == value.real.dtype:
            return self.emit("interleave", node.type, tuple(value))
        if op == "view" and (source := self.values[node.args[0]]).__class__ is Node and source.op == "interleave":
            view = node.options["view"]
            if not any(step % 2 for step in view.strides):
                halved = strided(view.shape, [step // 2 for step in view.strides], view.offset // 2)
                return self.view(source.args[view.offset % 2], halved)
        if dtype.kind == "c" and op in _BY_PARTS:
            return _Pair(*[self._part_of(node, at) for at in (0, 1)])
        formula = _FORMULAS.get(op) if dtype.kind == "c" else None
        if op == "matmul" and node.size * node.args[0].shape[-1] > _LARGEST_PRODUCT:
            formula = None
        if op == "pow" and dtype.kind == "c" and type(node.args[1]) is not Node and node.args[1] == 2:
            return _product("multiply", self.apply, *[self.split(node.args[0], dtype)] * 2)
        if formula is not None:
            scalar = node.type._replace(shape=(), dtype=_real(dtype))
            pairs = [
                _Pair(*[x if type(x) is Node else self.full(scalar, x) for x in self.split(z, dtype)])
                for z in node.args
            ]
            found = formula(self.apply, *pairs)
            return _Pair(*[self.broadcast(x, node.shape) for x in found]) if type(found) is _Pair else found
        return self.repeat(node, *substituted(self.joined, Node, (node.args, node.options)))

    def _part_of(self, node: Node, at: int) -> Node:
        def part(x: Any) -> Any:
            if type(x) is list:
                return list(map(part, x))
            return self.values[x] if type(x) is Node and x.dtype.kind == "b" else self.split(x, node.work)[at]

        args, type_ = list(map(part, node.args)), node.type._replace(dtype=_real(node.dtype))
        if node.op in ("view", "update"):
            return self.repeat(node, tuple(args), node.options)  # type: ignore[no-any-return]
        args = [x if isinstance(x, Node | list) else self.full(type_._replace(shape=()), x) for x in args]
        return self.kernel(node.op, type_.dtype, tuple(args), node.options, [type_])[0]


_Apply = Callable[..., Node]


def _product(name: str, f: _Apply, x: _Pair, y: _Pair) -> _Pair:
    real = f("subtract", f(name, x.real, y.real), f(name, x.imag, y.imag))
    return _Pair(real, f("add", f(name, x.real, y.imag), f(name, x.imag, y.real)))


def _quotient(f: _Apply, x: _Pair, y: _Pair) -> _Pair:
    """Smith's method, after scaling down operands whose sums could overflow."""
    largest = functools.reduce(functools.partial(f, "maximum"), [f("abs", part) for part in (*x, *y)])
    is_huge = f("greater", largest, float(np.finfo(largest.dtype).max) / 4)
    a, b, c, d = (f("where", is_huge, f("multiply", part, 0.25), part) for part in (*x, *y))
    flips = f("less", f("abs", c), f("abs", d))
    major, minor, first, second = (f("where", flips, *pair) for pair in ((d, c), (c, d), (b, a), (a, b)))
    is_zero = f("logical_and", f("equal", c, 0.0), f("equal", d, 0.0))
    ratio = f("where", is_zero, 0.0, f("divide", minor, major))
    divisor = f("where", is_zero, 0.0, f("add", major, f("multiply", minor, ratio)))
    real = f("add", first, f("multiply", second, ratio))
    imag = f("where", flips, f("subtract", f("multiply", b, ratio), a), f("subtract", b, f("multiply", a, ratio)))
    return _Pair(f("divide", f("where", is_zero, a, real), divisor), f("divide", f("where", is_zero, b, imag), divisor))


def _exp(f: _Apply, x: _Pair) -> _Pair:
    """The modulus is applied in two halves, since it may overflow where the parts do not."""
    root = f("exp", f("multiply", x.real, 0.5))
    real, imag = (f("multiply", f("multiply", root, f(name, x.imag)), root) for name in ("cos", "sin"))
    is_odd = f("logical_and", f("isinf", x.real), f("logical_not", f("isfinite", x.imag)))
    vanishes = f("logical_and", is_odd, f("less", x.real, 0.0))
    return _Pair(
        f("where", is_odd, root, real), f("where", f("equal", x.imag, 0.0), x.imag, f("where", vanishes, 0.0, imag))
    )


def _test(name: str, connective: str, f: _Apply, *operands: _Pair) -> Node:
    return f(connective, *[f(name, *parts) for parts in zip(*operands)])


_FORMULAS: dict[str, Callable[..., Any]] = {
    "abs": lambda f, x: f("hypot", *x),
    "conj": lambda f, x: _Pair(x.real, f("negative", x.imag)),
    "divide": _quotient,
    "equal": functools.partial(_test, "equal", "logical_and"),
    "exp": _exp,
    "isfinite": functools.partial(_test, "isfinite", "logical_and"),
    "isinf": functools.partial(_test, "isinf", "logical_or"),
    "isnan": functools.partial(_test, "isnan", "logical_or"),
    "matmul": functools.partial(_product, "matmul"),
    "multiply": functools.partial(_product, "multiply"),
    "not_equal": functools.partial(_test, "not_equal", "logical_or"),
    "square": lambda f, x: _product("multiply", f, x, x),
}


def in_reals(program: Program) -> Program:
    """Complex values remain as operands and results of the ops that have no formula here.

    ``interleave(real, imag)`` is the vector that holds an element of each in turn.
    """
    if not any(node.dtype.kind == "c" or node.work.kind == "c" for node in program.nodes):
        return program
    splitter = _Splitter()
    splitter.values = dict(zip(program.inputs, program.inputs))
    for node in program.nodes:
        if node.op != "input":
            splitter.site = node.site
            splitter.values[node] = splitter.rewritten(node)
    return splitter.program(program.inputs, list(map(splitter.joined, program.outputs)))
