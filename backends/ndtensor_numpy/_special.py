"""The ``special.<name>`` kernels: SciPy's ufuncs, on the pool for large arrays."""

from __future__ import annotations

import inspect
import math
from typing import Any

import numpy as np

from ndtensor.backend import Array, Kernel
from ndtensor_numpy import _shortcuts, _tiles
from ndtensor_numpy._half import is_half

_WITHOUT_SCIPY = {"erf": math.erf, "erfc": math.erfc}
_COUNTS_TRIALS = ("bdtr", "bdtrc", "bdtri")


def _one_by_one(function: Kernel) -> Kernel:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _with_whole_trials(function: Kernel) -> Kernel:
    """SciPy deprecates a floating-point number of trials."""

    def call(k: Array, n: Array, p: Array) -> Array:
        whole = np.isfinite(n) & (n == np.floor(n))
        return np.where(whole, function(k, np.where(whole, n, 0).astype(np.int64), p), np.nan)

    return call


def _find(name: str, dtype: np.dtype[Any]) -> Kernel:
    try:
        import scipy.special
    except ImportError:
        if name in _WITHOUT_SCIPY and dtype.kind != "c":
            return _one_by_one(_WITHOUT_SCIPY[name])
        raise ImportError(
            f"special.{name} needs SciPy; run `pip install scipy`, or add the extra ndtensor[scipy]"
        ) from None
    function: Kernel = getattr(scipy.special, name)
    if isinstance(bare := inspect.unwrap(function), np.ufunc):  # behind the dispatch on tensors
        function = bare
    return _with_whole_trials(function) if name in _COUNTS_TRIALS else function


def kernel(name: str, dtype: np.dtype[Any]) -> Kernel:
    """The kernel ``special.<name>``, whose operands and result have ``dtype``."""
    function = _find(name.removeprefix("special."), dtype)
    work = np.dtype(np.float32) if is_half(dtype) else dtype
    if getattr(function, "nin", 1) > 1:  # in single precision, some of these lose several digits
        work = np.promote_types(work, np.float64)
    direct = work == dtype and isinstance(function, np.ufunc)

    tabled = name == "special.erf" and dtype == np.float32

    def tile(*operands: Array, out: Array = None) -> Array:
        if tabled and operands[0].size >= _shortcuts.WORTHWHILE:
            return _shortcuts.erf32(operands[0], out)
        if direct and out is not None:
            return function(*operands, out=out)
        result = function(*[np.asarray(x, work) for x in operands])
        if out is None:
            return np.asarray(result, dtype)
        out[...] = result
        return out

    def call(*operands: Array) -> Array:
        size = 1  # a bound on the broadcast size
        for x in operands:
            size *= x.size
        if direct and size < _shortcuts.WORTHWHILE:
            return np.asarray(function(*operands), dtype)
        return tile(*operands) if size < _tiles.LARGE else _tiles.apply(tile, dtype, *operands)

    return call
