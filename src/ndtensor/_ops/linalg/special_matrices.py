"""Matrices with a given structure."""

from __future__ import annotations

from ndtensor._core.operands import common_dtype, common_place
from ndtensor._core.tensor import Tensor
from ndtensor._ops import creation
from ndtensor._ops.shape import rearranging


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with the given blocks along its diagonal."""
    blocks = [rearranging.atleast_2d(x) for x in tensors]
    if not blocks or any(x.ndim > 2 for x in blocks):
        raise ValueError(f"block_diag: needs matrices, vectors or scalars, got shapes {[x.shape for x in tensors]}")
    shape = [sum(lengths) for lengths in zip(*(x.shape for x in blocks))]
    rest = out = creation.zeros(
        shape, dtype=common_dtype("block_diag", blocks), device=common_place("block_diag", blocks).device
    )
    for x in blocks:
        rows, columns = x.shape
        rest[:rows, :columns] = x
        rest = rest[rows:, columns:]
    return out
