"""Means, variances and norms. Each takes the plain formula, and rescales only the lanes that left the safe range."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import asarray

from ndtensor.backend import Array, Formula, Kernel, Output, Step, _scaled, get_backend
from ndtensor.backend._scaled import Axes
from ndtensor_numpy._reductions import kernel, reduced_shape
from ndtensor_numpy._tiles import LARGE

_LONGEST_DOT = 1 << 11
"""Up to this length, the vector sums of BLAS are as accurate as pairwise ones, and stay on one thread."""

_FEW = 128
_WORTH_FUSING = 1 << 21
_quietly = np.errstate(over="ignore", under="ignore", invalid="ignore")


@functools.cache
def _elementwise(name: str, dtype: np.dtype[Any]) -> Kernel:
    return get_backend("cpu").kernel(name, dtype)


def _count(x: Array, axis: Axes) -> int:
    return x.size if len(axis) == x.ndim else math.prod([x.shape[at] for at in axis])


def _rows(x: Array, flawed: Array, axis: Axes) -> Array:
    """The ``flawed`` lanes as rows."""
    lanes = x.transpose(*[at for at in range(x.ndim) if at not in axis], *axis)[flawed.squeeze(axis)]
    return lanes.reshape(len(lanes), -1)


def _redo(
    formula: Callable[..., Sequence[Array]], flawed: Array, axis: Axes, results: Sequence[Array], *operands: Array
) -> None:
    """Overwrite the ``flawed`` lanes of ``results``. The formula gets those lanes as rows."""
    for result, values in zip(results, formula(*[_rows(x, flawed, axis) for x in operands])):
        result[flawed] = values[:, 0]


@_quietly
def _quiet_sum(x: Array, axis: Axes, keepdims: bool) -> Array:
    return kernel("sum", x.dtype)(x, axis, keepdims)


def _shrunk_mean(rows: Array) -> tuple[Array]:
    shrink = _scaled.headroom(count := rows.shape[1])
    with np.errstate(over="ignore", under="ignore"):  # NumPy's complex product may report an overflow that is none
        return (np.sum(rows * shrink, axis=1, keepdims=True) / (count * shrink),)


def mean(x: Array, axis: Axes, keepdims: bool) -> Array:
    total = _quiet_sum(x, axis, keepdims)
    if not total.ndim:
        if abs((number := total[()]).item()) < math.inf:
            return asarray(number / x.size)
    elif np.count_nonzero(np.isfinite(total)) == total.size:
        count = _count(x, axis)
        return total / count if total.size < LARGE else _elementwise("divide", x.dtype)(total, count)
    lined_up = total.reshape(reduced_shape(x.shape, axis, True))
    with np.errstate(invalid="ignore"):
        out = asarray(lined_up / _count(x, axis))
    _redo(_shrunk_mean, asarray(~np.isfinite(lined_up)), axis, [out], x)
    return out.reshape(total.shape)


def _squares(x: Array, axis: Axes) -> Array:
    """The sum of the squared moduli. Along rows it needs no temporary."""
    if x.size < _FEW and x.dtype.kind == "f":
        return np.add.reduce(x * x, axis, keepdims=True)
    if not (x.flags.c_contiguous and axis and axis[0] == x.ndim - len(axis)) or x.size >= _WORTH_FUSING:
        if x.dtype.kind == "c":
            return _squares(x.real, axis) + _squares(x.imag, axis)
        if x.size >= _WORTH_FUSING:
            return _fused_sums(x, None, axis)[0]
        return kernel("sum", x.dtype)(_elementwise("square", x.dtype)(x), axis, True)
    kept = x.shape[: axis[0]]
    rows = x if len(axis) == 1 else x.reshape(*kept, -1)
    if (length := rows.shape[-1]) <= _LONGEST_DOT:
        total = np.vecdot(rows, rows)
    else:
        whole = length - length % _LONGEST_DOT
        head, tail = rows[..., :whole].reshape(*kept, -1, _LONGEST_DOT), rows[..., whole:]
        total = np.add.reduce(np.vecdot(head, head), -1) + np.vecdot(tail, tail)
    return asarray(total.real, order="C").reshape(kept + (1,) * len(axis))


def _fused_sums(x: Array, centre: Array | None, axis: Axes) -> Sequence[Array]:
    """The sum of the squares of real ``x - centre``, and if there is a centre that of the differences."""
    dtype, errors, fused = x.dtype, np.geterr(), get_backend("cpu").fused
    if centre is None:
        return fused(
            Formula((Step("square", dtype, (0,), dtype, {**errors}),), (Output(1, dtype, "sum", axis, True),)), x
        )
    steps = Step("subtract", dtype, (0, 1), dtype, {**errors}), Step("square", dtype, (2,), dtype, {**errors})
    return fused(Formula(steps, tuple([Output(value, dtype, "sum", axis, True) for value in (3, 2)])), x, centre)


_quiet_squares = _quietly(_squares)


@_quietly
def _quiet_central_sums(x: Array, centre: Array, axis: Axes) -> Sequence[Array]:
    if x.size >= _WORTH_FUSING and x.dtype.kind != "c":
        return _fused_sums(x, centre, axis)
    gaps = _elementwise("subtract", x.dtype)(x, centre)
    return _squares(gaps, axis), kernel("sum", x.dtype)(gaps, axis, True)


def _flawed(total: Array) -> Array | None:
    """The lanes whose sum of squares is outside the safe range, if there are any."""
    low, high = _scaled.safe_range(total.dtype)
    if total.size == 1:
        return None if low < total.item() < high else np.ones(total.shape, bool)
    sound = (total > low) & (total < high)
    return None if np.count_nonzero(sound) == sound.size else ~sound


@functools.lru_cache(maxsize=64)
def _no_scale(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Read-only ones. They are all one element, so to divide by them is as quick as by a scalar."""
    return np.broadcast_to(np.array(1, dtype), shape)


def _shaped(out: Array, axis: Axes, keepdims: bool) -> Array:
    return asarray(out if keepdims else out.squeeze(axis))


@np.errstate(divide="ignore", over="ignore", under="ignore")
def _power_sum(x: Array, axis: Axes, ord: float) -> tuple[Array, Array]:
    """``_scaled.power_sum`` on the threaded kernels. A power costs so much that to rescale first is cheap."""
    sizes = _elementwise("abs", x.dtype)(x)
    dtype, scale = sizes.dtype, None
    if _scaled.is_scaled(ord):
        scale = _scaled.as_divisor(np, kernel("max" if ord > 0 else "min", dtype)(sizes, axis, True))
        sizes = _elementwise("divide", dtype)(sizes, scale)
    total = kernel("sum", dtype)(_elementwise("pow", dtype)(sizes, ord), axis, True)
    return _no_scale(total.shape, total.dtype) if scale is None else scale, total


def scaled_norm(x: Array, axis: Axes, keepdims: bool, ord: float) -> tuple[Array, Array, Array]:
    if ord != 2:
        scale, total = _power_sum(x, axis, ord)
        return _shaped(_scaled.norm_from(np, scale, total, ord), axis, keepdims), scale, total
    total = asarray(_quiet_squares(x, axis))
    if (flawed := _flawed(total)) is None or not np.count_nonzero(_rows(x, flawed, axis)):  # zeros are exact
        return _shaped(np.sqrt(total), axis, keepdims), _no_scale(total.shape, total.dtype), total
    scale = np.ones_like(total)
    _redo(lambda rows: _scaled.power_sum(np, rows, (1,), 2), flawed, axis, [scale, total], x)
    return _shaped(_scaled.norm_from(np, scale, total, 2), axis, keepdims), scale, total


def central_sums(x: Array, centre: Array, axis: Axes) -> tuple[Array, Array, Array]:
    total, drift = map(asarray, _quiet_central_sums(x, centre, axis))
    if (flawed := _flawed(total)) is None:
        return _no_scale(total.shape, total.dtype), total, drift
    scale = np.ones_like(total)
    _redo(
        lambda rows, means: _scaled.central_sums(np, rows, means, (1,)),
        flawed,
        axis,
        [scale, total, drift],
        x,
        centre,
    )
    return scale, total, drift


@_quietly
def _small_variance(x: Array, axis: Axes, keepdims: bool, freedom: float, root: bool) -> tuple[Array, ...] | None:
    """The same arithmetic in fewer calls, for real numbers that need no scale."""
    add, count = kernel("sum", x.dtype), _count(x, axis)
    gaps = x - (centre := add(x, axis, True) / count)
    drift, total = add(gaps, axis, True), _squares(gaps, axis)
    total -= drift * (offset := drift / count)
    if _flawed(total) is not None:
        return None
    out = np.sqrt(total / freedom) if root else total / freedom
    return out if keepdims else out.squeeze(axis), centre, _no_scale(total.shape, total.dtype), total, offset


def scaled_variance(
    x: Array, centre: Array | None = None, *, axis: Axes, keepdims: bool, freedom: float, root: bool
) -> tuple[Array, ...]:
    if centre is None:
        is_small = x.size < _LONGEST_DOT and x.ndim and x.dtype.kind == "f"
        if is_small and (found := _small_variance(x, axis, keepdims, freedom, root)):
            return found
        centre = mean(x, axis, True)
    scale, total, drift = central_sums(x, centre, axis)
    total, offset = _scaled.about_mean(np, total, drift, _count(x, axis))
    out = _scaled.spread_from(np, scale, total, freedom, root)
    return _shaped(out, axis, keepdims), centre, scale, asarray(total), asarray(offset)
