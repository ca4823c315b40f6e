"""The elementwise kernels, and ``fused``, which runs several of them at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndtensor.backend._kernels import reductions
from ndtensor.backend._kernels.rules import boolean, broadcast, given_dtype, real, reduced, same_dtype
from ndtensor.backend._kernels.spec import COMPARISONS, AbstractArray, Fallback, KernelClass, KernelSpec, as_method

if TYPE_CHECKING:
    from ndtensor.backend._formulas import Formula
    from ndtensor.backend._kernels.spec import DType, DTypeRule, Shape

_ELEMENTWISE, _NAMESPACE = KernelClass.ELEMENTWISE, Fallback.NAMESPACE
_UNARY, _BINARY, _TERNARY = "x", "x1, x2", "x1, x2, x3"


def _rows(
    signature: str,
    names: str,
    dtype: DTypeRule = same_dtype,
    fallback: Fallback = _NAMESPACE,
    description: str = "",
    prefix: str = "",
) -> list[KernelSpec]:
    return [
        KernelSpec(prefix + name, signature, _ELEMENTWISE, broadcast, dtype, fallback, description)
        for name in names.split()
    ]


def _special(signature: str, names: str) -> list[KernelSpec]:
    return _rows(signature, names, description="As in `scipy.special`. Every operand is an array.", prefix="special.")


def _fused_shapes(formula: Formula, *inputs: Any) -> list[Shape]:
    values = list(inputs)
    for step in formula.steps:
        values.append(AbstractArray(broadcast(*[values[at] for at in step.operands]), step.result))
    shapes = []
    for output in formula.outputs:
        x = values[output.value if output.into is None else output.into]
        is_reduced = output.reduction is not None and output.into is None
        shapes.append(reduced(x, output.axis, output.keepdims) if is_reduced else tuple(x.shape))
    return shapes


def _fused_dtypes(dtype: DType, formula: Formula, *inputs: Any) -> list[DType]:
    dtypes = []
    for output in formula.outputs:
        if output.into is not None:
            dtypes.append(inputs[output.into].dtype)
        elif output.reduction is None:
            dtypes.append(output.dtype)
        else:
            dtypes.append(next(row for row in reductions.ROWS if row.name == output.reduction).dtype(output.dtype))
    return dtypes


ROWS = [
    *_rows(_UNARY, "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh"),
    *_rows(_UNARY, "exp expm1 log log10 log1p log2 reciprocal sqrt square"),
    *_rows(_UNARY, "bitwise_invert ceil conj floor negative positive round sign trunc"),
    *_rows(_UNARY, "abs", real),
    *_rows(_UNARY, "isfinite isinf isnan logical_not signbit", boolean),
    *_rows(_BINARY, "add divide floor_divide multiply pow remainder subtract"),
    *_rows(_BINARY, "atan2 copysign hypot logaddexp maximum minimum nextafter"),
    *_rows(_BINARY, "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"),
    *_rows(_BINARY, f"{' '.join(COMPARISONS)} logical_and logical_or logical_xor", boolean),
    *_rows("condition, x1, x2", "where"),
    *_rows("x, *, dtype", "astype", given_dtype),
    *_rows(_UNARY, "cbrt exp2", description="As in NumPy."),
    *_rows(_BINARY, "fmod logaddexp2", description="As in NumPy."),
    *_rows(_UNARY, "expit", same_dtype, Fallback.DEFAULT, "The logistic function."),
    *_rows(
        "gradient, reached", "zero_unreached", same_dtype, Fallback.DEFAULT,
        "`where(reached, gradient, 0)`. It may return `gradient` itself if all of that is finite.",
    ),
    *_rows("x, *, low, high", "clip", same_dtype, Fallback.COMPOSED, "`x` limited to two Python floats. NaN stays."),
    *_rows(
        _UNARY, "normal_cdf", same_dtype, Fallback.COMPOSED,
        "The distribution function of the standard normal, accurate in its left tail.",
    ),
    *_special(_UNARY, "cosdg cosm1 cotdg exp10 exprel sindg tandg entr log_expit logit"),
    *_special(_UNARY, "erf erfc erfcinv erfcx erfinv log_ndtr ndtr ndtri"),
    *_special(_UNARY, "gamma gammaln gammasgn loggamma psi rgamma zetac"),
    *_special(_UNARY, "ellipe ellipk ellipkm1 exp1 expi spence i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e y0 y1"),
    *_special(_BINARY, "boxcox boxcox1p huber inv_boxcox inv_boxcox1p kl_div pseudo_huber rel_entr xlog1py xlogy"),
    *_special(_BINARY, "beta betaln binom gammainc gammaincc gammainccinv gammaincinv poch polygamma"),
    *_special(_BINARY, "chdtr chdtrc chdtri pdtr pdtrc pdtri stdtr stdtrit expn iv jv kv yn yv"),
    *_special(_TERNARY, "bdtr bdtrc bdtri betainc betaincc betaincinv fdtr fdtrc fdtri gdtr gdtrc"),
    *_special(_TERNARY, "nbdtr nbdtrc nbdtri hyp1f1 lpmv"),
    *_special("x, q=None", "zeta"),
    KernelSpec(
        "fused", "formula, *inputs", KernelClass.FUSED, _fused_shapes, _fused_dtypes, Fallback.DEFAULT,
        "The `Output`s of a `Formula`, in one pass. An input is an array or a Python scalar. "
        "Leave a formula that you cannot fuse to `super()`.",
        as_method,
    ),
]  # fmt: skip
