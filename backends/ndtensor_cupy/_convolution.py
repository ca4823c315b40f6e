"""Convolution as one matrix product, of the filters and a copy of all the windows as columns."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndtensor.backend import Array, Slide, Window, WindowBackend
from ndtensor_cupy._views import SINGLE, is_half


def _reshaped(backend: WindowBackend, x: Window, *shape: int) -> Window:
    found = backend.view(x, shape) or backend.view(backend.copy(x), shape)
    assert found is not None
    return found


def _columns(backend: WindowBackend, x: Window, slides: Sequence[Slide], groups: int) -> Window:
    """The windows, with shape (groups, channels and taps, samples and positions)."""
    target, source = zip(*[slide.inside(size) for slide, size in zip(slides, x.shape[2:])])
    x, shape = backend.index(x, (..., *source)), (*x.shape[:2], *[slide.extent for slide in slides])
    if x.shape != shape:
        padded = backend.create("zeros", x.buffer.index, shape, dtype=x.dtype)
        backend.write(padded, (..., *target), x)
        x = padded
    (per_sample, per_channel, *steps), lengths = x.strides, [slide.length for slide in slides]
    taps = [(slide.window, slide.dilation * step) for slide, step in zip(slides, steps)]
    positions = [(slide.length, slide.stride * step) for slide, step in zip(slides, steps)]
    sizes, strides = zip((shape[1], per_channel), *taps, (shape[0], per_sample), *positions)
    depth = shape[1] // groups * math.prod([slide.window for slide in slides])
    return _reshaped(backend, x.moved(sizes, strides), groups, depth, shape[0] * math.prod(lengths))


def _swapped(backend: WindowBackend, x: Window) -> Window:
    return backend.permute_dims(x, (1, 0, *range(2, x.ndim)))


def convolution(
    backend: WindowBackend,
    x: Window,
    weight: Window,
    bias: Window | None = None,
    *,
    slides: Sequence[Slide],
    groups: int,
) -> Array:
    if bias is not None and is_half(x.dtype):  # it is rounded once, after the bias
        wide = [backend.run("astype", each, dtype=SINGLE) for each in (x, weight, bias)]
        return backend.run("astype", convolution(backend, *wide, slides=slides, groups=groups), dtype=x.dtype)
    columns, outputs = _columns(backend, x, slides, groups), weight.shape[0]
    product = backend.run("matmul", _reshaped(backend, weight, groups, outputs // groups, columns.shape[1]), columns)
    out = backend.copy(_swapped(backend, _reshaped(backend, product, outputs, x.shape[0], *[s.length for s in slides])))
    if bias is not None:
        backend.update("add", out, backend.index(bias, (slice(None), *[None] * len(slides))))
    return out


def weight_gradient(backend: WindowBackend, x: Window, g: Window, *, slides: Sequence[Slide], groups: int) -> Window:
    columns = _columns(backend, x, slides, groups)
    rows = _reshaped(backend, _swapped(backend, g), groups, g.shape[1] // groups, columns.shape[2])
    product = backend.run("matmul", rows, backend.permute_dims(columns, (0, 2, 1)))
    return _reshaped(backend, product, g.shape[1], x.shape[1] // groups, *[slide.window for slide in slides])
