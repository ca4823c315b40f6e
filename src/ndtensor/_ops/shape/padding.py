"""Padding, with NumPy's modes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import as_operand, as_tensor
from ndtensor._core.memory.subscripts import as_index
from ndtensor._core.operands import COPY, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange, full
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing.gather import take
from ndtensor._ops.reductions import standard
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import broadcast_to, flip, reshape
from ndtensor._ops.sorting.quantiles import median

_STATISTICS: dict[str, Any] = {
    "maximum": standard.max,
    "mean": standard.mean,
    "median": median,
    "minimum": standard.min,
}
_OPTION_OF = {
    "constant": "constant_values",
    "edge": None,
    "empty": None,
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    "wrap": None,
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _as_list(given: Any) -> list[Any] | None:
    return list(given) if isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0 else None


def _axis_pairs(what: str, given: Any, ndim: int) -> list[tuple[Any, Any]]:
    """A value for both ends of each axis, from one value, one pair, or a pair for each axis."""
    rows = _as_list(given)
    table = [[given]] if rows is None else [_as_list(row) for row in rows]
    if rows and all(row is None for row in table):
        table = [rows]
    pairs = [(row[0], row[-1]) for row in table if row is not None and len(row) in (1, 2)]
    if len(pairs) != len(table) or len(pairs) not in (1, ndim):
        raise ValueError(f"pad: {what} must be one value, a (before, after) pair, or {ndim} pairs; got {given!r}")
    return pairs * ndim if len(pairs) == 1 else pairs


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, Mapping):
        chosen = dict(zip(checks.axes_of("pad", tuple(pad_width), ndim), pad_width.values()))
        pairs = [_axis_pairs("pad_width", chosen.get(axis, 0), 1)[0] for axis in range(ndim)]
    else:
        pairs = _axis_pairs("pad_width", pad_width, ndim)
    return [(checks.count("pad", "a width", before), checks.count("pad", "a width", after)) for before, after in pairs]


def _odd_reflection(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    lead, skip = (slice(None),) * axis, int(mode == "reflect")
    period = x.shape[axis] - skip
    while before or after:
        available = (x.shape[axis] - skip) // period * period
        left, right, end = min(before, available), min(after, available), x.shape[axis] - skip
        head = 2 * x[*lead, :1] - flip(x[*lead, skip : skip + left], axis=axis)
        tail = 2 * x[*lead, -1:] - flip(x[*lead, end - right : end], axis=axis)
        x, before, after = concat([head, x, tail], axis=axis), before - left, after - right
    return x


def _pad_block(x: Tensor, axis: int, width: int, is_end: bool, mode: Any, option: Any) -> Tensor:
    """The block to put before an axis of ``x``, or after it if ``is_end``."""
    lead, length = (slice(None),) * axis, x.shape[axis]
    shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if mode in ("constant", "empty"):
        return full(shape, 0 if option is None else option, dtype=x.dtype, device=x.device)
    if mode in ("reflect", "symmetric", "wrap"):
        if width + (skip := int(mode == "reflect")) <= length:
            near_end = is_end != (mode == "wrap")
            part = x[*lead, length - skip - width : length - skip] if near_end else x[*lead, skip : skip + width]
            return part if mode == "wrap" else flip(part, axis=axis)
        positions = np.pad(np.arange(length), (0, width) if is_end else (width, 0), mode)
        return take(x, as_index(positions[length:] if is_end else positions[:width], "pad"), axis=axis)
    if mode in _STATISTICS:
        count = length if option is None else min(checks.count("pad", "stat_length", option, 1), length)
        value = _STATISTICS[mode](x[*lead, -count:] if is_end else x[*lead, :count], axis=axis, keepdims=True)
        return broadcast_to(cast(value if x._kind.floating else arithmetic.round(value), x.dtype), shape)
    edge = x[*lead, -1:] if is_end else x[*lead, :1]
    if mode == "edge":
        return broadcast_to(edge, shape)
    end = as_operand(0 if option is None else option, "pad")
    steps = reshape(arange(width, dtype=dtypes.float64, device=x.device), (width, *[1] * (x.ndim - axis - 1)))
    ramp = steps * ((edge.to(dtypes.promote(x.dtype, dtypes.float64, "pad")) - end) / width) + end
    ramp = cast(ramp if x._kind.floating else arithmetic.floor(ramp), x.dtype)
    return flip(ramp, axis=axis) if is_end else ramp


def pad(
    x: Tensor,
    /,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
    stat_length: Any = None,
    reflect_type: Literal["even", "odd"] | None = None,
) -> Tensor:
    """A padded copy. ``pad_width`` is one width, a (before, after) pair, a pair for each axis, or a dict by axis.

    The modes and their options are NumPy's: ``constant``, ``edge``, ``reflect``, ``symmetric``, ``wrap``,
    ``linear_ramp``, ``maximum``, ``mean``, ``median``, ``minimum`` and ``empty``.

    ``constant_values`` fills ``constant`` padding, ``end_values`` is where a ramp ends, and ``stat_length`` is how
    many edge elements a statistic uses. ``reflect_type="odd"`` also mirrors the values about the edge value.
    """
    out = x = as_tensor(x, "pad")
    checks.choice("pad", "mode", mode, tuple(_OPTION_OF))
    given = {"constant_values": constant_values, "end_values": end_values, "stat_length": stat_length}
    for name, value in {**given, "reflect_type": reflect_type}.items():
        if value is not None and name != _OPTION_OF[mode]:
            raise ValueError(f"pad: mode {mode!r} does not take {name}")
    if reflect_type is not None:
        checks.choice("pad", "reflect_type", reflect_type, ("even", "odd"))
    name = _OPTION_OF[mode] or ""
    for axis, (widths, options) in enumerate(
        zip(_widths(pad_width, x.ndim), _axis_pairs(name, given.get(name), x.ndim))
    ):
        if not any(widths):
            continue
        if x.shape[axis] == 0 and mode not in ("constant", "empty"):
            raise ValueError(f"pad: mode {mode!r} cannot extend axis {axis} of shape {x.shape}, which is empty")
        if reflect_type == "odd" and x.shape[axis] > 1:
            out = _odd_reflection(out, axis, *widths, mode)
            continue
        head, tail = (
            [_pad_block(out, axis, widths[at], bool(at), mode, options[at])] if widths[at] else [] for at in (0, 1)
        )
        out = concat([*head, out, *tail], axis=axis)
    return COPY(x) if out is x else out
