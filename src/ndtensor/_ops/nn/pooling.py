"""Max pooling and sum pooling, for input of shape (batch, channels, ...)."""

from __future__ import annotations

import math

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.convert import as_tensor, from_host
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Rule, moves
from ndtensor._core.memory.regions import write
from ndtensor._core.operands import NUMERIC, REAL_NUMERIC
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened, working_dtype
from ndtensor._ops.elementwise.arithmetic import maximum
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.windows import Ints, Pairs, Slides, output_shape, slides_of, window_offsets
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import reshape
from ndtensor._transforms.layers import Layer
from ndtensor.backend import Slide


def _flatten_spatial(x: Tensor) -> Tensor:
    return reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))


def _max_pool(x: Tensor, *, slides: Slides) -> Tensor:
    out = x.new_full(
        (*x.shape[:2], *output_shape(slides)), -math.inf if x._kind.floating else int(np.iinfo(x.dtype).min)
    )
    for _, out_key, in_key in window_offsets(slides, x.shape[2:]):
        out[:, :, *out_key] = maximum(out[:, :, *out_key], x[:, :, *in_key])
    return out


def _max_pool_indices(x: Tensor, y: Tensor, *, slides: Slides) -> Tensor:
    flat_indices = from_host(np.arange(math.prod(x.shape[2:]), dtype=np.int64).reshape(x.shape[2:]), x._kind.place)
    out = x.new_zeros(y.shape, dtype=dtypes.int64)
    for _, out_key, in_key in reversed(list(window_offsets(slides, x.shape[2:]))):
        values = x[:, :, *in_key]
        out[:, :, *out_key] = where(
            (values == y[:, :, *out_key]) | (values != values), flat_indices[in_key], out[:, :, *out_key]
        )
    return out


def _unpool(values: Tensor, indices: Tensor, *, sizes: Ints) -> Tensor:
    dtype, values = values.dtype, widened(values)
    out = values.new_zeros((*values.shape[:2], math.prod(sizes)))
    batch_and_channel = [from_host(grid, out._kind.place) for grid in np.indices((*out.shape[:2], 1), sparse=True)[:2]]
    write(out, (*batch_and_channel, _flatten_spatial(indices)), True, _flatten_spatial(values), accumulate=True)
    return reshape(out.to(dtype), (*values.shape[:2], *sizes))


def _sum_pool(x: Tensor, *, slides: Slides) -> Tensor:
    wide = working_dtype(x.dtype)
    out = x.new_zeros((*x.shape[:2], *output_shape(slides)), dtype=wide)
    for _, out_key, in_key in window_offsets(slides, x.shape[2:]):
        out[:, :, *out_key].add_(x[:, :, *in_key])
    return out.to(x.dtype)


def _spread(g: Tensor, axis: int, slide: Slide, size: int) -> Tensor:
    """The adjoint along one axis. Cut into blocks of one stride, each block lies in some consecutive windows."""
    blocks, (whole, rest), parts = -(-(slide.before + size) // slide.stride), divmod(slide.window, slide.stride), []
    shape = (*g.shape[:axis], blocks, *g.shape[axis + 1 :])
    for count, width in ((whole + 1, rest), (whole, slide.stride - rest)):
        if width:
            slides = [Slide(1, 1, 1, 0, length) for length in shape[2:]]
            slides[axis - 2] = Slide(count, 1, 1, count - 1, blocks)
            sums = (
                g if count == 1 and shape == g.shape else _SUM(g, slides=tuple(slides)) if count else g.new_zeros(shape)
            )
            parts.append(sums.unsqueeze(axis + 1).expand(*shape[: axis + 1], width, *shape[axis + 1 :]))
    out = reshape(concat(parts, axis=axis + 1), (*shape[:axis], blocks * slide.stride, *shape[axis + 1 :]))
    return out.narrow(axis, slide.before, size)


def _sum_pool_vjp(g: Tensor, x_shape: Ints, slides: Slides) -> Tensor:
    """Add each cotangent to every element of its window."""
    g = g if g._kind.floating else g.to(dtypes.float32)  # a mask
    for axis in reversed(range(2, g.ndim)):
        g = _spread(g, axis, slides[axis - 2], x_shape[axis])
    return g.contiguous()


_SUM: Layer = Layer("sum_pool", _sum_pool, moves(_sum_pool_vjp), replaceable=True)
_INDICES = Composite("max_pool_indices", _max_pool_indices, replaceable=True)
_UNPOOL = Composite(
    "unpool",
    _unpool,
    moves(lambda g, x2: reshape(take_along_axis(_flatten_spatial(g), _flatten_spatial(x2)), x2.shape)),
    None,
    replaceable=True,
)


def _max_pool_mask(indices: Tensor, reached: Tensor | None, x_shape: Ints) -> Tensor:
    reached = indices.new_ones((), dtype=dtypes.bool_).expand(indices.shape) if reached is None else reached
    return _UNPOOL(reached, indices, sizes=x_shape[2:])


_MAX = Layer(
    "max_pool",
    _max_pool,
    Rule(lambda g, indices, x_shape: _UNPOOL(g, indices, sizes=x_shape[2:]), picks=_max_pool_mask, cancels=True),
    derived={"indices": lambda x, y, slides: _INDICES(x, y, slides=slides)},
    replaceable=True,
)


def _max_pool_args(x: Tensor, window: Ints, stride: Ints, padding: Pairs, dilation: Ints) -> tuple[Tensor, Slides]:
    x = as_tensor(x, "max_pool", REAL_NUMERIC)
    slides = slides_of("max_pool", x.shape, window, stride, padding, dilation)
    for slide, size in zip(slides, x.shape[2:]):
        covered = 0
        for _, outputs, _ in reversed(slide.taps(size)):
            covered = max(covered, outputs.stop) if outputs.start <= covered else covered
        if covered < slide.length:
            raise ValueError(
                f"max_pool: with padding {tuple(padding)}, a window holds no element of input of shape {x.shape}; "
                "use less padding or dilation"
            )
    return x, slides


def max_pool(x: Tensor, window: Ints, stride: Ints, padding: Pairs, dilation: Ints) -> Tensor:
    """The maximum of each window. In a tie, the first element gets the gradient."""
    x, slides = _max_pool_args(x, window, stride, padding, dilation)
    return _MAX(x, slides=slides)


def max_pool_indices(x: Tensor, window: Ints, stride: Ints, padding: Pairs, dilation: Ints) -> Tensor:
    """Where each element of ``max_pool`` lies in the flattened spatial axes of ``x``."""
    x, slides = _max_pool_args(x, window, stride, padding, dilation)
    return _INDICES(x, _MAX(x.detach(), slides=slides), slides=slides)


def sum_pool(x: Tensor, window: Ints, stride: Ints, padding: Pairs) -> Tensor:
    """The sum of each window, after padding with zeros."""
    x = as_tensor(x, "sum_pool", NUMERIC)
    return _SUM(x, slides=slides_of("sum_pool", x.shape, window, stride, padding, (1,) * len(window)))
