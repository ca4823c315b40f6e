"""Geometric transforms, differentiable in the image and in the coordinates."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.ndimage

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, doubles, fixed, namesake, on_the_host
from ndtensor.scipy._ndimage.images import Image, per_axis
from ndtensor.scipy._ndimage.splines import Spline, prefiltered

_offered = namesake(scipy.ndimage)


def _spline(image: Image, *options: Any) -> Spline:
    return Spline(image.name, image.values, range(image.values.ndim), *options)


def _coordinates(image: Image, x: ArrayLike) -> Tensor:
    return doubles(image.name, xp.asarray(x, device=image.values.device))[0]


def _indices(image: Image, length: int) -> Tensor:
    return xp.arange(length, dtype=xp.float64, device=image.values.device)


@_offered
def spline_filter1d(
    input: ArrayLike, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Tensor:
    """The coefficients along one axis of the B-spline that interpolates the image."""
    image = Image("spline_filter1d", input, output)
    checks.choice(image.name, "order", order, range(6))
    return image.result(
        prefiltered(image.name, image.values, order, checks.axis_of(image.name, axis, image.values.ndim), mode)
    )


@_offered
def spline_filter(input: ArrayLike, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Tensor:
    """``spline_filter1d`` along every axis."""
    image = Image("spline_filter", input, output)
    checks.choice(image.name, "order", order, range(2, 6))
    x = image.values
    for axis in range(x.ndim):
        x = prefiltered(image.name, x, order, axis, mode)
    return image.result(x)


@_offered
def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The image at the points whose coordinates lie along the first axis of ``coordinates``."""
    image = Image("map_coordinates", input, output, coordinates, cval)
    points = _coordinates(image, coordinates)
    if points.ndim < 2 or len(points) != image.values.ndim:
        raise ValueError(
            f"map_coordinates: coordinates of shape {points.shape} do not fit an image of {image.values.shape}"
        )
    return image.result(_spline(image, order, mode, cval, prefilter).at(points.unbind(0)))


@_offered
def shift(
    input: ArrayLike,
    shift: ArrayLike,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The image, moved along each axis."""
    image = Image("shift", input, output, shift, cval)
    steps = per_axis("shift", "shift", shift, image.values.ndim)
    grid = [_indices(image, n) - _coordinates(image, step) for n, step in zip(image.values.shape, steps)]
    return image.result(_spline(image, order, mode, cval, prefilter).on_grid(grid))


@_offered
def zoom(
    input: ArrayLike,
    zoom: ArrayLike,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Tensor:
    """The image, resized. The factor only chooses the shape, so for a gradient in a scale use ``affine_transform``."""
    image, grid = Image("zoom", input, output, cval), []
    factors = per_axis(
        "zoom", "zoom", fixed("zoom", "the factor, which only chooses the shape", zoom), image.values.ndim
    )
    if prefilter and all(factor == 1 for factor in factors):
        return image.result(image.values)
    for n, factor in zip(image.values.shape, factors):
        indices = _indices(image, length := round(n * factor))
        if grid_mode:
            grid.append((indices + 0.5) * (n / (length or n)) - 0.5)
        else:
            grid.append(indices * ((n - 1) / (length - 1) if length > 1 else 1.0))
    return image.result(_spline(image, order, mode, cval, prefilter).on_grid(grid))


def _mapped(image: Image, matrix: Tensor, offset: Tensor, shape: Sequence[int]) -> list[Tensor]:
    """The coordinates ``matrix @ index + offset`` of each element of the result."""
    indices = [_indices(image, n).reshape(-1, *[1] * (len(shape) - 1 - at)) for at, n in enumerate(shape)]
    return [
        functools.reduce(operator.add, map(operator.mul, row, indices), start) for row, start in zip(matrix, offset)
    ]


@_offered
def affine_transform(
    input: ArrayLike,
    matrix: ArrayLike,
    offset: ArrayLike = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The image at ``matrix @ index + offset``. The matrix may be a diagonal alone, or be homogeneous."""
    name = "affine_transform"
    image = Image(name, input, output, matrix, offset, cval)
    n, matrix = image.values.ndim, _coordinates(image, matrix)
    like = output if isinstance(output, Tensor) else image.values
    shape = like.shape if output_shape is None else checks.shape_of(name, output_shape)
    if matrix.shape in ((n, n + 1), (n + 1, n + 1)):
        last = matrix[n:] != xp.eye(1, n + 1, k=n, device=matrix.device)
        raise_if(last, ValueError, f"{name}: the last row of a homogeneous matrix must be {[0] * n + [1]}")
        matrix, offset = matrix[:n, :n], matrix[:n, n]
    if matrix.shape not in ((n,), (n, len(shape))) or (matrix.ndim == 1 and len(shape) != n):
        raise ValueError(f"{name}: a matrix of shape {matrix.shape} does not map {len(shape)} axes to {n}")
    offset, spline = (
        _coordinates(image, per_axis(name, "offset", offset, n)),
        _spline(image, order, mode, cval, prefilter),
    )
    if matrix.ndim == 1:
        return image.result(spline.on_grid([_indices(image, k) * a + b for k, a, b in zip(shape, matrix, offset)]))
    return image.result(spline.at(_mapped(image, matrix, offset, shape)))


@_offered
def rotate(
    input: ArrayLike,
    angle: ArrayLike,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    prefilter: bool = True,
) -> Tensor:
    """The image, turned by ``angle`` degrees about the centre of the plane of two axes."""
    image = Image("rotate", input, output, angle, cval)
    plane = sorted(checks.axes_of("rotate", axes, image.values.ndim))
    if len(plane) != 2:
        raise ValueError(f"rotate: needs two axes, got {axes}")
    x, turn = image.values.movedim(plane, (0, 1)), _coordinates(image, angle).reshape(())
    cosine, sine = xp.special.cosdg(turn), xp.special.sindg(turn)
    matrix, given = xp.stack([cosine, sine, -sine, cosine]).reshape(2, 2), np.array(x.shape[:2])
    shape = (np.abs(on_the_host(matrix)) @ given + 0.5).astype(int) if reshape else given
    offset = _coordinates(image, (given - 1) / 2) - matrix @ _coordinates(image, (shape - 1) / 2)
    spline = Spline("rotate", x, (0, 1), order, mode, cval, prefilter)
    return image.result(spline.at(_mapped(image, matrix, offset, shape.tolist())).movedim((0, 1), plane))
