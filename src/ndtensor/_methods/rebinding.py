"""Methods that change a tensor's own shape or storage, and PyTorch's old constructors."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, overload

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Shape
from ndtensor._core.convert import _SEQUENCES, asarray
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DType, DTypeLike
from ndtensor._core.geometry import c_strides
from ndtensor._core.grad_mode import enable_grad, enabled
from ndtensor._core.graph import Leaf, edge_of
from ndtensor._core.size import Size
from ndtensor._core.tensor import Tensor
from ndtensor._methods import conversion
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._methods.memory import TypedStorage, UntypedStorage, flat_alias
from ndtensor._methods.shapes import sizes
from ndtensor._methods.tracking import set_data
from ndtensor._ops.creation import empty
from ndtensor._ops.regions import base_of
from ndtensor._ops.views import as_strided

P = ParamSpec("P")
_MOST_DIMS = 5  # of the shapes that programs pass to the old constructors


def rebinds(function: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The method that turns ``x`` into ``function(x, ...)``, a view that holds each of its elements once."""
    name = f"{function.__name__}_"

    def method(x: Tensor, /, *args: P.args, **options: P.kwargs) -> Tensor:
        edge = edge_of(x)
        if isinstance(edge, Leaf):
            if enabled.get():
                raise RuntimeError(f"{name}: cannot reshape a leaf tensor that requires grad; do it under no_grad()")
            set_data(x, function(x, *args, **options))
            return x
        with enable_grad():
            view = function(x, *args, **options)
        x._data, x._history = view._data, edge_of(view) if base_of(x) is x else view._history
        if edge is None and hasattr(x, "_leaf"):
            del x._leaf  # it has the old shape
        return x

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"``{function.__name__}`` in place. Returns the tensor itself."
    return method


def _replace(name: str, x: Tensor, source: Tensor) -> Tensor:
    if edge_of(x) and (enabled.get() or name != "set_"):
        raise RuntimeError(f"{name}: cannot change the memory of a tensor that requires grad; detach() it first")
    set_data(x, source)
    return x


def resize_(x: Tensor, /, *shape: Shape, size: Shape | None = None) -> Tensor:
    """Read the storage in another shape. If it is too short, move to a longer one whose new elements are not set."""
    lengths = checks.shape_of("resize_", sizes("resize_", shape, size))
    if lengths == x.shape:
        return x
    flat, count = flat_alias(x, x.dtype)[x.storage_offset() :], math.prod(lengths)
    if len(flat) < count:
        old, flat = flat, x.new_empty(count)
        flat[: len(old)] = old
    return _replace("resize_", x, flat[:count].view(lengths))


def resize_as_(x: Tensor, /, the_template: Tensor) -> Tensor:
    """``resize_`` to the shape of another tensor."""
    return resize_(x, the_template.shape)


def set_(
    x: Tensor,
    /,
    source: Tensor | TypedStorage | UntypedStorage | None = None,
    storage_offset: int | None = None,
    size: Shape | None = None,
    stride: Shape | None = None,
) -> Tensor:
    """Use the memory of another tensor or of a storage, or none."""
    if source is None:
        source = x.new_empty(0)
    held = source._flat if isinstance(source, TypedStorage | UntypedStorage) else source
    if isinstance(source, UntypedStorage):
        held = held.view(x.dtype)
    if not isinstance(held, Tensor) or held._kind is not x._kind:
        raise TypeError(f"set_: the source must be a tensor or a storage of {x.dtype} on {x.device}")
    if size is not None:
        steps = c_strides(checks.shape_of("set_", size), 1) if stride is None else stride
        held = as_strided(held.detach(), size, steps, held.storage_offset() + (storage_offset or 0))
    elif storage_offset is not None or stride is not None:
        raise TypeError("set_: an offset or a stride needs a size too")
    return _replace("set_", x, held)


def as_numbers(name: str, data: Any, made: Tensor) -> Tensor:
    """``made`` from ``data``, where as in PyTorch a listed tensor of one element is a number: no axes, and no graph."""
    first, depth = data, 0
    while isinstance(first, _SEQUENCES) and first:
        first, depth = first[0], depth + 1
    if depth and made.grad_fn is not None:
        warnings.warn(f"{name}: listed tensors leave their graph; use stack to keep it, or detach() them", stacklevel=4)
        made = made.detach()
    if depth and isinstance(first, Tensor) and first.ndim and first.numel() == 1:
        return made.detach().view(made.shape[:depth]).requires_grad_(made.requires_grad)
    return made


def construct(name: str, given: tuple[Any, ...], dtype: DType, device: DeviceLike | None) -> Tensor:
    """An old constructor: integers or a ``Size`` give an empty tensor of that shape, and anything else is data."""
    first = given[0] if given else 0
    if len(given) > 1 or type(first) is Size or (hasattr(first, "__index__") and not hasattr(first, "__len__")):
        return empty(given if len(given) > 1 else first, dtype=dtype, device=device)
    if isinstance(first, TypedStorage):
        first = first._flat
    if isinstance(first, float | complex):
        raise TypeError(f"{name}: takes lengths or a sequence, not the number {first}; use tensor({first})")
    if isinstance(first, Size) and 0 < len(first) <= _MOST_DIMS and min(first) >= 0 and dtype.kind in "fV":
        raise TypeError(
            f"{name}: {first} could be a shape or data. Write {name}(*shape) or {name}(x.size()) for a shape, "
            "and a list for data"
        )
    out = asarray(first, dtype=dtype, device=device)
    return out[...] if out is first else as_numbers(name, first, out)


def initialize(x: Tensor, /, *given: Any, device: DeviceLike | None = None) -> None:
    """PyTorch's legacy constructor: ``Tensor(2, 3)`` is an empty tensor of that shape. For data, use ``asarray``."""
    keeps = len(given) == 1 and isinstance(given[0], Tensor)
    made = construct("Tensor", given, given[0].dtype if keeps else get_default_dtype(), device)
    x._data, x._kind, x._storage, x._history = made._data, made._kind, made._storage, made._history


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
    made = asarray(data, copy=True, **conversion.like(x, dtype, device, False))
    return as_numbers("new_tensor", data, made.requires_grad_(requires_grad))


class TensorType(type):
    """The class of ``FloatTensor`` and its kin, which make tensors of one dtype on one type of device."""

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
        stays = x.device.type == dtype._device
        return x.to(None if stays else dtype._device, dtype.dtype, non_blocking=non_blocking)
    if dtype is None:
        return conversion.type_(x)
    return conversion.type_(x, get_default_dtype() if dtype is Tensor else dtype, non_blocking)
