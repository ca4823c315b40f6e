"""Linear filters: convolutions of the extended image."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.ndimage

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import root
from ndtensor.scipy._namesakes import ArrayLike, namesake
from ndtensor.scipy._ndimage.images import Image, along, correlated, extended, per_axis

_offered = namesake(scipy.ndimage)
Axes = int | Sequence[int] | None


def margins(name: str, axes: Sequence[int], sizes: Sequence[int], origins: Sequence[int]) -> dict[int, tuple[int, int]]:
    """How far a window reaches before and after its centre, along each of some axes."""
    found = {}
    for axis, size, origin in zip(axes, sizes, origins):
        before = checks.count(name, "the size of the window", size, 1) // 2 + checks.integer(name, "origin", origin)
        if not 0 <= before < size:
            raise ValueError(f"{name}: the origin {origin} lies outside a window of size {size}")
        found[axis] = before, size - 1 - before
    return found


def spread(name: str, window: Any, axes: Sequence[int], ndim: int) -> Any:
    """A window over some axes, with length 1 along the others. As in SciPy, its axes keep their order."""
    if window.ndim != len(axes):
        raise ValueError(f"{name}: the window has shape {window.shape}, but there are {len(axes)} axes to filter")
    lengths = iter(window.shape)
    return window.reshape([next(lengths) if axis in axes else 1 for axis in range(ndim)])


def filtered(name: str, x: Tensor, weights: ArrayLike, axis: int, mode: str, cval: Any, origin: int = 0) -> Tensor:
    """The correlation with a vector along one axis."""
    widths = margins(name, [axis], [len(weights)], [origin])
    return correlated(extended(name, x, widths, mode, cval), along(weights, x, axis))


def _weighted(
    name: str, input: ArrayLike, weights: ArrayLike, output: Any, mode: str, cval: Any, origin: Any, axes: Axes
) -> Tensor:
    image = Image(name, input, output, weights, cval)
    x, axes = image.values, checks.axes_of(name, axes, image.values.ndim)
    window = spread(name, image.tensor(weights), axes, x.ndim)
    widths = margins(name, axes, [window.shape[axis] for axis in axes], per_axis(name, "origin", origin, len(axes)))
    if name.startswith("convolve"):
        window, widths = xp.flip(window), {axis: pair[::-1] for axis, pair in widths.items()}
    else:
        window = window.conj()
    return image.result(correlated(extended(name, x, widths, mode, cval), window))


@_offered
def correlate(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Tensor:
    """The correlation with a window."""
    return _weighted("correlate", input, weights, output, mode, cval, origin, axes)


@_offered
def convolve(
    input: ArrayLike,
    weights: ArrayLike,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Tensor:
    """The convolution with a window."""
    return _weighted("convolve", input, weights, output, mode, cval, origin, axes)


@_offered
def correlate1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """``correlate`` along one axis."""
    return _weighted("correlate1d", input, weights, output, mode, cval, origin, axis)


@_offered
def convolve1d(
    input: ArrayLike,
    weights: ArrayLike,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """``convolve`` along one axis."""
    return _weighted("convolve1d", input, weights, output, mode, cval, origin, axis)


def _gaussian(name: str, sigma: Any, order: int, truncate: float, radius: int | None) -> Any:
    """The reversed samples of a derivative of the Gaussian. They are a tensor if ``sigma`` is one."""
    is_tensor = isinstance(sigma, Tensor)
    sigma = sigma.double() if is_tensor else float(sigma)
    own = (truncate * sigma + 0.5) // 1 if radius is None else checks.count(name, "the radius", radius)
    reach = int(pooled(own.detach().long(), "max") if isinstance(own, Tensor) else own)  # the widest of a batch
    offsets: Any = np.arange(reach, -checks.count(name, "the radius", reach) - 1, -1.0)
    if is_tensor:
        offsets = xp.asarray(offsets, device=sigma.device)
    bell = np.exp(-0.5 * (offsets / sigma) ** 2) * (abs(offsets) <= own)
    lower, derivative = 0.0, bell / bell.sum()
    for k in range(checks.count(name, "order", order)):  # Hermite's recurrence
        lower, derivative = derivative, -(offsets * derivative + k * lower) / sigma**2
    return derivative


def _is_wide(sigma: Any) -> bool:
    """Whether SciPy filters at all. A batch whose elements disagree is refused."""
    is_wide = sigma > 1e-15
    if isinstance(is_wide, Tensor) and anywhere(is_wide) != anywhere(~is_wide):
        return anywhere(is_wide)
    return bool(is_wide)


def _blurred(
    image: Image,
    axes: Sequence[int],
    sigma: Any,
    order: Any,
    mode: Any,
    cval: Any,
    truncate: float = 4.0,
    radius: Any = None,
) -> Tensor:
    name, x = image.name, image.values
    options = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    for axis, *own in zip(axes, *[per_axis(name, what, value, len(axes)) for what, value in options.items()]):
        if _is_wide(own[0]):
            x = filtered(name, x, image.tensor(_gaussian(name, own[0], own[1], truncate, own[3])), axis, own[2], cval)
    return x


@_offered
def gaussian_filter(
    input: ArrayLike,
    sigma: ArrayLike,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Axes = None,
) -> Tensor:
    """The convolution with a Gaussian or its derivatives. The gradient in ``sigma`` is that at a constant radius."""
    image = Image("gaussian_filter", input, output, sigma, cval)
    axes = checks.axes_of(image.name, axes, image.values.ndim)
    return image.result(_blurred(image, axes, sigma, order, mode, cval, truncate, radius))


@_offered
def gaussian_filter1d(
    input: ArrayLike,
    sigma: ArrayLike,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Tensor:
    """``gaussian_filter`` along one axis."""
    return gaussian_filter(input, sigma, order, output, mode, cval, truncate, radius=radius, axes=axis)


def _gaussian_derivatives(
    image: Image, order: int, sigma: Any, mode: Any, cval: Any, axes: Axes, options: dict[str, Any]
) -> list[Tensor]:
    axes = checks.axes_of(image.name, axes, image.values.ndim)
    return [
        _blurred(image, axes, sigma, [order * (other == axis) for other in axes], own, cval, **options)
        for axis, own in zip(axes, per_axis(image.name, "mode", mode, len(axes)))
    ]


def _total(image: Image, terms: list[Tensor], finish: Callable[[Tensor], Tensor] = xp.asarray) -> Tensor:
    return image.result(finish(functools.reduce(operator.add, terms)) if terms else image.values)


@_offered
def gaussian_laplace(
    input: ArrayLike,
    sigma: ArrayLike,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    *,
    axes: Axes = None,
    **kwargs: Any,
) -> Tensor:
    """The sum of the second derivatives of ``gaussian_filter``."""
    image = Image("gaussian_laplace", input, output, sigma, cval)
    return _total(image, _gaussian_derivatives(image, 2, sigma, mode, cval, axes, kwargs))


@_offered
def gaussian_gradient_magnitude(
    input: ArrayLike,
    sigma: ArrayLike,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    *,
    axes: Axes = None,
    **kwargs: Any,
) -> Tensor:
    """The norm of the first derivatives of ``gaussian_filter``. Its gradient is 0 where it is."""
    image = Image("gaussian_gradient_magnitude", input, output, sigma, cval)
    return _total(image, [x * x for x in _gaussian_derivatives(image, 1, sigma, mode, cval, axes, kwargs)], root)


@_offered
def laplace(
    input: ArrayLike, output: Any = None, mode: Any = "reflect", cval: ArrayLike = 0.0, *, axes: Axes = None
) -> Tensor:
    """The sum of the second differences."""
    image = Image("laplace", input, output, cval)
    axes = checks.axes_of("laplace", axes, image.values.ndim)
    modes = per_axis("laplace", "mode", mode, len(axes))
    return _total(image, [filtered("laplace", image.values, (1, -2, 1), *pair, cval) for pair in zip(axes, modes)])


def _edges(image: Image, smoothing: tuple[int, ...], axis: int, mode: Any, cval: Any) -> Tensor:
    name, x = image.name, image.values
    axis, modes = checks.axis_of(name, axis, x.ndim), per_axis(name, "mode", mode, x.ndim)
    for at in sorted(range(x.ndim), key=lambda at: at != axis):
        x = filtered(name, x, (-1, 0, 1) if at == axis else smoothing, at, modes[at], cval)
    return image.result(x)


@_offered
def sobel(input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: ArrayLike = 0.0) -> Tensor:
    """The central difference along one axis, smoothed by ``[1, 2, 1]`` along the others."""
    return _edges(Image("sobel", input, output, cval), (1, 2, 1), axis, mode, cval)


@_offered
def prewitt(
    input: ArrayLike, axis: int = -1, output: Any = None, mode: Any = "reflect", cval: ArrayLike = 0.0
) -> Tensor:
    """The central difference along one axis, smoothed by ``[1, 1, 1]`` along the others."""
    return _edges(Image("prewitt", input, output, cval), (1, 1, 1), axis, mode, cval)


def separately(
    image: Image, step: Callable[[Tensor, int, int], Tensor], size: Any, mode: Any, cval: Any, origin: Any, axes: Axes
) -> Tensor:
    """A filter over a box, one axis at a time. ``step`` gets the extended image, the axis and the size."""
    name, x = image.name, image.values
    axes, options = checks.axes_of(name, axes, x.ndim), {"size": size, "mode": mode, "origin": origin}
    for axis, length, own, shift in zip(
        axes, *[per_axis(name, what, each, len(axes)) for what, each in options.items()]
    ):
        if length > 1:
            x = step(extended(name, x, margins(name, [axis], [int(length)], [shift]), own, cval), axis, int(length))
    return image.result(x)


@_offered
def uniform_filter(
    input: ArrayLike,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: ArrayLike = 0.0,
    origin: Any = 0,
    *,
    axes: Axes = None,
) -> Tensor:
    """The mean over a box."""

    def mean(x: Tensor, axis: int, length: int) -> Tensor:
        return correlated(x, along(np.full(length, 1 / length), x, axis))

    return separately(Image("uniform_filter", input, output, cval), mean, size, mode, cval, origin, axes)


@_offered
def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    origin: int = 0,
) -> Tensor:
    """``uniform_filter`` along one axis."""
    return uniform_filter(
        input, checks.count("uniform_filter1d", "size", size, 1), output, mode, cval, origin, axes=axis
    )
