"""What a computation reads, runs and holds."""

from collections import Counter

import dask.array as da
import numpy as np
from dask.callbacks import Callback

import ndtensor as xp


class Source:
    """A file that counts how often each chunk of ``rows`` is read."""

    def __init__(self, data, rows, on_read=lambda: None):
        self.data, self.rows, self.on_read = data, rows, on_read
        self.shape, self.dtype, self.ndim = data.shape, data.dtype, data.ndim
        self.reads, self.chunk_bytes = Counter(), data[:rows].nbytes

    def __getitem__(self, key):
        self.reads[key[0].start // self.rows] += 1
        self.on_read()
        return self.data[key].copy()

    def tensor(self):
        return xp.asarray(da.from_array(self, (self.rows, -1)[: self.ndim], name=False, meta=self.data[:0]))

    def passes(self):
        (count,) = set(self.reads.values())
        assert len(self.reads) == len(self.data) // self.rows
        return count


class Watch(Callback):
    """Counts the tasks that run and the steps in them, and the most bytes in results that waited at once."""

    tasks = steps = held = 0

    def _posttask(self, key, result, graph, state, worker):
        self.tasks += 1
        self.steps += len(getattr(getattr(graph[key], "func", None), "steps", ()))
        blocks = [x for x in state["cache"].values() if type(x) is np.ndarray]
        owners = {id(x): x for x in [x.base if type(x.base) is np.ndarray else x for x in blocks]}
        self.held = max(self.held, sum(x.nbytes for x in owners.values()))
