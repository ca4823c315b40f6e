"""PyTorch's elementwise methods that the standard lacks, or gives other arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_operand, as_tensor, as_tensors
from ndtensor._core.dtypes import Scalar
from ndtensor._core.operands import INTEGERS
from ndtensor._core.tensor import Tensor
from ndtensor._methods.formulas import factor_first
from ndtensor._ops import activations, arithmetic, logic, missing_values, pointwise, transcendental
from ndtensor._ops.mutation import in_place
from ndtensor._ops.searching import where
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
    a, b = as_tensors("div", (x, other))
    return arithmetic.trunc(a / b) if a._kind.floating else (a - pointwise.fmod(a, b)) // b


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
    return pointwise.around(x, decimals) if decimals else arithmetic.round(x)


def clamp_min(x: Tensor, /, min: Operand) -> Tensor:
    """Raise the elements below a bound to it."""
    return arithmetic.clip(x, min)


def clamp_max(x: Tensor, /, max: Operand) -> Tensor:
    """Lower the elements above a bound to it."""
    return arithmetic.clip(x, None, max)


def rsqrt(x: Tensor, /) -> Tensor:
    """``1 / sqrt(x)``."""
    return arithmetic.reciprocal(arithmetic.sqrt(x))


def frac(x: Tensor, /) -> Tensor:
    """The fractional part, with the sign of ``x``."""
    return x - arithmetic.trunc(x.detach())


def ldexp(x: Tensor, /, other: Operand) -> Tensor:
    """``x * 2 ** other``."""
    a, b = as_tensors("ldexp", (x, other))
    return a * pointwise.exp2(b)


def logaddexp2(x: Tensor, /, other: Operand) -> Tensor:
    """``log2(2 ** x + 2 ** other)``, without overflow."""
    a, b = as_tensors("logaddexp2", (x, other))
    return transcendental.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


def lerp(x: Tensor, /, end: Tensor, weight: Operand) -> Tensor:
    """The point a share ``weight`` of the way from ``x`` to ``end``. It is exact at both."""
    share, gap = as_operand(weight, "lerp"), end - x
    if isinstance(share, Tensor):
        return where(share.abs() < 0.5, x + gap * share, end - gap * (1 - share))
    out: Tensor = x + gap * share if abs(share) < 0.5 else end - gap * (1 - share)
    return out


def addcmul(x: Tensor, /, tensor1: Any, tensor2: Tensor, *old: Tensor, value: Scalar = 1) -> Tensor:
    """``x + value * tensor1 * tensor2``. Old code may give ``value`` first, by position."""
    if old:
        value, tensor1, tensor2 = factor_first("addcmul", (tensor1, tensor2, *old), 2, value)
    out: Tensor = x + (tensor1 if type(value) is int and value == 1 else tensor1 * value) * tensor2
    return out


def addcdiv(x: Tensor, /, tensor1: Any, tensor2: Tensor, *old: Tensor, value: Scalar = 1) -> Tensor:
    """``x + value * tensor1 / tensor2``. Old code may give ``value`` first, by position."""
    if old:
        value, tensor1, tensor2 = factor_first("addcdiv", (tensor1, tensor2, *old), 2, value)
    out: Tensor = x + (tensor1 if value == 1 else tensor1 * value) / tensor2
    return out


def nan_to_num(
    x: Tensor, /, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """A copy with NaN replaced, and the infinities too: by default with the largest finite values."""
    return missing_values.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)


def heaviside(x: Tensor, /, values: Operand) -> Tensor:
    """0 where ``x`` is negative, 1 where it is positive, and ``values`` where it is zero."""
    a, b = as_tensors("heaviside", (x, values))
    return pointwise.heaviside(a, b) if a._kind.floating else where(a == 0, b, a > 0)


def isreal(x: Tensor, /) -> Tensor:
    """Whether the imaginary part is zero."""
    return x.imag == 0


def gcd(x: Tensor, /, other: Operand) -> Tensor:
    """The greatest common divisor."""
    first, second = (each.abs() for each in as_tensors("gcd", (x, other), INTEGERS))
    a, b = arithmetic.maximum(first, second), arithmetic.minimum(first, second)
    while b.any():
        a, b = b.where(b != 0, a), a % b.clip(1)
    return a


def lcm(x: Tensor, /, other: Operand) -> Tensor:
    """The least common multiple."""
    return (x // gcd(x, other).clip(1) * other).abs()


def equal(x: Tensor, /, other: Tensor) -> bool:
    """Whether the shapes and all the elements are equal."""
    return x.shape == as_tensor(other, "equal").shape and bool(logic.equal(x, other).all())


def isclose(x: Tensor, /, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether ``|x - other| <= atol + rtol * |other|``."""
    return pointwise.isclose(x, other, rtol, atol, equal_nan)


def allclose(x: Tensor, /, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Whether ``isclose`` holds everywhere."""
    return pointwise.allclose(x, other, rtol, atol, equal_nan)


def softmax(x: Tensor, /, dim: int, dtype: dtypes.DTypeLike | None = None) -> Tensor:
    """``exp(x)``, scaled to sum to one along an axis."""
    return activations.softmax(x if dtype is None else x.to(dtype=dtype), dim)


def log_softmax(x: Tensor, /, dim: int, dtype: dtypes.DTypeLike | None = None) -> Tensor:
    """``log(softmax(x))``, without underflow."""
    return activations.log_softmax(x if dtype is None else x.to(dtype=dtype), dim)


def logit(x: Tensor, /, eps: float | None = None) -> Tensor:
    """The inverse of ``sigmoid``. With ``eps``, ``x`` is first kept that far from 0 and 1."""
    return elementary.logit(x if eps is None else arithmetic.clip(x, eps, 1 - eps))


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
