"""What ndtensor asks of an array library. ``Backend`` has a base class for each thing that a plugin may add."""

from __future__ import annotations

import abc
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ndtensor.backend import _draws
from ndtensor.backend._draws import Seed
from ndtensor.backend._formulas import Formula
from ndtensor.backend._host_call import HostCall

if TYPE_CHECKING:
    from ndtensor.backend._ir.executable import Executable
    from ndtensor.backend._ir.nodes import Program
    from ndtensor.backend._tiling import Tiling

Array: TypeAlias = Any
"""What a backend keeps in a tensor: a mutable array with ``shape``, ``ndim``, ``size`` and a NumPy ``dtype``."""

Kernel: TypeAlias = Callable[..., Any]

Key: TypeAlias = tuple[Any, ...]
"""An index with NumPy's meaning: integers, slices, ``None``, ``...``, and integer or boolean arrays."""


class Event(Protocol):
    """The end of a transfer that is under way."""

    @property
    def done(self) -> bool:
        """Whether it has been reached."""

    def synchronize(self) -> None:
        """Wait for it."""


class TransferMembers(abc.ABC):
    """Copying values between the host and the devices."""

    @abc.abstractmethod
    def from_host(self, host: np.ndarray[Any, Any], index: int | None) -> Array:
        """The values of ``host`` on a device. The caller gives ``host`` away, so it need not be copied."""

    @abc.abstractmethod
    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """The values as a NumPy array. Only the ``cpu`` backend may return shared memory."""

    def upload(self, host: np.ndarray[Any, Any], index: int | None) -> tuple[Array, Event | None] | None:
        """``from_host`` for memory that the caller keeps, or ``None`` to be given a copy instead.

        With an event, ``host`` is still being read, and the core neither writes to it nor frees it until then.
        """
        return None

    def move(self, array: Array, index: int | None) -> Array:
        """A copy on another of this backend's devices."""
        return self.from_host(self.to_host(array), index)

    def empty_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """Host memory that the devices can read directly."""
        raise NotImplementedError(f"{type(self).__name__} has no pinned memory")

    def is_pinned(self, host: np.ndarray[Any, Any]) -> bool:
        """Whether ``host`` lies in such memory."""
        return False


class StorageMembers(abc.ABC):
    """Storages, and the views of them."""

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


class KernelMembers(TransferMembers):
    """Finding a kernel by name, and the kernels that no namespace has."""

    @property
    def namespace(self) -> Any:
        """The Array API namespace that supplies every kernel which the backend does not define."""
        raise NotImplementedError(f"{type(self).__name__} has no namespace, and does not define this kernel")

    def kernel(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        """The function that computes ``name`` for operands of ``dtype``. The core caches the answer.

        A name is one from the kernel reference, such as ``"add"`` or ``"linalg.svd"``. A method
        wins over the namespace, so defining ``sum`` or ``linalg_svd`` overrides that kernel. Elementwise
        kernels may get a Python scalar in place of one operand.
        """
        own: Kernel | None = getattr(self, name.replace(".", "_"), None)
        return own or operator.attrgetter(name)(self.namespace)

    def create(self, name: str, index: int | None, /, *args: Any, **options: Any) -> Array:
        """Run one of the standard's creation functions on a device."""
        return self.from_host(operator.attrgetter(name)(np)(*args, **options), index)

    def draw(self, name: str, index: int | None, key: Seed, size: int, dtype: np.dtype[Any], *parameters: Any) -> Array:
        """``size`` random numbers in a 1-D array. The same ``key`` must give the same ones.

        ``name`` is a method of NumPy's ``Generator``, or ``"sample"`` for distinct integers below its parameter.
        A parameter is a Python scalar, or an array with one element for each draw.
        """
        on_host = [x if isinstance(x, int | float) else self.to_host(x) for x in parameters]
        return self.from_host(_draws.draw_on_host(name, key, 0, size, dtype, *on_host), index)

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

    def host_call(self, index: int | None, /, *operands: Array, call: HostCall) -> Any:
        """The result of a NumPy function on a device, or a tuple of several. The default goes through the host."""
        results = tuple([self.from_host(result, index) for result in call(*map(self.to_host, operands))])
        return results if len(results) > 1 else results[0]

    def expit(self, array: Array) -> Array:
        """The logistic function."""
        abs, add, divide, exp, less, negative, where = (
            self.kernel(name, array.dtype) for name in ("abs", "add", "divide", "exp", "less", "negative", "where")
        )
        small = exp(negative(abs(array)))
        return divide(where(less(array, 0.0), small, 1.0), add(small, 1.0))

    def zero_unreached(self, gradient: Array, reached: Array) -> Array:
        """``where(reached, gradient, 0)`` for a gradient whose other elements are zero or not finite.

        It may return ``gradient`` itself.
        """
        return self.kernel("where", gradient.dtype)(reached, gradient, 0.0)

    def matmul_reached(self, gradient: Array, other: Array, reached: Array) -> Array:
        """``gradient @ other``, where an element that is not ``reached`` cancels even a non-finite factor.

        The default reads no values, and takes three products. One is enough if ``other`` is known to be finite.
        """
        flag, single, dtype = np.dtype(bool), np.dtype(np.float32), gradient.dtype
        product, finite = self.kernel("matmul", dtype), self.kernel("isfinite", dtype)(other)
        count, where = self.kernel("astype", flag), self.kernel("where", dtype)
        flawed = count(self.kernel("logical_not", flag)(finite), dtype=single)
        tainted = self.kernel("greater", single)(self.kernel("matmul", single)(count(reached, dtype=single), flawed), 0)
        return where(tainted, product(gradient, other), product(gradient, where(finite, other, 0.0)))


class DeviceMembers:
    """Several devices, and devices that work while the host goes on."""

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
        known = "it has no indices" if available == (None,) else f"its indices are {available}"
        raise RuntimeError(f"device: this type of device has no index {index}; {known}")

    def _known_bounds(self, array: Array) -> tuple[int, int] | None:
        """Bounds on the elements of an integer array, if they are known without waiting."""
        return None

    def _on_export(self, array: Array) -> None:
        """The user has the address of this memory, and so may write to it unseen."""

    def make_current(self, index: int | None) -> None:
        """Make this the device that ``resolve_index(None)`` gives."""
        raise NotImplementedError(f"{type(self).__name__} has no current device")

    def synchronize(self, index: int | None) -> None:
        """Wait for the kernels that have been started on a device."""

    def memory_allocated(self, index: int | None) -> int:
        """The bytes that live arrays take up on a device."""
        raise NotImplementedError(f"{type(self).__name__} does not count its memory")


class SharingMembers(abc.ABC):
    """Sharing memory with the backend's array library, and with other libraries."""

    @abc.abstractmethod
    def owns(self, obj: object) -> bool:
        """Whether ``obj`` is an array of this backend's library."""

    def wrap(self, obj: Any) -> tuple[Array, int | None]:
        """An array that shares the memory of the library's ``obj``, and its device index."""
        return obj, None

    def unwrap(self, array: Array) -> Any:
        """The library's own array for ``array``."""
        return array

    def dlpack(self, array: Array, **options: Any) -> Any:
        """What ``__dlpack__`` returns."""
        return self.unwrap(array).__dlpack__(**options)

    def dlpack_device(self, array: Array) -> tuple[int, int]:
        """What ``__dlpack_device__`` returns."""
        kind, index = self.unwrap(array).__dlpack_device__()
        return kind, index

    def from_dlpack(self, obj: Any) -> Any:
        """The library's array on the memory of ``obj``, or ``None`` if that is not on one of these devices."""
        return obj if self.owns(obj) else None

    def cuda_array_interface(self, array: Array) -> dict[str, Any]:
        """What ``__cuda_array_interface__`` is."""
        raise AttributeError("__cuda_array_interface__: this tensor is not on a GPU; call cuda() first")


class LazyMembers(KernelMembers):
    """Arrays that are computed later, or in chunks."""

    lazy = False
    """Whether kernels only describe work, which ``to_host`` then does.

    CPU tensors of any shape combine with a lazy backend's. With other backends only 0-d ones do.
    """

    def to_host_all(self, arrays: Sequence[Array]) -> list[np.ndarray[Any, Any]]:
        """``to_host`` of each. A lazy backend shares the work."""
        return [self.to_host(array) for array in arrays]

    def borrow(self, read: Callable[[], np.ndarray[Any, Any]], index: int | None) -> Array:
        """``from_host`` for a lazy backend. ``read()`` gives the same values whenever it is called, on loan."""
        return self.from_host(read().copy(), index)

    def from_reader(
        self,
        read: Callable[[tuple[slice, ...]], np.ndarray[Any, Any]],
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        grain: tuple[int, ...] | None,
        index: int | None,
    ) -> Array:
        """An array in a file. ``read`` pickles, and gives the values in a box as a new array.

        It is cheapest for boxes that are made of whole blocks of the shape ``grain``, if there is one.
        """
        return self.from_host(read(tuple(slice(0, length) for length in shape)), index)

    def chunks(self, array: Array) -> tuple[tuple[int, ...], ...] | None:
        """The lengths of the chunks along each axis, or ``None`` if the backend has no chunks."""
        return None

    def rechunk(self, array: Array, chunks: Any) -> Array:
        """A copy with other chunks."""
        raise ValueError('only a chunked device takes chunks; use to("dask", chunks=...)')

    def persist(self, array: Array) -> Array:
        """A copy whose values have been computed, and are kept."""
        return self.copy(array)

    def _collection(self, array: Array) -> Any:
        """A Dask collection of the values, with the same keys for as long as they stay the same, or ``None``."""
        return None

    def _map_tiles(
        self,
        function: Callable[..., Sequence[np.ndarray[Any, Any]]],
        counts: tuple[int, ...],
        operands: Sequence[tuple[Array, Tiling]],
        results: Sequence[tuple[np.dtype[Any], Tiling]],
    ) -> Sequence[Array]:
        """``function(index, *parts)`` for each index below ``counts``. Where its results overlap, they are added."""
        raise NotImplementedError(f"map_blocks: {type(self).__name__} cannot call a function on its chunks")


class FusionMembers(KernelMembers):
    """Fewer passes over large arrays, and less overhead on small ones."""

    fusing_size: int | None = None
    """The fewest elements for which ``fuse`` hands ops to ``fused``. With ``None`` it runs each op as usual."""

    def fused(self, formula: Formula, *inputs: Any) -> Sequence[Array]:
        """The outputs of a formula, each in memory of its own. An input is an array or a Python scalar."""
        values = list(inputs)
        for step in formula.steps:
            options = {"dtype": step.result} if step.name == "astype" else {}
            with np.errstate(**step.errors):
                values.append(self.kernel(step.name, step.dtype)(*[values[at] for at in step.operands], **options))
        results: list[Array] = []
        for value, dtype, reduction, axis, keepdims, into in formula.outputs:
            x = values[value]
            if reduction is not None:
                x = self.kernel(reduction, dtype)(x, axis=axis, keepdims=keepdims)
            if into is not None:
                self.write(inputs[into], (...,), x)
                x = inputs[into]
            results.append(self.copy(x) if any(x is other for other in results) else x)
        return results

    def _smallest_fused_update(self) -> float:
        return self.fusing_size or math.inf

    def _fused_each(self, formula: Formula, groups: Sequence[Sequence[Array]], scalars: Sequence[float]) -> None:
        """``fused`` on each group of arrays and the scalars, for a formula whose outputs all go ``into`` them."""
        for arrays in groups:
            self.fused(formula, *arrays, *scalars)

    def _compile(self, program: Program) -> Executable | None:
        """Generated code for a program on one of these devices, or ``None`` to have it interpreted."""
        return None

    def _compiles(self) -> bool:
        """Whether ``_compile`` gives generated code, whose ``run`` also takes a set for floating-point events."""
        return False

    _launch_cost = 0
    """In elements. Where starting a kernel costs as much as this, smaller layers are worth compiling."""

    def _describe_compiler(self) -> dict[str, str]:
        return {"generator": "none"}

    def direct_size(self, dtype: np.dtype[Any]) -> int:
        """Below this many elements, the arrays' own ``+ - * /`` and ``+=`` may stand in for the kernels.

        A 0-d result goes through ``wrap``. It spares small tensors some overhead. Unless it is 0, optimizers
        too run on bare arrays, up to ``fusing_size``, through ``in_parts``.
        """
        return 0

    def in_parts(self, function: Callable[..., object], arrays: Sequence[Array]) -> None:
        """Call a function that changes arrays of one shape element by element, on them whole or on matching parts.

        It is used only for dtypes that have a ``direct_size``.
        """
        function(*arrays)


class HousekeepingMembers(TransferMembers):
    """Display, threads and caches."""

    def format(self, array: Array, prefix: str) -> str:
        """The values as ``repr`` shows them after ``prefix``."""
        host = self.to_host(array)
        if host.dtype.kind == "V":  # bfloat16, which NumPy would print unaligned
            host = host.astype(np.float32)
        return np.array2string(host, separator=", ", prefix=prefix)

    def html(self, array: Array) -> str | None:
        """What a notebook shows below the ``repr``, if anything."""
        return None

    def set_num_threads(self, count: int) -> None:
        """Follow a new thread count."""

    def empty_cache(self) -> None:
        """Give back memory that is held for reuse."""


class Backend(LazyMembers, FusionMembers, StorageMembers, SharingMembers, DeviceMembers, HousekeepingMembers):
    """What ndtensor asks of an array library.

    The core checks arguments, promotes dtypes and moves operands to one device before it calls a kernel.
    A kernel returns new, writable memory, 0-d results included, and computes half types in float32.
    The exceptions are the view kernels, whose result aliases their input: ``index``, ``view``,
    ``permute_dims``, ``broadcast_to``, ``real``, ``imag``, ``strided`` and ``read_only``.

    A storage is named by its *anchor*, the first array that used it. It spans the anchor's lowest to its
    highest element. Strides and offsets are in bytes here.

    Creating a backend must be cheap and must not import its array library. Defining a subclass warns of
    a public attribute that looks like a misspelt member or kernel.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("ndtensor.backend."):  # our own base classes, which must not load the table
            return
        from ndtensor.backend._misspellings import complaints

        for complaint in complaints(cls):
            warnings.warn(complaint, stacklevel=3)  # past ABCMeta, to the class statement
