"""Python floats that are inputs of a recorded program, so that a new value needs no new recording."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor._core import devices
from ndtensor._core.dispatch.modes import Read, active, announce_read, current, is_recording
from ndtensor._core.dtypes import float64
from ndtensor._core.tensor import Tensor, wrap


def fixed(x: Any) -> Any:
    """``x``, or the float of a ``Number``, which a recording then guards."""
    return x._fix() if type(x) is Number else x


def _plainly(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(fixed, operands))


def _followed(function: Callable[..., Any], may_raise: bool = False) -> Callable[..., Any]:
    """An operator that runs on the tensors. Where Python would raise, its result is not finite."""

    def method(*operands: Any) -> Any:
        if any(isinstance(x, Tensor) for x in operands):
            return NotImplemented
        if active and current() and all(isinstance(x, int | float) for x in operands):
            with np.errstate(all="ignore"):
                out = function(*[x._tensor if type(x) is Number else x for x in operands])
            if not out._kind.floating:
                return bool(out)
            if not may_raise or abs(out) < math.inf:
                return Number(out, np.float64 if any(x.__class__ is np.float64 for x in operands) else float)
        return function(*map(fixed, operands))

    return method


def _both_ways(method: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return method, lambda x, other: method(other, x)


def _each(method_for: Callable[..., Any], *functions: Callable[..., Any]) -> list[Any]:
    return list(map(method_for, functions))


class Number:
    """A float that lies in a 0-d tensor. Arithmetic and elementwise ops follow it; any other use is a host read.

    It cannot be a subclass of ``float``, whose value C code would read unseen. But ``isinstance`` takes it for one.
    """

    __slots__ = ("_tensor", "_type")

    def __init__(self, tensor: Tensor, type: type = float) -> None:
        self._tensor, self._type = tensor, type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._type

    def _peek(self) -> Any:
        return self._type(self._tensor._data.item())

    def _fix(self) -> Any:
        if active:
            announce_read(self._tensor, Read.VALUES)
        return self._peek()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._type(), name)  # so that asking for an attribute that a float lacks reads nothing
        return found if name in ("dtype", "ndim", "shape", "size") else getattr(self._fix(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._fix(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(isinstance(x, float) for x in operands):
            if ufunc.__name__ in _UFUNCS:
                return _UFUNCS[ufunc.__name__](*operands)
        return getattr(ufunc, method)(*map(fixed, operands), **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._type, (float(self._fix()),)

    def __bool__(self) -> bool:
        return bool(self != 0)

    __add__, __radd__ = _both_ways(_followed(operator.add))
    __sub__, __rsub__ = _both_ways(_followed(operator.sub))
    __mul__, __rmul__ = _both_ways(_followed(operator.mul))
    __truediv__, __rtruediv__ = _both_ways(_followed(operator.truediv, may_raise=True))
    __pow__, __rpow__ = _both_ways(_followed(operator.pow, may_raise=True))
    __floordiv__, __rfloordiv__ = _both_ways(_plainly(operator.floordiv))
    __mod__, __rmod__ = _both_ways(_plainly(operator.mod))
    __divmod__, __rdivmod__ = _both_ways(_plainly(divmod))
    __lt__, __le__, __gt__, __ge__ = _each(_followed, operator.lt, operator.le, operator.gt, operator.ge)
    __eq__, __ne__ = _each(_followed, operator.eq, operator.ne)
    __neg__, __pos__, __abs__ = _each(_followed, operator.neg, operator.pos, abs)
    __float__, __int__, __complex__, __round__ = _each(_plainly, float, int, complex, round)
    __floor__, __ceil__, __trunc__ = _each(_plainly, math.floor, math.ceil, math.trunc)
    __hash__, __repr__, __str__, __format__ = _each(_plainly, hash, repr, str, format)


_UFUNCS = {
    "add": Number.__add__,
    "subtract": Number.__sub__,
    "multiply": Number.__mul__,
    "divide": Number.__truediv__,
}
"""What the operators of ``np.float64`` call."""


def number_for(value: float) -> Number:
    return Number(wrap(np.array(value), devices.cpu().of(float64)), type(value))


def as_number(x: Tensor) -> Any:
    """``x.item()``, which a recording follows and does not guard."""
    if active and x._kind.place.is_cpu and x._kind.floating and is_recording():
        return Number(x.detach().to(float64, copy=True).reshape(()))
    return x.item()


def ceil(x: Any) -> Any:
    """``math.ceil``, but a ``Number`` stays one."""
    return Number(x._tensor.ceil()) if type(x) is Number else math.ceil(x)


def sqrt(x: Any) -> Any:
    """``math.sqrt``, but a ``Number`` stays one."""
    return Number(x._tensor.sqrt()) if type(x) is Number and x >= 0 else math.sqrt(x)
