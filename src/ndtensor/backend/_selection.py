"""Keys that hold arrays, reduced to one plain form for libraries whose own indexing is partial or unchecked."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ndtensor.backend._contract import Key
from ndtensor.backend._windows import Window, WindowBackend

_INDEX = np.dtype(np.int64)


class Selection(NamedTuple):
    """``view[:, ..., :, *indices]``, with ``lead`` whole axes first. The indices are int64, in range, not negative.

    They broadcast to ``middle``, and the selection has ``shape``. If ``distinct``, no element is named twice.
    """

    view: Window
    lead: int
    indices: tuple[Window, ...]
    middle: tuple[int, ...]
    shape: tuple[int, ...]
    distinct: bool


def _is_mask(part: Any) -> bool:
    return isinstance(part, Window) and part.dtype.kind == "b"


def _in_range(backend: WindowBackend, index: Window, axis: int, length: int) -> Window:
    known = backend._known_bounds(index)
    least, most = known if known and -length <= known[0] and known[1] < length else backend._extremes(index)
    if least < -length or most >= length:
        first = next(each for each in backend.to_host(index).ravel().tolist() if not -length <= each < length)
        raise IndexError(f"index {first} is out of bounds for axis {axis} with size {length}")
    index = index if index.dtype == _INDEX else backend.run("astype", index, dtype=_INDEX)
    return backend.run("remainder", index, length) if least < 0 else index


def _check_mask(mask: Window, shape: tuple[int, ...], axis: int) -> None:
    for at, given in enumerate(mask.shape, axis):
        if given != shape[at] and given:  # NumPy lets an empty mask through
            raise IndexError(
                f"boolean index did not match indexed array along axis {at}; "
                f"size of axis is {shape[at]} but size of corresponding boolean axis is {given}"
            )


def select(backend: WindowBackend, array: Window, key: Key) -> Selection:
    """Check a key as NumPy would. At most the smallest and largest value of each index reach the host."""
    widths = [0 if part is None or part is ... else part.ndim if _is_mask(part) else 1 for part in key]
    if sum(widths) > array.ndim:
        raise IndexError(f"too many indices: {sum(widths)} for {array.ndim} dimensions")
    basic: list[Any] = []
    indices: dict[int, Window] = {}  # by the axis of the view
    unchecked: dict[int, int] = {}  # the axis of the array for each of those that may be out of range
    axis = made = 0
    for part, width in zip(key, widths):
        width = array.ndim - sum(widths) if part is ... else width
        if _is_mask(part):
            _check_mask(part, array.shape, axis)
            indices.update(enumerate(backend._nonzero(part if width else part.moved((1,), (1,))), made))
            basic += [slice(None)] * width or [None]
        elif isinstance(part, Window):
            indices[made], unchecked[made] = part, axis
            basic.append(slice(None))
        else:
            basic.append(part)
        axis += width
        made += 0 if isinstance(part, int) else width if part is ... else width or 1
    view = backend.index(array, tuple(basic))
    try:
        middle = np.broadcast_shapes(*(index.shape for index in indices.values()))
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices.values())
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    for at, axis in unchecked.items():
        if 0 in middle:
            indices[at] = backend.run("astype", backend.broadcast_to(indices[at], middle), dtype=_INDEX)
        else:
            indices[at] = _in_range(backend, indices[at], axis, view.shape[at])
    advanced = [at for at, part in enumerate(key) if isinstance(part, int | Window)]
    lead = min(indices) if advanced[-1] - advanced[0] < len(advanced) else 0
    others = [at for at in range(view.ndim) if at not in indices]
    view = backend.permute_dims(view, (*others[:lead], *indices, *others[lead:]))
    shape = (*view.shape[:lead], *middle, *view.shape[lead + len(indices) :])
    return Selection(view, lead, tuple(indices.values()), middle, shape, not unchecked)
