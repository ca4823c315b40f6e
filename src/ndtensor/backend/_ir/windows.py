"""The lowering of convolution and pooling. Windows are views of a padded input, and are never copied out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtensor.backend._ir.builder import Builder, identity
from ndtensor.backend._ir.contractions import Layout, contraction, layout, offsets
from ndtensor.backend._ir.nodes import Node, Type
from ndtensor.backend._ir.views import Shape, selected, strided, whole
from ndtensor.backend._sliding import Slide

if TYPE_CHECKING:
    from ndtensor.backend._ir.lowering import Lowerer

Slides = Sequence[Slide]
LONGEST_UNROLLED = 4
"""A reduction of so few terms becomes elementwise ops."""

_SMALLEST_PLANE, _LARGE_WEIGHT = 36, 1 << 16
"""A large weight on small planes is left to the backend's kernel, which puts many samples into one product."""

_LARGEST_RUN, _MOST_RUNS = 1 << 21, 16
_MOST_COLUMNS = 2.5
"""For each that is kept."""

_SHORTEST_INNER, _LONGEST_INNER = 256, 8192
"""A tile adds its terms one after another, and a longer float32 sum would drift."""

_FEWEST_OUTPUTS = 4
"""In a group. The gradient of the weight takes its vectors along them."""


def _padded(lowerer: Lowerer, x: Node, slides: Slides, extents: Sequence[int], fill: Any) -> Node:
    """The elements that the windows cover, in C order. The axes that they slide along are the last."""
    lead = x.shape[: -len(slides)]
    target, source = zip(*[slide.inside(size) for slide, size in zip(slides, x.shape[len(lead) :])])
    x, shape = lowerer.view(x, selected(x.shape, (..., *source))), (*lead, *extents)
    if x.shape == shape:
        return lowerer.contiguous(x)
    blank = lowerer.full(x.type._replace(shape=shape), fill)  # one loop over all of it compiles sooner than its borders
    return lowerer.contiguous(Builder.update(lowerer, blank, selected(shape, (..., *target)), x))


def _windows(lowerer: Lowerer, x: Node, slides: Slides, fill: Any) -> Node:
    """A view with the shape ``(..., *taps, *positions)``."""
    x = _padded(lowerer, x, slides, [slide.extent for slide in slides], fill)
    lead, steps = len(x.shape) - len(slides), whole(x.shape).strides
    taps = [(slide.window, slide.dilation * step) for slide, step in zip(slides, steps[lead:])]
    positions = [(slide.length, slide.stride * step) for slide, step in zip(slides, steps[lead:])]
    shape, strides = zip(*zip(x.shape[:lead], steps), *taps, *positions)
    return lowerer.view(x, strided(shape, strides))


def _phases(lowerer: Lowerer, x: Node, slides: Slides) -> Node:
    """The padded input as ``(batch, channels, *phases, *sizes)``, so that each tap reads consecutive elements."""
    sizes = [-(-slide.extent // slide.stride) for slide in slides]
    counts = [min(slide.stride, (slide.window - 1) * slide.dilation + 1) for slide in slides]
    x = _padded(lowerer, x, slides, [(n - 1) * s.stride + count for n, s, count in zip(sizes, slides, counts)], 0)
    steps = whole(x.shape).strides
    strides = *steps, *[slide.stride * step for slide, step in zip(slides, steps[2:])]
    return lowerer.contiguous(lowerer.view(x, strided((*x.shape[:2], *counts, *sizes), strides)))


def _convolution(
    lowerer: Lowerer, type: Type, x: Node, weight: Node, bias: Node | None = None, *, slides: Slides, groups: int
) -> Node | None:
    """A product whose columns run through a whole plane. Those that straddle two rows are computed, and dropped."""
    if not lowerer.supports("product", type.dtype, type.dtype):
        return None
    if math.prod(type.shape[2:]) < _SMALLEST_PLANE and weight.size > _LARGE_WEIGHT:
        return None
    if math.prod([-(-s.extent // s.stride) / s.length for s in slides[1:]]) > _MOST_COLUMNS:
        return None
    x, rank = _phases(lowerer, x, slides), len(slides)
    (batch, outputs, *lengths), channels, steps = type.shape, weight.shape[1], whole(x.shape).strides
    taps = [
        reach % slide.stride * phase + reach // slide.stride * step
        for slide, phase, step in zip(slides, steps[2:], steps[2 + rank :])
        for reach in [np.arange(slide.window) * slide.dilation]
    ]
    inner = functools.reduce(np.add.outer, taps, np.arange(channels) * steps[1]).astype(np.int64).reshape(-1)
    columns = 1 + sum([(length - 1) * step for length, step in zip(lengths, steps[2 + rank :])])
    windows = Layout(offsets((batch, groups), (steps[0], channels * steps[1])), offsets((columns,), (1,)), inner)
    filters = lowerer.reshape(weight, (groups, outputs // groups, *weight.shape[1:]))
    filters = lowerer.broadcast(filters, (batch, *filters.shape))
    layouts = layout(filters, [2], [*range(3, rank + 4)]), windows
    wide = contraction(lowerer, type._replace(shape=(batch, outputs, columns)), (filters, x), layouts)
    out = lowerer.view(wide, strided(type.shape, (outputs * columns, columns, *steps[2 + rank :])))
    return out if bias is None else lowerer.apply("add", out, lowerer.reshape(bias, (outputs, *[1] * rank)))


def _split(lowerer: Lowerer, x: Node, axis: int, first: int) -> Node:
    return lowerer.reshape(x, (*x.shape[:axis], first, x.shape[axis] // first, *x.shape[axis + 1 :]))


def _pieces(length: int, each: int, least: int) -> int:
    """The most equal pieces of an axis that have ``least`` elements, if each index has ``each``."""
    return max(
        [count for count in range(1, length * each // least + 1) if count <= length and not length % count] or [1]
    )


def _weight_gradient(lowerer: Lowerer, type: Type, x: Node, g: Node, *, slides: Slides, groups: int) -> Node | None:
    """Sums over samples and positions, in pieces that fit the cache. Their results are no larger than the operands."""
    if not lowerer.supports("product", type.dtype, type.dtype) or math.prod(type.shape) > max(_LARGE_WEIGHT, g.size):
        return None
    windows, g = _split(lowerer, _windows(lowerer, x, slides, 0), 1, groups), _split(lowerer, g, 1, groups)
    (batch, _, outputs, *lengths), rank = g.shape, len(slides)
    channels, depth = type.shape[1], math.prod(type.shape[1:])
    if outputs < _FEWEST_OUTPUTS:
        terms = lowerer.apply(
            "multiply",
            lowerer.reshape(windows, (batch, groups, 1, *windows.shape[2:])),
            lowerer.reshape(g, (batch, groups, outputs, *[1] * (rank + 1), *lengths)),
        )
        return lowerer.reshape(lowerer.reduce("sum", terms, (0, *range(rank + 4, 2 * rank + 4))), type.shape)
    least, plane = max(_SHORTEST_INNER, depth * outputs // (channels + outputs)), math.prod(lengths)
    samples, rows = _pieces(batch, plane, least), _pieces(lengths[0], plane // lengths[0], least)
    if batch // samples * plane // rows > _LONGEST_INNER:
        return None
    windows = _split(lowerer, _split(lowerer, windows, rank + 3, rows), 0, samples)
    g = _split(lowerer, _split(lowerer, g, 3, rows), 0, samples)
    left = layout(windows, [*range(3, rank + 4)], [1, *range(rank + 5, 2 * rank + 5)])
    right = layout(g, [3], [1, *range(5, rank + 5)])
    parts = contraction(
        lowerer, type._replace(shape=(samples, groups, rows, depth, outputs)), (windows, g), (left, right)
    )
    total = lowerer.reduce("sum", parts, (0, 2))
    return lowerer.reshape(lowerer.view(total, whole(total.shape).permuted([0, 2, 1])), type.shape)


def _samples(x: Node, other_size: int) -> list[tuple[int, int]]:
    """Runs of samples. Their temporaries have one size, so they take turns in the same memory."""
    each = -(-x.shape[0] // min(-(-max(x.size, other_size) // _LARGEST_RUN), _MOST_RUNS))
    return [(start, min(start + each, x.shape[0])) for start in range(0, x.shape[0], each)]


def _convolution_in_runs(lowerer: Lowerer, type: Type, x: Node, *rest: Node, **options: Any) -> Node | None:
    runs, pieces = _samples(x, math.prod(type.shape)), []
    for run in runs:
        view, part = whole(type.shape).sliced(0, *run), lowerer.view(x, whole(x.shape).sliced(0, *run))
        out = _convolution(lowerer, type._replace(shape=view.shape), part, *rest, **options)
        if out is None or len(runs) == 1:
            return out
        pieces.append(Node("piece", out.type, (out,), {"view": view}))
    return lowerer.emit("assemble", type, tuple(pieces))


def _weight_gradient_in_runs(lowerer: Lowerer, type: Type, x: Node, g: Node, **options: Any) -> Node | None:
    total = None
    for run in _samples(x, g.size):
        parts = [lowerer.view(each, whole(each.shape).sliced(0, *run)) for each in (x, g)]
        if (found := _weight_gradient(lowerer, type, parts[0], parts[1], **options)) is None:
            return None
        total = lowerer.apply("add", total, found) if total else found
    return total


def _over_taps(lowerer: Lowerer, name: str, windows: Node, rank: int) -> Node:
    """Short axes are unrolled one by one. Longer ones go together, so that nothing larger than the result is stored."""
    axes = range(len(windows.shape) - 2 * rank, len(windows.shape) - rank)
    if max([windows.shape[axis] for axis in axes]) > LONGEST_UNROLLED:
        return lowerer.reduce(name, windows, tuple(axes))
    for axis in reversed(axes):
        windows = lowerer.reduce(name, windows, (axis,))
    return windows


def _pooled(lowerer: Lowerer, name: str, x: Node, slides: Slides) -> Node:
    """Large windows that overlap go along one axis at a time, which takes far less work."""
    rank, fill = len(slides), identity(name, x.dtype)
    if all(slide.window <= max(slide.stride, LONGEST_UNROLLED) for slide in slides):
        return _over_taps(lowerer, name, _windows(lowerer, x, slides, fill), rank)
    for at, slide in enumerate(slides):
        along = [slide if axis == at else Slide(1, 1, 1, 0, length) for axis, length in enumerate(x.shape[-rank:])]
        x = _over_taps(lowerer, name, _windows(lowerer, x, along, fill), rank)
    return x


def _max_pool(lowerer: Lowerer, type: Type, x: Node, *, slides: Slides) -> Node:
    return _pooled(lowerer, "max", x, slides)


def _sum_pool(lowerer: Lowerer, type: Type, x: Node, *, slides: Slides) -> Node:
    return lowerer.cast(_pooled(lowerer, "sum", x, slides), type.dtype)


def _max_pool_indices(lowerer: Lowerer, type: Type, x: Node, y: Node, *, slides: Slides) -> Node:
    """The least index among the elements that equal the maximum. Padding has one that is larger than any."""
    rank, windows = len(slides), _windows(lowerer, x, slides, identity("max", x.dtype))
    count = math.prod(x.shape[-rank:])
    numbers = np.arange(count, dtype=np.int32 if count < 1 << 31 else np.int64).reshape(x.shape[-rank:])
    places = _windows(lowerer, lowerer.constant(numbers, type.place), slides, count)
    y = lowerer.reshape(y, (*y.shape[:-rank], *[1] * rank, *y.shape[-rank:]))
    wins = lowerer.apply("logical_or", lowerer.apply("equal", windows, y), lowerer.apply("not_equal", windows, windows))
    least = _over_taps(lowerer, "min", lowerer.apply("where", wins, places, count), rank)
    return lowerer.cast(lowerer.apply("minimum", least, count - 1), type.dtype)  # so that it is known to be in range


def _unpool(lowerer: Lowerer, type: Type, values: Node, indices: Node, *, sizes: Shape) -> Node:
    planes, count = math.prod(type.shape[: -len(sizes)]), math.prod(sizes)
    flat = type._replace(shape=(planes, count))
    rows = lowerer.constant(np.arange(planes, dtype=np.int64)[:, None], type.place)
    indices, values = (lowerer.reshape(each, (planes, each.size // planes)) for each in (indices, values))
    (out,) = lowerer.kernel("scatter_add", type.dtype, (lowerer.full(flat, 0), (rows, indices), values), {}, [flat])
    return lowerer.reshape(out, type.shape)


LOWERINGS: dict[str, Callable[..., Node | None]] = {
    "convolution": _convolution_in_runs,
    "convolution_weight": _weight_gradient_in_runs,
    "max_pool": _max_pool,
    "max_pool_indices": _max_pool_indices,
    "sum_pool": _sum_pool,
    "unpool": _unpool,
}
