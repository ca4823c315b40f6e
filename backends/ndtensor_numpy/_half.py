"""float16 and bfloat16, which are stored in 16 bits and computed in 32."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor.backend import Array, Kernel


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def widen(x: Array) -> Array:
    return x.astype(np.float32) if isinstance(x, np.ndarray) and is_half(x.dtype) else x


def through_float32(kernel: Kernel, dtype: np.dtype[Any]) -> Kernel:
    """Run ``kernel`` on float32 operands and round its real results to ``dtype``."""

    def narrow(result: Array) -> Array:
        if isinstance(result, tuple):
            return tuple(map(narrow, result))
        return result.astype(dtype) if result.dtype == np.float32 else result

    return lambda *operands, **options: narrow(kernel(*map(widen, operands), **options))
