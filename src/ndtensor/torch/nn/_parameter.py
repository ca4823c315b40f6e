"""The tensors that a module owns."""

from __future__ import annotations

import copy
from typing import Any, Self, SupportsIndex

from ndtensor._core.dispatch.modes import announce_tensor
from ndtensor._core.dtypes import float32
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, share_memory
from ndtensor._methods.unsupported import check_subclass
from ndtensor._ops.creation import empty
from ndtensor.serialization._names import PARAMETER, register_torch

__all__ = ["Buffer", "Parameter"]


def _sharing(cls: Any, data: Tensor | None) -> Any:
    """An instance of a Tensor subclass on the memory of ``data``, outside any graph."""
    check_subclass(cls)
    if data is None:
        data = empty(0, dtype=float32)
    if not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: needs a tensor, got a {type(data).__name__}; convert it with torch.tensor")
    out = object.__new__(cls)
    share_memory(out, data, storage_of(data))
    announce_tensor(out)
    return out


class Parameter(Tensor):
    """A leaf on the memory of ``data``. A module that gets one as an attribute lists it in ``parameters()``."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        out: Self = _sharing(cls, data)
        out.requires_grad_(requires_grad)
        return out

    def __init__(self, *args: object, **options: object) -> None:
        """``__new__`` has done the work."""

    def _twin(self, data: Tensor, attributes: dict[str, Any]) -> Self:
        out = Parameter.__new__(type(self), data, self.requires_grad)
        vars(out).update(attributes)
        return out

    def __copy__(self) -> Self:
        return self._twin(self.detach().clone(), vars(self))

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        out = memo[id(self)] = self._twin(self.detach().clone(), {})
        vars(out).update(copy.deepcopy(vars(self), memo))
        return out

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _rebuild_parameter, (type(self), self.detach(), self.requires_grad), vars(self) or None

    def __repr__(self) -> str:
        return f"Parameter containing:\n{self.detach().requires_grad_(self.requires_grad)!r}"


register_torch({PARAMETER: Parameter})  # for ndtensor.save and load as well as for torch's


def _rebuild_parameter(cls: type[Parameter], data: Tensor, requires_grad: bool) -> Parameter:
    """Pickles name this function, so its name and arguments must stay."""
    return Parameter.__new__(cls, data, requires_grad)


class Buffer(Tensor):
    """A tensor on the memory of ``data`` that a module registers as a buffer when it gets it as an attribute."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        out: Self = _sharing(cls, data)
        out.persistent = persistent
        out.requires_grad_(data is not None and data.requires_grad)
        return out

    def __init__(self, *args: object, **options: object) -> None:
        """``__new__`` has done the work."""
