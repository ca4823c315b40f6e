"""Formulas of several steps on half types, which round only their result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened

P = ParamSpec("P")


def _wide(x: Any) -> Any:
    return widened(x) if isinstance(x, Tensor) else x


def rounded_once(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Have a function work on half tensors as float32, and give its result the dtype that they promote to."""

    @functools.wraps(function)
    def in_float32(*args: Any, **options: Any) -> Tensor:
        given = (*args, *options.values()) if options else args
        for x in given:
            if isinstance(x, Tensor) and (kind := x._kind).floating and kind.dtype.itemsize == 2:
                break
        else:
            return function(*args, **options)
        out = function(*map(_wide, args), **{name: _wide(x) for name, x in options.items()})
        found = [getattr(x, "dtype", None) for x in given]
        floats = {each for each in found if isinstance(each, np.dtype) and each.kind in "fV" and each.itemsize <= 4}
        return cast(out, kind.dtype) if out._kind.dtype is dtypes.float32 and len(floats) == 1 else out

    return in_float32
