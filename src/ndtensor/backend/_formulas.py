"""A group of elementwise ops with their closing reductions, as ``Backend.fused`` gets it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Step(NamedTuple):
    """An elementwise kernel, ``where`` or ``astype``. Values are numbered: first the inputs, then the steps."""

    name: str
    dtype: np.dtype[Any]  # of the operands
    operands: tuple[int, ...]
    result: np.dtype[Any]
    errors: dict[str, Any]  # the ``np.errstate`` that it runs under

    def _key(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """What generated code depends on. Of the scalars, that is only an exponent that makes for simpler code."""
        last: Any = inputs[self.operands[-1]] if self.operands[-1] < len(inputs) else None
        is_simple = self.name == "pow" and type(last) in (int, float) and abs(last) <= 6 and not last % 0.5
        return *self[:4], last if is_simple else None


class Output(NamedTuple):
    """A value to give back, reduced by the kernel ``reduction`` if there is one."""

    value: int
    dtype: np.dtype[Any]  # of the value
    reduction: str | None = None
    axis: tuple[int, ...] = ()
    keepdims: bool = False
    into: int | None = None  # the input to write it to, as if after the last step; a lazy backend never gets one


class Formula(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]
