"""Distinct values and look-ups."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndtensor.backend import Kernel
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native, dense


def _unique(x: Native, index: bool = False, inverse: bool = False, counts: bool = False) -> Any:
    return cupy.unique(x, return_index=index, return_inverse=inverse, return_counts=counts, equal_nan=False)


def _searchsorted(x1: Native, x2: Native, side: str) -> Native:
    return cupy.searchsorted(dense(x1), x2, side=side) if x1.size else cupy.zeros(x2.shape, np.int64)


BY_NAME: dict[str, Kernel] = {
    "searchsorted": _searchsorted,
    "nonzero": lambda x: cupy.nonzero(x),
    "isin": lambda x1, x2, invert: cupy.isin(x1, x2, invert=invert),
    "unique_all": functools.partial(_unique, index=True, inverse=True, counts=True),
    "unique_counts": functools.partial(_unique, counts=True),
    "unique_inverse": functools.partial(_unique, inverse=True),
    "unique_values": _unique,
}
