"""Random numbers from cuRAND on the current GPU."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from ndtensor.backend import Seed
from ndtensor_cupy._creation import wrapped
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native

_PHILOX = 161  # CURAND_RNG_PSEUDO_PHILOX4_32_10, which is counter-based and so cheap to seed for every draw
_SPARSE = 8
"""A sample from a population more than this many times its size is not worth shuffling the population for."""


class _States(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[int, Any] = {}


_states = _States()


def _seeded(key: Seed, index: int) -> Any:
    if index not in _states.by_device:
        _states.by_device[index] = cupy.random.RandomState(0, method=_PHILOX)
    state = _states.by_device[index]
    state.seed(int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0]))
    return state


def _below(state: Any, bound: int, size: int) -> Native:
    return state.randint(0, bound, size=size, dtype=np.uint64)


def _integers(state: Any, size: int, low: Any, high: Any) -> Native:
    if isinstance(low, int) and isinstance(high, int):
        return _below(state, high - low, size) + wrapped(low)
    low, high = (wrapped(x) if isinstance(x, int) else x.astype(np.uint64) for x in (low, high))
    span, bits = cupy.subtract(high, low), _below(state, 1 << 64, size)
    spare = cupy.remainder(cupy.negative(span), span)  # bits below this would favour the small results
    while (biased := bits < spare).any():
        bits = cupy.where(biased, _below(state, 1 << 64, size), bits)
    return cupy.remainder(bits, span) + low


def _sample(state: Any, size: int, count: int) -> Native:
    if count <= _SPARSE * size:
        return cupy.argsort(_below(state, 1 << 64, count))[:size]
    while True:
        drawn = _below(state, count, 2 * size)
        _, firsts = cupy.unique(drawn, return_index=True)
        if firsts.size >= size:
            return cupy.take(drawn, cupy.sort(firsts)[:size])


def draw(name: str, index: int, key: Seed, size: int, dtype: np.dtype[Any], *parameters: Any) -> Native:
    if not size:
        return cupy.empty((0,), dtype)
    state = _seeded(key, index)
    if name in ("integers", "sample"):
        return (_integers if name == "integers" else _sample)(state, size, *parameters).astype(dtype)
    return getattr(state, "random_sample" if name == "random" else name)(*parameters, size=(size,), dtype=dtype)
