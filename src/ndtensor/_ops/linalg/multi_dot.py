"""Products of chains of matrices."""

from __future__ import annotations

from collections.abc import Sequence

from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in a cheap order. The first and the last may be vectors."""
    if len(tensors) < 2 or any(x.ndim != 2 for x in tensors[1:-1]) or {tensors[0].ndim, tensors[-1].ndim} - {1, 2}:
        raise ValueError(f"multi_dot: needs two or more matrices, got shapes {[x.shape for x in tensors]}")
    return _chain_product(*tensors)


@rounded_once
def _chain_product(*tensors: Tensor) -> Tensor:
    chain = [tensors[0] if tensors[0].ndim == 2 else tensors[0][None], *tensors[1:]]
    chain[-1] = chain[-1] if chain[-1].ndim == 2 else chain[-1][:, None]
    while len(chain) > 1:  # contract the longest shared axis first
        at = max(range(len(chain) - 1), key=lambda at: chain[at].shape[1])
        chain[at : at + 2] = [chain[at] @ chain[at + 1]]
    return chain[0].reshape(tensors[0].shape[:-1] + tensors[-1].shape[1:])
