"""Reading one batch, in the loader's process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor.torch.utils.data._collate import default_collate
from ndtensor.torch.utils.data._dataset import IterableDataset, Subset, TensorDataset, samples_at
from ndtensor.torch.utils.data._sampler import batches


class Exhausted(Exception):
    """An iterable dataset has no more samples. It is not a ``StopIteration``, which user code may raise by mistake."""


def _rows_at_once(dataset: Any, indices: Any) -> list[xp.Tensor] | None:
    """The batch of a plain ``TensorDataset``, by one indexing of each tensor instead of one for each sample."""
    while type(dataset) is Subset:
        dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
    if type(dataset) is not TensorDataset or set(map(type, indices)) not in ({int}, {np.int64}):
        return None
    rows = xp.asarray(np.array(indices), device="cpu")
    return [each[rows.to(each.device) if each.device.type == "cuda" else rows].contiguous() for each in dataset.tensors]


class Reader:
    """Called with a batch's indices, or one index if not ``batched``. An iterable dataset gives what comes next."""

    def __init__(
        self, dataset: Any, collate: Callable[[Any], Any], batched: bool, batch_size: int | None, drop_last: bool
    ) -> None:
        self.dataset, self.collate, self.batched = dataset, collate, batched
        self.batch_size, self.drop_last = batch_size, drop_last
        self.stream: Iterator[Any] | None = None
        self.is_stream = isinstance(dataset, IterableDataset)

    def restart(self) -> None:
        self.stream = None

    def _next(self) -> Any:
        if self.stream is None:
            self.stream = iter(())  # what is left if the dataset fails to start
            samples = iter(self.dataset)
            self.stream = batches(samples, self.batch_size, self.drop_last) if self.batch_size else samples
        try:
            return next(self.stream)
        except StopIteration:
            raise Exhausted from None

    def __call__(self, indices: Any) -> Any:
        try:
            if self.is_stream:
                return self.collate(self._next())
            if not self.batched:
                return self.collate(self.dataset[indices])
            if self.collate is default_collate and type(indices) is list:
                if (batch := _rows_at_once(self.dataset, indices)) is not None:
                    return batch
            return self.collate(samples_at(self.dataset, indices))
        except StopIteration as error:
            raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration within an epoch") from error
