"""A program as native code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor.backend import Array, get_num_threads
from ndtensor.backend._ir.lowering import lowered
from ndtensor.backend._ir.nests import Address
from ndtensor.backend._ir.nodes import Failed, Node, Program
from ndtensor_numpy import _buffers
from ndtensor_numpy._native import elementwise, llvm, machine
from ndtensor_numpy._native.assembler import ALIGNMENT, Assembler, nbytes
from ndtensor_numpy._native.llvm import Source, Target
from ndtensor_numpy._native.runtime import runtime

_BRIEF = 20_000
"""In cycles. Handing over the GIL would cost a shorter program more than other threads could gain."""

_LARGEST_KEPT = 1 << 22
"""A larger workspace goes back to the backend's cache after each call."""

_BYTE = np.dtype(np.uint8)


class _Frame(NamedTuple):
    run: Callable[..., int]
    registers: Any
    workspace: Array


def assembled(program: Program, target: Target) -> Assembler:
    count = len(program.inputs)
    addresses = [Address(machine.ARRAYS + at, 0) for at in range(count + len(program.outputs))]
    assembler = Assembler(target, len(addresses))
    with np.errstate(all="ignore"):
        assembler.program(
            lowered(program, functools.partial(elementwise.supports, target)), addresses[:count], addresses[count:]
        )
        assembler.instruction(machine.STOP, 0)
    return assembler


class Native:
    def __init__(self, program: Program) -> None:
        target, self._runtime = llvm.host(), runtime()
        plan = assembled(program, target)
        self._code = llvm.compiled([word for word in plan.words if isinstance(word, Source)], target)
        self._words = np.array([self._code[x].address if isinstance(x, Source) else x for x in plan.words], np.int64)
        self._constants, self._checks, self._calls = plan.constants, plan.checks, plan.calls
        self._shares_work, self._is_long = plan.shares_work, plan.cycles > _BRIEF
        self._registers, self._workspace_size = plan.registers, plan.workspace.size + 2 * ALIGNMENT
        self._outputs = [
            functools.partial(np.empty if nbytes(x) < _buffers.SMALLEST else _buffers.empty, x.shape, x.dtype)
            for x in program.outputs
        ]
        self._idle: list[_Frame] = []
        self.kernels: Sequence[str] = plan.descriptions
        self.library_calls: Sequence[Node] = [call.node for call in plan.calls.values()]

    def _new_frame(self) -> _Frame:
        registers = np.zeros(self._registers, np.int64)
        workspace = _buffers.empty((self._workspace_size,), _BYTE, self._workspace_size > _LARGEST_KEPT)
        start = ALIGNMENT - workspace.ctypes.data % ALIGNMENT
        workspace[start - 1] = 0
        registers[machine.WORKSPACE] = workspace.ctypes.data + start
        registers[[machine.CODE, machine.BOARD, machine.IS_LONG]] = (
            self._words.ctypes.data,
            self._runtime.board,
            self._is_long,
        )
        return _Frame(self._runtime.bound(registers), registers.data, workspace)

    def run(self, arrays: Sequence[Array], events: set[str] | None = None) -> list[Array]:
        """``events`` gets the names of the floating-point events, perhaps more than eager code would have."""
        outputs = [*map(operator.call, self._outputs)]
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self._new_frame()
        run, registers, _ = frame
        if self._shares_work:
            registers[machine.THREADS] = threads = get_num_threads()
            self._runtime.wake(threads)
        if events is not None:
            registers[machine.EVENTS] = machine.WATCH
        failure = (status := run(*arrays, *outputs)) and self._finish(frame, status)
        if events is not None:
            events.update([event for event, flag in self._runtime.flags.items() if registers[machine.EVENTS] & flag])
        if self._workspace_size <= _LARGEST_KEPT:
            self._idle.append(frame)
        if failure:
            raise Failed(self._checks[failure - 1])
        return outputs

    @np.errstate(all="ignore")
    def _finish(self, frame: _Frame, status: int) -> int:
        run, registers, _ = frame
        while status < 0:
            if status == machine.WAITING:
                self._calls[registers[machine.PLACE]](registers)
            if self._shares_work:
                self._runtime.wake(registers[machine.THREADS])
            status = run()
        return status
