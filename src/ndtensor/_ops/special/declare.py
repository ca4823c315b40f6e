"""Declares a special function from a signature and its rules."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core import dtypes
from ndtensor._core.dispatch.elementwise import F, elementwise
from ndtensor._core.dispatch.op import Op, Rule, RuleFunction, unchanged
from ndtensor._core.operands import REAL_FLOATING, Domain, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_tensors

_PLAIN = (dtypes.float64, dtypes.float32)


def special(*rules: RuleFunction | Rule | None, domain: Domain = REAL_FLOATING) -> Callable[[F], F]:
    """Like ``elementwise``, for up to three operands, which the rules always get as tensors."""

    def declare(signature: F) -> F:
        name = signature.__name__.lstrip("_")
        if len(rules) == 1:
            return elementwise(domain, *rules, kernel=f"special.{name}", holomorphic=True)(signature)
        full = [rule if rule is None or isinstance(rule, Rule) else Rule(rule, reach=unchanged) for rule in rules]
        op = Op(name, *full, kernel=f"special.{name}", holomorphic=True)

        @functools.wraps(signature)
        def call(*operands: Any) -> Tensor:
            if len(operands) != len(rules):
                raise TypeError(f"{name}: takes {len(rules)} arguments, got {len(operands)}")
            kind: Any = getattr(operands[0], "_kind", None)
            if kind and kind.dtype in _PLAIN and {getattr(x, "_kind", None) for x in operands} == {kind}:
                return op(*operands)
            tensors, dtype = wide_tensors(name, operands, domain)
            return narrowed(op(*tensors), dtype)

        return typing.cast(F, call)

    return declare


def doubled(x: Tensor) -> Tensor:
    """``x`` in double precision, for a rule whose terms cancel."""
    return cast(x, dtypes.complex128 if x._kind.is_complex else dtypes.float64)


def series(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The polynomial with these coefficients, from the constant up."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]
