"""The installed CuPy with no driver under it. Import this before CuPy, in a process of its own.

CuPy's own code checks the arguments, picks the loops and lays out the results. Memory is the host's,
and no kernel is compiled or launched, so every value reads as zero. CuPy's compiled modules call CUDA through the
tables of C functions that ``runtime`` and ``driver`` export, and it is those entries that are replaced.
"""

import ctypes

from cupy_backends.cuda.api import driver, runtime

sources = []
"""The CUDA C++ of each kernel that CuPy has asked for."""

first_words = []
"""Of the first parameter of each launch."""

_kept = []
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))  # CuPy calls back while the interpreter shuts down
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_RESULTS = {"PyObject": ctypes.py_object, "int": ctypes.c_int, "intptr_t": ctypes.c_ssize_t}


def _replace(module, names, function, arguments=()):
    for name in names.split():
        signature = repr(module.__pyx_capi__[name]).split('"')[1].encode()
        callback = ctypes.PYFUNCTYPE(_RESULTS[signature.decode().split()[0]], *arguments)(function)
        _kept.append((signature, callback))
        module.__pyx_capi__[name] = _capsule(ctypes.cast(callback, ctypes.c_void_p), signature, None)
        setattr(module, name, function)


def _allocate(size):
    _kept.append(ctypes.create_string_buffer(size + 512))
    return -(-ctypes.addressof(_kept[-1]) // 512) * 512


def _launch(*arguments):
    first = ctypes.c_void_p.from_address(arguments[-2]).value
    first_words.append(ctypes.c_uint64.from_address(first).value)


def _copy_zeros(target, source, size):
    ctypes.memset(target, 0, size)


_replace(runtime, "_ensure_context setDevice free freeHost memset memsetAsync", lambda *_: None)
_replace(runtime, "eventDestroy eventRecord eventSynchronize streamSynchronize streamWaitEvent", lambda *_: None)
_replace(runtime, "getDevice eventQuery streamIsCapturing pointerGetMemoryType", lambda *_: 0)
_replace(runtime, "getDeviceCount eventCreateWithFlags", lambda *_: 1)
_replace(runtime, "runtimeGetVersion driverGetVersion", lambda *_: 12090)
_replace(runtime, "deviceGetAttribute", lambda *_: 8)
_replace(runtime, "memcpy memcpyAsync", _copy_zeros, [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t])
_replace(runtime, "malloc hostAlloc", _allocate, [ctypes.c_size_t])
_replace(driver, "launchKernel", _launch, [ctypes.c_void_p, *[ctypes.c_uint] * 7, *[ctypes.c_void_p] * 3])
_replace(driver, "moduleUnload funcSetAttribute", lambda *_: None)
_replace(driver, "moduleLoadData moduleGetFunction ctxGetCurrent", lambda *_: 1)
_replace(driver, "funcGetAttribute", lambda *_: 1024)

import cupy  # noqa: E402


def _compile(source, *_, **options):
    sources.append(source)
    module = cupy.cuda.function.Module()
    module.load(b"")
    return module


cupy.cuda.compiler._compile_module_with_cache = _compile
cupy.cuda.thrust.sort = cupy.cuda.thrust.argsort = lambda *_, **options: None
cupy._core.set_routine_accelerators([])
cupy._core.set_reduction_accelerators([])
