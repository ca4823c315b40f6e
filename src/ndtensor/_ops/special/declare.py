"""Declares a special function from a signature and its rules."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from ndtensor._core.convert import as_tensors
from ndtensor._core.elementwise import F, elementwise
from ndtensor._core.op import Formula, Op, Rule, unchanged
from ndtensor._core.operands import REAL_FLOATING, Domain
from ndtensor._core.tensor import Tensor


def special(*rules: Formula | Rule | None, domain: Domain = REAL_FLOATING) -> Callable[[F], F]:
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
            return op(*as_tensors(name, operands, domain))

        return cast(F, call)

    return declare
