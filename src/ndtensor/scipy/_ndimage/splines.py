"""An image as a B-spline: its coefficients, and its values between the samples."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.interpolate
import scipy.ndimage

import ndtensor as xp
from ndtensor._core import checks, dtypes
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._interpolate.taps import weighted_taps
from ndtensor.scipy._namesakes import Host, constant, flat_in
from ndtensor.scipy._ndimage.filters import filtered
from ndtensor.scipy._ndimage.images import along, extended

_PREFILTER_MODES = {"grid-wrap": "grid-wrap", "reflect": "reflect", "grid-mirror": "reflect", "nearest": "reflect"}
_PREPADDING = 12
"""SciPy extends the image by so many samples before it filters it, in the modes that have no exact filter."""

_LONGEST_AS_A_MATRIX = 64


@functools.cache
def _impulse_response(order: int) -> Host:
    """The recursive prefilter as a window, cut off where it is below the rounding error."""
    response = scipy.ndimage.spline_filter1d(np.eye(1, 201, 100)[0], order)
    reach = 100 - np.flatnonzero(np.abs(response) > 2.0**-56)[0]
    return response[100 - reach : 101 + reach]


def prefiltered(name: str, x: Tensor, order: int, axis: int, mode: str) -> Tensor:
    """The coefficients along one axis of the spline that goes through the samples."""
    if order < 2:
        return x
    if x.shape[axis] <= _LONGEST_AS_A_MATRIX:
        matrix = constant(scipy.ndimage.spline_filter1d(np.eye(x.shape[axis]), order, mode=mode), x)
        return (x.movedim(axis, -1) @ matrix).movedim(-1, axis)
    extended(name, x, {}, mode)  # which checks the mode
    return filtered(name, x, _impulse_response(order), axis, _PREFILTER_MODES.get(mode, "mirror"), 0.0)


@functools.cache
def _weight_polynomials(order: int) -> Host:
    """Row ``j`` has the weight of the ``j``-th tap, in ascending powers of the position within the cell."""
    bell = scipy.interpolate.BSpline.basis_element(np.arange(order + 2.0))
    return np.array([[bell(order - j, nu) / math.factorial(nu) for nu in range(order + 1)] for j in range(order + 1)])


def _folded(x: Tensor, n: int, mode: str, order: int) -> Tensor:
    """A coordinate within a few samples of the image, at which the extended spline has the same value."""
    if mode in ("constant", "nearest", "grid-constant"):
        margin = 0 if mode == "constant" else order + 1
        return x.clip(-margin, n - 1 + margin)
    if n < 2:
        return x * 0
    if mode == "grid-wrap":
        return x % n
    if mode == "wrap":
        return xp.where(x < 0, n - 1 - (-x) % (n - 1), xp.where(x > n - 1, x % (n - 1), x))
    gap = int(mode != "mirror")  # between the last sample and its image
    period, ahead = 2 * (n - 1 + gap), xp.where(x < 0, -x - gap, x)
    ahead = xp.where(ahead < period, ahead, ahead % period)
    return xp.where((ahead >= n) | ((x < 0) & (ahead > n - 1)), period - gap - ahead, ahead)


class _Taps(NamedTuple):
    first: Tensor  # for each coordinate, an index into the padded coefficients
    weights: Tensor  # with a first axis for the taps
    is_outside: Tensor | None


class Spline:
    """The coefficients along ``axes``, padded so that no tap lies outside."""

    def __init__(
        self, name: str, x: Tensor, axes: Sequence[int], order: int, mode: str, cval: Any, prefilter: bool
    ) -> None:
        checks.choice(name, "order", order, range(6))
        if not all(x.shape[axis] for axis in axes) or not x.ndim:
            raise ValueError(f"{name}: cannot interpolate an image of shape {x.shape}")
        self.order, self.mode, self.cval = order, mode, cval
        self.start = _PREPADDING if prefilter and order > 1 and mode in ("nearest", "grid-constant") else 0
        x = extended(name, x, dict.fromkeys(axes, (self.start, self.start)), mode, cval)
        for axis in axes if prefilter else ():
            x = prefiltered(name, x, order, axis, mode)
        self.lengths, self.padding = x.shape, 2 * order + 2
        beyond = "mirror" if mode in ("constant", "wrap") else mode
        self.coefficients = extended(name, x, dict.fromkeys(axes, (self.padding, self.padding)), beyond, cval)

    def _taps(self, coordinates: Tensor, axis: int) -> _Taps:
        x, n, order, is_outside = coordinates.reshape(-1), self.lengths[axis], self.order, None
        x = x + self.start if self.start else x
        if not known_within(x, 0, n - 1):
            is_outside = ~((x >= 0) & (x <= n - 1)) if self.mode == "constant" else ~x.isfinite()
            x = _folded(xp.where(is_outside, 0.0, x), n, self.mode, order)
        x = x if order % 2 else x + 0.5
        cell = x.detach().floor()
        if order == 1 and self.mode in ("constant", "wrap") and n > 1:  # the last sample has a slope only on its left
            cell = cell.clip(max=n - 2)
        within = (x - cell).to(dtypes.real_of(self.coefficients.dtype))
        ones = xp.ones_like(within) if order else flat_in(within) + 1
        powers = xp.stack([ones, *itertools.accumulate([within] * order, operator.mul)])
        weights = constant(_weight_polynomials(order), within) @ powers
        return _Taps(cell.to(dtypes.int64) + (self.padding - order // 2), weights, is_outside)

    def at(self, coordinates: Sequence[Tensor]) -> Tensor:
        """The values at points, given their coordinates along the leading axes."""
        taps = [self._taps(x, axis) for axis, x in enumerate(coordinates)]
        out = weighted_taps(self.coefficients, [(each.first, each.weights.unbind(0)) for each in taps])
        if masks := [each.is_outside for each in taps if each.is_outside is not None]:
            out = xp.where(along(functools.reduce(operator.or_, masks), out, 0), self.cval, out)
        return out.reshape(coordinates[0].shape + out.shape[1:])

    def on_grid(self, coordinates: Sequence[Tensor]) -> Tensor:
        """``at`` every combination of a vector of coordinates for each axis, one axis at a time."""
        x, masks = self.coefficients, []
        for axis, vector in enumerate(coordinates):
            first, weights, is_outside = self._taps(vector, axis)
            terms = (xp.take(x, first + j, axis=axis) * along(w, x, axis) for j, w in enumerate(weights))
            x = functools.reduce(operator.add, terms)
            masks += [] if is_outside is None else [along(is_outside, x, axis)]
        return xp.where(functools.reduce(operator.or_, masks), self.cval, x) if masks else x
