"""Datasets. Their attributes have PyTorch's names, so that its pickles open as these classes."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ndtensor import Tensor
from ndtensor._core import checks
from ndtensor._methods.sampling import Generator
from ndtensor.torch.utils.data._sampler import shuffled

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

T = TypeVar("T", covariant=True)


class Dataset(Generic[T]):
    """Samples by index. A subclass defines ``__getitem__``, and ``__len__`` unless a sampler gives the indices.

    It may also define ``__getitems__``, from a list of indices to a list of samples, to read a batch at once.
    """

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Any) -> Dataset[T]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T], Iterable[T]):
    """A stream of samples. Each worker iterates a copy of its own, and ``get_worker_info()`` tells them apart."""

    def __add__(self, other: Any) -> Dataset[T]:
        return ChainDataset([self, other])


def samples_at(dataset: Any, indices: Any) -> Any:
    several = getattr(dataset, "__getitems__", None)
    return several(indices) if several else [dataset[index] for index in indices]


def _common_length(name: str, parts: Iterable[Any]) -> int:
    lengths = [len(part) for part in parts]
    if len(set(lengths)) != 1:
        raise ValueError(f"{name}: needs one or more parts of the same length, got lengths {lengths}")
    return lengths[0]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample ``i`` is the tuple of each tensor's row ``i``."""

    def __init__(self, *tensors: Tensor) -> None:
        for each in tensors:
            if not isinstance(each, Tensor):
                raise TypeError(f"TensorDataset: needs tensors, got a {type(each).__name__}; use torch.as_tensor")
        _common_length("TensorDataset", tensors)
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([each[index] for each in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Sample ``i`` holds each dataset's sample ``i``: in a tuple, or in a dict if they are given by keyword."""

    def __init__(self, *datasets: Any, **named: Any) -> None:
        if datasets and named:
            raise ValueError("StackDataset: give the datasets all by position or all by keyword")
        self._length = _common_length("StackDataset", datasets or named.values())
        self.datasets = datasets or named

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: each[index] for name, each in self.datasets.items()}
        return tuple([each[index] for each in self.datasets])

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[T]):
    """Several datasets end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise ValueError("ConcatDataset: needs one or more indexed datasets; ChainDataset joins iterable ones")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> T:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: index {index} is out of range for {len(self)} samples")
        index = int(index) % len(self)
        part = bisect.bisect(self.cumulative_sizes, index)
        sample: T = self.datasets[part][index - (self.cumulative_sizes[part - 1] if part else 0)]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """Several iterable datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        for each in self.datasets:
            if not isinstance(each, IterableDataset):
                raise TypeError(f"ChainDataset: needs iterable datasets; ConcatDataset joins a {type(each).__name__}")
            yield from each

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[T]):
    """The samples of ``dataset`` at ``indices``."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T:
        inner = [self.indices[each] for each in index] if isinstance(index, list) else self.indices[index]
        sample: T = self.dataset[inner]
        return sample

    def __getitems__(self, indices: list[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass changes the samples
            return [self[index] for index in indices]
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Any, lengths: Sequence[float], generator: Generator | None = None) -> list[Subset[Any]]:
    """Deal a dataset into random subsets. ``lengths`` are counts, or fractions that add up to 1."""
    total, counts = len(dataset), list(lengths)
    if math.isclose(sum(counts), 1) and all(0 <= share <= 1 for share in counts):
        counts = [math.floor(total * share) for share in counts]
        for at in range(total - int(sum(counts))):
            counts[at % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: part {counts.index(0)} of the {total} samples is empty", stacklevel=2)
    if sum(counts) != total:
        raise ValueError(f"random_split: the lengths {list(lengths)} must add up to 1 or to the {total} samples")
    ends = list(itertools.accumulate([checks.count("random_split", "each length", count) for count in counts]))
    order = shuffled(total, generator)
    return [Subset(dataset, order[start:end]) for start, end in zip([0, *ends], ends)]
