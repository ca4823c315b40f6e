"""``cupy.ndarray``: memory that NumPy cannot see, and that only kernels on its own device may touch."""

import operator
from typing import NamedTuple

import numpy as np

from tests.cupy_stand_in import real
from tests.cupy_stand_in.machine import Device, machine

_TINY = np.finfo(np.float32).smallest_normal


def owner(host):
    while isinstance(host.base, np.ndarray):
        host = host.base
    return host


class MemoryPointer(NamedTuple):
    block: np.ndarray
    ptr: int
    device_id: int

    def __add__(self, offset):
        return self._replace(ptr=self.ptr + offset)


def on_device(host, device=None):
    """Like CuPy's, a 0-d result is an array."""
    if isinstance(host, tuple):
        return tuple(on_device(each, device) for each in host)
    array = object.__new__(ndarray)
    array._host, array._device = np.asarray(host), machine.thread.current if device is None else device
    return array


def inside(x):
    """What a kernel on the current device gets for an argument."""
    if type(x) is ndarray:
        assert x._device == machine.thread.current, f"a kernel on {machine.thread.current} got memory of {x._device}"
        return x._host
    if isinstance(x, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(x)(map(inside, x)) if type(x) in (list, tuple) else x


def _fresh(result):
    return tuple(map(_fresh, result)) if isinstance(result, tuple) else np.asarray(result, order="C")


def launch(function, *args, **options):
    machine.launches.append(function)
    return run(function, *args, **options)


def run(function, *args, **options):
    """A GPU reports no floating-point events, and its results are in C order."""
    machine.catch_up()
    with np.errstate(all="ignore"):
        result = function(*map(inside, args), **{key: inside(x) for key, x in options.items()})
    machine.largest = max(machine.largest, getattr(result, "size", 0))
    return None if result is None else on_device(_fresh(result))


def wrapped_key(host, key):
    """CuPy wraps an array's indices into range. The backend must have reduced the key to slices and such arrays."""
    assert all(type(part) is slice or part.dtype.kind in "iu" for part in key)
    return tuple(part if type(part) is slice else part % max(n, 1) for part, n in zip(key, host.shape))


def _scatter(host, key, values):
    """Of several values for one element, the first wins."""
    positions = np.arange(host.size).reshape(host.shape)[wrapped_key(host, key)]
    host.flat[positions.ravel()[::-1]] = np.broadcast_to(values, positions.shape).ravel()[::-1]


def from_parts(real_part, imaginary_part):
    out = np.array(real_part, np.promote_types(real_part.dtype, np.complex64))
    out.imag = imaginary_part
    return out


def flushed(x):
    """CuPy compiles with ``-ftz=true``: arithmetic in single precision takes a subnormal for zero, and gives none."""
    if x.dtype.char == "f":
        return np.where(abs(x) < _TINY, np.copysign(np.float32(0), x), x)
    return from_parts(flushed(x.real), flushed(x.imag)) if x.dtype.char == "F" else x


def _cast(host, dtype, order, copy):
    if host.dtype == dtype or "V" in (host.dtype.kind, np.dtype(dtype).kind):  # these only move bits
        return host.astype(dtype, order=order, copy=copy)
    return flushed(flushed(host).astype(dtype, order=order))


def _fill(host, value):
    host[...] = value + 0  # a zero is set with memset, and loses its sign


def _operator(name, swap=False):
    def method(self, *other):
        from tests.cupy_stand_in.modules import module

        return getattr(module("cupy"), name)(*((*other, self) if swap else (self, *other)))

    return method


def _attribute(name):
    return property(operator.attrgetter(f"_host.{name}"))


@real.imitates("cupy.ndarray")
class ndarray:
    __slots__ = ("_device", "_host")
    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr, strides):
        real.bind("cupy.ndarray", 4, ())
        block = memptr.block.ravel("K").view(np.uint8)  # NumPy refuses a view that leaves it
        self._host = np.ndarray(shape, dtype, block, memptr.ptr - block.ctypes.data, strides)
        self._device = memptr.device_id
        assert memptr.ptr % self._host.dtype.alignment == 0

    dtype, flags, ndim, shape, size, strides = map(_attribute, ["dtype", "flags", "ndim", "shape", "size", "strides"])
    data = property(lambda self: MemoryPointer(owner(self._host), self._host.ctypes.data, self._device))
    device = property(lambda self: Device(self._device))
    real = property(lambda self: on_device(self._host.real, self._device))
    imag = property(lambda self: on_device(self._host.imag, self._device))

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ["add", "subtract", "multiply", "divide"])
    __eq__, __ne__, __lt__, __gt__, __ge__ = map(_operator, ["equal", "not_equal", "less", "greater", "greater_equal"])
    __and__, __or__, __invert__, __abs__ = map(_operator, ["bitwise_and", "bitwise_or", "invert", "abs"])
    __rmul__ = _operator("multiply", swap=True)
    __neg__, __rpow__ = _operator("negative"), _operator("power", swap=True)

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if ndarray not in map(type, key):
            return on_device(self._host[*key, ...], self._device)
        return launch(lambda host, key: host[wrapped_key(host, key)], self, key)

    def __setitem__(self, key, values):
        assert not np.may_share_memory(self._host, values._host), "a scatter races with its own input"
        launch(_scatter, self, key, values)

    @property
    def __cuda_array_interface__(self):
        interface = self._host.__array_interface__
        return {key: interface[key] for key in ("shape", "typestr", "strides", "data")} | {"version": 3, "stream": 1}

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The capsule is a real one, with flags, but only the machine knows which array it stands for."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("copy=True only supported for copy to CPU.")
        assert self._device == machine.thread.current, "the wrong device's stream would be waited for"
        capsule = np.empty(0).__dlpack__(max_version=max_version)
        machine.exported[capsule] = self
        return capsule

    def astype(self, dtype, order="K", copy=True):
        if not copy and inside(self).astype(dtype, order=order, copy=False) is self._host:
            return self
        return launch(_cast, self, dtype, order, True)

    def copy(self):
        """On the current device, wherever the source is."""
        if self._device != machine.thread.current and not self._host.flags.forc:
            raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
        machine.catch_up()
        machine.launches.append(np.copy)
        return on_device(self._host.copy())

    def get(self):
        machine.catch_up()
        machine.downloads.append(self.size)
        machine.waits.append("get")
        return self._host.copy()

    def set(self, arr):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype) and self._host.flags.c_contiguous
        machine.uploads.append(arr.size)
        machine.pending.append((self._host, arr))

    def item(self):
        return self.get().item()

    def fill(self, value):
        launch(_fill, self, value)

    def reshape(self, shape):
        return on_device(inside(self).reshape(shape))

    def swapaxes(self, axis1, axis2):
        return on_device(self._host.swapaxes(axis1, axis2), self._device)

    def view(self, dtype):
        return on_device(inside(self).view(dtype))

    def ravel(self):
        return on_device(inside(self).ravel())

    def all(self):
        return launch(np.all, self)

    def any(self):
        return launch(np.any, self)

    def min(self):
        return launch(np.min, self)
