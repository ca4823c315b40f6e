"""``cupy``, ``cupyx`` and their submodules. They have only the names that the installed ones have."""

import contextlib
import functools
import gc
import inspect
import operator
from types import SimpleNamespace

import numpy as np
import scipy.sparse
import scipy.special

from tests.cupy_stand_in import cublas, kernels, real
from tests.cupy_stand_in.arrays import launch, ndarray, on_device, owner, run
from tests.cupy_stand_in.machine import Device, Stream, machine
from tests.cupy_stand_in.raw_kernels import RawKernel


def _live_arrays():
    return [x for x in gc.get_objects() if type(x) is ndarray and hasattr(x, "_host")]


@real.imitates("cupy.cuda.MemoryPool")
class _Pool:
    def used_bytes(self):
        blocks = [owner(x._host) for x in _live_arrays() if x._device == machine.thread.current]
        return sum({id(block): block.nbytes for block in blocks}.values())

    def free_all_blocks(self):
        machine.emptied.append(machine.thread.current)


@real.imitates("cupy.cuda.PinnedMemoryPool")
class _PinnedPool:
    def free_all_blocks(self):
        machine.emptied.append("pinned")


def _empty_pinned(shape, dtype):
    host = np.empty(shape, dtype)
    machine.pinned[host.ctypes.data] = host
    return host


def _holder(pointer):
    return next(x for x in _live_arrays() if x._host.ctypes.data == pointer)


def _asarray(obj):
    """What is on another device is copied to the current one."""
    held = _holder(obj.__cuda_array_interface__["data"][0])
    return on_device(held._host) if held._device == machine.thread.current else held.copy()


def _array(host):
    assert host.ndim and not machine.is_pinned(host.ctypes.data), "this would use fill, or read the memory later"
    machine.uploads.append(host.size)
    return on_device(host.copy())


def _from_dlpack(array):
    kind, index = array.__dlpack_device__()
    if kind != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    with Device(index):
        return on_device(machine.exported.pop(array.__dlpack__(stream=1, max_version=(1, 0), copy=None))._host)


@contextlib.contextmanager
def _errstate(linalg):
    before, machine.linalg = machine.linalg, linalg
    try:
        yield
    finally:
        machine.linalg = before


class _Compressed:
    """CuPy would sort and merge the entries in place, unless it is told that they are in order."""

    has_canonical_format = False

    def __init__(self, kind, arg1, shape):
        self._kind, self._parts, self._shape = kind, arg1, shape

    def __matmul__(self, x):
        def product(*arrays):
            matrix = self._kind(arrays[:3], shape=self._shape)
            assert self.has_canonical_format and matrix.has_canonical_format and matrix.dtype.char in "fdFD"
            return np.asfortranarray(matrix @ arrays[3])

        return launch(product, *self._parts, x)


_CLASSES = {"cupy.ndarray": ndarray, "cupy.ufunc": kernels.ufunc}
_ON_THE_HOST = {
    "cupy.RawKernel": RawKernel,
    "cupy.array": _array,
    "cupy.asarray": _asarray,
    "cupy.broadcast_to": lambda array, shape: on_device(np.broadcast_to(array._host, shape), array._device),
    "cupy.cuda.Device": Device,
    "cupy.cuda.get_cublas_handle": lambda: machine.thread.current,
    "cupy.cuda.get_current_stream": Stream,
    "cupy.cuda.pinned_memory.is_memory_pinned": machine.is_pinned,
    "cupy.cuda.runtime.getDevice": lambda: machine.thread.current,
    "cupy.cuda.runtime.getDeviceCount": lambda: machine.count,
    "cupy.cuda.runtime.pointerGetAttributes": lambda ptr: SimpleNamespace(device=_holder(ptr)._device),
    "cupy.from_dlpack": _from_dlpack,
    "cupy.get_default_memory_pool": _Pool,
    "cupy.get_default_pinned_memory_pool": _PinnedPool,
    "cupy.may_share_memory": lambda a, b: np.may_share_memory(a._host, b._host),
    "cupy.random.RandomState": kernels.RandomState,
    "cupyx.empty_pinned": _empty_pinned,
    "cupyx.errstate": _errstate,
    "cupyx.scipy.sparse.csc_matrix": functools.partial(_Compressed, scipy.sparse.csc_array),
    "cupyx.scipy.sparse.csr_matrix": functools.partial(_Compressed, scipy.sparse.csr_array),
}


def _on_numpy(path):
    name = path.removeprefix("cupy.")
    if path.startswith("cupyx.scipy.special."):
        function = getattr(scipy.special, path.rpartition(".")[2])
        return getattr(function, "__wrapped__", function)
    return kernels.ROUTINES.get(name) or operator.attrgetter(name)(np)


def _routine(path):
    """Some have to read a size or a status, and ``empty`` launches nothing."""
    function = _on_numpy(path)

    def call(*args, **options):
        if path in ("cupy.nonzero", "cupy.unique") or (path.startswith("cupy.linalg") and machine.linalg == "raise"):
            machine.waits.append(path)
        return (run if path == "cupy.empty" else launch)(function, *args, **options)

    return call


class _Module:
    def __init__(self, path):
        self._path = path

    def __getattr__(self, name):
        path = f"{self._path}.{name}"
        if path == "cupy.cuda.cublas":
            return cublas
        original = real.find(path)
        if inspect.ismodule(original):
            found = module(path)
        elif path in _CLASSES:
            found = _CLASSES[path]
        elif isinstance(original, real.find("cupy.ufunc")):
            found = kernels.ufunc(path, _on_numpy(path))
        else:
            found = real.checked(path, _ON_THE_HOST.get(path) or _routine(path))
        setattr(self, name, found)
        return found


module = functools.cache(_Module)
