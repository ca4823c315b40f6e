import ctypes
import functools
import itertools
import math
import mmap
import os

import numpy as np
import pytest


@pytest.fixture
def native(monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setenv("NDTENSOR_NATIVE", "1")


@pytest.fixture(params=["native", "interpreted"])
def engine(request, monkeypatch):
    if request.param == "native":
        request.getfixturevalue("native")
    else:
        monkeypatch.setenv("NDTENSOR_NATIVE", "0")
    return request.param


@pytest.fixture
def guard_pages(native, monkeypatch):
    """Puts every input, output and temporary of native code against a page that cannot be touched, on either side."""
    if os.name != "posix":
        pytest.skip("needs mprotect")
    from ndtensor._transforms.record import layers
    from ndtensor.backend._ir.nests import Address
    from ndtensor_numpy._native import assembler, executable, machine

    protect, sides, kept = ctypes.CDLL(None).mprotect, itertools.cycle((0, 1, 1)), []

    def fenced(shape, dtype):
        size, page = math.prod(shape) * dtype.itemsize, mmap.PAGESIZE
        room = -(-size // page) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for start in (0, page + room):
            assert protect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
        start = page + next(sides) * (room - size)
        memory[start : start + size] = 0xFF  # NaN, so that reading it unwritten shows
        return memory[start : start + size].view(dtype).reshape(shape)

    def allocate(self, size, is_scratch=False):
        kept.append(fenced((size,), np.dtype(np.uint8)))
        return Address(machine.ZERO, kept[-1].ctypes.data)

    def call(self, arrays, events=None, plain=executable.Native.run):
        copies = [fenced(x.shape, x.dtype) for x in arrays]
        for copy, x in zip(copies, arrays):
            copy[...] = x
        self._outputs = [functools.partial(fenced, *each.args) for each in self._outputs]
        outputs = plain(self, copies, events)
        for copy, x in zip(copies, arrays):
            if copy.tobytes() != x.tobytes():
                x[...] = copy
        return outputs

    monkeypatch.setattr(layers, "_library", layers._Library())  # its loops must not outlive the fenced memory
    monkeypatch.setattr(assembler.Workspace, "allocate", allocate)
    monkeypatch.setattr(assembler.Workspace, "release", lambda *_: None)
    monkeypatch.setattr(executable.Native, "run", call)
