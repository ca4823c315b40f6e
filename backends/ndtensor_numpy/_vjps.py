"""Gradients that have a cheap formula for ordinary values. Each kernel looks at the values and chooses."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from ndtensor.backend import Array, _scaled
from ndtensor_numpy import _prod, _reductions, _tiles

_LARGEST = float(np.finfo(np.float64).max)
_NORMAL_EXPONENT = 1020


def _is_within(y: Array, least: float, most: float) -> bool:
    if not y.ndim:
        return least <= float(abs(y[()])) <= most
    sizes = np.abs(y).ravel("K")
    return bool(least <= sizes.item(sizes.argmin()) and sizes.item(sizes.argmax()) <= most)


def _double(x: Array) -> np.dtype[Any]:
    return np.promote_types(x.dtype, np.float64)


def _is_real_infinity(x: Array) -> Array:
    """A complex infinity has no sign, so in a product it counts as NaN."""
    return np.isinf(x) & (x.dtype.kind == "f")


def _regular_factors(x: Array, has_non_finite: bool) -> Array:
    """``x`` with 1 in place of zero and NaN, and its sign in place of an infinity."""
    if has_non_finite:
        x = np.where(np.isfinite(x), x, np.where(_is_real_infinity(x) & (x.real < 0), -1, x.dtype.type(1)))
    return x + (x == 0)


@np.errstate(invalid="ignore")
def _mantissas_and_exponents(x: Array, axis: tuple[int, ...]) -> tuple[Array, Array]:
    if x.dtype.kind == "c":  # scaling complex numbers is slow
        with contextlib.suppress(FloatingPointError):
            total = _prod.in_range(np.multiply.reduce)(x, axis, _double(x))
            return total, np.zeros(total.shape)
    mantissas, exponents = _prod.scaled_prod(x.astype(_double(x)) if x.dtype.kind == "c" else x, axis)
    return mantissas, exponents.astype(np.float64)


def prod_summary(x: Array, axis: tuple[int, ...]) -> tuple[Array, ...]:
    """The product of the regular factors as mantissas and exponents, and the counts of zeros, infinities and NaNs."""
    zero, finite = x == 0, np.isfinite(x)
    has_zero, has_non_finite = zero.any(), not finite.all()
    factors = _regular_factors(x, has_non_finite) if has_zero or has_non_finite else x
    mantissas, exponents = _mantissas_and_exponents(factors, axis)
    zeros = infinities = nans = np.zeros(exponents.shape, np.int64)
    if has_zero:
        zeros = zero.sum(axis, np.int64)
    if has_non_finite:
        infinities = _is_real_infinity(x).sum(axis, np.int64)
        nans = (~finite).sum(axis, np.int64) - infinities
    return tuple(map(np.asarray, (mantissas, exponents, zeros, infinities, nans)))


def prod_vjp_from_summary(
    g: Array, x: Array, mantissas: Array, exponents: Array, zeros: Array, infinities: Array, nans: Array
) -> Array:
    """``g`` times the product of the other factors. It is elementwise, so ``x`` may be one block of many."""
    limits, has_non_finite, factors = np.finfo(x.dtype), infinities.any() or nans.any(), x
    vanishes = exponents < 2 * (limits.minexp - limits.nmant) - 2  # exact zeros are much faster than subnormal numbers
    head = exponents.clip(-_NORMAL_EXPONENT, _NORMAL_EXPONENT)
    total, rest = mantissas * np.where(vanishes, 0.0, 2.0**head), np.where(vanishes, 0.0, exponents - head)
    if has_non_finite or zeros.any():
        total, factors = np.where(zeros == (x == 0), total, 0.0), _regular_factors(x, has_non_finite)
    others = total / factors
    if rest.any():
        others = _scaled.times_power_of_two(np, others, rest)
    if has_non_finite:
        infinite = _is_real_infinity(x)
        signed = np.copysign(np.inf, mantissas.real * np.sign(factors.real))
        others = np.where(infinities > infinite, np.where(zeros > (x == 0), np.nan, signed), others)
        others = np.where(nans > (~np.isfinite(x) & ~infinite), np.nan, others)
    return np.asarray(g * others, x.dtype)


def _times_quotient(x: Array, y: Array, g: Array, out: Array | None = None) -> Array:
    return np.multiply(g, np.divide(y, x, out), out)


def prod_vjp(g: Array, x: Array, y: Array, axis: tuple[int, ...], tiny: float) -> Array:
    if not _is_within(y, tiny, _LARGEST):
        return prod_vjp_from_summary(g, x, *[np.expand_dims(part, axis) for part in prod_summary(x, axis)])
    return np.asarray(g * (y / x)) if x.size < _tiles.LARGE else _tiles.apply(_times_quotient, x.dtype, x, y, g)


def _suffix_sums(x: Array, axis: int) -> Array:
    backward = *[slice(None)] * axis, slice(None, None, -1)
    return _reductions.cumulative_sum(x[backward], axis)[backward]


def _divided_suffix_sums(g: Array, x: Array, y: Array, axis: int) -> Array:
    if x.size < _tiles.LARGE:
        return _suffix_sums(g * y, axis) / x
    terms = _tiles.apply(np.multiply, g.dtype, g, y)
    return _tiles.apply(np.divide, g.dtype, _suffix_sums(terms, axis), x)


def _by_division(g: Array, x: Array, axis: int, most: float) -> Array | None:
    """For factors that were widened, so that no quotient brings back a product that underflowed."""
    zero = x == 0
    if not zero.any():
        y = _prod.cumulative_prod(x, axis)
        return _divided_suffix_sums(g, x, y, axis) if _is_within(y, 0.0, most) else None
    zeros_so_far = zero.cumsum(axis)
    first, is_before = zero & (zeros_so_far == 1), zeros_so_far == 0
    y = _prod.cumulative_prod(x + first, axis)
    if not _is_within(y, 0.0, most):
        return None
    terms = g * y
    before = _suffix_sums(np.where(is_before, terms, 0.0), axis) / (x + zero)
    return np.where(first, np.where(is_before, 0.0, terms).sum(axis, keepdims=True), before)


def _by_doubling(g: Array, x: Array, y: Array, axis: int) -> Array:
    """Solves ``total[i] = g[i] + x[i + 1] * total[i + 1]`` without division."""
    out, span = g.copy(), 1
    total, factor = out.swapaxes(0, axis), x.swapaxes(0, axis)[1:]
    while span < len(total):
        if half := span // 2:
            factor = factor[:-half] * factor[half:]
        total[:-span] += factor * total[span:]
        span *= 2
    total[1:] *= y.swapaxes(0, axis)[:-1]
    return out


def _cumulative_prod_vjp(g: Array, x: Array, y: Array, reached: Array | None, axis: int, tiny: float) -> Array:
    least, most = _scaled.safe_range(g.dtype)
    if _is_within(y, max(least, tiny), most):
        return _divided_suffix_sums(g, x, y, axis)
    if _is_within(y, tiny, _LARGEST):  # this far out, only the cotangent can tell whether the terms stay in range
        with contextlib.suppress(FloatingPointError):
            return _prod.in_range(_divided_suffix_sums)(g, x, y, axis)
    if reached is not None:
        x = np.where(_suffix_sums(reached, axis) != 0, x, 1.0)
    if x.dtype != g.dtype:
        x = _tiles.copy(x, g.dtype)
        if (out := _by_division(g, x, axis, most)) is not None:
            return out
        y = _prod.cumulative_prod(x, axis)
    return _by_doubling(g, x, y, axis)


def cumulative_prod_vjp(g: Array, x: Array, y: Array, reached: Array | None = None, *, axis: int, tiny: float) -> Array:
    """The sums span twice the range of the products, so they are kept in double precision."""
    if x.dtype.char in "dD":
        return _cumulative_prod_vjp(g, x, y, reached, axis, tiny)
    return _tiles.copy(_cumulative_prod_vjp(_tiles.copy(g, _double(g)), x, y, reached, axis, tiny), x.dtype)


def _cofactors_from_svd(x: Array) -> Array:
    """Accurate at any rank and scale."""
    finite = np.isfinite(x)
    u, s, vh = np.linalg.svd(np.where(finite, x, 0.0))
    others = prod_vjp_from_summary(np.ones(()), s, *[part[:, None] for part in prod_summary(s, (1,))])
    out = (np.linalg.det(u) * np.linalg.det(vh))[:, None, None] * ((u * others[:, None]) @ vh).conj()
    return np.where(finite.all((1, 2), keepdims=True), out, np.nan)


def cofactors(x: Array) -> Array:
    with np.errstate(all="ignore"):
        dets = np.asarray(np.linalg.det(x))[..., None, None]
        regular = np.abs(dets) >= np.finfo(x.dtype).smallest_normal
        out = dets * np.linalg.inv(x if regular.all() else np.where(regular, x, np.eye(x.shape[-1], dtype=x.dtype))).mT
    usable = regular & np.isfinite(out)
    if not usable.all():
        others = ~usable.all((-2, -1))
        out[others] = _cofactors_from_svd(x[others])
    return out


def convolve_reached(gradient: Array, other: Array, reached: Array, mode: Any) -> Array:
    out, finite = np.convolve(gradient, other, mode), np.isfinite(other)
    if finite.all():
        return out
    tainted = np.convolve(reached.astype(np.float32), (~finite).astype(np.float32), mode) > 0
    return np.where(tainted, out, np.convolve(gradient, np.where(finite, other, 0.0), mode))
