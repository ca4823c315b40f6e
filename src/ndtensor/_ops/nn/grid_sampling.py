"""Sampling an image at given coordinates, which have gradients too."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from ndtensor._core.dtypes import int64
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.embedding import look_up

_KEYS = -0.75
_Tap = tuple[Tensor, Tensor | None]
"""Whole coordinates along one axis, and their weights."""


def _padded(at: Tensor, length: int, padding: str, align_corners: bool) -> Tensor:
    """Coordinates brought into the image. One that lies on the border has no gradient."""
    if padding == "zeros":
        return at
    if padding == "reflection" and (span := length - align_corners):
        edge = 0.0 if align_corners else -0.5
        turn = where(at < edge, edge - at, at - edge) % (2 * span)
        at = where(turn < span, turn, 2 * span - turn) + edge
    return where(at <= 0, 0.0, where(at >= length - 1, length - 1.0, at))


def _cubic_weights(t: Tensor) -> list[Tensor]:
    inner = [((_KEYS + 2) * d - (_KEYS + 3)) * d * d + 1 for d in (t, 1 - t)]
    return [_KEYS * t * (1 - t) ** 2, *inner, _KEYS * t * t * (1 - t)]


def _taps(grid: Tensor, length: int, mode: str, padding: str, align_corners: bool) -> list[_Tap]:
    at = (grid + 1) / 2 * (length - 1) if align_corners else ((grid + 1) * length - 1) / 2
    if mode == "bicubic":
        left = at.detach().floor()
        weights = _cubic_weights(at - left)
        return [(_padded(left + step, length, padding, align_corners), each) for step, each in enumerate(weights, -1)]
    at = _padded(at, length, padding, align_corners)
    if mode == "nearest":
        return [(at.detach().round(), None)]
    left = at.detach().floor()
    return [(left, 1 - (at - left)), (left + 1, at - left)]


def _weighted_pixels(table: Tensor, first: Tensor, lengths: Sequence[int], corner: Sequence[_Tap]) -> Tensor:
    """The rows of ``table`` at one tap of each axis. What lies outside the image is 0."""
    inside = functools.reduce(operator.and_, [(at >= 0) & (at < n) for (at, _), n in zip(corner, lengths)])
    index = first
    for (at, _), length in zip(corner, lengths):
        index = index * length + where(inside, at, 0.0).to(int64)
    pixels, weights = look_up("grid_sample", table, index), [each for _, each in corner if each is not None]
    pixels = where(inside[..., None], pixels, 0.0)
    return pixels * functools.reduce(operator.mul, weights)[..., None] if weights else pixels


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool) -> Tensor:
    """``x`` is (batch, channels, ...). The last axis of ``grid`` runs from the last axis of ``x`` to its third."""
    batch, channels, *lengths = x.shape
    table = x.movedim(1, -1).reshape(batch * math.prod(lengths), channels)
    first = arange(batch, device=grid.device).reshape(batch, *[1] * len(lengths))
    grid = where(grid.isinf(), grid.sign() * 2.0**20, grid)
    axes = [_taps(at, n, mode, padding, align_corners) for at, n in zip(grid.unbind(-1)[::-1], lengths)]
    out = functools.reduce(
        operator.add, (_weighted_pixels(table, first, lengths, each) for each in itertools.product(*axes))
    )
    if mode == "nearest":
        out = out + grid[..., :0].sum(-1, keepdim=True)  # so that the grid gets its gradient of zero
    return out.movedim(-1, 1).contiguous()
