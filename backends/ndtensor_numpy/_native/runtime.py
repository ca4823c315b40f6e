"""The compiled machine, and waking the pool's workers for it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from ndtensor.backend._locks import after_fork
from ndtensor_numpy import _threads
from ndtensor_numpy._native import llvm, machine

_WORD = ctypes.c_int64
_DATA_OFFSET = object.__basicsize__
"""NumPy's ABI puts the pointer to the data first in an array."""


_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    """``PyMethodDef``, which is part of Python's stable ABI."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Runtime:
    def __init__(self) -> None:
        target = llvm.host()
        sources = machine.runner(target, _DATA_OFFSET), machine.server(target), machine.flag_probe(target)
        run, serve, probe = map(llvm.compiled(sources, target).__getitem__, sources)
        self._board = (_WORD * machine.BOARD_WORDS)()
        self._method = _MethodDefinition(b"run", run.address, _METH_FASTCALL, None)
        for lasting in (run.engine, self._board, self._method):  # a worker may still be spinning at exit
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(lasting))
        self.board = ctypes.addressof(self._board)
        self._serve = ctypes.CFUNCTYPE(*[_WORD] * 3)(serve.address)
        flags: Callable[[float, float], int] = ctypes.CFUNCTYPE(_WORD, ctypes.c_double, ctypes.c_double)(probe.address)
        quotients = {"divide": (1.0, 0.0), "invalid": (0.0, 0.0), "over": (1e300, 1e-300), "under": (1e-300, 1e300)}
        self.flags = {event: flags(*pair) & ~flags(1.0, 3.0) for event, pair in quotients.items()}
        self._awake = self._threads = 0
        _threads.before_job.append(self._dismiss)
        after_fork(self._reset)

    def bound(self, frame: Any) -> Callable[..., int]:
        """The machine, on the frame in a NumPy array."""
        make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        function: Callable[..., int] = make(("PyCFunction_NewEx", ctypes.pythonapi))(
            ctypes.addressof(self._method), frame, None
        )
        return function

    def _reset(self) -> None:
        ctypes.memset(self._board, 0, ctypes.sizeof(self._board))
        self._awake = 0

    def _dismiss(self) -> None:
        if self._awake:
            self._awake = 0
            self._board[machine.EPOCH] += 1

    def wake(self, threads: int) -> None:
        """Have ``threads - 1`` workers look for parts. A miscount, from a race, costs only speed."""
        board = self._board
        if threads != self._threads:
            self._dismiss()
            self._threads = threads
        if (retired := board[machine.RETIRED]) != (noticed := board[machine.NOTICED]):
            board[machine.NOTICED], self._awake = retired, max(self._awake - abs(retired - noticed), 0)
        while self._awake < threads - 1:
            _threads.post(functools.partial(self._serve, self.board, board[machine.EPOCH]), threads - 1)
            self._awake += 1


@functools.cache
def runtime() -> Runtime:
    return Runtime()
