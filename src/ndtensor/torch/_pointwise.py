"""Elementwise functions and comparisons."""

from __future__ import annotations

from typing import Any

from ndtensor._core import dtypes
from ndtensor._core.convert import Operand
from ndtensor._core.dtypes import Scalar
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed
from ndtensor._methods import pointwise
from ndtensor._methods.pointwise import Rounding
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing import searching
from ndtensor._ops.shape import views
from ndtensor._ops.sorting import sets
from ndtensor.torch._front import binary, floating, plain, unary, wide_promoted, with_out

__all__ = [
    "abs", "abs_", "absolute", "acos", "acosh", "add", "addcdiv", "addcmul", "allclose", "angle", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "ceil_", "clamp",
    "clamp_", "clamp_max", "clamp_min", "clip", "clip_", "complex", "conj", "conj_physical", "copysign", "cos", "cos_",
    "cosh", "deg2rad", "digamma", "div", "divide", "eq", "equal", "erf", "erfc", "erfinv", "exp", "exp2", "exp_",
    "expm1", "fill_", "fix", "float_power", "floor", "floor_", "floor_divide", "fmax", "fmin", "fmod", "frac", "gcd",
    "ge", "greater", "greater_equal", "gt", "heaviside", "hypot", "i0", "igamma", "igammac", "imag", "isclose",
    "isfinite", "isin", "isinf", "isnan", "isneginf", "isposinf", "isreal", "lcm", "ldexp", "le", "lerp", "less",
    "less_equal", "lgamma", "log", "log1p", "log2", "log10", "log_", "log_softmax", "logaddexp", "logaddexp2",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logit", "lt", "maximum", "minimum", "mul", "multiply",
    "mvlgamma", "nan_to_num", "nan_to_num_", "ne", "neg", "neg_", "negative", "nextafter", "not_equal", "polar",
    "polygamma", "positive", "pow", "rad2deg", "real", "reciprocal", "relu", "relu_", "remainder", "resolve_conj",
    "resolve_neg", "round", "round_", "rsqrt", "rsub", "sgn", "sigmoid", "sigmoid_", "sign", "signbit", "sin", "sin_",
    "sinc", "sinh", "softmax", "sqrt", "sqrt_", "square", "sub", "subtract", "tan", "tanh", "tanh_", "true_divide",
    "trunc", "view_as_complex", "view_as_real", "where", "xlogy", "zero_",
]  # fmt: skip

# Integers stay integers
abs = absolute = unary(Tensor.abs)
bitwise_not = unary(Tensor.bitwise_not)
ceil = unary(Tensor.ceil)
conj = plain(Tensor.conj)
conj_physical = unary(Tensor.conj_physical)
floor = unary(Tensor.floor)
frac = unary(Tensor.frac)
logical_not = unary(Tensor.logical_not)
nan_to_num = unary(Tensor.nan_to_num)
neg = negative = unary(Tensor.neg)
positive = plain(Tensor.positive)
relu = plain(Tensor.relu)
resolve_conj = plain(Tensor.resolve_conj)
resolve_neg = plain(Tensor.resolve_neg)
round = unary(Tensor.round)
sgn = unary(Tensor.sgn)
sign = unary(Tensor.sign)
square = unary(Tensor.square)
trunc = fix = unary(Tensor.trunc)
addcdiv = unary(Tensor.addcdiv)
addcmul = unary(Tensor.addcmul)
lerp = unary(Tensor.lerp)
add = binary(Tensor.add)
bitwise_and = binary(Tensor.bitwise_and)
bitwise_left_shift = binary(Tensor.bitwise_left_shift)
bitwise_or = binary(Tensor.bitwise_or)
bitwise_right_shift = binary(Tensor.bitwise_right_shift)
bitwise_xor = binary(Tensor.bitwise_xor)
floor_divide = binary(Tensor.floor_divide)
fmax = binary(Tensor.fmax)
fmin = binary(Tensor.fmin)
fmod = binary(Tensor.fmod)
gcd = binary(Tensor.gcd)
lcm = binary(Tensor.lcm)
maximum = binary(Tensor.maximum)
minimum = binary(Tensor.minimum)
mul = multiply = binary(Tensor.mul)
remainder = binary(Tensor.remainder)
sub = subtract = binary(Tensor.sub)
pow = binary(Tensor.pow, second="exponent")
heaviside = binary(Tensor.heaviside, second="values")

# Integers are computed in the default dtype
acos = arccos = unary(Tensor.acos, floats=True)
acosh = arccosh = unary(Tensor.acosh, floats=True)
angle = unary(Tensor.angle, floats=True)
asin = arcsin = unary(Tensor.asin, floats=True)
asinh = arcsinh = unary(Tensor.asinh, floats=True)
atan = arctan = unary(Tensor.atan, floats=True)
atanh = arctanh = unary(Tensor.atanh, floats=True)
cos = unary(Tensor.cos, floats=True)
cosh = unary(Tensor.cosh, floats=True)
deg2rad = unary(Tensor.deg2rad, floats=True)
erf = unary(Tensor.erf, floats=True)
erfc = unary(Tensor.erfc, floats=True)
erfinv = unary(Tensor.erfinv, floats=True)
exp = unary(Tensor.exp, floats=True)
exp2 = unary(Tensor.exp2, floats=True)
expm1 = unary(Tensor.expm1, floats=True)
log = unary(Tensor.log, floats=True)
log10 = unary(Tensor.log10, floats=True)
log1p = unary(Tensor.log1p, floats=True)
log2 = unary(Tensor.log2, floats=True)
log_softmax = unary(Tensor.log_softmax, floats=True)
rad2deg = unary(Tensor.rad2deg, floats=True)
reciprocal = unary(Tensor.reciprocal, floats=True)
rsqrt = unary(Tensor.rsqrt, floats=True)
sigmoid = unary(Tensor.sigmoid, floats=True)
sin = unary(Tensor.sin, floats=True)
sinc = unary(Tensor.sinc, floats=True)
sinh = unary(Tensor.sinh, floats=True)
softmax = unary(Tensor.softmax, floats=True)
sqrt = unary(Tensor.sqrt, floats=True)
tan = unary(Tensor.tan, floats=True)
tanh = unary(Tensor.tanh, floats=True)
atan2 = arctan2 = binary(Tensor.atan2, floats=True)
copysign = binary(Tensor.copysign, floats=True)
hypot = binary(Tensor.hypot, floats=True)
ldexp = binary(Tensor.ldexp, floats=True)
logaddexp = binary(Tensor.logaddexp, floats=True)
logaddexp2 = binary(Tensor.logaddexp2, floats=True)
nextafter = binary(Tensor.nextafter, floats=True, widens=False)
true_divide = binary(Tensor.true_divide, floats=True)
digamma = unary(Tensor.digamma, floats=True)
i0 = unary(Tensor.i0, floats=True)
lgamma = unary(Tensor.lgamma, floats=True)
logit = unary(Tensor.logit, floats=True)
mvlgamma = unary(Tensor.mvlgamma, floats=True)
igamma = binary(Tensor.igamma, floats=True)
igammac = binary(Tensor.igammac, floats=True)
xlogy = binary(Tensor.xlogy, floats=True)

# Truth values
allclose = plain(Tensor.allclose)
equal = plain(Tensor.equal)
isclose = plain(Tensor.isclose)
isfinite = plain(Tensor.isfinite)
isinf = plain(Tensor.isinf)
isnan = plain(Tensor.isnan)
isneginf = unary(Tensor.isneginf)
isposinf = unary(Tensor.isposinf)
isreal = plain(Tensor.isreal)
signbit = unary(Tensor.signbit)
eq = binary(Tensor.eq)
ge = greater_equal = binary(Tensor.ge)
gt = greater = binary(Tensor.gt)
le = less_equal = binary(Tensor.le)
lt = less = binary(Tensor.lt)
ne = not_equal = binary(Tensor.ne)
logical_and = binary(Tensor.logical_and)
logical_or = binary(Tensor.logical_or)
logical_xor = binary(Tensor.logical_xor)

# In place
abs_ = plain(Tensor.abs_)
ceil_ = plain(Tensor.ceil_)
clamp_ = clip_ = plain(Tensor.clamp_)
cos_ = plain(Tensor.cos_)
exp_ = plain(Tensor.exp_)
fill_ = plain(Tensor.fill_)
floor_ = plain(Tensor.floor_)
log_ = plain(Tensor.log_)
nan_to_num_ = plain(Tensor.nan_to_num_)
neg_ = plain(Tensor.neg_)
relu_ = plain(Tensor.relu_)
round_ = plain(Tensor.round_)
sigmoid_ = plain(Tensor.sigmoid_)
sin_ = plain(Tensor.sin_)
sqrt_ = plain(Tensor.sqrt_)
tanh_ = plain(Tensor.tanh_)
zero_ = plain(Tensor.zero_)

_rounded_quotient = binary(Tensor.div)


@with_out
def div(input: Operand, other: Operand, *, rounding_mode: Rounding = None) -> Tensor:
    """The quotient: exact, or rounded towards zero (``"trunc"``) or down (``"floor"``)."""
    if rounding_mode is None:
        return true_divide(input, other)
    return _rounded_quotient(input, other, rounding_mode=rounding_mode)


divide = div


@with_out
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """``pow`` in double precision."""
    return pointwise.float_power(input, exponent)  # type: ignore[arg-type]


@with_out
def polygamma(n: int, input: Tensor) -> Tensor:
    """The ``n``-th derivative of ``digamma``."""
    return floating(input, "polygamma").polygamma(n)


def rsub(input: Tensor, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """``other - alpha * input``."""
    return sub(other, input, alpha=alpha)


@unary
def clamp(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit the elements to a range."""
    if min is None and max is None:
        raise TypeError("clamp: needs min or max")
    if not x._kind.floating or isinstance(min, Tensor) or isinstance(max, Tensor):
        (x, *_), dtype = wide_promoted("clamp", x, *(bound for bound in (min, max) if bound is not None))
        return narrowed(arithmetic.clip(x, min, max), dtype)
    return arithmetic.clip(x, min, max)


clip = clamp


@with_out
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise the elements below a bound to it."""
    return clamp(input, min)


@with_out
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower the elements above a bound to it."""
    return clamp(input, None, max)


@with_out
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """``input`` where the condition holds and ``other`` elsewhere. Alone, the indices at which it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if not (isinstance(input, Tensor) and isinstance(other, Tensor) and input._kind is other._kind):
        branches, dtype = wide_promoted("where", input, other)
        return narrowed(searching.where(condition, *branches), dtype)
    return searching.where(condition, input, other)


@with_out
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each of ``elements`` is among ``test_elements``. The result is right without ``assume_unique`` too."""
    return sets.isin(elements, test_elements, invert=invert)


real, imag = plain(views.real), plain(views.imag)


@plain
def view_as_real(x: Tensor, /) -> Tensor:
    """A view of a complex tensor, with the two parts along a new last axis."""
    if not x._kind.is_complex:
        raise TypeError(f"view_as_real: needs a complex tensor, got {x.dtype}")
    return x[..., None].view(dtypes.real_of(x.dtype))


@plain
def view_as_complex(x: Tensor, /) -> Tensor:
    """The inverse of ``view_as_real``."""
    if x.dtype not in (dtypes.float32, dtypes.float64) or x.shape[-1:] != (2,):
        raise ValueError(f"view_as_complex: needs float32 or float64 with a last axis of 2, got {x.dtype} {x.shape}")
    return x.view(dtypes.complex_of(x.dtype))[..., 0]


@with_out
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex tensor with these parts."""
    if real.dtype != imag.dtype or real.dtype not in (dtypes.float32, dtypes.float64):
        raise TypeError(f"complex: needs both parts in float32 or both in float64, got {real.dtype} and {imag.dtype}")
    out = views.broadcast_arrays(real, imag)[0].to(dtypes.complex_of(real.dtype)).contiguous()
    out.imag = imag
    return out


@with_out
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex tensor with these magnitudes and angles."""
    return complex(abs * angle.cos(), abs * angle.sin())
