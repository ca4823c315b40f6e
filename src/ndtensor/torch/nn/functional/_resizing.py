"""Padding, interpolation and pixel shuffling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ndtensor._core import checks
from ndtensor._core.operands import COPY, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.nn import resampling
from ndtensor._ops.shape import padding
from ndtensor.torch.nn.functional._arguments import Sizes, per_axis, real, tensor
from ndtensor.torch.nn.functional._pooling import adaptive_avg_pool

__all__ = ["interpolate", "pad", "pixel_shuffle", "pixel_unshuffle"]

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SPATIAL_DIMS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add margins, given as (before, after) from the last axis backward. A negative margin cuts."""
    x, widths = tensor("pad", input), checks.integers("pad", "the padding", pad)
    checks.choice("pad", "mode", mode, tuple(_PAD_MODES))
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ValueError(f"pad: needs two numbers for each of up to {x.ndim} axes, got {widths}")
    if mode != "constant" and value:
        raise ValueError(f"pad: mode {mode!r} does not take a value")
    added, kept = {}, [slice(None)] * x.ndim
    for axis, before, after in zip(reversed(range(x.ndim)), widths[::2], widths[1::2]):
        size = x.shape[axis]
        most = {"reflect": size - 1, "circular": size}.get(mode, math.inf)
        if max(before, after) > most or size + before + after < 0:
            raise ValueError(
                f"pad: ({before}, {after}) is too much for axis {axis} of shape {x.shape} in mode {mode!r}"
            )
        added[axis], kept[axis] = (max(before, 0), max(after, 0)), slice(max(-before, 0), after if after < 0 else None)
    cuts, fill = min(widths, default=0) < 0, value if mode == "constant" else None
    if cuts and mode == "circular":  # crop first, so that only the kept part wraps around
        x, cuts = x[*kept], False
    out = padding.pad(x, added, _PAD_MODES[mode], constant_values=fill)
    return out[*kept].contiguous() if cuts else out


def _targets(sizes: tuple[int, ...], size: Any, scale_factor: Any, recompute: bool | None) -> list[tuple[int, Any]]:
    """For each axis, its new length, and its scale factor or ``None`` to use the ratio of the lengths."""
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give exactly one of size and scale_factor")
    if size is not None:
        if recompute:
            raise ValueError("interpolate: recompute_scale_factor has no meaning with size")
        return [(count, None) for count in per_axis("interpolate", "size", size, len(sizes))]
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(sizes)
    if len(factors) != len(sizes):
        raise ValueError(f"interpolate: needs one scale_factor or {len(sizes)}, got {scale_factor}")
    return [(math.floor(old * float(by)), None if recompute else float(by)) for old, by in zip(sizes, factors)]


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample the spatial axes of (batch, channels, ...) to a size or by a factor."""
    name, x = "interpolate", tensor("interpolate", input)
    checks.choice(name, "mode", mode, ("nearest", "nearest-exact", "area", *_SPATIAL_DIMS))
    if x.ndim - 2 not in ([_SPATIAL_DIMS[mode]] if mode in _SPATIAL_DIMS else [1, 2, 3]):
        raise ValueError(f"{name}: mode {mode!r} does not fit input of shape {x.shape}, read as (batch, channels, ...)")
    if (align_corners is not None and mode not in _SPATIAL_DIMS) or (antialias and _SPATIAL_DIMS.get(mode) != 2):
        raise ValueError(f"{name}: mode {mode!r} does not take {'antialias' if antialias else 'align_corners'}")
    targets = _targets(x.shape[2:], size, scale_factor, recompute_scale_factor)
    if min(*x.shape[2:], *(count for count, _ in targets)) < 1:
        raise ValueError(f"{name}: cannot go from size {x.shape[2:]} to {tuple(count for count, _ in targets)}")
    if mode == "area":
        return adaptive_avg_pool(name, x.ndim - 2, x, [count for count, _ in targets])
    x = widened(real(name, x) if mode in _SPATIAL_DIMS else x)  # nearest too: its gradient sums repeated samples
    x = resampling.resample(x, targets, mode, bool(align_corners), antialias)
    return COPY(x) if x is input else cast(x.contiguous(), input.dtype)


def _rearranged(x: Tensor, split: Sequence[int], order: Sequence[int], merged: Sequence[int]) -> Tensor:
    count = math.prod(x.shape[:-3])
    return COPY(x.reshape(count, *split).permute(0, *order)).reshape(*x.shape[:-3], *merged)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """From (..., channels * r * r, height, width) to (..., channels, height * r, width * r)."""
    r = checks.count("pixel_shuffle", "the factor", upscale_factor, 1)
    if tensor("pixel_shuffle", input).ndim < 3 or input.shape[-3] % (r * r):
        raise ValueError(f"pixel_shuffle: needs (..., a multiple of {r * r}, height, width), got {input.shape}")
    channels, height, width = input.shape[-3] // (r * r), *input.shape[-2:]
    return _rearranged(input, (channels, r, r, height, width), (1, 4, 2, 5, 3), (channels, height * r, width * r))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of ``pixel_shuffle``."""
    r = checks.count("pixel_unshuffle", "the factor", downscale_factor, 1)
    if tensor("pixel_unshuffle", input).ndim < 3 or input.shape[-2] % r or input.shape[-1] % r:
        raise ValueError(f"pixel_unshuffle: needs a height and a width that {r} divides, got {input.shape}")
    channels, height, width = input.shape[-3], input.shape[-2] // r, input.shape[-1] // r
    return _rearranged(input, (channels, height, r, width, r), (1, 3, 5, 2, 4), (channels * r * r, height, width))
