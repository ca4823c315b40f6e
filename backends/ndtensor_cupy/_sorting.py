"""Sorting."""

from __future__ import annotations

from ndtensor.backend import Kernel
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native


def _reversed(x: Native, axis: int) -> Native:
    return x[(slice(None),) * axis + (slice(None, None, -1),)]


def _sort(x: Native, axis: int, descending: bool, stable: bool) -> Native:
    """CuPy's sorts are always stable."""
    ordered = cupy.sort(x, axis=axis)
    return _reversed(ordered, axis).copy() if descending else ordered


def _argsort(x: Native, axis: int, descending: bool, stable: bool) -> Native:
    if not descending:
        return cupy.argsort(x, axis=axis)
    return cupy.subtract(x.shape[axis] - 1, _reversed(cupy.argsort(_reversed(x, axis), axis=axis), axis))


BY_NAME: dict[str, Kernel] = {"sort": _sort, "argsort": _argsort}
