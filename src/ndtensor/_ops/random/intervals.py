"""Random draws that stay inside their interval when they are rounded to a dtype."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import asarray
from ndtensor._core.dtypes import DType
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo, iinfo
from ndtensor._ops.elementwise.arithmetic import nextafter
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.random.streams import require


def last_exact_integer(dtype: DType) -> int:
    """The largest ``n`` such that a dtype represents every integer from 0 to ``n`` exactly."""
    if dtypes.category(dtype) >= dtypes.REAL:
        return round(2 / finfo(dtype).eps)
    return 1 if dtype == dtypes.bool_ else iinfo(dtype).max


def _representable_bounds(name: str, low: Any, high: Any, dtype: DType, closed: bool) -> tuple[Any, Any]:
    """The least and the greatest value of ``dtype`` from ``low`` up to ``high``, which are float64 tensors."""
    with np.errstate(all="ignore"):
        least, most = cast(low, dtype), cast(high, dtype)
        require(name, least.isfinite() & most.isfinite(), f"the bounds do not fit in {dtype}; use a wider dtype")
        above, below = nextafter(least, math.inf), nextafter(most, -math.inf)
    least = where((cast(least, low.dtype) < low) & (low < high), above, least)
    start = cast(least, low.dtype)
    nonempty = (start <= high if closed else start < high) | (low == high)
    require(name, nonempty, f"no {dtype} lies between the bounds; use a wider dtype")
    # An open interval excludes the rounded `high` even if that is below the true one, since `x < high` rounds it too.
    return least, (where(cast(most, high.dtype) > high, below, most) if closed else below).clip(min=least)


@functools.lru_cache(maxsize=256)
def _scalar_representable_bounds(low: float, high: float, dtype: DType, closed: bool) -> tuple[float, float] | None:
    """A fast path of ``_representable_bounds`` for Python numbers. ``None`` if the interval is empty or too large."""
    if not max(-low, high) <= finfo(dtype).max:
        return None
    with np.errstate(all="ignore"):
        least, most = dtype.type(float(low)), dtype.type(float(high))
        if float(least) < low:
            least = np.nextafter(least, dtype.type(math.inf))
        if float(most) > high or not closed:
            most = np.nextafter(most, dtype.type(-math.inf))
    return (float(least), float(most)) if least <= most else None


def rounded_within(name: str, draws: Tensor, low: Any, high: Any, dtype: DType, closed: bool = False) -> Tensor:
    """Floating-point ``draws`` cast to ``dtype`` and kept in ``[low, high)``, or in ``[low, high]`` if ``closed``."""
    scalars = not (isinstance(low, Tensor) or isinstance(high, Tensor))
    limits: Any = _scalar_representable_bounds(low, high, dtype, closed) if scalars else None
    if limits is None:
        device = "cpu" if scalars else draws.device
        bounds = [asarray(x, dtype=dtypes.float64, device=device).detach() for x in (low, high)]
        limits = [x.item() if scalars else x for x in _representable_bounds(name, bounds[0], bounds[1], dtype, closed)]
    if not is_recorded(draws):
        return cast(draws.clip(*limits), dtype)
    detached = draws.detach()  # a straight-through gradient for the clip
    return cast(detached.clip(*limits) + (draws - detached), dtype)
