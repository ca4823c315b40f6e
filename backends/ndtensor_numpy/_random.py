"""Random draws. A large one is shared out by segment, so that the thread count does not change it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import SEGMENT, Array, Seed, draw_on_host
from ndtensor_numpy import _buffers, _threads
from ndtensor_numpy._tiles import LARGE


def draw(name: str, index: int | None, key: Seed, size: int, dtype: np.dtype[Any], *parameters: Any) -> Array:
    if size < LARGE or name == "sample":
        return draw_on_host(name, key, 0, size, dtype, *parameters)
    out = _buffers.empty((size,), dtype)

    def fill(start: int) -> None:
        part = slice(start, start + SEGMENT)
        own = [x[part] if type(x) is ndarray else x for x in parameters]
        out[part] = draw_on_host(name, key, start, len(out[part]), dtype, *own)

    _threads.run(fill, range(0, size, SEGMENT))
    return out
