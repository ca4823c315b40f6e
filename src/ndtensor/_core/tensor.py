"""The Tensor's state. Its methods come from the table in ``ndtensor._methods``."""

from __future__ import annotations

import math
from operator import attrgetter
from typing import TYPE_CHECKING, Any, overload

from ndtensor._core import checks, devices
from ndtensor._core.devices import Kind
from ndtensor._core.dtypes import DType
from ndtensor._core.size import Size
from ndtensor.backend import Array

if TYPE_CHECKING:
    from ndtensor._core.autograd.graph import Alias, Leaf, Node
    from ndtensor._core.memory.storage import Storage
    from ndtensor._methods import Methods
else:
    Methods = object


class ElementCount(int):
    """The standard's ``x.size``, which can also be called as PyTorch's ``x.size()`` or ``x.size(dim)``."""

    _shape: tuple[int, ...]

    @overload
    def __call__(self, dim: None = None) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Any:
        shape = self._shape
        if dim is not None and not -len(shape) <= checks.integer("size", "dim", dim) < len(shape):
            raise IndexError(f"size: dim {dim} is out of range for shape {shape}")
        return tuple.__new__(Size, shape) if dim is None else shape[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Tensor(Methods):
    """An N-dimensional array on one device. Make one with ``asarray`` or another creation function.

    Calling the class is PyTorch's legacy constructor, kept for its programs: ``Tensor(3)`` has three elements that are
    not set, and ``Tensor([1, 2])`` has the default dtype of ``ndtensor.torch``. For the number 3, write ``asarray(3)``.

    Methods that the standard lacks are PyTorch's, and take ``dim`` and ``keepdim``. A reduction that is given ``axis``
    or ``keepdims`` instead has NumPy's meaning, and its ``out`` must be ``None``. A method whose name ends in ``_``
    works in place.
    """

    __slots__ = ("__weakref__", "_data", "_history", "_kind", "_leaf", "_storage")
    __module__ = "ndtensor"
    __array_priority__ = 1000  # `ndarray + tensor` comes to us

    if TYPE_CHECKING:  # `get_type_hints` of a subclass could not resolve these
        _data: Array
        _kind: Kind
        _storage: Storage | None  # made when the memory is first shared or saved
        _history: Node | Alias | None
        _leaf: Leaf  # set only once the tensor has needed a place for .grad

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        shape: tuple[int, ...] = self._data.shape
        return shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        ndim: int = self._data.ndim
        return ndim

    @property
    def size(self) -> ElementCount:
        """The number of elements. ``size()`` is the shape, and ``size(dim)`` the length of one axis."""
        count = ElementCount(self._data.size)
        count._shape = self._data.shape
        return count

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._kind.dtype

    @property
    def device(self) -> devices.device:
        """Where the elements live."""
        return self._kind.place.device

    @property
    def layout(self) -> devices.layout:
        """Always ``strided``."""
        return devices.layout.strided


if not TYPE_CHECKING:  # library code reads these all the time, and a built-in getter halves their cost
    for _name, _path in {"shape": "_data.shape", "ndim": "_data.ndim", "dtype": "_kind.dtype"}.items():
        setattr(Tensor, _name, property(attrgetter(_path), doc=getattr(Tensor, _name).__doc__))

new = object.__new__


def wrap(data: Array, kind: Kind, storage: Storage | None = None) -> Tensor:
    """A tensor with no history."""
    out = new(Tensor)
    out._data = data
    out._kind = kind
    out._storage = storage
    out._history = None
    return out


def wrap_result(data: Array, like: Kind) -> Tensor:
    """A tensor for what a kernel returned, in the same place as ``like``."""
    dtype = data.dtype
    return wrap(data, like if dtype is like.dtype else like.place.of(dtype))


def share_memory(x: Tensor, source: Tensor, storage: Storage | None, history: Node | Alias | None = None) -> None:
    """Make ``x`` another tensor on the elements of ``source``."""
    x._data, x._kind, x._storage, x._history = source._data, source._kind, storage, history


def array_id(x: Tensor) -> int:
    """The identity of the backend's array. An op may wrap the array that its kernel returned in another tensor."""
    return id(x._data)


def element_count(x: Tensor, /) -> int:
    """The number of elements."""
    return x._data.size if type(x) is Tensor else math.prod(x.shape)  # a deferred tensor must not be computed for it
