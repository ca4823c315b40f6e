"""Writes LLVM's text from Python expressions. Only numbers and fixed names reach the text."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndtensor.backend._ir.nodes import BOOL, DType
from ndtensor_numpy._native.llvm import Source, Target, c_function

F32, F64, I8, I32, I64, U16, U32, U64 = map(np.dtype, ("f4", "f8", "i1", "i4", "i8", "u2", "u4", "u8"))
_PREDICATES = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def is_float(dtype: DType) -> bool:
    """Half types are held as their bits."""
    return dtype.kind == "f" and dtype.itemsize > 2


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    element = "i1" if dtype.kind == "b" else {F32: "float", F64: "double"}.get(dtype, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(for_floats: str, for_integers: str, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def method(x: Value, other: Any) -> Value:
        a, b = x.code.alike(x, other)[:: -1 if swapped else 1]
        return x.code.value(a, f"{for_floats if is_float(a.dtype) else for_integers} {a}, {b.name}")

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def method(x: Value, other: Any) -> Value:
        (a, b), name = x.code.alike(x, other), _PREDICATES[symbol]
        if is_float(a.dtype):
            test = f"fcmp {'u' if symbol == '!=' else 'o'}{name}"
        else:
            test = f"icmp {'' if name in ('eq', 'ne') else 's' if a.dtype.kind == 'i' else 'u'}{name}"
        return x.code.new(BOOL, a.lanes, f"{test} {a}, {b.name}")

    return method


class Value:
    """A scalar or a vector. In an operator, a Python number takes its type, and a scalar is spread over its lanes."""

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: Function, dtype: DType, lanes: int, name: str) -> None:
        self.code, self.dtype, self.lanes, self.name = code, dtype, lanes, name

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", True)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv"), _operator("fdiv", "sdiv", True)
    __and__, __or__, __xor__, __lshift__ = (_operator("", name) for name in ("and", "or", "xor", "shl"))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __rshift__(self, other: Any) -> Value:
        return _operator("", "ashr" if self.dtype.kind == "i" else "lshr")(self, other)

    def __neg__(self) -> Value:
        return self.code.value(self, f"fneg {self}") if is_float(self.dtype) else 0 - self

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype == BOOL else -1)

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if is_float(self.dtype) else (self < 0).select(-self, self)

    def select(self, if_true: Any, if_false: Any) -> Value:
        a, b = self.code.alike(if_true, if_false, lanes=self.lanes)
        if self.name in ("true", "false"):
            return a if self.name == "true" else b
        return self.code.value(a, f"select {self.spread(a.lanes)}, {a}, {b}")

    def spread(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if not self.name.startswith("%"):
            return Value(self.code, self.dtype, lanes, f"splat ({self})")
        vector = type_name(self.dtype, lanes)
        first = self.code.new(self.dtype, lanes, f"insertelement {vector} poison, {self}, i32 0")
        return self.code.value(first, f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer")

    def converted(self, instruction: str, dtype: DType) -> Value:
        return self.code.new(dtype, self.lanes, f"{instruction} {self} to {type_name(dtype, self.lanes)}")

    def bits(self, dtype: DType | None = None) -> Value:
        """The same bits as another dtype, by default as signed integers."""
        dtype = dtype or np.dtype(f"i{self.dtype.itemsize}")
        if type_name(dtype) == type_name(self.dtype):
            return Value(self.code, dtype, self.lanes, self.name)
        return self.converted("bitcast", dtype)

    def intrinsic(self, name: str, *others: Any) -> Value:
        operands = self.code.alike(self, *others)
        first = operands[0]
        suffix = (
            f"v{first.lanes}" * (first.lanes > 1) + f"{'f' if is_float(self.dtype) else 'i'}{8 * self.dtype.itemsize}"
        )
        return self.code.call(f"llvm.{name}.{suffix}", first, *operands)

    def fma(self, factor: Any, term: Any) -> Value:
        """``self * factor + term``, rounded once if the processor can."""
        return self.intrinsic("fmuladd", factor, term)

    def lane(self, at: int) -> Value:
        return self if self.lanes == 1 else self.code.new(self.dtype, 1, f"extractelement {self}, i32 {at}")

    def shuffled(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        if len(lanes) == 1:
            return self.lane(lanes[0])
        mask = ", ".join([f"i32 {at}" for at in lanes])
        second = other or f"{self.type} poison"
        return self.code.new(self.dtype, len(lanes), f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>")

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.code.call(f"llvm.vector.reduce.or.v{self.lanes}i1", Value(self.code, BOOL, 1, ""), self)


class Function:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.lines, self.declarations = ["entry:"], set[str]()
        self.block, self._count = "entry", 0

    def source(self, returns: str, parameters: str) -> Source:
        body = "\n".join(self.lines)
        return Source(returns, f"({parameters}) nounwind {{\n{body}\n}}", frozenset(self.declarations))

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def named(self, text: str) -> str:
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def new(self, dtype: DType, lanes: int, text: str) -> Value:
        return Value(self, dtype, lanes, self.named(text))

    def value(self, like: Value, text: str) -> Value:
        return Value(self, like.dtype, like.lanes, self.named(text))

    def constant(self, value: Any, dtype: DType = I64) -> Value:
        if dtype.kind == "b":
            text = "true" if value else "false"
        elif is_float(dtype):
            text = "0x" + struct.pack(">d", float(dtype.type(value))).hex()
        else:
            bits = int(value) if dtype.kind in "iu" else int(np.asarray(value, dtype).view(U16))
            text = str((bits + (half := 1 << (8 * dtype.itemsize - 1))) % (2 * half) - half)
        return Value(self, dtype, 1, text)

    def vector(self, parts: Sequence[Value]) -> Value:
        if len(parts) == 1:
            return parts[0]
        out = Value(self, parts[0].dtype, len(parts), "poison")
        for at, part in enumerate(parts):
            out = self.value(out, f"insertelement {out}, {part}, i32 {at}")
        return out

    def alike(self, *operands: Any, lanes: int = 1) -> list[Value]:
        values = [x for x in operands if type(x) is Value]
        dtype, lanes = values[0].dtype, max(lanes, *[x.lanes for x in values])
        return [(x if type(x) is Value else self.constant(x, dtype)).spread(lanes) for x in operands]

    def call(self, name: str, like: Value, *operands: Value) -> Value:
        self.declarations.add(f"declare {like.type} @{name}({', '.join([x.type for x in operands])})")
        return self.value(like, f"call {like.type} @{name}({', '.join(map(str, operands))})")

    def from_c(self, name: str, *operands: Value) -> Value:
        """A function of the C library, on each lane in double precision."""
        dtype, wide = (
            operands[0].dtype,
            [x if x.dtype == F64 else x.converted("fpext", F64) for x in self.alike(*operands)],
        )
        lanes = [[x.lane(at) for x in wide] for at in range(wide[0].lanes)]
        out = self.vector([self.call(c_function(name), each[0], *each) for each in lanes])
        return out if dtype == F64 else out.converted("fptrunc", dtype)

    # Memory. A pointer is the name of one.

    def offset(self, pointer: str, count: Value | int, itemsize: int = 1) -> str:
        if type(count) is int and not count:
            return pointer
        return self.named(f"getelementptr [{itemsize} x i8], ptr {pointer}, i64 {getattr(count, 'name', count)}")

    def load(self, pointer: str, dtype: DType, lanes: int = 1) -> Value:
        if dtype == BOOL:
            return self.load(pointer, I8, lanes).differs(0)
        return self.new(dtype, lanes, f"load {type_name(dtype, lanes)}, ptr {pointer}, align 1")

    def store(self, pointer: str, x: Value) -> None:
        self.lines.append(f"store {x.converted('zext', I8) if x.dtype == BOOL else x}, ptr {pointer}, align 1")

    def word(self, pointer: str, at: Value | int) -> Value:
        return self.load(self.offset(pointer, at, 8), I64)

    def as_pointer(self, address: Value) -> str:
        return self.named(f"inttoptr {address} to ptr")

    # Control flow

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.lines.append(f"br label %{label}")

    def leave(self, result: Value | int) -> None:
        """Return. What follows is unreachable."""
        self.lines.append(f"ret i64 {getattr(result, 'name', result)}")
        self.begin(self.fresh("b"))

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.fresh("b"), self.fresh("b")
        self.lines.append(f"br {condition}, label %{inside}, label %{after}")
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)

    def unless_rare(self, is_rare: Value, usual: Value, rare: Callable[[], Value]) -> Value:
        before = self.block
        with self.when(is_rare):
            found, inside = rare(), self.block
        return self.value(usual, f"phi {usual.type} [{usual.name}, %{before}], [{found.name}, %{inside}]")

    def loop(
        self, start: Any, stop: Any, step: int, body: Callable[..., Sequence[Value] | None], *carries: Value
    ) -> Sequence[Value]:
        """``carries = body(index, *carries)``, at least once."""
        label, before = self.fresh("b"), self.block
        first = [self.constant(start) if type(start) is int else start, *carries]
        self.jump(label)
        self.begin(label)
        mark, current = len(self.lines), [Value(self, x.dtype, x.lanes, self.fresh()) for x in first]
        self.lines += [""] * len(first)
        following = [*(body(*current) or ())]
        following.insert(0, current[0] + step)
        self.lines[mark : mark + len(first)] = [
            f"{x.name} = phi {x.type} [{old.name}, %{before}], [{new.name}, %{self.block}]"
            for x, old, new in zip(current, first, following)
        ]
        self.lines.append(f"br {following[0] < stop}, label %{label}, label %{label}.end")
        self.begin(f"{label}.end")
        return following[1:]
