"""The blocks under a sliding 2-D window as columns (im2col), and their sum back into an image (col2im)."""

from __future__ import annotations

import itertools
import math

from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.nn.windows import Ints
from ndtensor._ops.shape.manipulation import stack
from ndtensor._ops.shape.padding import pad


def _taps(
    name: str, sizes: Ints, window: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> tuple[list[tuple[slice, ...]], list[int]]:
    """The part of a padded image that each tap of the window sees, and its shape."""
    parts, counts = [], []
    for size, length, spacing, border, step in zip(sizes, window, dilation, padding, stride):
        counts.append((size + 2 * border - spacing * (length - 1) - 1) // step + 1)
        parts.append([slice(k * spacing, k * spacing + (counts[-1] - 1) * step + 1, step) for k in range(length)])
    if min(counts) < 1:
        raise ValueError(f"{name}: a window of {window} with dilation {dilation} does not fit in {sizes}")
    return list(itertools.product(*parts)), counts


def unfold(x: Tensor, window: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    """From (batch, channels, height, width) to (batch, channels times taps, positions)."""
    (taps, _), (rows, cols) = _taps("unfold", x.shape[2:], window, dilation, padding, stride), padding
    padded = pad(widened(x), {2: rows, 3: cols})
    return cast(stack([padded[..., *tap] for tap in taps], axis=2), x.dtype).flatten(3).flatten(1, 2)


def fold(x: Tensor, size: Ints, window: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    """The adjoint of ``unfold``, for images of ``size``."""
    taps, counts = _taps("fold", size, window, dilation, padding, stride)
    (height, width), (rows, cols) = size, padding
    if x.shape[1] % len(taps) or x.shape[2] != math.prod(counts):
        raise ValueError(f"fold: needs {math.prod(counts)} blocks of a multiple of {len(taps)} values, got {x.shape}")
    blocks = widened(x).reshape(x.shape[0], x.shape[1] // len(taps), len(taps), *counts)
    out = blocks.new_zeros((*blocks.shape[:2], height + 2 * rows, width + 2 * cols))
    for at, tap in enumerate(taps):
        out[..., *tap] = out[..., *tap] + blocks[:, :, at]
    return cast(out[..., rows : rows + height, cols : cols + width].contiguous(), x.dtype)
