"""The loader: its options, its iterator and its pickled state."""

from __future__ import annotations

import itertools
import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any, Generic, Self, TypeVar

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._methods.sampling import Generator
from ndtensor.torch.utils.data._collate import default_collate, default_convert, pinned
from ndtensor.torch.utils.data._crew import Crew, Epoch
from ndtensor.torch.utils.data._dataset import IterableDataset
from ndtensor.torch.utils.data._reader import Exhausted, Reader
from ndtensor.torch.utils.data._sampler import BatchSampler, RandomSampler, SequentialSampler, batch_count, draw_seed
from ndtensor.torch.utils.data._worker import get_worker_info

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

T = TypeVar("T", covariant=True)

_VERSION, _VERSION_KEY = 1, "_state_version"
_FIXED = frozenset({"batch_sampler", "batch_size", "dataset", "drop_last", "persistent_workers", "sampler"})
_RUNNING = ("_crew", "_ready", "_warned")  # what belongs to this process and machine
_PYTORCH_ONLY = ("_DataLoader__initialized", "_IterableDataset_len_called", "_dataset_kind", "_iterator")
_DEFAULTS = {
    "batch_size": 1,
    "drop_last": False,
    "generator": None,
    "in_order": True,
    "num_workers": 0,
    "persistent_workers": False,
    "pin_memory": False,
    "pin_memory_device": "",
    "prefetch_factor": None,
    "timeout": 0,
    "worker_init_fn": None,
}


def _refuse(condition: object, problem: str) -> None:
    if condition:
        raise ValueError(f"DataLoader: {problem}")


class DataLoader(Generic[T]):
    """Iterates over a dataset in batches.

    ``shuffle``, a ``sampler`` or a ``batch_sampler`` sets the order, and ``collate_fn`` joins a list of samples.
    ``batch_size=None`` gives single samples. ``num_workers`` processes each read ``prefetch_factor`` batches ahead,
    seeded apart and then set up by ``worker_init_fn(id)``; ``timeout`` bounds the wait for a batch, in seconds.
    ``pin_memory`` puts batches in page-locked memory if there is a GPU, which ``pin_memory_device`` may name.
    """

    _crew: Crew | None = None
    _ready = _warned = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        name = "DataLoader"
        self.num_workers = checks.count(name, "num_workers", num_workers)
        _refuse(not timeout >= 0, f"timeout must be at least 0, got {timeout}")
        for_workers = {
            "multiprocessing_context": multiprocessing_context,
            "persistent_workers": persistent_workers or None,
            "prefetch_factor": prefetch_factor,
            "timeout": timeout or None,
        }
        for what, value in for_workers.items():
            _refuse(value is not None and not num_workers, f"{what} is for workers, so it needs num_workers above 0")
        if num_workers:
            prefetch_factor = checks.count(
                name, "prefetch_factor", 2 if prefetch_factor is None else prefetch_factor, 1
            )
        if not isinstance(generator, Generator | None):
            raise TypeError(f"{name}: generator must be a torch.Generator, got {generator!r}")
        ordered = shuffle or sampler is not None or batch_sampler is not None
        if isinstance(dataset, IterableDataset):
            _refuse(ordered, "an IterableDataset sets its own order, so it takes no shuffle, sampler or batch_sampler")
        elif not hasattr(dataset, "__getitem__"):
            raise TypeError(f"{name}: a {type(dataset).__name__} has no __getitem__; a stream is an IterableDataset")
        _refuse(shuffle and sampler is not None, "sampler and shuffle are mutually exclusive")
        if batch_sampler is not None:
            mixed = batch_size != 1 or shuffle or sampler is not None or drop_last
            _refuse(mixed, "batch_sampler is mutually exclusive with batch_size, shuffle, sampler and drop_last")
            batch_size = None
        _refuse(batch_size is None and drop_last, "batch_size=None makes no batches, so there is none for drop_last")
        self.dataset, self.generator, self.drop_last = dataset, generator, drop_last
        self.batch_size = batch_size if batch_size is None else checks.count(name, "batch_size", batch_size, 1)
        self.pin_memory, self.pin_memory_device = pin_memory, str(pin_memory_device or "")
        self.timeout, self.worker_init_fn, self.in_order = timeout, worker_init_fn, in_order
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self._complete(RandomSampler(dataset, generator=generator) if shuffle else sampler, batch_sampler, collate_fn)

    def _complete(self, sampler: Any, batch_sampler: Any, collate_fn: Callable[[Any], Any] | None) -> None:
        if sampler is None:
            sampler = _Endless() if isinstance(self.dataset, IterableDataset) else SequentialSampler(self.dataset)
        if batch_sampler is None and self.batch_size is not None:
            batch_sampler = BatchSampler(sampler, self.batch_size, self.drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self._ready = True

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse(self._ready and name in _FIXED, f"{name} cannot be changed once the loader is made; make a new one")
        if name == "multiprocessing_context" and not isinstance(value, BaseContext | None):
            checks.choice("DataLoader", name, value, multiprocessing.get_all_start_methods())
            value = multiprocessing.get_context(value)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state = {key: value for key, value in vars(self).items() if key not in _RUNNING}
        context: Any = self.multiprocessing_context
        method = context and context.get_start_method(allow_none=True)
        return state | {_VERSION_KEY: _VERSION, "multiprocessing_context": method}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Takes this class's state, or PyTorch's of any version. A field that is missing gets its default."""
        state = _DEFAULTS | {key: value for key, value in state.items() if key not in (*_RUNNING, *_PYTORCH_ONLY)}
        version = state.pop(_VERSION_KEY, 0)
        _refuse(version > _VERSION, f"it was pickled by a newer ndtensor (state version {version}); upgrade to open it")
        _refuse("dataset" not in state, "the pickled state has no dataset")
        context = state.pop("_DataLoader__multiprocessing_context", state.pop("multiprocessing_context", None))
        offered = not isinstance(context, str) or context in multiprocessing.get_all_start_methods()
        vars(self).clear()
        vars(self).update(state)
        self.multiprocessing_context = context if offered else None
        self._complete(state.get("sampler"), state.get("batch_sampler"), state.get("collate_fn"))

    @property
    def _requests(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self._requests)

    def __iter__(self) -> Iterator[Any]:
        return _LoaderIterator(self)

    def _why_unpinned(self) -> str | None:
        wanted, count = self.pin_memory_device, xp.cuda.device_count()
        if not self.pin_memory:
            return "pin_memory_device is set but pin_memory is not"
        if not count:
            return "pin_memory is set but this machine has no usable GPU"
        if wanted and str(wanted) not in ("cuda", *[f"cuda:{index}" for index in range(count)]):
            return f"pin_memory_device is {wanted!r}, which is not a GPU of this machine"
        return None

    def _pins(self) -> bool:
        if not (self.pin_memory or self.pin_memory_device):
            return False
        reason = self._why_unpinned()
        if reason and not self._warned:
            self._warned = True
            warnings.warn(f"DataLoader: {reason}, so batches are not pinned", stacklevel=4)
        return reason is None


class _Endless:
    """The sampler of an iterable dataset, which needs no indices."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class _LoaderIterator:
    """One epoch. After a batch's error it can go on to the next batch."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader, self._pins = loader, loader._pins()
        seed = draw_seed(loader.generator)  # with or without workers, so that they do not change the order
        self._requests = iter(loader._requests)
        batched = loader.batch_sampler is not None
        self._reader = Reader(loader.dataset, loader.collate_fn, batched, loader.batch_size, loader.drop_last)
        self._epoch: Epoch | None = None
        if loader.num_workers:
            crew = loader._crew
            if crew is None or not crew.close.alive or crew.count != loader.num_workers:
                options = loader.worker_init_fn, loader.multiprocessing_context
                crew = Crew(self._reader, loader.num_workers, seed, *options)
                loader._crew = crew if loader.persistent_workers else None
            self._epoch = Epoch(crew, self._requests, loader.prefetch_factor or 2, loader.in_order, loader.timeout)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        try:
            batch = self._epoch() if self._epoch else self._reader(next(self._requests))
        except Exhausted:
            if self._epoch and not self._loader.persistent_workers:
                self._epoch.crew.close()
            self._epoch, self._requests = None, iter(())
        else:
            return pinned(batch) if self._pins else batch
        raise StopIteration

    def __reduce__(self) -> Any:
        raise TypeError("a DataLoader's iterator cannot be pickled; pickle the loader")
