"""Host reads. Whatever brings a tensor's values into Python passes through here, so that the modes see it.

On a GPU each read synchronizes, and on a lazy device it computes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor._core.dispatch.modes import Read, active, announce_read, current, is_batched, pooled
from ndtensor._core.memory.storage import alias
from ndtensor._core.tensor import Tensor

Predicate = Callable[..., Any]
"""An elementwise test that is written with operators and ``abs``, so that it takes tensors and NumPy arrays alike."""

_LARGEST = float(np.finfo(np.float64).max)


def to_host(x: Tensor, reason: Read = Read.VALUES) -> np.ndarray[Any, Any]:
    """The values as a NumPy array. For a CPU tensor this is its own memory, which must be neither kept nor written."""
    if active:
        announce_read(x, reason)
    return x._kind.backend.to_host(x._data)


def anywhere(condition: Tensor) -> bool:
    """Whether any element is true, in any element of a batch. So ``True`` must lead to an error or to general code."""
    return bool(pooled(condition.any(), "any"))


def raise_if(condition: Tensor, error: type[Exception], message: str) -> None:
    """Raise if any element of ``condition`` is true. This is the only read that a derivative rule may make.

    Nothing else depends on the answer, so a compiler may put the check off until its program has run.
    """
    found = pooled(condition.any(), "any")
    for mode in current():
        mode.on_check(error(message))
    if to_host(found, Read.CHECK):
        raise error(message)


def as_text(x: Tensor, prefix: str) -> str:
    """The values as ``repr`` shows them. A lazy tensor shows its chunks, and is not read."""
    if is_batched(x):
        return f"<batched, of shape {x.shape}>"
    if active and not x._kind.backend.lazy:
        announce_read(x, Read.VALUES)
    return x._kind.backend.format(x._data, prefix)


def as_html(x: Tensor) -> str | None:
    return x._kind.backend.html(x._data)


def holds_everywhere(test: Predicate, x: Tensor, *others: Tensor) -> bool:
    """Whether a test is true of every element. A mode sees its kernels and then the read of one boolean."""
    if not x._kind.place.is_cpu or (active and current()):
        return bool(pooled(test(*map(alias, (x, *others))).all(), "all"))
    truths = test(x._data[()], *[other._data[()] for other in others])
    return bool(np.count_nonzero(truths) == truths.size if truths.ndim else truths)


def known_everywhere(test: Predicate, x: Tensor, *others: Tensor) -> bool:
    """``holds_everywhere`` on the CPU, as the test for a quick formula.

    Another device is not asked, because that would synchronize. So ``False`` must lead to code that is always right.
    """
    if not x._kind.place.is_cpu:
        return False
    if not (active and (modes := current())):
        return holds_everywhere(test, x, *others)
    if not all(mode.allows_shortcut() for mode in modes):
        return False
    return bool(to_host(pooled(test(*map(alias, (x, *others))).all(), "all"), Read.SHORTCUT))


def known_within(x: Tensor, low: float = -_LARGEST, high: float = _LARGEST) -> bool:
    """``known_everywhere`` that a real ``x`` lies in a range, by default the finite numbers.

    Another device may know the bounds of integers without synchronizing.
    """
    if not x._kind.place.is_cpu:
        known = None if x._kind.floating or (active and current()) else x._kind.backend._known_bounds(x._data)
        return known is not None and low <= known[0] and known[1] <= high
    if active and current():
        wide = alias(x).to(np.float64) if x._kind.floating else x  # a bound may not fit a narrower dtype
        return known_everywhere(lambda x: (x >= low) & (x <= high), wide)
    data = x._data
    if data.size < 2:
        return not data.size or bool(low <= data.item() <= high)
    return bool(low <= data.item(data.argmin()) and (high == math.inf or data.item(data.argmax()) <= high))
