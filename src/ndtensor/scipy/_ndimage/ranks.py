"""Rank filters. The elements of a window that equal its result share the gradient equally."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.ndimage

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, Host, fixed, namesake
from ndtensor.scipy._ndimage.filters import Axes, margins, separately, spread
from ndtensor.scipy._ndimage.images import Image, extended, per_axis

_offered = namesake(scipy.ndimage)


def _shifts(shape: tuple[int, ...], footprint: Host) -> list[tuple[slice, ...]]:
    """For each element of the footprint, the part of the extended image that it visits."""
    lengths = [n - k + 1 for n, k in zip(shape, footprint.shape)]
    return [tuple([slice(at, at + n) for at, n in zip(offset, lengths)]) for offset in np.argwhere(footprint).tolist()]


def _ranked(x: Tensor, footprint: Host, rank: int) -> Tensor:
    shifts = _shifts(x.shape, footprint)
    if x._kind.place.is_cpu and x.size:
        inside = tuple([slice(k // 2, n - (k - 1) // 2) for n, k in zip(x.shape, footprint.shape)])

        def function(image: Host) -> Any:
            if image.ndim == 1 and not footprint.all():  # SciPy's routine for vectors ignores the gaps
                return scipy.ndimage.rank_filter(image[None], rank, footprint=footprint[None])[0][inside]
            return scipy.ndimage.rank_filter(image, rank, footprint=footprint)[inside]

        out: Tensor = on_host(function, (x,), (x.ndim,), (x[inside].shape, x.dtype), unbatched=1)
        return out
    if rank in (0, len(shifts) - 1) or not x[shifts[0]].size:
        return functools.reduce(xp.maximum if rank else xp.minimum, [x[shift] for shift in shifts]).clone()
    windows = xp.sliding_window_view(x, footprint.shape).flatten(x.ndim)
    return xp.sort(windows if footprint.all() else windows[..., np.flatnonzero(footprint)])[..., rank].clone()


def _ranked_vjp(g: Tensor, x: Tensor, y: Tensor, footprint: Host) -> Tensor:
    shifts, out = _shifts(x.shape, footprint), xp.zeros_like(x)
    chosen = [x[shift] == y for shift in shifts]
    shares = g / functools.reduce(operator.add, chosen, xp.zeros_like(y, dtype=xp.int32)).clip(min=1)
    for shift, is_chosen in zip(shifts, chosen):
        out[shift] += shares.where(is_chosen, 0.0)
    return out


RANKED = Composite("rank_filter", _ranked, Rule(_ranked_vjp))


def _rank_filter(
    name: str, choose: Callable[[int], int], input: ArrayLike, size: Any, footprint: ArrayLike, *options: Any
) -> Tensor:
    """``choose`` gives the rank from the number of elements."""
    output, mode, cval, origin, axes = options
    image = Image(name, input, output, cval)
    x, axes = image.values, checks.axes_of(name, axes, image.values.ndim)
    if x.is_complex():
        raise TypeError(f"{name}: complex numbers have no order")
    if footprint is None and size is None:
        raise ValueError(f"{name}: needs a size or a footprint")
    if footprint is not None and size is not None:
        warnings.warn("ignoring size because footprint is set", stacklevel=4)
    window = (
        np.ones(per_axis(name, "size", size, len(axes))) if footprint is None else fixed(name, "footprint", footprint)
    )
    window = spread(name, np.array(window, bool), axes, x.ndim)
    count = int(window.sum())
    if not -count <= (rank := choose(count)) < count:
        raise ValueError(f"{name}: the rank {rank} is not within a footprint of {count} elements")
    rank, sizes = rank % count, [window.shape[axis] for axis in axes]
    if window.all() and rank in (0, count - 1):

        def extreme(x: Tensor, axis: int, length: int) -> Tensor:
            line = np.ones([length if at == axis else 1 for at in range(x.ndim)], bool)
            return RANKED(x, footprint=line, rank=length - 1 if rank else 0)

        return separately(image, extreme, sizes, mode, cval, origin, axes)
    widths = margins(name, axes, sizes, per_axis(name, "origin", origin, len(axes)))
    return image.result(RANKED(extended(name, x, widths, mode, cval), footprint=window, rank=rank))


def _declare(name: str, choose: Callable[[int], int], summary: str) -> Callable[..., Tensor]:
    def formula(
        input: ArrayLike,
        size: Any = None,
        footprint: ArrayLike = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: ArrayLike = 0.0,
        origin: Any = 0,
        *,
        axes: Axes = None,
    ) -> Tensor:
        return _rank_filter(name, choose, input, size, footprint, output, mode, cval, origin, axes)

    formula.__name__ = formula.__qualname__ = name
    formula.__doc__ = summary
    return _offered(formula)


minimum_filter = _declare("minimum_filter", lambda count: 0, "The least element of each window.")
maximum_filter = _declare("maximum_filter", lambda count: -1, "The greatest element of each window.")
median_filter = _declare(
    "median_filter", lambda count: count // 2, "The middle element of each window, or the upper one."
)


@_offered
def rank_filter(
    input: ArrayLike,
    rank: int,
    size: Any = None,
    footprint: ArrayLike = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Tensor:
    """The element of each window that has ``rank`` smaller ones."""
    rank = checks.integer("rank_filter", "rank", rank)
    return _rank_filter("rank_filter", lambda count: rank, input, size, footprint, output, mode, cval, origin, axes)


@_offered
def percentile_filter(
    input: ArrayLike,
    percentile: float,
    size: Any = None,
    footprint: ArrayLike = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Tensor:
    """``rank_filter`` with the rank as a percentage of the window."""
    share = float(fixed("percentile_filter", "percentile", percentile))
    if not 0 <= (share := share + 100 * (share < 0)) <= 100:
        raise ValueError(f"percentile_filter: the percentile must be from -100 to 100, got {percentile}")

    def choose(count: int) -> int:
        return min(int(count * share / 100), count - 1)

    return _rank_filter("percentile_filter", choose, input, size, footprint, output, mode, cval, origin, axes)


@_offered
def minimum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """``minimum_filter`` along one axis."""
    return minimum_filter(input, size, None, output, mode, cval, origin, axes=axis)


@_offered
def maximum_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """``maximum_filter`` along one axis."""
    return maximum_filter(input, size, None, output, mode, cval, origin, axes=axis)
