"""The keys that random kernels take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core import checks, devices
from ndtensor._core.dispatch.modes import below, current, is_batching, is_recording
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.dtypes import float64, int64
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend import Seed
from ndtensor.backend._locks import new_lock

_counting = new_lock()
_FRACTIONS = 2**23

implicit_generators: list[Callable[[], Any]] = []
"""Each gives a generator that functions draw from without naming it."""


class Stream:
    """A counter-based source of PRNG keys. Each draw consumes one key, whatever its size."""

    def __init__(self, seed: int | Sequence[int] | None) -> None:
        entropy = None if seed is None else checks.integers("Generator", "the seed", seed)
        if entropy is not None and min(entropy, default=-1) < 0:
            raise ValueError(f"Generator: the seed must be one or more integers that are not negative, got {seed}")
        self.root: Seed = tuple(np.random.SeedSequence(entropy).generate_state(4).tolist())
        self.count = 0
        for mode in () if seed is None else current():
            mode.on_stream(self)

    def advance(self, draws: int) -> int:
        """Consume keys, and give the number of the first."""
        with _counting:
            count = self.count
            self.count += draws
        return count

    def rewind(self, first: int, draws: int) -> None:
        """Give back keys that were not used, unless another thread has drawn since."""
        with _counting:
            if self.count == first + draws:
                self.count = first

    def _key(self, count: int) -> Seed:
        return (*self.root, *divmod(count, 1 << 32))

    def _hash(self, count: int) -> int:
        return hash((*self.root, count)) % _FRACTIONS

    def next_key(self) -> Seed:
        return self._key(self.advance(1))

    def rows(self, first: int, draws: int) -> np.ndarray[Any, Any]:
        """Consecutive keys, each followed by the number behind its ``fraction``."""
        return np.array([(*self._key(count), self._hash(count)) for count in range(first, first + draws)], int64)

    def recorded_rows(self, first: int, draws: int, is_shared: bool = False) -> Tensor:
        """``rows`` as a tensor, which a recording takes as an input. Each element of a batch gets its own."""
        rows, modes = wrap(self.rows(first, draws), devices.cpu().of(int64)), current()
        for mode in modes:
            if mode.records:
                mode.on_keys(self, first, rows)
        for depth in () if is_shared else range(len(modes)):
            rows = below(modes[: depth + 1], modes[depth].own_keys, rows)
        return rows

    def key_for_kernel(self) -> Seed | Tensor:
        return self.recorded_rows(self.advance(1), 1)[0, :-1] if is_recording() or is_batching() else self.next_key()

    def fraction(self) -> Any:
        """A number between 0 and 1 derived from the next key, which the caller must go on to consume."""
        found = (
            Number(self.recorded_rows(self.count, 1, True)[0, -1].to(float64))
            if is_recording()
            else self._hash(self.count)
        )
        return (found + 0.5) / _FRACTIONS
