"""Devices, the default device, and the (device, dtype) pairs that ops dispatch on."""

from __future__ import annotations

import enum
import functools
import operator
import os
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeAlias

from ndtensor._core import dtypes
from ndtensor._core.dtypes import DType
from ndtensor._core.naming import rehome
from ndtensor.backend import Kernel, backend_names, get_backend
from ndtensor.backend._kernels import KERNELS

_PYTORCH_TYPES = ("hip", "hpu", "ipu", "maia", "meta", "mps", "mtia", "vulkan", "xla", "xpu")
"""Programs name these to compare a device with them. Without a backend, no tensor can be there."""


class layout(enum.Enum):
    """How elements are stored. Only a ``SparseTensor`` has a sparse layout."""

    strided = "strided"
    sparse_coo = "sparse_coo"
    sparse_csr = "sparse_csr"

    def __repr__(self) -> str:
        return f"ndtensor.{self.name}"

    __str__ = __repr__


class device:
    """Where a tensor lives: ``device("cpu")``, ``device("name:1")`` or ``device("name", 1)``.

    A device equals its own spelling as a string. As a context manager it sets the default device.
    """

    __slots__ = ("_index", "_type")
    _interned: ClassVar[dict[tuple[str, int | None], Any]] = {}
    _type: str
    _index: int | None

    def __new__(cls, type: str | device, index: int | None = None) -> Self:
        if not isinstance(type, str | device):
            raise TypeError(f"device: expected a device or a string such as 'cpu', got {type!r}")
        spelling = str(type) if index is None else f"{type}:{operator.index(index)}"
        name, colon, number = spelling.partition(":")
        is_known = name in backend_names() or name in _PYTORCH_TYPES
        if not is_known or (colon and not (number.isascii() and number.isdecimal())):
            raise ValueError(
                f"device: {spelling!r} is not a device; write 'type' or 'type:index', "
                f"where the installed types are {', '.join(backend_names()) or 'none'}"
            )
        self = super().__new__(cls)
        self._type, self._index = name, int(number) if colon else None
        interned: Self = cls._interned.setdefault((self._type, self._index), self)
        return interned

    @property
    def type(self) -> str:
        """The name of the backend."""
        return self._type

    @property
    def index(self) -> int | None:
        """Which of the backend's devices, if it numbers them."""
        return self._index

    def __str__(self) -> str:
        return self._type if self._index is None else f"{self._type}:{self._index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == str(self))

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> Self:
        _scoped.set((*_scoped.get(), place(self)))
        return self

    def __exit__(self, *exception: object) -> None:
        _scoped.set(_scoped.get()[:-1])


layout.__module__ = "ndtensor"  # pickles name the public path
rehome(device, "ndtensor")
DeviceLike: TypeAlias = device | str


class Place:
    """A usable device. There is one object for each, so that ``is`` compares them."""

    __slots__ = ("backend", "device", "index", "is_cpu", "kinds")

    def __init__(self, name: str, index: int | None) -> None:
        self.device = device(name, index)
        self.backend = get_backend(name)
        self.index = index
        self.is_cpu = name == "cpu"
        self.kinds: dict[DType, Kind] = {}

    def of(self, dtype: DType) -> Kind:
        try:
            return self.kinds[dtype]
        except KeyError:
            return self.kinds.setdefault(dtype, Kind(self, dtypes.as_dtype(dtype, "ndtensor")))


class _Kernels(dict[str, Kernel]):
    """The kernels of the table, each bound on first use."""

    def __init__(self, place: Place, dtype: DType) -> None:
        self.place, self.dtype = place, dtype

    def __missing__(self, name: str) -> Kernel:
        return self.setdefault(name, KERNELS[name].bind(self.place.backend, self.dtype, self.place.index))


class Kind:
    """A dtype in a place. There is one object for each pair, so one ``is`` tells whether operands match."""

    __slots__ = ("backend", "category", "direct_size", "dtype", "floating", "is_complex", "kernels", "place")

    def __init__(self, place: Place, dtype: DType) -> None:
        self.place = place
        self.dtype = dtype
        self.backend = place.backend
        self.kernels = _Kernels(place, dtype)
        self.category = dtypes.category(dtype)
        self.floating = self.category >= dtypes.REAL
        self.is_complex = self.category == dtypes.COMPLEX
        self.direct_size = place.backend.direct_size(dtype) if self.category == dtypes.REAL else 0


_places: dict[tuple[str, int | None], Place] = {}
_scoped: ContextVar[tuple[Place, ...]] = ContextVar("ndtensor.device", default=())
_default: Place | None = None


def place_at(name: str, index: int | None) -> Place:
    return _places.get((name, index)) or _places.setdefault((name, index), Place(name, index))


@functools.cache
def cpu() -> Place:
    get_backend("cpu")
    return place_at("cpu", None)


def place(spec: DeviceLike | None) -> Place:
    """The place that a ``device=`` argument means."""
    if spec is None:
        return chosen_place() or cpu()
    named = spec if isinstance(spec, device) else device(spec)
    if named._type in _PYTORCH_TYPES and named._type not in backend_names():
        raise ValueError(
            f"device: no tensor can be on {str(named)!r}; the installed types are {', '.join(backend_names())}"
        )
    return place_at(named._type, get_backend(named._type).resolve_index(named._index))


def cuda_place(name: str, spec: DeviceLike | int | None) -> Place:
    """The place for an argument that must mean a GPU, and may be a bare index."""
    if isinstance(spec, bool) or not (spec is None or isinstance(spec, str | device) or hasattr(spec, "__index__")):
        raise TypeError(f"{name}: expected a GPU's index or a device such as 'cuda:0', got {spec!r}")
    named = device(spec) if isinstance(spec, str | device) else device("cuda", spec)
    if named._type != "cuda":
        raise ValueError(f"{name}: {named} is not a cuda device")
    return place(named)


@functools.cache
def _from_environment() -> Place | None:
    spelling = os.environ.get("NDTENSOR_DEFAULT_DEVICE", "").strip()
    try:
        return place(spelling) if spelling else None
    except ValueError as error:
        raise ValueError(f"NDTENSOR_DEFAULT_DEVICE: {error}") from None


def chosen_place() -> Place | None:
    """The default that the user has set, if any."""
    scoped = _scoped.get()
    return scoped[-1] if scoped else _default or _from_environment()


def get_default_device() -> device:
    """The device that creation functions use when they are given none."""
    return place(None).device


def set_default_device(device: DeviceLike | None, /) -> None:
    """Set the default device for the process. ``None`` goes back to ``NDTENSOR_DEFAULT_DEVICE``, or ``cpu``."""
    global _default
    _default = None if device is None else place(device)
    dtypes.defaults_version += 1
