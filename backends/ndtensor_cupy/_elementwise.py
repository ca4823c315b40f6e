"""Elementwise kernels: CuPy's ufuncs, and repairs for those whose answers are not the CPU's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndtensor.backend import Kernel
from ndtensor_cupy import _special
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native


def _truncated_remainder(x1: Native, x2: Native) -> tuple[Native, Native]:
    """The exact remainder with the sign of ``x1``, and where that is not the sign of ``x2``.

    CuPy's own ``//`` and ``%`` start from the rounded quotient, so that ``1 // 0.1`` is 10 and ``1 % inf`` is NaN.
    """
    rest = cupy.fmod(x1, x2)
    return rest, (rest != 0) & cupy.not_equal(rest < 0, x2 < 0)


def _remainder(x1: Native, x2: Native) -> Native:
    rest, crossed = _truncated_remainder(x1, x2)
    return cupy.copysign(cupy.where(crossed, rest + x2, rest), x2)


def _floor_divide(x1: Native, x2: Native) -> Native:
    rest, crossed = _truncated_remainder(x1, x2)
    plain = cupy.divide(x1, x2)
    near = cupy.subtract(x1, rest) / x2 - crossed
    whole = cupy.floor(near)
    whole = cupy.copysign(whole + (near - whole > 0.5), plain)
    return cupy.where(cupy.isnan(rest) | (abs(x2) == np.inf), plain, whole)


def _integer_power(x1: Native, x2: Native) -> Native:
    result = cupy.power(x1, x2)
    if result.size and x2.min() < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    return result


def _float_power(x1: Native, x2: Native) -> Native:
    return cupy.square(x1) if isinstance(x2, np.generic) and x2 == 2 else cupy.power(x1, x2)


def _shifts_out(count: Native) -> Native:
    """Where C leaves the result of a shift undefined."""
    return (count < 0) | (count >= 8 * count.dtype.itemsize)


def _left_shift(x1: Native, x2: Native) -> Native:
    shifted = cupy.left_shift(x1, x2)
    return cupy.multiply(shifted, ~_shifts_out(x2))


def _right_shift(x1: Native, x2: Native) -> Native:
    out, last = _shifts_out(x2), x2.dtype.type(8 * x2.dtype.itemsize - 1)
    count = (last if out else x2) if isinstance(x2, np.generic) else cupy.where(out, last, x2)
    shifted = cupy.right_shift(x1, count)
    return shifted if x2.dtype.kind == "i" else cupy.multiply(shifted, ~out)


def _complex_expm1(x: Native) -> Native:
    """CuPy's is ``exp(x) - 1``, which cancels near 0."""
    plain, near = cupy.exp(x) - 1, cupy.empty(x.shape, x.dtype)
    cupy.subtract(cupy.expm1(x.real) * cupy.cos(x.imag), 2 * cupy.square(cupy.sin(x.imag / 2)), out=near.real)
    cupy.copyto(near.imag, plain.imag)
    return cupy.where((abs(x) < 1) & (x != 0), near, plain)


def _complex_log1p(x: Native) -> Native:
    """Rounding ``1 + x`` would lose a small real part."""
    out, a, b = cupy.log1p(x), x.real, x.imag
    cupy.copyto(out.real, cupy.log1p(a * (a + 2) + b * b) / 2, where=abs(x) < 0.5)
    return out


def _complex_tanh(x: Native) -> Native:
    """The standard's zeros at infinite input."""
    out, zero = cupy.tanh(x), x.real.dtype.type(0)
    cupy.copyto(out.imag, cupy.copysign(zero, x.imag), where=cupy.isinf(x.real) & cupy.isfinite(x.imag))
    cupy.copyto(out.real, x.real, where=x.real == 0)
    return out


def _logical(name: str, *operands: Native) -> Native:
    """CuPy has no complex loops for these."""
    return getattr(cupy, name)(*[x != 0 for x in operands])


def _copy(x: Native) -> Native:
    return x.copy()


_REPAIRED: dict[tuple[str, str], Kernel] = {
    ("floor_divide", "f"): _floor_divide,
    ("remainder", "f"): _remainder,
    ("pow", "i"): _integer_power,
    ("pow", "f"): _float_power,
    ("pow", "c"): _float_power,
    ("expm1", "c"): _complex_expm1,
    ("log1p", "c"): _complex_log1p,
    ("tanh", "c"): _complex_tanh,
    ("conj", "b"): _copy,
    **{(f"logical_{op}", "c"): functools.partial(_logical, f"logical_{op}") for op in ("and", "not", "or", "xor")},
    **{("bitwise_left_shift", kind): _left_shift for kind in "iu"},
    **{("bitwise_right_shift", kind): _right_shift for kind in "iu"},
    **{(name, kind): _copy for name in ("ceil", "floor", "round", "trunc") for kind in "biu"},
}


def ufunc(name: str, dtype: np.dtype[Any]) -> Kernel | None:
    """CuPy's own ufunc for a kernel, if it has one that needs no repair."""
    name = "rint" if name == "round" and dtype.kind in "fc" else name
    if (name, dtype.kind) in _REPAIRED:
        return None
    found = getattr(cupy, name, None)
    return found if isinstance(found, cupy.ufunc) else None


def find(name: str, dtype: np.dtype[Any]) -> Kernel | None:
    """The kernel on CuPy's arrays and NumPy's scalars, or ``None`` if ``name`` is not elementwise."""
    if name.startswith("special.") or name == "expit":
        return _special.kernel(name.removeprefix("special."), dtype)
    return _REPAIRED.get((name, dtype.kind)) or ufunc(name, dtype)
