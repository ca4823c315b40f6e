"""Functions known by their samples: grids, interpolation, slopes, integrals, convolution and polynomials."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_operand, as_tensor, as_tensors, beside, cast_real, track
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.graph import is_recorded
from ndtensor._core.op import Op, Rule
from ndtensor._core.operands import FLOATING, NUMERIC, REAL_FLOATING, cast, common_dtype
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import linspace, ones_like, zeros_like
from ndtensor._ops.indexing import take
from ndtensor._ops.manipulation import concat, stack
from ndtensor._ops.padding import pad
from ndtensor._ops.precision import rounded_once
from ndtensor._ops.rearranging import atleast_1d
from ndtensor._ops.searching import searchsorted, where
from ndtensor._ops.sorting import argsort
from ndtensor._ops.statistical import diff, widened
from ndtensor._ops.views import flip, moveaxis

_Mode = Literal["full", "same", "valid"]


def logspace(
    start: Operand,
    stop: Operand,
    /,
    num: int = 50,
    *,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``base`` to the power of ``linspace(start, stop, num)``."""
    given = [as_operand(x, "logspace") for x in (start, stop, base)]
    if getattr(given[2], "ndim", 0):
        raise ValueError(f"logspace: the base must be a scalar, got shape {given[2].shape}")
    natural = common_dtype("logspace", [dtypes.bool_, *given, 0.0])
    wide = dtypes.promote(natural, dtypes.float64, "logspace")
    out = given[2] ** linspace(start, stop, num, endpoint=endpoint, dtype=wide, device=device)
    out = cast_real("logspace", out, natural if dtype is None else dtypes.as_dtype(dtype, "logspace"))
    return track(out, "logspace") if requires_grad else out


def _shrink(start: Tensor) -> Tensor:
    """Halving keeps a distance from ``start`` finite. One from a small start is so anyway, and halving might round."""
    sizes = (start.detach() * 0.25).abs()
    return where(sizes > 1, 0.5, sizes.new_ones(()))


@rounded_once
def interp(
    x: Operand,
    /,
    xp: Operand,
    fp: Operand,
    left: Operand | None = None,
    right: Operand | None = None,
    period: float | None = None,
) -> Tensor:
    """The line through the points ``(xp, fp)``, at ``x``. ``xp`` ascends, unless there is a ``period``.

    Beyond the ends it is ``left`` and ``right``, by default the end values. At a knot the slope is that to its right.
    """
    at, knots = as_tensors("interp", (x, xp), REAL_FLOATING)
    values = as_tensor(beside([at], fp, "interp"), "interp", FLOATING)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"interp: xp and fp must be 1-D, alike and not empty; got {knots.shape} and {values.shape}")
    if period is not None:
        if not period or left is not None or right is not None:
            raise ValueError("interp: a period cannot be 0, and leaves no ends for left and right")
        period = abs(period)
        at, knots = at % period, knots % period
        knots, values = knots[order := argsort(knots)], values[order]
        knots, values = concat([knots[-1:] - period, knots, knots[:1] + period]), pad(values, 1, "wrap")
    if bool((knots[1:] < knots[:-1]).any()):
        raise ValueError("interp: xp must ascend; sort it, and fp with it")
    low = (searchsorted(knots, at, side="right") - 1).clip(min=0)
    high = (low + 1).clip(max=len(knots) - 1)
    x0, x1, f0, f1 = take(knots, low), take(knots, high), take(values, low), take(values, high)
    inside, finite = (x0 <= at) & (at < x1), f0.isfinite() & f1.isfinite()
    across, up = _shrink(x0), _shrink(f0)
    start, base = x0 * across, where(finite, f0, 0.0) * up
    # The part is stretched as the rise is shrunk, or else the slope in it would be the whole rise.
    part = (where(inside, at, x0) * across - start) / where(inside, (x1 * across - start) * up, 1.0)
    line = (base + (where(finite, f1, 0.0) * up - base) * up * part) / up
    out = where(finite, line, f0 + where(~finite & (part > 0), f1, 0.0))
    if left is not None:
        out = where(at < knots[0], left, out)
    if right is not None:
        out = where(at > knots[-1], right, out)
    return where(at.isnan(), at, out)


def trapezoids(y: Tensor, x: Tensor | None, dx: Operand, axis: int, add: Callable[[Tensor], Tensor]) -> Tensor:
    """``add`` of the areas along an axis that is counted from the end. Samples are halved before they meet."""
    lead, halves = (slice(None),) * (y.ndim + axis), y * 0.5
    heights = halves[*lead, 1:] + halves[*lead, :-1]
    if x is None:
        return add(heights if type(dx) in (int, float) and dx == 1 else heights * dx)
    x = x[:, *[None] * (-1 - axis)] if x.ndim == 1 else x
    return add(heights * diff(x / 2, axis=axis)) * 2


@rounded_once
def trapezoid(y: Tensor, /, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    """The integral along an axis by the trapezoidal rule, with samples at ``x``, or else ``dx`` apart."""
    y = as_tensor(y, "trapezoid", FLOATING)
    axis = checks.axis_of("trapezoid", axis, y.ndim) - y.ndim
    if x is not None:
        if not (isinstance(dx, int | float) and dx == 1):
            raise ValueError("trapezoid: give x or dx, not both")
        x = as_tensor(x, "trapezoid", FLOATING)
    return trapezoids(y, x, dx, axis, lambda areas: areas.sum(axis=axis))


@rounded_once
def _slopes(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """The slopes along the last axis."""
    length = f.shape[-1]
    if length <= edge_order:
        raise ValueError(f"gradient: edge_order={edge_order} needs {edge_order + 1} samples or more, got {length}")
    given = as_operand(spacing, "gradient")
    if getattr(given, "shape", ()) not in ((), (length,)):
        raise ValueError(f"gradient: a spacing is a scalar or {length} coordinates, got shape {given.shape}")
    if getattr(given, "ndim", 0):
        steps = diff(as_tensor(given, "gradient", FLOATING))
        if not is_recorded(steps) and bool((steps == steps[0]).all()):
            given = steps[0]  # so that a slope does not read its own sample, which may be NaN
    if not getattr(given, "ndim", 0):
        middle = (f[..., 2:] - f[..., :-2]) / (2 * given)
        first, last = (f[..., 1:2] - f[..., :1]) / given, (f[..., -1:] - f[..., -2:-1]) / given
    else:
        chords = diff(f) / steps
        middle = (chords[..., :-1] * steps[1:] + chords[..., 1:] * steps[:-1]) / (steps[1:] + steps[:-1])
        first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # on a parabola, a chord's slope is the mean of those at its ends
        first, last = 2 * first - middle[..., :1], 2 * last - middle[..., -1:]
    return concat([first, middle, last], axis=-1)


def gradient(f: Tensor, /, *spacings: Operand, axis: Axes | None = None, edge_order: int = 1) -> Any:
    """Central differences along each axis: a tensor for one axis, and otherwise a tuple.

    Give one spacing for all the axes, or for each a spacing or its coordinates.

    At the two ends the differences are one-sided, and of the order ``edge_order``: 1 or 2. This is not autograd, for
    which see ``grad``.
    """
    f = as_tensor(f, "gradient", FLOATING)
    axes = checks.axes_of("gradient", axis, f.ndim)
    checks.choice("gradient", "edge_order", edge_order, (1, 2))
    if len(spacings) not in (0, 1, len(axes)):
        raise TypeError(f"gradient: needs one spacing or {len(axes)}, got {len(spacings)}")
    each = spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes)
    found = [moveaxis(_slopes(moveaxis(f, at, -1), h, edge_order), -1, at) for at, h in zip(axes, each)]
    return cast(found[0], f.dtype) if len(found) == 1 else tuple(cast(x, f.dtype) for x in found)


def _touched(mask: Tensor, other: Tensor, mode: str) -> Tensor:
    return _convolved(cast(mask, dtypes.float32), cast(flip(other), dtypes.float32), mode) > 0


def _adjoint(g: Tensor, other: Tensor, reached: Tensor | None, mode: str) -> Tensor:
    """An element of ``g`` that is not ``reached`` cancels even a factor that is not finite."""
    plain = _convolved(g, flip(other), mode)
    if reached is None or bool((finite := other.isfinite()).all()):
        return plain
    return where(_touched(reached, ~finite, mode), plain, _convolved(g, flip(where(finite, other, 0.0)), mode))


_OTHER_MODE = {"full": "valid", "valid": "full"}
_CONVOLVE = Op(
    "convolve",
    Rule(
        lambda g, x2, reached, mode: _adjoint(g, x2, reached, _OTHER_MODE[mode]),
        reach=lambda mask, x2, mode: _touched(mask, ones_like(x2, dtype=bool), _OTHER_MODE[mode]),
    ),
    Rule(
        lambda g, x1, reached: _adjoint(g, x1, reached, "valid"),
        reach=lambda mask, x1: _touched(mask, ones_like(x1, dtype=bool), "valid"),
    ),
    holomorphic=True,
)


def _convolved(a: Tensor, v: Tensor, mode: str) -> Tensor:
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    try:
        a._kind.kernels[_CONVOLVE.kernel]
    except (AttributeError, NotImplementedError):  # the kernel is optional
        a = pad(a, len(v) - 1) if mode == "full" else a
    else:
        return _CONVOLVE(a, v, mode=mode)
    terms = (a[at : len(a) - len(v) + 1 + at] * v[-1 - at] for at in range(len(v)))
    return functools.reduce(operator.add, terms)


def _sliding(name: str, x1: Operand, x2: Operand, mode: _Mode) -> Tensor:
    checks.choice(name, "mode", mode, ("full", "same", "valid"))
    a, v = map(atleast_1d, as_tensors(name, (x1, x2)))
    if a.ndim > 1 or v.ndim > 1 or not (a.size and v.size):
        raise ValueError(f"{name}: needs two vectors that are not empty, got shapes {a.shape} and {v.shape}")
    other = flip(v.conj()) if name == "correlate" else v
    out = cast(_convolved(widened(a), widened(other), "valid" if mode == "valid" else "full"), a.dtype)
    if mode != "same":
        return out
    start = len(a) // 2 if name == "correlate" and len(a) < len(v) else (min(len(a), len(v)) - 1) // 2
    return out[start : start + max(len(a), len(v))]


def convolve(x1: Operand, x2: Operand, /, mode: _Mode = "full") -> Tensor:
    """The convolution of two vectors.

    ``mode`` is ``"full"`` for every shift at which they overlap, ``"same"`` for the middle of that, as long as the
    longer vector, or ``"valid"`` for the shifts at which one lies within the other.
    """
    return _sliding("convolve", x1, x2, mode)


def correlate(x1: Operand, x2: Operand, /, mode: _Mode = "valid") -> Tensor:
    """``convolve`` with ``x2`` reversed and conjugated."""
    return _sliding("correlate", x1, x2, mode)


@rounded_once
def polyval(p: Operand, x: Operand, /) -> Tensor:
    """The polynomial with coefficients ``p``, from the highest power down, at ``x``."""
    coefficients, at = as_tensors("polyval", (p, x), NUMERIC)
    checks.at_least_dims("polyval", coefficients.shape, 1)
    if not len(coefficients):
        return zeros_like(at)
    return functools.reduce(lambda total, each: total * at + each, coefficients[1:], zeros_like(at) + coefficients[0])


@rounded_once
def vander(x: Tensor, /, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose ``N`` columns are powers of the vector ``x``: down to 0, or up from it if ``increasing``."""
    x = as_tensor(x, "vander", NUMERIC)
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, got shape {x.shape}")
    x = x if x._kind.floating else cast(x, dtypes.int64)
    count, powers = len(x) if N is None else checks.count("vander", "N", N), [ones_like(x)]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], axis=1)[:, :count]
