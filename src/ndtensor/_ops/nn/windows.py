"""The sliding-window geometry that convolution and pooling share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ndtensor.backend import Key, Slide

Ints: TypeAlias = Sequence[int]
Pairs: TypeAlias = Sequence[tuple[int, int]]
Slides: TypeAlias = tuple[Slide, ...]


def check_geometry(name: str, shape: Ints, window: Ints, stride: Ints, dilation: Ints, *others: Sequence[Any]) -> None:
    if not window or len(shape) != len(window) + 2:
        raise ValueError(
            f"{name}: a window of {tuple(window)} needs input of shape (batch, channels, {len(window)} more), "
            f"got {tuple(shape)}"
        )
    for what, values in (("the window", window), ("stride", stride), ("dilation", dilation)):
        if len(values) != len(window) or min(values) < 1:
            raise ValueError(f"{name}: {what} must be {len(window)} positive integers, got {tuple(values)}")
    if any(len(values) != len(window) for values in others):
        raise ValueError(f"{name}: the padding needs an entry for each of {len(window)} axes")


def slides_of(name: str, shape: Ints, window: Ints, stride: Ints, padding: Pairs, dilation: Ints) -> Slides:
    """The geometry for input of ``shape``, whose first two axes are the batch and the channels."""
    check_geometry(name, shape, window, stride, dilation, padding)
    slides = []
    for size, width, step, (before, after), spacing in zip(shape[2:], window, stride, padding, dilation):
        last_start = before + size + after - (width - 1) * spacing - 1
        if min(before, after) < 0:
            raise ValueError(f"{name}: the padding must not be negative, got {tuple(padding)}")
        if last_start < 0:
            raise ValueError(
                f"{name}: a window of {tuple(window)} with dilation {tuple(dilation)} does not fit in input of "
                f"size {tuple(shape[2:])} with padding {tuple(padding)}; use larger input or more padding"
            )
        slides.append(Slide(width, step, spacing, before, last_start // step + 1))
    return tuple(slides)


def output_shape(slides: Slides) -> tuple[int, ...]:
    return tuple([slide.length for slide in slides])


def window_offsets(slides: Slides, sizes: Ints) -> Iterator[tuple[tuple[int, ...], Key, Key]]:
    """Each offset in the window, in C order, with the outputs it contributes to and the inputs they read."""
    for parts in itertools.product(*[slide.taps(size) for slide, size in zip(slides, sizes)]):
        offset, out_key, in_key = zip(*parts)
        yield offset, out_key, in_key
