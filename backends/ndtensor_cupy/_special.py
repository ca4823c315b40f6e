"""The ``special.<name>`` kernels: ``cupyx.scipy.special``, and a formula or the CPU for what that lacks."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ndtensor.backend import Kernel, get_backend
from ndtensor_cupy._library import cupy, special
from ndtensor_cupy._transfers import from_host
from ndtensor_cupy._views import Native, filled, native


def _stdtr(df: Native, t: Native) -> Native:
    """From the tail where that is small, and from the centre elsewhere."""
    square = t * t
    tail = special.betainc(df / 2, 0.5, df / (df + square)) / 2
    centre = cupy.copysign(special.betainc(0.5, df / 2, square / (df + square)) / 2, t) + 0.5
    found = cupy.where(square < 1, centre, cupy.where(t < 0, tail, cupy.subtract(1, tail)))
    return cupy.where(df == np.inf, special.ndtr(t), found)


def _stdtrit(df: Native, p: Native) -> Native:
    twice, rest = 2 * cupy.minimum(p, cupy.subtract(1, p)), functools.partial(cupy.subtract, 1)
    tail, centre = special.betaincinv(df / 2, 0.5, twice), special.betaincinv(0.5, df / 2, rest(twice))
    ratio = cupy.where(twice < 0.5, rest(tail) / tail, centre / rest(centre))
    return cupy.where(df == np.inf, special.ndtri(p), cupy.copysign(cupy.sqrt(df * ratio), p - 0.5))


def _betaincc(a: Native, b: Native, x: Native) -> Native:
    """The mirrored integral rounds ``x``, so it is used only where the plain difference would cancel."""
    below = special.betainc(a, b, x)
    return cupy.where(below < 0.99, cupy.subtract(1, below), special.betainc(b, a, cupy.subtract(1, x)))


def _zeta(x: Native, q: Native = None) -> Native:
    return special.zetac(x) + 1 if q is None else special.zeta(x, q)


def _whole_trials(name: str, k: Native, n: Native, p: Native) -> Native:
    return cupy.where(n == cupy.floor(n), getattr(special, name)(k, n, p), np.nan)


_FOR_REAL_INPUT: dict[str, Kernel] = {
    "betaincc": _betaincc,
    "ellipe": lambda m: special.ellipeinc(filled((), np.float64(math.pi / 2)), m),
    "stdtr": _stdtr,
    "stdtrit": _stdtrit,
    "zeta": _zeta,
    **{name: functools.partial(_whole_trials, name) for name in ("bdtr", "bdtrc", "bdtri")},
}


def _through_the_host(function: Kernel) -> Kernel:
    def call(*operands: Any) -> Native:
        return native(from_host(function(*[x.get() for x in operands]), operands[0].device.id))

    return call


def kernel(name: str, dtype: np.dtype[Any]) -> Kernel:
    """docs/devices.md lists the functions that go through the host."""
    function: Any = getattr(special, name, None)
    if dtype.kind != "c":
        function = _FOR_REAL_INPUT.get(name, function)
    elif not (isinstance(function, cupy.ufunc) and any("D" in loop for loop in function.types)):
        function = None
    if function is None:
        return _through_the_host(get_backend("cpu").kernel(f"special.{name}", dtype))
    double = np.promote_types(dtype, np.float64)

    def call(*operands: Any) -> Native:
        if len(operands) > 1:  # as on the CPU, since some of these lose digits in single precision
            operands = tuple(x.astype(double, copy=False) for x in operands)
        return function(*operands).astype(dtype, copy=False)

    return call
