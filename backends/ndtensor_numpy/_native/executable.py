"""A program as native code."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor.backend import Array, get_num_threads
from ndtensor.backend._ir.lowering import lowered
from ndtensor.backend._ir.nodes import Failed, Node, Program
from ndtensor_numpy import _buffers
from ndtensor_numpy._native import elementwise, llvm, machine
from ndtensor_numpy._native.assembler import ALIGNMENT, Assembler, nbytes
from ndtensor_numpy._native.kernel import Address
from ndtensor_numpy._native.llvm import Source, Target
from ndtensor_numpy._native.runtime import runtime

_BRIEF = 20_000
"""In cycles. Handing over the GIL would cost a shorter program more than other threads could gain."""

_LARGEST_KEPT = 1 << 22
"""A larger workspace goes back to the backend's cache after each call."""

_BYTE = np.dtype(np.uint8)


class _Frame(NamedTuple):
    registers: Any
    address: int
    workspace: Array


def assembled(program: Program, target: Target) -> Assembler:
    count = len(program.inputs)
    addresses = [Address(machine.ARRAYS + at, 0) for at in range(count + len(program.outputs))]
    assembler = Assembler(target, len(addresses))
    with np.errstate(all="ignore"):
        assembler.program(
            lowered(program, functools.partial(elementwise.supports, target)), addresses[:count], addresses[count:]
        )
        assembler.instruction(machine.STOP)
    return assembler


class Native:
    def __init__(self, program: Program) -> None:
        target, self._runtime = llvm.host(), runtime()
        plan = assembled(program, target)
        self._code = llvm.compiled([word for word in plan.words if isinstance(word, Source)], target)
        words = [self._code[word].address if isinstance(word, Source) else word for word in plan.words]
        self._words, self._end = (ctypes.c_int64 * len(words))(*words), len(words)
        self._start, self._constants = ctypes.addressof(self._words), plan.constants
        self._checks, self._calls, self._shares_work = plan.checks, plan.calls, plan.shares_work
        self._registers, self._workspace_size = plan.registers, plan.workspace.size + 2 * ALIGNMENT
        self._run = self._runtime.run if plan.cycles > _BRIEF else self._runtime.run_briefly
        self._outputs = [
            (np.empty if nbytes(x) < _buffers.SMALLEST else _buffers.empty, x.shape, x.dtype) for x in program.outputs
        ]
        self._arrays = len(program.inputs) + len(program.outputs)
        self._pack = struct.Struct(f"{self._arrays}Q").pack_into
        self._idle: list[_Frame] = []
        self.kernels: Sequence[str] = plan.descriptions
        self.library_calls: Sequence[Node] = [call.node for call in plan.calls.values()]

    def _new_frame(self) -> _Frame:
        registers, workspace = (ctypes.c_int64 * self._registers)(), _buffers.empty((self._workspace_size,), _BYTE)
        start = ALIGNMENT - workspace.ctypes.data % ALIGNMENT
        workspace[start - 1] = 0
        registers[machine.WORKSPACE] = workspace.ctypes.data + start
        return _Frame(registers, ctypes.addressof(registers), workspace)

    def __call__(self, arrays: Sequence[Array], events: set[str] | None = None) -> list[Array]:
        """``events`` gets the names of the floating-point events, and perhaps of some that eager code would not have."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        registers, address, _ = frame
        outputs = [empty(shape, dtype) for empty, shape, dtype in self._outputs]
        self._pack(registers, 8 * machine.ARRAYS, *map(id, arrays), *map(id, outputs))
        if self._shares_work:
            registers[machine.THREADS] = threads = get_num_threads()
            self._runtime.wake(threads)
        if events is not None:
            registers[machine.EVENTS] = machine.WATCH
        at = self._run(address, self._start, 0, self._arrays, self._runtime.board)
        if at != self._end or registers[machine.STATUS]:
            self._finish(frame, at)
        if events is not None:
            events.update([event for event, flag in self._runtime.flags.items() if registers[machine.EVENTS] & flag])
        if self._workspace_size <= _LARGEST_KEPT:
            self._idle.append(frame)
        return outputs

    @np.errstate(all="ignore")
    def _finish(self, frame: _Frame, at: int) -> None:
        registers = frame.registers
        while (status := registers[machine.STATUS]) or at != self._end:
            if status > 0:
                raise Failed(self._checks[status - 1])
            if not status:
                self._calls[at](registers)
            if self._shares_work:
                self._runtime.wake(registers[machine.THREADS])
            at = self._run(frame.address, self._start, at, 0, self._runtime.board)
