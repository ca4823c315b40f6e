"""``logspace``, and piecewise linear interpolation."""

from __future__ import annotations

from ndtensor._core import dtypes
from ndtensor._core.convert import Operand, as_operand, as_tensor, as_tensors, beside, cast_real, track
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import FLOATING, REAL_FLOATING, common_dtype
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.creation import linspace
from ndtensor._ops.indexing.gather import take
from ndtensor._ops.indexing.searching import searchsorted, where
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.padding import pad
from ndtensor._ops.sorting.sort import argsort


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
    inferred = common_dtype("logspace", [dtypes.bool_, *given, 0.0])
    wide = dtypes.promote(inferred, dtypes.float64, "logspace")
    out = given[2] ** linspace(start, stop, num, endpoint=endpoint, dtype=wide, device=device)
    out = cast_real("logspace", out, inferred if dtype is None else dtypes.as_dtype(dtype, "logspace"))
    return track(out, "logspace") if requires_grad else out


def _overflow_scale(start: Tensor) -> Tensor:
    """0.5 where ``start`` is large, so that a difference from it stays finite. Elsewhere 1, as halving might round."""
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
    """Linear interpolation of the points ``(xp, fp)`` at ``x``. ``xp`` must ascend, unless there is a ``period``.

    Beyond the ends it is ``left`` and ``right``, by default the end values.
    At a knot the derivative is the right-hand one.
    """
    points, knots = as_tensors("interp", (x, xp), REAL_FLOATING)
    values = as_tensor(beside([points], fp, "interp"), "interp", FLOATING)
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"interp: xp and fp must be 1-D, alike and not empty; got {knots.shape} and {values.shape}")
    if period is not None:
        if not period or left is not None or right is not None:
            raise ValueError("interp: a period cannot be 0, and leaves no ends for left and right")
        period = abs(period)
        points, knots = points % period, knots % period
        knots, values = knots[order := argsort(knots)], values[order]
        knots, values = concat([knots[-1:] - period, knots, knots[:1] + period]), pad(values, 1, "wrap")
    if anywhere(knots[1:] < knots[:-1]):
        raise ValueError("interp: xp must ascend; sort it, and fp with it")
    low = (searchsorted(knots, points, side="right") - 1).clip(min=0)
    high = (low + 1).clip(max=len(knots) - 1)
    x0, x1, f0, f1 = take(knots, low), take(knots, high), take(values, low), take(values, high)
    inside, finite = (x0 <= points) & (points < x1), f0.isfinite() & f1.isfinite()
    x_scale, f_scale = _overflow_scale(x0), _overflow_scale(f0)
    start, base = x0 * x_scale, where(finite, f0, 0.0) * f_scale
    # `fraction` is scaled up as `f1 - f0` is scaled down. Otherwise its cotangent would be `f1 - f0`, and may overflow.
    fraction = (where(inside, points, x0) * x_scale - start) / where(inside, (x1 * x_scale - start) * f_scale, 1.0)
    line = (base + (where(finite, f1, 0.0) * f_scale - base) * f_scale * fraction) / f_scale
    out = where(finite, line, f0 + where(~finite & (fraction > 0), f1, 0.0))
    if left is not None:
        out = where(points < knots[0], left, out)
    if right is not None:
        out = where(points > knots[-1], right, out)
    return where(points.isnan(), points, out)
