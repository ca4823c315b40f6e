"""Turning samples into batches, inside whatever containers hold them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor import Tensor
from ndtensor.torch import as_tensor, tensor


def _rebuilt(container: Any, contents: Any) -> Any:
    """A container of the same type with other contents, or the plain dict or list if the type refuses them."""
    kind = type(container)
    if kind is type(contents):
        return contents
    if isinstance(container, tuple):  # PyTorch gives a list for a tuple without names
        return kind(*contents) if hasattr(container, "_fields") else contents
    try:
        if not isinstance(container, MutableMapping | MutableSequence):
            return kind(contents)
        # A copy keeps attributes such as a default factory. A wrapper's own copy might share what it wraps.
        out = copy.copy(container) if hasattr(container, "copy") else copy.deepcopy(container)
        for key, value in contents.items() if isinstance(contents, dict) else enumerate(contents):
            out[key] = value
    except TypeError:
        return contents
    return out


def _mapped(function: Callable[[Any], Any], data: Any) -> Any:
    """``function`` of each item of a container. Anything else comes back as it is."""
    if isinstance(data, Mapping):
        return _rebuilt(data, {key: function(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _rebuilt(data, [function(value) for value in data])
    return data


def _is_numeric(data: Any) -> bool:
    return isinstance(data, np.ndarray | np.generic) and data.dtype.kind not in "OSUTMm"


def default_convert(data: Any) -> Any:
    """One sample, with its NumPy arrays as tensors. A loader uses this when ``batch_size`` is ``None``."""
    return as_tensor(data) if _is_numeric(data) else _mapped(default_convert, data)


def pinned(data: Any) -> Any:
    """A batch with its CPU tensors in page-locked memory. Another object takes part by having ``pin_memory()``."""
    if isinstance(data, Tensor) and data.device.type != "cpu":
        return data
    return data.pin_memory() if hasattr(data, "pin_memory") else _mapped(pinned, data)


def _same(what: str, found: list[Any]) -> None:
    for at, each in enumerate(found):
        if each != found[0]:
            raise RuntimeError(
                f"default_collate: the samples of a batch must be of equal size, but sample 0 has {what} {found[0]} "
                f"and sample {at} has {each}; pad or resize them, or give the loader a collate_fn"
            )


def default_collate(batch: Sequence[Any]) -> Any:
    """Join samples along a new first axis.

    Tensors, arrays and numbers become tensors; strings stay. Mappings and sequences are joined item by item and
    keep their type, except that a plain tuple becomes a list.
    """
    if not len(batch):
        raise ValueError("default_collate: the batch is empty")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric(first) and type(first) in (np.ndarray, first.dtype.type):
        if all(type(each) is type(first) and each.dtype == first.dtype for each in batch):
            _same("shape", [each.shape for each in batch])
            return as_tensor(np.array(batch))  # much quicker than a tensor for each sample
    if isinstance(first, Tensor) or _is_numeric(first):
        parts = [each if isinstance(each, Tensor) else as_tensor(each) for each in batch]
        _same("shape", [each.shape for each in parts])
        return xp.stack(parts)
    if isinstance(first, int | float):
        return tensor(list(batch), dtype=xp.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _rebuilt(first, {key: default_collate([each[key] for each in batch]) for key in first})
    if isinstance(first, Sequence):
        _same("length", [len(each) for each in batch])
        return _rebuilt(first, [default_collate(column) for column in zip(*batch)])
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else f"a {type(first).__name__}"
    raise TypeError(
        f"default_collate: cannot batch {found}; give tensors, numeric arrays, numbers, strings, "
        "or dicts and lists of these, or give the loader a collate_fn"
    )
