"""What is known of an array's values without waiting for the GPU: the bounds of integers, and where a mask is true.

Facts belong to an allocation. A write drops them, and memory that another library can write to has none.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from ndtensor.backend import Kernel, Window, _bounds
from ndtensor.backend._bounds import Bounds

T = TypeVar("T")
_MOST_KEPT = 8


def _geometry(x: Window) -> tuple[Any, ...]:
    return x.dtype, x.shape, x.strides, x.offset


def forget(x: Window) -> None:
    if x.buffer.facts is not None:
        x.buffer.facts = {}


@contextlib.contextmanager
def writing(x: Window) -> Iterator[None]:
    """The key of a write may lie in the same memory, and what is learnt of it must not last."""
    try:
        yield
    finally:
        forget(x)


def remember(x: Window, found: Bounds | None) -> Window:
    """For an array that is all of its allocation."""
    if found is not None and x.buffer.facts is not None:
        x.buffer.facts[x.dtype] = found
    return x


def bounds(x: Any) -> Bounds | None:
    """Of an array, which may be on the host, or of a scalar."""
    if type(x) is not Window:
        return _bounds.of_values(x) if np.size(x) and np.result_type(x).kind in "biu" else None
    facts = x.buffer.facts
    found: Bounds | None = facts and (facts.get(("bounds", *_geometry(x))) or facts.get(x.dtype))
    return found or None


def learn(name: str, x: Window, read: Callable[[], T]) -> T:
    """``read()``, which is not called again until the memory has been written to."""
    facts, key = x.buffer.facts, (name, *_geometry(x))
    if facts is not None and key in facts:
        return facts[key]  # type: ignore[no-any-return]
    found = read()
    if facts is not None and x.buffer.facts is facts:
        if len(facts) >= _MOST_KEPT:
            facts.pop(next(reversed(facts)), None)
        facts[key] = found
    return found


def derived(name: str, out: Window, operands: Sequence[Any]) -> Window:
    """Give the result of a kernel in ``_bounds.NAMES`` the bounds that follow from its operands'."""
    are_integers = all(np.result_type(getattr(x, "dtype", x)).kind in "biu" for x in (out, *operands))
    if are_integers and all(getattr(x, "size", 1) for x in operands):
        each = [bounds(x) or _bounds.of_dtype(x.dtype) for x in operands]
        remember(out, _bounds.of_result(name, out.dtype, each))
    return out


def tracking(name: str, dtype: np.dtype[Any], kernel: Kernel) -> Kernel:
    """``kernel``, with bounds on its result if there is a rule for them."""
    if name in _bounds.POSITIONS:
        return lambda x, *rest, **options: remember(
            kernel(x, *rest, **options), _bounds.of_positions(name, x.shape, options)
        )
    if name == "nonzero":
        return lambda x: tuple([remember(each, (0, length - 1)) for each, length in zip(kernel(x), x.shape)])
    if name not in _bounds.NAMES or dtype.kind not in "iu":
        return kernel
    if name in ("concat", "stack"):
        return lambda arrays, **options: derived(name, kernel(arrays, **options), arrays)
    return lambda *operands, **options: derived(name, kernel(*operands, **options), operands)
