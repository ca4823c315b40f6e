"""The C expression for each elementwise kernel, with the CPU's results at every special value.

An operand is a name or a literal, so it may appear more than once. Half types are held as their bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor.backend._ir.lowering import is_half
from ndtensor.backend._ir.nodes import BOOL, DType

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_TYPES = {"b1": "bool", "i1": "signed char", "i2": "short", "i4": "int", "i8": "i64", "f4": "float", "f8": "double"}
_OPERATORS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}

# In these, T is the operands' type, U an unsigned one in which overflow is defined, and f the suffix of C's functions.
_ANY = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()},
    "copy": "{0}",
    "logical_and": "{0} && {1}",
    "logical_not": "!{0}",
    "logical_or": "{0} || {1}",
    "logical_xor": "!{0} != !{1}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "where": "{0} ? {1} : {2}",
}
_BITWISE = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_BOOLEAN = {**_ANY, **_BITWISE, "add": "{0} || {1}", "multiply": "{0} && {1}", "bitwise_invert": "!{0}"}
_UNSIGNED = {
    **_ANY,
    **_BITWISE,
    "abs": "{0}",
    "add": "({U}){0} + ({U}){1}",
    "bitwise_invert": "~{0}",
    "bitwise_left_shift": "(u64){1} < 8 * sizeof({T}) ? ({U}){0} << {1} : 0",
    "bitwise_right_shift": "(u64){1} < 8 * sizeof({T}) ? {0} >> {1} : 0",
    "floor_divide": "{1} ? {0} / {1} : 0",
    "multiply": "({U}){0} * ({U}){1}",
    "negative": "0 - ({U}){0}",
    "remainder": "{1} ? {0} % {1} : 0",
    "sign": "{0} != 0",
    "square": "({U}){0} * ({U}){0}",
    "subtract": "({U}){0} - ({U}){1}",
}
_CROSSES = "({0} % {1} && ({0} < 0) != ({1} < 0))"
_SIGNED = {
    **_UNSIGNED,
    "abs": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}",
    "bitwise_right_shift": "{0} >> least<u64>({1}, 8 * sizeof({T}) - 1)",
    "floor_divide": "!{1} ? 0 : {1} == -1 ? ({T})(0 - ({U}){0}) : {0} / {1} - " + _CROSSES,
    "remainder": "!{1} || {1} == -1 ? 0 : {0} % {1} + " + _CROSSES + " * {1}",
    "sign": "({0} > 0) - ({0} < 0)",
}
_UNARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1 floor log log10 log1p log2 sin sinh sqrt tan"
)
_REST = "fmod{f}({0}, {1})"
_FLOAT = {
    **_ANY,
    **{name: name + "{f}({0})" for name in (*_UNARY.split(), "tanh", "trunc")},
    **{name: name + "{f}({0}, {1})" for name in ("atan2", "copysign", "fmod", "hypot", "pow")},
    "abs": "fabs{f}({0})",
    "add": "{0} + {1}",
    "divide": "{0} / {1}",
    "expit": "({0} < 0 ? exp{f}({0}) : 1) / (1 + exp{f}(-fabs{f}({0})))",
    "isfinite": "fabs{f}({0}) < {inf}",
    "isinf": "fabs{f}({0}) == {inf}",
    "isnan": "{0} != {0}",
    "logaddexp": "({0} > {1} ? {0} : {1}) + log1p{f}(exp{f}({0} == {1} ? 0 : -fabs{f}({0} - {1})))",
    "multiply": "{0} * {1}",
    "negative": "-{0}",
    "reciprocal": "1 / {0}",
    "remainder": f"copysign{{f}}({_REST} + ({_REST} != 0 && ({{0}} < 0) != ({{1}} < 0) ? {{1}} : 0), {{1}})",
    "round": "rint{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "signbit": "copysign{f}(({T})1, {0}) < 0",
    "special.erf": "erf{f}({0})",
    "special.erfc": "erfc{f}({0})",
    "special.ndtr": "normcdf{f}({0})",
    "square": "{0} * {0}",
    "subtract": "{0} - {1}",
}
_BY_KIND = {"b": _BOOLEAN, "i": _SIGNED, "u": _UNSIGNED, "f": _FLOAT}


def supports(name: str, work: DType, result: DType) -> bool:
    if name == "astype":
        return not is_half(result) or work == SINGLE or work.itemsize < 4  # anything else would be rounded twice
    if name == "scatter_add":  # it needs an atomic add
        return work == BOOL or work.itemsize >= 4
    return name == "where" or name in _BY_KIND.get(work.kind, ())


def type_name(dtype: DType) -> str:
    return _TYPES.get(f"{dtype.kind}{dtype.itemsize}") or f"u{8 * dtype.itemsize}"


def stored_name(dtype: DType) -> str:
    """Any byte but 0 is true."""
    return "u8" if dtype == BOOL else type_name(dtype)


def literal(value: Any, dtype: DType) -> str:
    raw = int(np.asarray(value, dtype).view(f"u{dtype.itemsize}"))
    if dtype in (SINGLE, DOUBLE):
        return f"bits<{type_name(dtype)}>({raw:#x}{'u' if dtype == SINGLE else 'ull'})"
    return f"(({type_name(dtype)}){raw:#x}ull)"


def cast(x: str, source: DType, target: DType) -> str:
    if source == target:
        return x
    if is_half(source):
        return cast(f"from_{'half' if source.kind == 'f' else 'bfloat'}({x})", SINGLE, target)
    if is_half(target):
        return f"to_{'half' if target.kind == 'f' else 'bfloat'}({x})"
    return f"({type_name(target)})({x})"


def expression(name: str, dtype: DType, *operands: str) -> str:
    """For operands of ``dtype``."""
    template = _ANY.get(name) or _BY_KIND[dtype.kind][name]
    names = {"T": type_name(dtype), "U": "u64" if dtype.itemsize == 8 else "u32", "f": "f" * (dtype == SINGLE)}
    return template.format(*operands, **names, inf=literal(np.inf, SINGLE))
