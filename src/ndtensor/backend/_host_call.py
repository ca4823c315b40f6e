"""A function of NumPy arrays that runs as a kernel, such as one of SciPy's solvers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class HostCall(NamedTuple):
    """A pure function in the manner of a generalized ufunc. It never writes to its operands.

    ``cores`` says how many trailing axes of each operand it needs whole. The axes before those are a batch: they
    broadcast, and a backend may split them. ``results`` has the trailing shape and the dtype of each result.
    The function takes no batch of its first ``unbatched`` operands, and is called for each element if there is one.
    """

    function: Callable[..., Any]
    cores: tuple[int, ...]
    results: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    unbatched: int = 0

    def batch_shape(self, *operands: Any) -> tuple[int, ...]:
        """The leading axes of every result."""
        return np.broadcast_shapes(*[x.shape[: len(x.shape) - core] for x, core in zip(operands, self.cores)])

    def __call__(self, *arrays: np.ndarray[Any, Any]) -> list[np.ndarray[Any, Any]]:
        """The results, each in contiguous memory of its own."""
        batch, first = self.batch_shape(*arrays), self.unbatched
        wide = [np.broadcast_to(x, batch + x.shape[x.ndim - n :]) if batch else x for x, n in zip(arrays, self.cores)]
        if 0 in batch or any(x.ndim > core for x, core in zip(arrays[:first], self.cores)):
            results = [np.empty(batch + core, dtype) for core, dtype in self.results]
            for index in np.ndindex(batch):
                for result, value in zip(results, self(*[x[*index, ...] for x in wide])):
                    result[index] = value
            return results
        found, results = self.function(*arrays[:first], *wide[first:]), []
        for value, (core, dtype) in zip(found if len(self.results) > 1 else [found], self.results):
            value = np.asarray(value, dtype, order="C").reshape(batch + core)
            results.append(value.copy() if any(np.may_share_memory(value, x) for x in arrays) else value)
        return results
