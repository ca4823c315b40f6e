"""Finite differences and integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_operand, as_tensor
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.operands import FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.reductions.scans import diff
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import moveaxis


def trapezoids(y: Tensor, x: Tensor | None, dx: Operand, axis: int, add: Callable[[Tensor], Tensor]) -> Tensor:
    """``add`` applied to the trapezoids' areas along a negative ``axis``. Halving samples first avoids overflow."""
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
def _finite_differences(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """The derivative along the last axis."""
    length = f.shape[-1]
    if length <= edge_order:
        raise ValueError(f"gradient: edge_order={edge_order} needs {edge_order + 1} samples or more, got {length}")
    given = as_operand(spacing, "gradient")
    if getattr(given, "shape", ()) not in ((), (length,)):
        raise ValueError(f"gradient: a spacing is a scalar or {length} coordinates, got shape {given.shape}")
    if getattr(given, "ndim", 0):
        steps = diff(as_tensor(given, "gradient", FLOATING))
        if not is_recorded(steps) and not anywhere(steps != steps[0]):
            given = steps[0]  # the uniform formula does not read the central sample, which may be NaN
    if not getattr(given, "ndim", 0):
        middle = (f[..., 2:] - f[..., :-2]) / (2 * given)
        first, last = (f[..., 1:2] - f[..., :1]) / given, (f[..., -1:] - f[..., -2:-1]) / given
    else:
        secants = diff(f) / steps
        middle = (secants[..., :-1] * steps[1:] + secants[..., 1:] * steps[:-1]) / (steps[1:] + steps[:-1])
        first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:  # for a parabola, a secant's slope is the mean of the derivatives at its ends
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
    found = [moveaxis(_finite_differences(moveaxis(f, at, -1), h, edge_order), -1, at) for at, h in zip(axes, each)]
    return cast(found[0], f.dtype) if len(found) == 1 else tuple(cast(x, f.dtype) for x in found)
