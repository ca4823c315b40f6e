"""PyTorch's elementwise methods that the standard lacks, or gives other arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_operand, as_tensor
from ndtensor._core.dispatch.in_place import in_place
from ndtensor._core.dtypes import Scalar
from ndtensor._core.operands import FLOATING, REAL_FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_operands, wide_tensors
from ndtensor._methods.adapters import factor_first
from ndtensor._ops.elementwise import arithmetic, division, logic, miscellaneous, multiply_add, transcendental
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn import softmax as softmax_ops
from ndtensor._ops.reductions import nan as nan_ops
from ndtensor._ops.special import elementary, gamma

Rounding = Literal["trunc", "floor"] | None
_divide_in_place, _pow_in_place = in_place(arithmetic.divide), in_place(arithmetic.pow)


def div(x: Tensor, /, other: Operand, *, rounding_mode: Rounding = None) -> Tensor:
    """The quotient: exact, or rounded towards zero (``"trunc"``) or down (``"floor"``)."""
    if rounding_mode is None:
        return arithmetic.divide(x, other)
    checks.choice("div", "rounding_mode", rounding_mode, (None, "trunc", "floor"))
    if rounding_mode == "floor":
        return arithmetic.floor_divide(x, other)
    return division.trunc_divide(x, other)


_rounded_in_place = in_place(div)


def div_(x: Tensor, /, other: Operand, *, rounding_mode: Rounding = None) -> Tensor:
    """``div`` in place. Returns the tensor itself."""
    if rounding_mode is None:
        return _divide_in_place(x, other)
    return _rounded_in_place(x, other, rounding_mode=rounding_mode)


def pow(x: Tensor, /, exponent: Operand) -> Tensor:
    """Each element to a power."""
    return arithmetic.pow(x, exponent)


def pow_(x: Tensor, /, exponent: Operand) -> Tensor:
    """``pow`` in place. Returns the tensor itself."""
    return _pow_in_place(x, exponent)


def float_power(x: Tensor, /, exponent: Operand) -> Tensor:
    """``pow`` in double precision."""
    operands = (as_operand(each, "float_power") for each in (x, exponent))
    wide = (dtypes.float64, dtypes.complex128)
    return arithmetic.pow(*(a.to(wide[a._kind.is_complex]) if isinstance(a, Tensor) else a for a in operands))


def round(x: Tensor, /, decimals: int = 0) -> Tensor:
    """Round to a number of decimal places. Halves go to the even digit."""
    return miscellaneous.around(x, decimals) if decimals else arithmetic.round(x)


def clamp_min(x: Tensor, /, min: Operand) -> Tensor:
    """Raise the elements below a bound to it."""
    return arithmetic.clip(x, min)


def clamp_max(x: Tensor, /, max: Operand) -> Tensor:
    """Lower the elements above a bound to it."""
    return arithmetic.clip(x, None, max)


def rsqrt(x: Tensor, /) -> Tensor:
    """``1 / sqrt(x)``."""
    (x,), dtype = wide_operands("rsqrt", (x,), FLOATING)
    return narrowed(arithmetic.reciprocal(arithmetic.sqrt(x)), dtype)


def frac(x: Tensor, /) -> Tensor:
    """The fractional part, with the sign of ``x``."""
    return x - arithmetic.trunc(x.detach())


def ldexp(x: Tensor, /, other: Operand) -> Tensor:
    """``x * 2 ** other``."""
    return miscellaneous.ldexp(x, other)


def logaddexp2(x: Tensor, /, other: Operand) -> Tensor:
    """``log2(2 ** x + 2 ** other)``, without overflow."""
    return transcendental.logaddexp2(x, other)


def lerp(x: Tensor, /, end: Tensor, weight: Operand) -> Tensor:
    """Linear interpolation, ``x + weight * (end - x)``. It is exact at both ends."""
    return multiply_add.lerp(x, end, weight)


def addcmul(x: Tensor, /, tensor1: Any, tensor2: Tensor, *old: Tensor, value: Scalar = 1) -> Tensor:
    """``x + value * tensor1 * tensor2``. Old code may give ``value`` first, by position."""
    if old:
        value, tensor1, tensor2 = factor_first("addcmul", (tensor1, tensor2, *old), 2, value)
    return multiply_add.addcmul(x, tensor1, tensor2, value)


def addcdiv(x: Tensor, /, tensor1: Any, tensor2: Tensor, *old: Tensor, value: Scalar = 1) -> Tensor:
    """``x + value * tensor1 / tensor2``. Old code may give ``value`` first, by position."""
    if old:
        value, tensor1, tensor2 = factor_first("addcdiv", (tensor1, tensor2, *old), 2, value)
    return multiply_add.addcdiv(x, tensor1, tensor2, value)


def nan_to_num(
    x: Tensor, /, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """A copy with NaN replaced, and the infinities too: by default with the largest finite values."""
    return nan_ops.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)


def heaviside(x: Tensor, /, values: Operand) -> Tensor:
    """0 where ``x`` is negative, 1 where it is positive, and ``values`` where it is zero."""
    (a, b), dtype = wide_tensors("heaviside", (x, values))
    return narrowed(miscellaneous.heaviside(a, b), dtype) if a._kind.floating else where(a == 0, b, a > 0)


def isreal(x: Tensor, /) -> Tensor:
    """Whether the imaginary part is zero."""
    return x.imag == 0


def gcd(x: Tensor, /, other: Operand) -> Tensor:
    """The greatest common divisor."""
    return division.gcd(x, other)


def lcm(x: Tensor, /, other: Operand) -> Tensor:
    """The least common multiple."""
    return division.lcm(x, other)


def equal(x: Tensor, /, other: Tensor) -> bool:
    """Whether the shapes and all the elements are equal."""
    return x.shape == as_tensor(other, "equal").shape and bool(logic.equal(x, other).all())


def isclose(x: Tensor, /, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether ``|x - other| <= atol + rtol * |other|``."""
    return miscellaneous.isclose(x, other, rtol, atol, equal_nan)


def allclose(x: Tensor, /, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether ``isclose`` holds everywhere."""
    return miscellaneous.allclose(x, other, rtol, atol, equal_nan)


def softmax(x: Tensor, /, dim: int, dtype: dtypes.DTypeLike | None = None) -> Tensor:
    """``exp(x)``, scaled to sum to one along an axis."""
    return softmax_ops.softmax(x if dtype is None else x.to(dtype=dtype), dim)


def log_softmax(x: Tensor, /, dim: int, dtype: dtypes.DTypeLike | None = None) -> Tensor:
    """``log(softmax(x))``, without underflow."""
    return softmax_ops.log_softmax(x if dtype is None else x.to(dtype=dtype), dim)


def logit(x: Tensor, /, eps: float | None = None) -> Tensor:
    """The inverse of ``sigmoid``. With ``eps``, ``x`` is first kept that far from 0 and 1."""
    if eps is None:
        return elementary.logit(x)
    (x,), dtype = wide_operands("logit", (x,), REAL_FLOATING)
    out = elementary.logit(arithmetic.clip(x, eps, 1 - eps))
    if eps > 0 and x.dtype.type(1 - eps) == 1:  # the upper bound was rounded away
        out = arithmetic.clip(out, None, -math.log(eps))
    return narrowed(out, dtype)


def polygamma(x: Tensor, /, n: int) -> Tensor:
    """The ``n``-th derivative of ``digamma``."""
    return gamma.polygamma(checks.count("polygamma", "n", n), x)


def mvlgamma(x: Tensor, /, p: int) -> Tensor:
    """The logarithm of the gamma function of dimension ``p``."""
    return gamma.multigammaln(x, p)


def resolve_conj(x: Tensor, /) -> Tensor:
    """The tensor itself, since no conjugate or negation is ever left pending."""
    return x


def apply_(x: Tensor, /, callable: Callable[[Scalar], Scalar]) -> Tensor:
    """Replace each element by what a Python function gives for it."""
    if x.requires_grad:
        raise RuntimeError("apply_: a Python function has no derivative; detach() the tensor first")
    return x.copy_(x.new_tensor([callable(each) for each in x.flatten().tolist()]).view(x.shape))
