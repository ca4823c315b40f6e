"""The backend that plain ``einops`` finds among the subclasses of its base class."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ndtensor._core.convert import asarray
from ndtensor._core.tensor import Tensor
from ndtensor._ops import creation
from ndtensor._ops.linalg import einsum as einsum_ops
from ndtensor._ops.reductions import standard
from ndtensor._ops.shape import manipulation, views

_subclasses: list[type] = []
"""A base class knows its subclasses only weakly."""


class _Methods:
    framework_name = "ndtensor"

    arange = staticmethod(creation.arange)
    add_axis = staticmethod(views.expand_dims)
    einsum = staticmethod(einsum_ops.einsum)
    from_numpy = staticmethod(asarray)
    reshape = staticmethod(views.reshape)
    stack_on_zeroth_dimension = staticmethod(manipulation.stack)
    tile = staticmethod(manipulation.tile)
    transpose = staticmethod(views.permute_dims)

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return x._kind.floating

    def to_numpy(self, x: Tensor) -> Any:
        return x.cpu().numpy()

    def reduce(self, x: Tensor, operation: str, axes: Sequence[int]) -> Any:
        return getattr(standard, operation)(x, axis=tuple(axes))

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return manipulation.concat(tensors, axis=axis)


def register(einops: ModuleType) -> None:
    _subclasses.append(type("NDTensorBackend", (_Methods, einops._backends.AbstractBackend), {}))
