"""Interval arithmetic on integers, by which a device knows that indices are in range without reading them."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Bounds: TypeAlias = tuple[int, int]
"""No element is outside these two. False is 0 and true is 1."""

_EITHER, _TRUE, _FALSE = (0, 1), (1, 1), (0, 0)


def of_dtype(dtype: np.dtype[Any]) -> Bounds:
    return _EITHER if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def of_values(values: Any) -> Bounds:
    """Of a scalar, or of a NumPy array that is not empty."""
    return int(np.min(values)), int(np.max(values))


def hull(*each: Bounds) -> Bounds:
    return min([low for low, _ in each]), max([high for _, high in each])


def _at_corners(function: Callable[..., Any]) -> Callable[..., Bounds]:
    """For a function that is monotonic in each operand."""
    return lambda *each: hull(*[(found := int(function(*corner)), found) for corner in itertools.product(*each)])


def _equal(x1: Bounds, x2: Bounds) -> Bounds:
    return _FALSE if x1[1] < x2[0] or x2[1] < x1[0] else _TRUE if len({*x1, *x2}) == 1 else _EITHER


def _truth(x: Bounds) -> Bounds:
    low, high = _equal(x, _FALSE)
    return 1 - high, 1 - low


_RULES: dict[str, Callable[..., Bounds | None]] = {
    **dict.fromkeys(("astype", "concat", "copy", "max", "min", "roll", "sort", "stack"), hull),
    **{
        name: _at_corners(function)
        for name, function in dict[str, Any]({
            "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "negative": operator.neg,
            "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
            "maximum": max, "minimum": min,
        }).items()
    },
    "all": _truth,
    "any": _truth,
    "equal": _equal,
    "not_equal": lambda x1, x2: _equal(_equal(x1, x2), _FALSE),
    "logical_and": lambda x1, x2: _at_corners(min)(_truth(x1), _truth(x2)),
    "logical_or": lambda x1, x2: _at_corners(max)(_truth(x1), _truth(x2)),
    "logical_not": lambda x: _equal(x, _FALSE),
    "floor_divide": lambda x1, x2: _at_corners(operator.floordiv)(x1, x2) if x2[0] > 0 else None,
    "remainder": lambda x1, x2: (0, x2[1] - 1) if x2[0] > 0 else None,
    "where": lambda condition, x1, x2: x1 if condition == _TRUE else x2 if condition == _FALSE else hull(x1, x2),
}  # fmt: skip
NAMES = frozenset(_RULES)
POSITIONS = frozenset({"argmax", "argmin", "argsort", "searchsorted"})


def of_result(name: str, dtype: np.dtype[Any], operands: Sequence[Bounds]) -> Bounds | None:
    """For a kernel in ``NAMES`` whose result has ``dtype``. ``None`` if that may have wrapped round."""
    found, (least, most) = _RULES[name](*operands), of_dtype(dtype)
    return found if found and least <= found[0] and found[1] <= most else None


def of_positions(name: str, shape: Sequence[int], options: Mapping[str, Any]) -> Bounds:
    """For a kernel in ``POSITIONS`` whose first operand has ``shape``."""
    length = math.prod(shape) if options.get("axis") is None else shape[options["axis"]]
    return 0, length - (name != "searchsorted")
