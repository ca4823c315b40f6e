"""Convolution, pooling and the kernels around softmax. All are optional."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndtensor.backend._kernels.rules import int64, reduced, same_dtype, same_shape
from ndtensor.backend._kernels.spec import Fallback, KernelClass, KernelSpec

if TYPE_CHECKING:
    from ndtensor.backend._kernels.spec import Shape
    from ndtensor.backend._sliding import Slide

_WINDOW, _SOFTMAX, _OPTIONAL = KernelClass.WINDOW, KernelClass.SOFTMAX, Fallback.COMPOSED


def _convolution(x: Any, weight: Any, bias: Any = None, *, slides: tuple[Slide, ...], groups: int) -> Shape:
    return (x.shape[0], weight.shape[0], *[slide.length for slide in slides])


def _weight(x: Any, g: Any, slides: tuple[Slide, ...], groups: int) -> Shape:
    return (g.shape[1], x.shape[1] // groups, *[slide.window for slide in slides])


def _pooled(x: Any, *maxima: Any, slides: tuple[Slide, ...]) -> Shape:
    return (*x.shape[: len(x.shape) - len(slides)], *[slide.length for slide in slides])


def _unpooled(values: Any, indices: Any, sizes: tuple[int, ...]) -> Shape:
    return (*values.shape[: len(values.shape) - len(sizes)], *sizes)


def _convolved(x1: Any, x2: Any, *mask: Any, mode: str) -> Shape:
    (first,), (second,) = x1.shape, x2.shape
    return (first + second - 1 if mode == "full" else abs(first - second) + 1,)


def _exponentials(x: Any, axis: tuple[int, ...]) -> list[Shape]:
    return [tuple(x.shape), *[reduced(x, axis, True)] * 2]


def _cross_entropy(scores: Any, classes: Any) -> list[Shape]:
    return [(scores.shape[0],), tuple(scores.shape), (scores.shape[0], 1)]


ROWS = [
    KernelSpec(
        "convolution", "x, weight, bias=None, *, slides, groups", _WINDOW, _convolution, same_dtype, _OPTIONAL,
        "The cross-correlation, as in PyTorch. Gradients for `x` use it too.",
    ),
    KernelSpec(
        "convolution_weight", "x, g, *, slides, groups", _WINDOW, _weight, same_dtype, _OPTIONAL,
        "The gradient of `convolution` for `weight`, where `g` is that of the result.",
    ),
    KernelSpec("max_pool", "x, *, slides", _WINDOW, _pooled, same_dtype, _OPTIONAL, "The maximum of each window."),
    KernelSpec("sum_pool", "x, *, slides", _WINDOW, _pooled, same_dtype, _OPTIONAL, "The sum of each window."),
    KernelSpec(
        "max_pool_indices", "x, y, *, slides", _WINDOW, _pooled, int64, _OPTIONAL,
        "The flat index, within its plane, of the first element of each window that is its maximum `y`.",
    ),
    KernelSpec(
        "unpool", "values, indices, *, sizes", _WINDOW, _unpooled, same_dtype, _OPTIONAL,
        "Planes of zeros of shape `sizes`, plus each value at its flat index.",
    ),
    KernelSpec(
        "convolve", "x1, x2, *, mode", _WINDOW, _convolved, same_dtype, _OPTIONAL,
        'NumPy\'s `convolve` of two vectors. `mode` is `"full"` or `"valid"`. '
        "This one also counts if `kernel` or the namespace has it.",
    ),
    KernelSpec(
        "convolve_reached", "gradient, other, reached, *, mode", _WINDOW, _convolved, same_dtype, _OPTIONAL,
        "`convolve`, in which an element of `gradient` that is not `reached` contributes 0 even if its factor is not "
        "finite.",
    ),
    KernelSpec(
        "exponentials", "x, *, axis", _SOFTMAX, _exponentials, same_dtype, _OPTIONAL,
        "`exp(x - peaks)`; `peaks`, the maxima over a tuple of axes; and the sums of the first. The axes are kept.",
    ),
    KernelSpec(
        "softmax_vjp", "g, y, *, axis, is_log", _SOFTMAX, same_shape, same_dtype, _OPTIONAL,
        "The gradient for the input of a softmax, or of its logarithm, whose result is `y`.",
    ),
    KernelSpec(
        "cross_entropy_terms", "scores, *, classes", _SOFTMAX, _cross_entropy, same_dtype, _OPTIONAL,
        "The loss of each row, and its gradient as a matrix and a column to divide it by. `classes` is an array.",
    ),
]  # fmt: skip
