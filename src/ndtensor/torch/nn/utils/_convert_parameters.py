"""All the parameters of a model as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.manipulation import concat

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined."""
    return concat([x.reshape(-1) for x in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Point each parameter at its part of a vector."""
    parameters, start = list(parameters), 0
    if vec.size != (needed := sum(x.size for x in parameters)):
        raise ValueError(f"vector_to_parameters: the parameters have {needed} elements, but the vector has {vec.size}")
    for x in parameters:
        x.data = vec.detach()[start : start + x.size].view(x.shape)
        start += x.size
