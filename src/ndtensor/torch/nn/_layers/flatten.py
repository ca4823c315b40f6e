"""Layers that merge or split axes."""

from __future__ import annotations

from collections.abc import Sequence

from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.views import resolve_shape
from ndtensor.torch.nn._layers.layer import Layer

__all__ = ["Flatten", "Unflatten"]


class Flatten(Layer, shows="start_dim={start_dim}, end_dim={end_dim}"):
    """Merges a run of axes, by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Layer, shows="dim={dim}, unflattened_size={unflattened_size}"):
    """Splits one axis into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__(dim=dim, unflattened_size=unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        axis = checks.axis_of("Unflatten", self.dim, input.ndim)
        parts = resolve_shape("Unflatten", input.new_empty(()).expand(input.shape[axis]), self.unflattened_size)
        return input.reshape(*input.shape[:axis], *parts, *input.shape[axis + 1 :])
