"""Orders in which to read a dataset. The attributes have PyTorch's names, so that its pickles open."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._methods.sampling import Generator
from ndtensor.torch import multinomial, randint, randperm

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

T = TypeVar("T", covariant=True)


def shuffled(count: int, generator: Generator | None) -> list[int]:
    order: list[int] = randperm(count, generator=generator, device="cpu").tolist()
    return order


class Sampler(Generic[T]):
    """An order of indices. A subclass defines ``__iter__``, and ``__len__`` if the loader is to have one."""

    def __init__(self, data_source: object = None) -> None:
        """Older subclasses hand on their dataset, which they keep themselves."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Each index in turn."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """A new random order each time. Without ``replacement``, no index comes again until all have come."""

    replacement = False  # these three for pickles that lack them
    _num_samples: int | None = None
    generator: Generator | None = None

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        checks.flag("RandomSampler", "replacement", replacement)
        self.data_source, self.replacement, self._num_samples = data_source, replacement, num_samples
        self.generator = generator
        self._population()
        checks.count("RandomSampler", "num_samples", self.num_samples, 1)

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def _population(self) -> int:
        if not len(self.data_source):
            raise ValueError("RandomSampler: cannot shuffle a dataset of length 0")
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        count, left = self._population(), self.num_samples
        # One draw from the shared generator, however far ahead a loader reads.
        own = Generator().manual_seed(draw_seed(self.generator))
        while left > 0:
            if self.replacement:
                batch = randint(count, (min(left, 1 << 16),), generator=own, device="cpu").tolist()
            else:
                batch = shuffled(count, own)[:left]
            left -= len(batch)
            yield from batch

    def __len__(self) -> int:
        return self.num_samples


def draw_seed(generator: Generator | None) -> int:
    return int(randint(1 << 62, (), generator=generator, device="cpu"))


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new random order each time."""

    generator: Generator | None = None

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return (self.indices[at] for at in shuffled(len(self), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws index ``i`` with a chance in proportion to ``weights[i]``."""

    generator: Generator | None = None

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        name = "WeightedRandomSampler"
        checks.flag(name, "replacement", replacement)
        self.weights = xp.asarray(weights, dtype=xp.float64, device="cpu").detach()
        if self.weights.ndim != 1:
            raise ValueError(f"{name}: weights must be 1-D, one for each sample, got shape {self.weights.shape}")
        self.num_samples = checks.count(name, "num_samples", num_samples, 1)
        self.replacement, self.generator = replacement, generator

    def __iter__(self) -> Iterator[int]:
        yield from multinomial(self.weights, self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


def batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    stream = iter(items)
    while len(batch := list(itertools.islice(stream, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def batch_count(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


class BatchSampler(Sampler[list[int]]):
    """Cuts a sampler's indices into lists of ``batch_size``. ``drop_last`` leaves out a shorter last one."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        checks.flag("BatchSampler", "drop_last", drop_last)
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = checks.count("BatchSampler", "batch_size", batch_size, 1), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return batch_count(len(self.sampler), self.batch_size, self.drop_last)
