"""The code for each elementwise kernel, with the CPU kernels' results at every special value."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from ndtensor.backend._ir.lowering import is_half
from ndtensor.backend._ir.nodes import BOOL, CONTROL_FLOW, DType, Node
from ndtensor_numpy._native import transcendental
from ndtensor_numpy._native.emitter import F32, F64, I32, I64, U16, U32, U64, Value, is_float, type_name
from ndtensor_numpy._native.llvm import Target

Formula = Callable[..., Value]


def _half_type(x: Value) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _widened(x: Value) -> Value:
    if x.dtype.kind == "V":
        return (x.converted("zext", U32) << 16).bits(F32)
    half = x.code.named(f"bitcast {x} to {_half_type(x)}")
    return x.code.new(F32, x.lanes, f"fpext {_half_type(x)} {half} to {type_name(F32, x.lanes)}")


def _narrowed(x: Value, dtype: DType) -> Value:
    if dtype.kind == "V":  # to the nearest, and a tie to even
        bits = x.bits(U32)
        rounded = x.differs(x).select(bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
        return (rounded >> 16).converted("trunc", U16).bits(dtype)
    half = x.code.named(f"fptrunc {x} to {_half_type(x)}")
    return x.code.new(dtype, x.lanes, f"bitcast {_half_type(x)} {half} to {type_name(dtype, x.lanes)}")


def cast(x: Value, dtype: DType) -> Value:
    source = x.dtype
    if source == dtype:
        return x
    if is_half(source) or is_half(dtype):
        return _widened(x) if is_half(source) else _narrowed(cast(x, F32), dtype)
    if dtype == BOOL:
        return x.differs(0)
    if is_float(source) and is_float(dtype):
        return x.converted("fpext" if dtype == F64 else "fptrunc", dtype)
    if is_float(dtype):
        return x.converted("sitofp" if source.kind == "i" else "uitofp", dtype)
    if is_float(source):  # through the integer that NumPy's compilers use, for the same result out of range
        wide = x.converted("fptosi", I64 if dtype.itemsize == 8 or dtype == U32 else I32)
        wide = (x >= 2.0**63).select(x.converted("fptoui", U64), wide.bits(U64)) if dtype == U64 else wide
        return cast(x.code.value(wide, f"freeze {wide}"), dtype)
    if source != BOOL and source.itemsize >= dtype.itemsize:
        return x.bits(dtype) if source.itemsize == dtype.itemsize else x.converted("trunc", dtype)
    return x.converted("sext" if source.kind == "i" else "zext", dtype)


def _extreme(beats: Callable[[Value, Value], Value], x1: Value, x2: Value) -> Value:
    found = beats(x1, x2).select(x1, x2)
    return x1.differs(x1).select(x1, found) if is_float(x1.dtype) else found


def _sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, x.equals(0).select(0, x)))


def _float_remainder(x1: Value, x2: Value) -> Value:
    rest = x1.code.from_c("fmod", x1, x2)
    return rest.equals(0.0).select(rest.intrinsic("copysign", x2), ((rest < 0.0) ^ (x2 < 0.0)).select(rest + x2, rest))


def _division(x1: Value, x2: Value) -> tuple[Value, Value]:
    """Python's quotient and remainder, or zeros for a divisor of 0. The instruction must never trap."""
    is_signed, is_zero = x1.dtype.kind == "i", x2.equals(0)
    negates = x2.equals(-1) if is_signed else is_zero
    x1, divisor = x1.code.alike(x1, (is_zero | negates).select(1, x2))
    quotient = x1.code.value(x1, f"{'sdiv' if is_signed else 'udiv'} {x1}, {divisor.name}")
    rest = x1 - quotient * divisor
    if is_signed:
        crosses = rest.differs(0) & ((rest ^ divisor) < 0)
        quotient, rest = (
            negates.select(-x1, crosses.select(quotient - 1, quotient)),
            crosses.select(rest + divisor, rest),
        )
    return is_zero.select(0, quotient), rest


def _shift(is_left: bool, x: Value, count: Value) -> Value:
    last = 8 * x.dtype.itemsize - 1
    is_out = count.bits(np.dtype(f"u{x.dtype.itemsize}")) > last
    count = is_out.select(last, count)
    shifted = x << count if is_left else x >> count
    return shifted if x.dtype.kind == "i" and not is_left else is_out.select(0, shifted)


def _hypot(x1: Value, x2: Value) -> Value:
    a, b = abs(x1), abs(x2)
    large, small = (a > b).select(a, b), (a > b).select(b, a)
    ratio = small / large.equals(0.0).select(1.0, large)
    return (a.equals(math.inf) | b.equals(math.inf)).select(math.inf, large * ratio.fma(ratio, 1.0).intrinsic("sqrt"))


def _own(name: str, c_name: str | None = None) -> Formula:
    """Ours for a vector. The C library is quicker for one element."""
    return lambda x: getattr(transcendental, name)(x) if x.lanes > 1 else x.code.from_c(c_name or name, x)


def _from_c(name: str) -> Formula:
    return lambda *operands: operands[0].code.from_c(name, *operands)


def _logaddexp(x1: Value, x2: Value) -> Value:
    is_tie = x1.equals(x2)
    gap = is_tie.select(0.0, x1) - is_tie.select(0.0, x2)
    return (gap > 0.0).select(x1, x2) + _own("log1p")(_own("exp")(-abs(gap)))


def _expit(x: Value) -> Value:
    small = _own("exp")(-abs(x))
    return (x < 0.0).select(small, 1.0) / (small + 1.0)


def _rounding(name: str) -> Formula:
    return lambda x: x.intrinsic(name)


def _connective(function: Callable[..., Value]) -> Formula:
    return lambda *operands: function(*[cast(x, BOOL) for x in operands])


_ANY: dict[str, Formula] = {
    "copy": lambda x: x,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_and": _connective(operator.and_),
    "logical_not": _connective(operator.invert),
    "logical_or": _connective(operator.or_),
    "logical_xor": _connective(operator.xor),
    "maximum": functools.partial(_extreme, operator.gt),
    "minimum": functools.partial(_extreme, operator.lt),
    "where": Value.select,
}
_NUMERIC: dict[str, Formula] = {
    **_ANY,
    "abs": lambda x: x if x.dtype.kind == "u" else abs(x),
    "add": operator.add,
    "multiply": operator.mul,
    "negative": operator.neg,
    "sign": _sign,
    "square": lambda x: x * x,
    "subtract": operator.sub,
}
_BITWISE: dict[str, Formula] = {
    "bitwise_and": operator.and_,
    "bitwise_invert": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}
_INTEGER: dict[str, Formula] = {
    **_NUMERIC,
    **_BITWISE,
    "bitwise_left_shift": functools.partial(_shift, True),
    "bitwise_right_shift": functools.partial(_shift, False),
    "floor_divide": lambda x1, x2: _division(x1, x2)[0],
    "remainder": lambda x1, x2: _division(x1, x2)[1],
}
_IN_C = "acos acosh asin asinh atan atan2 atanh cbrt cosh exp2 fmod log10 log2 pow sinh tan"
_FLOAT: dict[str, Formula] = {
    **_NUMERIC,
    **{name: _own(name) for name in ("cos", "exp", "expm1", "log", "log1p", "sin", "tanh")},
    **{name: _from_c(name) for name in _IN_C.split()},
    **{name: _rounding(name) for name in ("ceil", "floor", "sqrt", "trunc")},
    "copysign": lambda x1, x2: x1.intrinsic("copysign", x2),
    "divide": operator.truediv,
    "expit": _expit,
    "hypot": _hypot,
    "isfinite": lambda x: abs(x) < math.inf,
    "isinf": lambda x: abs(x).equals(math.inf),
    "isnan": lambda x: x.differs(x),
    "logaddexp": _logaddexp,
    "normal_cdf": transcendental.normal_cdf,
    "reciprocal": lambda x: 1.0 / x,
    "remainder": _float_remainder,
    "round": _rounding("rint"),
    "signbit": lambda x: x.bits() < 0,
    "special.erf": _own("erf"),
    "special.erfc": _from_c("erfc"),
    "special.ndtr": transcendental.normal_cdf,
}
_BOOLEAN = {**_ANY, **_BITWISE, "add": operator.or_, "multiply": operator.and_}
_BY_KIND = {"b": _BOOLEAN, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT}


def supports(target: Target, name: str, work: DType, result: DType) -> bool:
    if name == "astype":
        if np.float16 in (work, result) and not target.has_float16:
            return False
        return not is_half(result) or work == F32 or work.itemsize < 4  # anything else would be rounded twice
    if name == "product":
        return is_float(work)
    if name == "scatter_add":
        return not is_half(work)
    return name in ("join", "where", "write", *CONTROL_FLOW) or name in _BY_KIND.get(work.kind, ())


def apply(name: str, *operands: Value) -> Value:
    return (_ANY if name in _ANY else _BY_KIND[operands[0].dtype.kind])[name](*operands)


def evaluate(node: Node, operands: Sequence[Value]) -> Value:
    return cast(operands[0], node.dtype) if node.op == "astype" else apply(node.op, *operands)
