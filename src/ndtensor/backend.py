"""The plugin contract and its registry: all that a backend may import from ndtensor.

A backend serves one device type. It is an Array API namespace plus the primitives that the standard
lacks, and it is found through the entry-point group ``ndtensor.backends``, under the device type's name.
"""

from __future__ import annotations

import abc
import functools
import operator
import os
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

__all__ = [
    "Array",
    "Backend",
    "Kernel",
    "Key",
    "backend_names",
    "empty_cache",
    "get_backend",
    "get_num_threads",
    "set_num_threads",
]

Array: TypeAlias = Any
"""What a backend keeps in a tensor: a mutable array with ``shape``, ``ndim``, ``size`` and a NumPy ``dtype``."""

Kernel: TypeAlias = Callable[..., Any]

Key: TypeAlias = tuple[Any, ...]
"""An index with NumPy's meaning: integers, slices, ``None``, ``...``, and integer or boolean arrays."""


class Backend(abc.ABC):
    """What ndtensor asks of an array library.

    The core checks arguments, promotes dtypes and moves operands to one device before it calls a kernel.
    A kernel returns new, writable memory, 0-d results included, and computes half types in float32.
    The exceptions are the view kernels, whose result aliases their input: ``index``, ``view``,
    ``permute_dims``, ``broadcast_to``, ``real``, ``imag`` and ``strided``.

    A storage is named by its *anchor*, the first array that used it. It spans the anchor's lowest to its
    highest element. Strides and offsets are in bytes here.

    Creating a backend must be cheap and must not import its array library.
    """

    accepts_cpu_operands = False
    """Whether CPU tensors of any shape combine with this backend's. 0-d ones always do."""

    @property
    @abc.abstractmethod
    def namespace(self) -> Any:
        """The Array API namespace that supplies every kernel which the backend does not define."""

    def kernel(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        """The function that computes ``name`` for operands of ``dtype``. The core caches the answer.

        A name is the standard's (``"add"``, ``"linalg.svd"``) or that of a method of this class. A method
        wins over the namespace, so defining ``sum`` or ``linalg_svd`` overrides that kernel. Elementwise
        kernels may get a Python scalar in place of one operand.
        """
        own: Kernel | None = getattr(self, name.replace(".", "_"), None)
        return own or operator.attrgetter(name)(self.namespace)

    def direct_size(self, dtype: np.dtype[Any]) -> int:
        """Below this many elements, the arrays' own ``+ - * /`` and ``+=`` may stand in for the kernels.

        What they return goes through ``wrap``. It spares backward some overhead on small tensors.
        """
        return 0

    # Devices and transfer

    def device_indices(self) -> tuple[int | None, ...]:
        """The usable devices. ``(None,)`` is one device that has no index."""
        return (None,)

    def resolve_index(self, index: int | None) -> int | None:
        """The device that a user means by ``index``; raise ``RuntimeError`` if there is none."""
        available = self.device_indices()
        if index in available:
            return index
        if available and (index is None or (index == 0 and available == (None,))):
            return available[0]
        raise RuntimeError(f"there is no device with index {index}; the indices are {available}")

    @abc.abstractmethod
    def owns(self, obj: object) -> bool:
        """Whether ``obj`` is an array of this backend's library."""

    def wrap(self, obj: Any) -> tuple[Array, int | None]:
        """An array that shares the memory of the library's ``obj``, and its device index."""
        return obj, None

    def unwrap(self, array: Array) -> Any:
        """The library's own array for ``array``."""
        return array

    @abc.abstractmethod
    def from_host(self, host: np.ndarray[Any, Any], index: int | None) -> Array:
        """The values of ``host`` on a device. The caller gives ``host`` away, so it need not be copied."""

    @abc.abstractmethod
    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """The values as a NumPy array. Only the ``cpu`` backend may return shared memory."""

    def dlpack_device(self, array: Array) -> tuple[int, int]:
        """What ``__dlpack_device__`` returns."""
        kind, index = self.unwrap(array).__dlpack_device__()
        return kind, index

    def dlpack(self, array: Array, **options: Any) -> Any:
        """What ``__dlpack__`` returns."""
        return self.unwrap(array).__dlpack__(**options)

    def create(self, name: str, index: int | None, /, *args: Any, **options: Any) -> Array:
        """Run one of the standard's creation functions on a device."""
        return self.from_host(operator.attrgetter(name)(np)(*args, **options), index)

    # Storage

    @abc.abstractmethod
    def extent(self, anchor: Array) -> int:
        """The size of a storage in bytes."""

    @abc.abstractmethod
    def strides(self, array: Array) -> tuple[int, ...]:
        """The step from one element to the next along each axis."""

    @abc.abstractmethod
    def offset(self, array: Array, anchor: Array) -> int:
        """The distance from the start of the storage to the element at index 0."""

    @abc.abstractmethod
    def address(self, array: Array) -> int:
        """The address of the element at index 0. Arrays that share no memory share no addresses."""

    @abc.abstractmethod
    def strided(
        self,
        anchor: Array,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int,
    ) -> Array:
        """Any view of a storage. The core has checked its bounds."""

    @abc.abstractmethod
    def view(self, array: Array, shape: tuple[int, ...]) -> Array | None:
        """A view with another shape, or ``None`` if the strides do not allow one."""

    def index(self, array: Array, key: Key) -> Array:
        """The view for a key that holds no arrays and ends in, or contains, ``...``."""
        return array[key]

    @abc.abstractmethod
    def is_writable(self, array: Array) -> bool:
        """False for read-only memory, for views that repeat an element, and for views of either."""

    @abc.abstractmethod
    def read_only(self, array: Array) -> Array:
        """A view of the same elements that refuses writes."""

    # Reading and writing

    def copy(self, array: Array) -> Array:
        """A C-contiguous copy."""
        return self.namespace.asarray(array, copy=True)

    def gather(self, array: Array, key: Key) -> Array:
        """A copy of the elements at a key that holds arrays. An index out of range is an ``IndexError``."""
        return array[key]

    def write(self, array: Array, key: Key, value: Array) -> None:
        """``array[key] = value``, all or nothing.

        ``value`` may be a Python scalar, and may overlap ``array``, whose old values are then read.
        Of several values for one element the last is kept.
        """
        array[key] = value

    @abc.abstractmethod
    def scatter_add(self, array: Array, key: Key, value: Array) -> None:
        """``array[key] += value``, where every repeat of an index counts.

        ``value`` has the shape of the selection, or is a scalar.
        """

    def update(self, name: str, array: Array, *operands: Array) -> None:
        """Replace ``array`` by the elementwise kernel ``name`` of it and the operands, all or nothing."""
        self.write(array, (...,), self.kernel(name, array.dtype)(array, *operands))

    # Kernels beyond the standard

    def expit(self, array: Array) -> Array:
        """The logistic function."""
        xp = self.namespace
        small = xp.exp(-xp.abs(array))
        return xp.divide(xp.where(array < 0, small, 1.0), 1.0 + small)

    def zero_unreached(self, gradient: Array, reached: Array) -> Array:
        """``where(reached, gradient, 0)`` for a gradient whose other elements are zero or not finite.

        It may return ``gradient`` itself.
        """
        return self.kernel("where", gradient.dtype)(reached, gradient, 0.0)

    # Housekeeping

    def format(self, array: Array, prefix: str) -> str:
        """The values as ``repr`` shows them after ``prefix``."""
        host = self.to_host(array)
        if host.dtype.kind == "V":  # bfloat16, which NumPy would print unaligned
            host = host.astype(np.float32)
        return np.array2string(host, separator=", ", prefix=prefix)

    def set_num_threads(self, count: int) -> None:  # noqa: B027
        """Follow a new thread count."""

    def empty_cache(self) -> None:  # noqa: B027
        """Give back memory that is held for reuse."""


_loaded: dict[str, Backend] = {}
_loading = threading.RLock()


@functools.cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import

    return {point.name: point for point in entry_points(group="ndtensor.backends")}


def backend_names() -> tuple[str, ...]:
    """The installed device types, ``cpu`` first."""
    return tuple(sorted(_entry_points(), key=lambda name: (name != "cpu", name)))


def get_backend(name: str) -> Backend:
    """The backend for a device type, loaded on first use."""
    if name not in _loaded:
        with _loading:
            if name not in _entry_points():
                raise RuntimeError(
                    f"no backend is installed for device type {name!r} (found: {list(backend_names())}); "
                    "backends are found by entry point, so install the package with pip"
                )
            if name not in _loaded:
                _loaded[name] = _entry_points()[name].load()()
    return _loaded[name]


def _default_num_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores


_num_threads = _default_num_threads()


def get_num_threads() -> int:
    """The number of threads that a large op may use."""
    return _num_threads


def set_num_threads(count: int, /) -> None:
    """Set the number of threads for ndtensor's own kernels and for BLAS."""
    global _num_threads
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"set_num_threads: the count must be an integer, got {count!r}")
    if count < 1:
        raise ValueError(f"set_num_threads: the count must be at least 1, got {count}")
    _num_threads = operator.index(count)
    get_backend("cpu")
    for backend in list(_loaded.values()):
        backend.set_num_threads(_num_threads)


def empty_cache() -> None:
    """Give back the memory that backends hold for reuse."""
    for backend in list(_loaded.values()):
        backend.empty_cache()
