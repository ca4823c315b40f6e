"""PyTorch's legacy constructors, and the types such as ``FloatTensor`` that go with them."""

from __future__ import annotations

import warnings
from typing import Any, overload

from ndtensor._core import dtypes
from ndtensor._core.convert import _SEQUENCES, asarray
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.modes import announce_tensor
from ndtensor._core.dtypes import DType, DTypeLike
from ndtensor._core.size import Size
from ndtensor._core.tensor import Tensor, share_memory
from ndtensor._methods import conversion
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._methods.memory import TypedStorage
from ndtensor._methods.unsupported import check_subclass
from ndtensor._ops.creation import empty

_MAX_SHAPE_LENGTH = 5  # a longer tuple passed to a legacy constructor is taken as data


def as_numbers(name: str, data: Any, tensor: Tensor) -> Tensor:
    """Adjust a ``tensor`` built from ``data``: as in PyTorch, a one-element tensor in a list is a detached scalar."""
    first, depth = data, 0
    while isinstance(first, _SEQUENCES) and first:
        first, depth = first[0], depth + 1
    if depth and tensor.grad_fn is not None:
        warnings.warn(f"{name}: listed tensors leave their graph; use stack to keep it, or detach() them", stacklevel=4)
        tensor = tensor.detach()
    if depth and isinstance(first, Tensor) and first.ndim and first.numel() == 1:
        return tensor.detach().view(tensor.shape[:depth]).requires_grad_(tensor.requires_grad)
    return tensor


def construct(name: str, given: tuple[Any, ...], dtype: DType, device: DeviceLike | None) -> Tensor:
    """A legacy constructor: integers or a ``Size`` give an empty tensor of that shape, and anything else is data."""
    first = given[0] if given else 0
    if len(given) > 1 or type(first) is Size or (hasattr(first, "__index__") and not hasattr(first, "__len__")):
        return empty(given if len(given) > 1 else first, dtype=dtype, device=device)
    if isinstance(first, TypedStorage):
        first = first._flat
    if isinstance(first, float | complex):
        raise TypeError(f"{name}: takes lengths or a sequence, not the number {first}; use tensor({first})")
    if isinstance(first, Size) and 0 < len(first) <= _MAX_SHAPE_LENGTH and min(first) >= 0 and dtype.kind in "fV":
        raise TypeError(
            f"{name}: {first} could be a shape or data. Write {name}(*shape) or {name}(x.size()) for a shape, "
            "and a list for data"
        )
    out = asarray(first, dtype=dtype, device=device)
    return out[...] if out is first else as_numbers(name, first, out)


def initialize(x: Tensor, /, *given: Any, device: DeviceLike | None = None) -> None:
    """PyTorch's legacy constructor: ``Tensor(2, 3)`` is an empty tensor of that shape. For data, use ``asarray``."""
    check_subclass(type(x))
    keeps_dtype = len(given) == 1 and isinstance(given[0], Tensor)
    tensor = construct("Tensor", given, given[0].dtype if keeps_dtype else get_default_dtype(), device)
    share_memory(x, tensor, tensor._storage, tensor._history)
    announce_tensor(x)


def new(x: Tensor, /, *given: Any, device: DeviceLike | None = None) -> Tensor:
    """``Tensor(...)`` with this tensor's dtype, and by default its device."""
    return construct("new", given, x.dtype, x.device if device is None else device)


def new_tensor(
    x: Tensor,
    /,
    data: Any,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A copy of ``data`` outside any graph. ``dtype`` and ``device`` default to this tensor's."""
    tensor = asarray(data, copy=True, **conversion.like(x, dtype, device, False))
    return as_numbers("new_tensor", data, tensor.requires_grad_(requires_grad))


class TensorType(type):
    """The metaclass of ``FloatTensor`` and the like, which make tensors of one dtype on one type of device."""

    _dtype: str
    _device: str

    @property
    def dtype(cls) -> DType:
        return dtypes.as_dtype(cls._dtype, cls.__name__)

    def __call__(cls, *given: Any, device: DeviceLike | None = None) -> Tensor:
        if device is not None and str(device).partition(":")[0] != cls._device:
            raise ValueError(f"{cls.__name__}: makes tensors on {cls._device}, not on {device}; use tensor(...)")
        return construct(cls.__name__, given, cls.dtype, device or cls._device)

    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, Tensor) and x.dtype.name == cls._dtype and x.device.type == cls._device


def tensor_type(kind: str, dtype: str, device: str = "cpu") -> TensorType:
    members = {
        "_dtype": dtype,
        "_device": device,
        "__module__": "ndtensor.torch" if device == "cpu" else f"ndtensor.torch.{device}",
        "__doc__": f"Makes {dtype} tensors on {device}, from lengths or from data.",
    }
    return TensorType(f"{kind}Tensor", (), members)


@overload
def type_(x: Tensor, /, dtype: None = None) -> str: ...
@overload
def type_(x: Tensor, /, dtype: DTypeLike, non_blocking: bool = False) -> Tensor: ...
def type_(x: Tensor, /, dtype: DTypeLike | None = None, non_blocking: bool = False) -> Any:
    """The tensor as a dtype, a type such as ``FloatTensor`` or its name; with no argument, its type's name."""
    if isinstance(dtype, TensorType):
        same_device = x.device.type == dtype._device
        return x.to(None if same_device else dtype._device, dtype.dtype, non_blocking=non_blocking)
    if dtype is None:
        return conversion.type_(x)
    return conversion.type_(x, get_default_dtype() if dtype is Tensor else dtype, non_blocking)
