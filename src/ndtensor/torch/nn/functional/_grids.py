"""The two halves of a spatial transformer."""

from __future__ import annotations

from collections.abc import Sequence

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.autocast import in_float32
from ndtensor._core.operands import cast, unify
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.nn import grid_sampling
from ndtensor.torch.nn.functional._arguments import real

__all__ = ["affine_grid", "grid_sample"]


@in_float32
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """Images or volumes at the points (x, y) or (x, y, z) of ``grid``, which run from -1 to 1 across them.

    With ``align_corners``, -1 and 1 are the centres of the outermost pixels, and otherwise their outer edges.
    """
    name = "grid_sample"
    x, grid = unify(name, (real(name, input), real(name, grid, "the grid")))
    checks.choice(name, "mode", mode, ("bilinear", "nearest", "bicubic")[: 2 + (x.ndim == 4)])
    checks.choice(name, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    if (
        x.ndim not in (4, 5)
        or grid.ndim != x.ndim
        or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2)
        or 0 in x.shape[2:]
    ):
        raise ValueError(
            f"{name}: needs input (N, C, H, W) with a grid (N, H', W', 2), or (N, C, D, H, W) with (N, D', H', W', 3); "
            f"got shapes {x.shape} and {grid.shape}"
        )
    return cast(
        grid_sampling.grid_sample(widened(x), widened(grid), mode, padding_mode, bool(align_corners)), input.dtype
    )


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which ``grid_sample`` applies affine maps, for a result of shape ``size``."""
    shape, maps = checks.shape_of("affine_grid", size), widened(real("affine_grid", theta, "theta"))
    count = len(shape) - 2
    if count not in (2, 3) or theta.shape != (shape[0], count, count + 1):
        raise ValueError(
            "affine_grid: needs theta (N, 2, 3) with a size (N, C, H, W), or (N, 3, 4) with (N, C, D, H, W); "
            f"got {theta.shape} and {shape}"
        )
    out = maps[:, *[None] * count, :, -1]
    for axis, length in enumerate(reversed(shape[2:])):
        end = 0.0 if length == 1 else 1.0 if align_corners else 1 - 1 / max(length, 1)
        at = xp.linspace(-end, end, length, dtype=maps.dtype, device=maps.device)
        out = out + at.reshape(length, *[1] * (axis + 1)) * maps[:, *[None] * count, :, axis]
    return cast(out, theta.dtype)
