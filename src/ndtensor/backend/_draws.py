"""Random numbers in host memory, the same however a draw is cut up among threads or chunks."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

Seed: TypeAlias = tuple[int, ...]
"""Names one draw: non-negative integers below 2**32."""

SEGMENT = 1 << 16
"""Each run of this many numbers comes from a stream of its own."""

_TAKE_DTYPE = frozenset({"integers", "random", "standard_exponential", "standard_normal"})


def _stream(key: Seed, segment: int) -> Any:
    return np.random.Generator(np.random.PCG64(np.array([*key, segment], np.uint32)))


def draw_on_host(
    name: str, key: Seed, start: int, size: int, dtype: np.dtype[Any], *parameters: Any
) -> np.ndarray[Any, Any]:
    """``size`` numbers of a draw, from position ``start``, which is a multiple of ``SEGMENT``.

    The other arguments are those of ``Backend.draw``. A ``"sample"`` cannot be cut up.
    """
    if name == "sample":
        return np.asarray(_stream(key, 0).choice(*parameters, size, replace=False), dtype)
    out = np.empty(size, dtype)
    options = {"dtype": dtype} if name in _TAKE_DTYPE else {}
    for at in range(0, size, SEGMENT):
        part = out[at : at + SEGMENT]
        own = [x[at : at + SEGMENT] if np.ndim(x) else x for x in parameters]
        part[...] = getattr(_stream(key, (start + at) // SEGMENT), name)(*own, size=part.size, **options)
    return out
