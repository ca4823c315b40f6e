"""Convolution over any number of axes, for input of shape (batch, channels, ...).

Two kernels cover every derivative, because the input gradient is itself one convolution for each phase of the stride.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Op, Rule
from ndtensor._core.operands import NUMERIC, cast, unify
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._core.widening import widened
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.nn.windows import Ints, Pairs, Slides, check_geometry, output_shape, slides_of, window_offsets
from ndtensor._ops.shape.views import permute, reshape
from ndtensor._transforms.layers import Layer
from ndtensor.backend import Slide


def _im2col(x: Tensor, slides: Slides, groups: int) -> Tensor:
    """The elements under each window, with shape (batch, groups, channels * window size, positions)."""
    window = [slide.window for slide in slides]
    columns = x.new_zeros((*x.shape[:2], *window, *output_shape(slides)))
    for offset, out_key, in_key in window_offsets(slides, x.shape[2:]):
        columns[:, :, *offset, *out_key] = x[:, :, *in_key]
    return reshape(
        columns, (x.shape[0], groups, x.shape[1] // groups * math.prod(window), math.prod(output_shape(slides)))
    )


def _per_channel(bias: Tensor, ndim: int) -> Tensor:
    return reshape(bias, (bias.shape[0], *[1] * (ndim - 2)))


def _conv_by_matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, slides: Slides, groups: int) -> Tensor:
    columns = _im2col(widened(x), slides, groups)
    product = matmul(reshape(widened(weight), (groups, weight.shape[0] // groups, columns.shape[2])), columns)
    out = reshape(product, (x.shape[0], weight.shape[0], *output_shape(slides)))
    return cast(out if bias is None else out + _per_channel(bias, out.ndim), x.dtype)


def _weight_grad_by_matmul(x: Tensor, g: Tensor, *, slides: Slides, groups: int) -> Tensor:
    columns = _im2col(widened(x), slides, groups)
    rows = reshape(widened(g), (g.shape[0], groups, g.shape[1] // groups, columns.shape[3]))
    shape = (g.shape[1], x.shape[1] // groups, *[slide.window for slide in slides])
    return cast(reshape(matmul(rows, columns.mT).sum(axis=0), shape), x.dtype)


def _stride_phases(slide: Slide, size: int) -> list[tuple[slice, slice, Slide]]:
    """The polyphase decomposition of the adjoint along one axis.

    Every ``stride``-th element of the result is a stride-1 convolution with a subset of the weights, reversed.
    """
    phases, common = [], math.gcd(slide.stride, slide.dilation)
    for start in range(min(slide.stride, size)):
        offsets = [k for k in range(slide.window) if (start + slide.before - k * slide.dilation) % slide.stride == 0]
        if offsets:
            before = (offsets[-1] * slide.dilation - start - slide.before) // slide.stride
            phase = Slide(len(offsets), 1, slide.dilation // common, before, len(range(start, size, slide.stride)))
            phases.append((slice(start, None, slide.stride), slice(offsets[-1], None, -slide.stride // common), phase))
    return phases


def _adjoint(g: Tensor, weight: Tensor, sizes: Ints, slides: Slides, groups: int) -> Tensor:
    """The VJP of a convolution with respect to its input, whose spatial shape is ``sizes``."""
    outputs, inputs, *window = weight.shape
    grouped = reshape(weight, (groups, outputs // groups, inputs, *window))
    swapped = permute(grouped, (0, 2, 1, *range(3, grouped.ndim)))
    out = None
    for phase in itertools.product(*map(_stride_phases, slides, sizes)):
        out_key, weight_key, phase_slides = zip(*phase)
        phase_weight = reshape(
            swapped[..., *weight_key], (groups * inputs, outputs // groups, *[slide.window for slide in phase_slides])
        )
        phase_out = _CONVOLUTION(g, phase_weight, slides=phase_slides, groups=groups)
        if phase_out.shape[2:] == tuple(sizes):
            return phase_out
        out = g.new_zeros((*phase_out.shape[:2], *sizes)) if out is None else out
        out[:, :, *out_key] = phase_out
    return g.new_zeros((g.shape[0], groups * inputs, *sizes)) if out is None else out


def _size(operands: Sequence[Tensor]) -> int:
    """A pass over an element takes as long as about 128 multiplications in a product."""
    x, weight = operands[:2]
    return element_count(x) * max(element_count(weight) // max(x.shape[1], 1) >> 7, 1)


_RULES = (
    Rule(lambda g, x2, x_shape, slides, groups: _adjoint(g, x2, x_shape[2:], slides, groups)),
    Rule(lambda g, x1, slides, groups: _WEIGHT_GRAD(x1, g, slides=slides, groups=groups)),
    Rule(lambda g: g.sum(axis=(0, *range(2, g.ndim)))),
)
_CONVOLUTION: Op = Layer(
    "convolution", _conv_by_matmul, *_RULES[:2], holomorphic=True, replaceable=True, is_linear=True, size=_size
)
_WITH_BIAS = Layer("convolution", _conv_by_matmul, *_RULES, holomorphic=True, replaceable=True, size=_size)
_WEIGHT_GRAD: Op = Composite(
    "convolution_weight",
    _weight_grad_by_matmul,
    Rule(lambda g, x2, x_shape, slides, groups: _adjoint(x2, g, x_shape[2:], slides, groups)),
    Rule(lambda g, x1, slides, groups: _CONVOLUTION(x1, g, slides=slides, groups=groups)),
    holomorphic=True,
    replaceable=True,
)


def _operands(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool) -> list[Tensor]:
    if groups < 1 or weight.ndim < 3 or weight.shape[0] % groups:
        raise ValueError(
            f"{name}: the weight needs 3 or more axes, the first a multiple of groups={groups}; got {weight.shape}"
        )
    inputs, outputs = weight.shape[1] * groups, weight.shape[0]
    if transposed:
        inputs, outputs = outputs, inputs
    if x.ndim != weight.ndim or x.shape[1] != inputs:
        raise ValueError(
            f"{name}: a weight of shape {weight.shape} with groups={groups} needs input with {weight.ndim} axes "
            f"and {inputs} channels, got shape {x.shape}"
        )
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"{name}: the bias must have shape ({outputs},), got {bias.shape}")
    return unify(name, (x, weight) if bias is None else (x, weight, bias), NUMERIC)


def convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Ints, padding: Pairs, dilation: Ints, groups: int
) -> Tensor:
    """Cross-correlation with a weight of shape (outputs, inputs / groups, ...), after padding with zeros."""
    operands = _operands("convolution", x, weight, bias, groups, transposed=False)
    slides = slides_of("convolution", x.shape, weight.shape[2:], stride, padding, dilation)
    return (_CONVOLUTION if bias is None else _WITH_BIAS)(*operands, slides=slides, groups=groups)


def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Tensor:
    """The adjoint of ``convolution``, for a weight of shape (inputs, outputs / groups, ...)."""
    name = "transposed_convolution"
    x, weight, *biases = _operands(name, x, weight, bias, groups, transposed=True)
    check_geometry(name, x.shape, weight.shape[2:], stride, dilation, padding, output_padding)
    slides = tuple(map(Slide, weight.shape[2:], stride, dilation, padding, x.shape[2:]))
    sizes = [slide.extent - 2 * slide.before + extra for slide, extra in zip(slides, output_padding)]
    if min(padding) < 0 or not all(0 <= extra < max(*steps) for extra, *steps in zip(output_padding, stride, dilation)):
        raise ValueError(
            f"{name}: padding {tuple(padding)} and output_padding {tuple(output_padding)} must not be negative, "
            "and output_padding must be less than the stride or the dilation"
        )
    if min(*sizes, *x.shape[2:]) < 1:
        raise ValueError(f"{name}: input of shape {x.shape} gives output of size {sizes}; use less padding")
    if not biases:
        return _adjoint(x, weight, sizes, slides, groups)
    out = _adjoint(widened(x), widened(weight), sizes, slides, groups)
    return cast(out + _per_channel(biases[0], out.ndim), x.dtype)
