"""The compiled machine, and waking the pool's workers for it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from ndtensor.backend._locks import after_fork
from ndtensor_numpy import _threads
from ndtensor_numpy._native import llvm, machine

_WORD = ctypes.c_int64
_DATA_OFFSET = object.__basicsize__
"""NumPy's ABI puts the pointer to the data first in an array."""


class Runtime:
    def __init__(self) -> None:
        target = llvm.host()
        sources = machine.runner(target, _DATA_OFFSET), machine.server(target), machine.flag_probe(target)
        run, serve, probe = map(llvm.compiled(sources, target).__getitem__, sources)
        self._board = (_WORD * machine.BOARD_WORDS)()
        for lasting in (run.engine, self._board):  # a worker may still be spinning when the interpreter exits
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(lasting))
        self.board = ctypes.addressof(self._board)
        self.run = ctypes.CFUNCTYPE(*[_WORD] * 6)(run.address)
        self.run_briefly = ctypes.PYFUNCTYPE(*[_WORD] * 6)(run.address)  # it keeps the GIL
        self._serve = ctypes.CFUNCTYPE(*[_WORD] * 3)(serve.address)
        flags: Callable[[float, float], int] = ctypes.CFUNCTYPE(_WORD, ctypes.c_double, ctypes.c_double)(probe.address)
        quotients = {"divide": (1.0, 0.0), "invalid": (0.0, 0.0), "over": (1e300, 1e-300), "under": (1e-300, 1e300)}
        self.flags = {event: flags(*pair) & ~flags(1.0, 3.0) for event, pair in quotients.items()}
        self._awake: set[object] = set()
        self._threads = 0
        _threads.before_job.append(self._dismiss)
        after_fork(self._reset)

    def _reset(self) -> None:
        ctypes.memset(self._board, 0, ctypes.sizeof(self._board))
        self._awake = set()

    def _dismiss(self) -> None:
        if self._awake:
            self._board[machine.EPOCH] += 1
            self._awake = set()

    def _wait_for_parts(self, awake: set[object], ticket: object, epoch: int) -> None:
        try:
            self._serve(self.board, epoch)
        finally:
            awake.discard(ticket)

    def wake(self, threads: int) -> None:
        """Have ``threads - 1`` workers look for parts."""
        if threads != self._threads:
            self._dismiss()
            self._threads = threads
        for _ in range(threads - 1 - len(awake := self._awake)):
            awake.add(ticket := object())
            _threads.post(
                functools.partial(self._wait_for_parts, awake, ticket, self._board[machine.EPOCH]), threads - 1
            )


@functools.cache
def runtime() -> Runtime:
    return Runtime()
