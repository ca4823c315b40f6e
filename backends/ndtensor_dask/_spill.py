"""Keeps the results that wait in a local scheduler within a limit, by moving some to disk."""

from __future__ import annotations

import itertools
import pickle
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ndtensor_dask import _settings
from ndtensor_dask._nodes import empty
from ndtensor_dask._plan import Graph

_SMALLEST = 1 << 12
_BYTES_PER_TASK = 1 << 12
"""About what the graph takes, which grows with the data and so counts toward the limit."""

_ON_DISK = object()


def _save(path: Path, value: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
    with path.open("wb") as file:
        pickle.dump((pickled, [each.raw().nbytes for each in buffers]), file)
        file.writelines([each.raw() for each in buffers])


def _load(path: Path) -> Any:
    """Into memory that the CPU backend recycles, where spilled blocks have left theirs."""
    with path.open("rb") as file:
        pickled, sizes = pickle.load(file)
        buffers = [empty((size,), np.dtype(np.uint8)) for size in sizes]
        if [file.readinto(each) for each in buffers] != sizes:
            raise OSError(f"{path}, which held a spilled chunk, has been cut short")
    return pickle.loads(pickled, buffers=buffers)


class SpillingCache(dict[Any, Any]):
    """The results that will be needed last go first. What the graph starts from, and its outputs, always stay."""

    def __init__(self, graph: Graph, threads: int) -> None:
        from dask.sizeof import sizeof

        self._ranks, self._outputs, self._sizeof = graph.ranks, set(graph.outputs), sizeof
        limit = _settings.memory_limit(graph.chunk_size, threads)
        self._limit: float = limit - min(_BYTES_PER_TASK * len(graph.tasks), limit // 2)
        self._sizes: dict[Any, int] = {}  # of the results in memory that may go
        self._total = 0
        self._files: dict[Any, Path] = {}
        self._names = itertools.count()
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def install(self, graph: Any, state: dict[str, Any]) -> None:
        self.update(state["cache"])
        state["cache"], self._users = self, state["waiting_data"]

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if key not in self._outputs and (size := self._sizeof(value)) >= _SMALLEST:
            self._sizes[key] = size
            self._total += size

    def __getitem__(self, key: Any) -> Any:
        if (value := super().__getitem__(key)) is _ON_DISK:
            self[key] = value = _load(self._files[key])
        return value

    def __delitem__(self, key: Any) -> None:
        super().__delitem__(key)
        self._total -= self._sizes.pop(key, 0)
        if key in self._files:
            self._files.pop(key).unlink()

    def after_task(self, *_: Any) -> None:
        if self._total <= self._limit:
            return
        keys = sorted(self._sizes, key=lambda key: min([self._ranks.get(user, 0) for user in self._users[key]]))
        try:
            while self._total > 0.9 * self._limit:
                self._evict(keys.pop())
        except (OSError, pickle.PicklingError, TypeError, AttributeError) as error:
            self._limit = float("inf")
            warnings.warn(
                f"chunks that wait could not be spilled to disk ({error}), so they stay in memory; choose a folder "
                "with dask.config.set({'temporary-directory': ...}), or raise 'ndtensor.memory-limit'",
                RuntimeWarning,
                stacklevel=1,
            )

    def _evict(self, key: Any) -> None:
        if key not in self._files:
            if self._folder is None:
                self._folder = tempfile.TemporaryDirectory("", "ndtensor-", _settings.option("temporary-directory"))
            path = Path(self._folder.name, str(next(self._names)))
            _save(path, self[key])
            self._files[key] = path
        super().__setitem__(key, _ON_DISK)
        self._total -= self._sizes.pop(key)

    def close(self) -> None:
        self.clear()
        if self._folder is not None:
            self._folder.cleanup()
