"""Linear algebra on matrices in registers. Rows are exchanged by selection, so the code has no branches."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from ndtensor_numpy._native import elementwise
from ndtensor_numpy._native.emitter import Value

Matrix = list[list[Value]]
Fail = Callable[[Value], None]

_NEARLY_ZERO = 2.0**-48
"""Whether a smaller pivot is exactly zero depends on rounding, so LAPACK must decide."""


def _eliminate(rows: Matrix, fail: Fail | None) -> Value:
    """Make the leading square upper triangular, with partial pivoting. Gives the sign of the permutation."""
    count, sign = len(rows), rows[0][0].code.constant(1.0, rows[0][0].dtype)
    sizes = [functools.reduce(operator.add, [abs(row[at]) for row in rows]) for at in range(count)] if fail else []
    for at in range(count):
        for below in range(at + 1, count):
            swaps, first, second = abs(rows[below][at]) > abs(rows[at][at]), rows[at][at:], rows[below][at:]
            rows[at][at:], rows[below][at:] = map(swaps.select, second, first), map(swaps.select, first, second)
            sign = swaps.select(-sign, sign)
        pivot = rows[at][at]
        if fail:
            fail(abs(pivot) <= sizes[at] * _NEARLY_ZERO)
        for row in rows[at + 1 :]:
            factor = row[at] / (pivot if fail else pivot.equals(0.0).select(1.0, pivot))
            row[at + 1 :] = [x - factor * y for x, y in zip(row[at + 1 :], rows[at][at + 1 :])]
    return sign


def solve(fail: Fail, a: Matrix, b: Matrix) -> list[Any]:
    rows, count = [left + right for left, right in zip(a, b)], len(a)
    _eliminate(rows, fail)
    for at in reversed(range(count)):
        for later in range(at + 1, count):
            rows[at][count:] = [x - rows[at][later] * y for x, y in zip(rows[at][count:], rows[later][count:])]
        rows[at][count:] = [x / rows[at][at] for x in rows[at][count:]]
    return [[row[count:] for row in rows]]


def inv(fail: Fail, a: Matrix) -> list[Any]:
    code, places = a[0][0].code, range(len(a))
    return solve(fail, a, [[code.constant(row == column, a[0][0].dtype) for column in places] for row in places])


def det(fail: Fail, a: Matrix) -> list[Any]:
    total = _eliminate(a, None)
    for at, row in enumerate(a):
        total *= row[at]
    fail(~(abs(total) < float("inf")))  # the product may have overflowed on the way
    return [total + 0.0]


def slogdet(fail: Fail, a: Matrix) -> list[Any]:
    sign, pivots = _eliminate(a, None), [row[at] for at, row in enumerate(a)]
    total = functools.reduce(operator.add, [elementwise.apply("log", abs(x)) for x in pivots])
    fail(total.differs(total))
    return [functools.reduce(operator.mul, [elementwise.apply("sign", x) for x in pivots], sign) + 0.0, total]


def cholesky(fail: Fail, a: Matrix) -> list[Any]:
    lower = [[x.code.constant(0.0, x.dtype) for x in row] for row in a]
    for row in range(len(a)):
        for column in range(row + 1):
            rest = functools.reduce(operator.sub, map(operator.mul, lower[row][:column], lower[column]), a[row][column])
            if row == column:
                fail(~(rest > a[row][row] * _NEARLY_ZERO))
            lower[row][column] = rest.intrinsic("sqrt") if row == column else rest / lower[column][column]
    return [lower]
