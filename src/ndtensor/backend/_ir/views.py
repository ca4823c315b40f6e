"""Affine index maps. A view counts in elements of another value, taken in C order."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]


class View(NamedTuple):
    """Make one with ``strided``, which gives axes of length 1 a stride of 0, so that equal views compare equal."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.strides == whole(self.shape).strides

    @property
    def repeats(self) -> bool:
        """Whether an axis is broadcast."""
        return any(length > 1 and not step for length, step in zip(self.shape, self.strides))

    def span(self) -> tuple[int, int]:
        """The first element used, and the one after the last."""
        if 0 in self.shape:
            return self.offset, self.offset
        reaches = [(length - 1) * step for length, step in zip(self.shape, self.strides)]
        low = sum([reach for reach in reaches if reach < 0])
        return self.offset + low, self.offset + sum(reaches) - low + 1

    def moved(self, by: int) -> View:
        return View(self.shape, self.strides, self.offset + by)

    def squeezed(self) -> View:
        return self.permuted([axis for axis, length in enumerate(self.shape) if length != 1])

    def compact(self) -> View:
        """With one element along each broadcast axis."""
        return self._replace(shape=tuple([n if step else min(n, 1) for n, step in zip(self.shape, self.strides)]))

    def permuted(self, axes: Sequence[int]) -> View:
        return View(tuple([self.shape[at] for at in axes]), tuple([self.strides[at] for at in axes]), self.offset)

    def sliced(self, axis: int, start: int, stop: int) -> View:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return strided(shape, self.strides, self.offset + start * self.strides[axis])

    def broadcast(self, shape: Shape) -> View:
        return strided(shape, (*[0] * (len(shape) - len(self.shape)), *self.strides), self.offset)

    def offsets(self) -> np.ndarray[Any, Any]:
        """The position of every element."""
        total = np.asarray(self.offset)
        for length, step in zip(self.shape, self.strides):
            total = total[..., None] + np.arange(length) * step
        return total


def strided(shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> View:
    shape = tuple(shape)
    if 0 in shape:
        return View(shape, (0,) * len(shape), 0)
    return View(shape, tuple([0 if length == 1 else step for length, step in zip(shape, strides)]), offset)


@functools.lru_cache(maxsize=4096)
def whole(shape: Shape) -> View:
    """Every element, in order."""
    strides, step = [], int(0 not in shape)
    for length in reversed(shape):
        strides.append(0 if length == 1 else step)
        step *= length
    return View(shape, tuple(reversed(strides)), 0)


def translate(view: View, source: View, target: View) -> View | None:
    """``view`` in the addresses of ``target``, given that ``source`` and ``target`` name the same elements.

    It is ``None`` if ``view`` leaves ``source``, or if no affine map describes the result.
    """
    if 0 in view.shape:
        return view
    origin, offset, axes = source.offset, target.offset, list[list[int]]()
    for length, old, new in sorted(zip(source.shape, source.strides, target.strides), key=lambda axis: -abs(axis[1])):
        if old < 0:
            origin, offset, old, new = origin + (length - 1) * old, offset + (length - 1) * new, -old, -new
        if old and axes and axes[-1][1:] == [length * old, length * new]:
            axes[-1] = [axes[-1][0] * length, old, new]
        elif old:
            axes.append([length, old, new])

    def index_of(address: int) -> list[int] | None:
        index, rest = [], address - origin
        for _, old, _ in axes:
            digit, rest = divmod(rest, old)
            index.append(digit)
        return None if rest else index

    if (first := index_of(view.offset)) is None:
        return None
    low, high, strides = first.copy(), first.copy(), []
    for length, step in zip(view.shape, view.strides):
        if (second := index_of(view.offset + step)) is None:
            return None
        strides.append(0)
        for at, (_, _, new) in enumerate(axes):
            move = second[at] - first[at]
            (low if move < 0 else high)[at] += move * (length - 1)
            strides[-1] += move * new
    if any(least < 0 or most >= axis[0] for least, most, axis in zip(low, high, axes)):
        return None
    return strided(view.shape, strides, offset + sum([digit * axis[2] for digit, axis in zip(first, axes)]))


def compose(outer: View, inner: View) -> View | None:
    """One view for ``outer`` of ``inner``, if there is one."""
    return outer.moved(inner.offset) if inner.is_contiguous else translate(outer, whole(inner.shape), inner)


def inverse(view: View) -> View:
    """For a view that holds every element of its base once, the view of its result that is in the base's order."""
    axes, own = sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis])), whole(view.shape)
    flipped = [step if forward >= 0 else -step for step, forward in zip(own.strides, view.strides)]
    offset = sum([(1 - length) * step for length, step in zip(view.shape, flipped) if step < 0])
    return View(view.shape, tuple(flipped), offset).permuted(axes)


def selected(shape: Shape, key: tuple[Any, ...]) -> View:
    """The view that a key of integers, slices, ``None`` and ``...`` takes of a value."""
    memory = np.empty(1, np.uint8)
    found = np.lib.stride_tricks.as_strided(memory, shape, whole(shape).strides)[key if ... in key else (*key, ...)]
    return strided(found.shape, found.strides, found.ctypes.data - memory.ctypes.data)  # no element is read
