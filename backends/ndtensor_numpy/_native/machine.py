"""The native loop that steps through a program's instructions, and the one in which workers wait for a share of it.

An instruction is a row of 64-bit words, and begins with its opcode and its length:

=========  ===========================================================================================================
``CALL``   kernel, the end of its outer loop, its arguments
``BAND``   rows, grain, parts, tiles in each part, the number of kernels; for each: kernel, steps per row, arguments
``COPY``   two addresses, a count of bytes
``MOVE``   register, address
``UNLESS`` address of a boolean, target
``LOOP``   counter, target, cost, two registers to swap; then pairs of a register and what to add to it
``STOP``   the status to return to Python: 0 at the end, or ``WAITING``
=========  ===========================================================================================================
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from ndtensor.backend._ir.nodes import BOOL
from ndtensor_numpy._native.emitter import I32, I64, Function, Value
from ndtensor_numpy._native.llvm import Source, Target, c_function

CALL, BAND, COPY, MOVE, UNLESS, LOOP, STOP = range(7)

ZERO, STATUS, PLACE, CODE, BOARD, IS_LONG, THREADS, EVENTS, WORKSPACE, ARRAYS = range(10)
"""Registers of the frame. ``EVENTS`` collects floating-point flags, if its ``WATCH`` bit is set."""

WATCH = 1 << 32
PAUSED, WAITING = -1, -2
"""Statuses: Python is to see Ctrl-C and wake the workers; a library call is due. A positive one is a failed check."""

BUSY, CLAIMS, FINISHED, EPOCH, JOB, JOB_FRAME, JOB_NUMBER, RETIRED, NOTICED = 0, 16, 32, 48, 64, 65, 66, 49, 50
"""Words of the board that threads share, on separate cache lines. ``CLAIMS`` holds the range of parts that are left.

``RETIRED`` counts the workers that have tired of waiting, and ``NOTICED`` is its value when Python last woke any.
"""

BOARD_WORDS = 80
_ALL_FLAGS = 0x3D if os.name != "nt" else 0x1F
_CYCLES_BETWEEN_PAUSES = 1 << 25
_SPINS = 1 << 13


class _Machine(Function):
    def variable(self, start: Value | int) -> str:
        self.lines.insert(1, f"{(name := self.fresh())} = alloca i64")
        self.set(name, start)
        return name

    def get(self, pointer: str) -> Value:
        return self.load(pointer, I64)

    def set(self, pointer: str, x: Value | int) -> None:
        self.store(pointer, x if isinstance(x, Value) else self.constant(x))

    def forever(self, body: Callable[[str, str], None]) -> None:
        """``body`` gets the labels that continue the loop and that end it."""
        again, after = self.fresh("b"), self.fresh("b")
        self.jump(again)
        self.begin(again)
        body(again, after)
        self.jump(again)
        self.begin(after)

    def jump_if(self, condition: Value, label: str) -> None:
        self.lines.append(f"br {condition}, label %{label}, label %{(after := self.fresh('b'))}")
        self.begin(after)

    def slot(self, pointer: str, at: Value | int) -> str:
        return self.offset(pointer, at, 8)

    def acquire(self, pointer: str) -> Value:
        return self.new(I64, 1, f"load atomic i64, ptr {pointer} acquire, align 8")

    def release(self, pointer: str, x: Value | int) -> None:
        self.lines.append(f"store atomic i64 {getattr(x, 'name', x)}, ptr {pointer} release, align 8")

    def atomically(self, op: str, pointer: str, x: Value) -> None:
        self.named(f"atomicrmw {op} ptr {pointer}, {x} acq_rel")

    def exchange(self, pointer: str, old: Value, new: Value) -> Value:
        pair = self.named(f"cmpxchg ptr {pointer}, {old}, {new} acq_rel monotonic")
        return self.new(BOOL, 1, f"extractvalue {{i64, i1}} {pair}, 1")

    def pause(self) -> None:
        if self.target.is_x86:
            self.declarations.add("declare void @llvm.x86.sse2.pause()")
            self.lines.append("call void @llvm.x86.sse2.pause()")

    def flags(self, function: str) -> Value:
        every = self.constant(_ALL_FLAGS if self.target.is_x86 else 0x1F, I32)
        return self.call(c_function(function), every, every).converted("zext", I64)

    def watching(self, frame: str, function: str) -> None:
        with self.when(self.acquire(self.slot(frame, EVENTS)) >= WATCH):
            found = self.flags(function)
            if function == "fetestexcept":
                self.atomically("or", self.slot(frame, EVENTS), found)

    def kernel(self, function: Value, frame: str, args: str, *numbers: Value) -> Value:
        return self.new(
            I64, 1, f"call i64 {self.as_pointer(function)}(ptr {frame}, ptr {args}, {', '.join(map(str, numbers))})"
        )

    def run_part(self, band: str, frame: str, home: tuple[str, str], part: Value) -> None:
        """Take one part through every kernel of a band, a tile at a time, so that the tile stays in the cache.

        ``home`` holds the start and the length of the longest tile that this thread has had of the band.
        """
        rows, grain, parts, tiles, count = (self.word(band, at) for at in range(2, 7))
        total = parts * tiles

        def edge(tile: Value) -> Value:
            return tile.equals(total).select(rows, rows / grain * tile / total * grain)

        def run_tile(at: Value) -> None:
            start, stop = edge(part * tiles + at), edge(part * tiles + at + 1)
            with self.when(stop - start > self.get(home[1])):
                self.set(home[0], start)
                self.set(home[1], stop - start)
            shift = self.get(home[0]) - start

            def run_kernel(number: Value) -> None:
                function, scale, args = (self.word(band, number * 3 + (7 + each)) for each in range(3))
                tag = part * 2 + at.equals(0).converted("zext", I64)
                status = self.kernel(
                    function, frame, self.slot(band, args), start * scale, stop * scale, tag, shift * scale
                )
                with self.when(status.differs(0)):
                    self.atomically("max", self.slot(frame, STATUS), status)

            self.loop(0, count, 1, run_kernel)

        self.loop(0, tiles, 1, run_tile)

    def take_parts(self, board: str, is_caller: bool) -> None:
        """The caller takes parts from the front and workers from the back, so each tends to meet its own data again."""
        home, job = (self.variable(0), self.variable(0)), self.variable(-1)

        def body(again: str, after: str) -> None:
            claims = self.acquire(self.slot(board, CLAIMS))
            low, high = claims >> 32, claims & 0xFFFFFFFF
            self.jump_if(low >= high, after)
            self.jump_if(
                ~self.exchange(self.slot(board, CLAIMS), claims, claims + (1 << 32 if is_caller else -1)), again
            )
            band, frame = (self.as_pointer(self.word(board, at)) for at in (JOB, JOB_FRAME))
            with self.when((number := self.word(board, JOB_NUMBER)).differs(self.get(job))):
                self.set(job, number)
                self.set(home[1], 0)
            if not is_caller:
                self.watching(frame, "feclearexcept")
            self.run_part(band, frame, home, low if is_caller else high - 1)
            if not is_caller:
                self.watching(frame, "fetestexcept")
            self.atomically("add", self.slot(board, FINISHED), self.constant(1))

        self.forever(body)

    def run_band(self, band: str, frame: str, board: str) -> None:
        parts, is_shared = self.word(band, 4), self.variable(0)
        with self.when((parts > 1) & (self.word(frame, THREADS) > 1)):  # noqa: SIM117
            with self.when(self.exchange(self.slot(board, BUSY), self.constant(0), self.constant(1))):
                self.set(is_shared, 1)
                for at, pointer in ((JOB, band), (JOB_FRAME, frame)):
                    self.set(self.slot(board, at), self.new(I64, 1, f"ptrtoint ptr {pointer} to i64"))
                self.set(self.slot(board, JOB_NUMBER), self.word(board, JOB_NUMBER) + 1)
                self.release(self.slot(board, FINISHED), 0)
                self.release(self.slot(board, CLAIMS), parts)
                self.take_parts(board, is_caller=True)
                spins = self.variable(0)

                def wait(again: str, after: str) -> None:
                    self.jump_if(self.acquire(self.slot(board, FINISHED)).equals(parts), after)
                    self.pause()
                    self.set(spins, self.get(spins) + 1)
                    if os.name != "nt":  # the worker may need this core
                        with self.when(self.get(spins) > _SPINS):
                            self.call(c_function("sched_yield"), self.constant(0, I32))

                self.forever(wait)
                self.release(self.slot(board, BUSY), 0)
        with self.when(self.get(is_shared).equals(0)):
            self.loop(0, parts, 1, functools.partial(self.run_part, band, frame, (self.variable(0), self.variable(0))))


def runner(target: Target, data_offset: int) -> Source:
    """A built-in function of Python's, whose ``self`` is a frame in a NumPy array. ctypes would take ten times as long.

    Its arguments are the program's arrays, or none to go on from the frame's ``PLACE``. It gives the frame's status.
    """
    code = _Machine(target)

    def data_of(array: Value) -> Value:
        return code.get(code.offset(code.as_pointer(array), data_offset))

    def register(number: Value | int) -> str:
        return code.slot(frame, number)

    frame, count = code.as_pointer(data_of(Value(code, I64, 1, "%self"))), Value(code, I64, 1, "%count")
    place, fuel, thread = (
        code.variable(code.word(frame, PLACE)),
        code.variable(_CYCLES_BETWEEN_PAUSES),
        code.variable(0),
    )
    words, board = code.as_pointer(code.word(frame, CODE)), code.as_pointer(code.word(frame, BOARD))
    with code.when(count > 0):
        code.loop(0, count, 1, lambda at: code.set(register(at + ARRAYS), data_of(code.word("%arrays", at))))
    with code.when(code.word(frame, IS_LONG).differs(0)):
        code.set(thread, code.call(c_function("PyEval_SaveThread"), count))
    code.set(register(STATUS), 0)
    code.watching(frame, "feclearexcept")

    def step(again: str, after: str) -> None:
        row = code.slot(words, at := code.get(place))
        opcode, following = code.word(row, 0), at + code.word(row, 1)

        def address(first: int) -> Value:
            return code.get(register(code.word(row, first))) + code.word(row, first + 1)

        code.set(place, following)
        with code.when(opcode.equals(CALL)):
            zero = code.constant(0)
            status = code.kernel(code.word(row, 2), frame, code.slot(row, 4), zero, code.word(row, 3), zero + 1, zero)
            code.jump_if(status.equals(0), again)
            code.set(code.slot(frame, STATUS), status)
            code.jump_if(status.differs(0), after)
        with code.when(opcode.equals(LOOP)):
            counter, first, second = (register(code.word(row, each)) for each in (2, 5, 6))
            old, new = code.get(first), code.get(second)
            code.set(first, new)
            code.set(second, old)

            def advance(each: Value) -> None:
                moving = register(code.word(row, each))
                code.set(moving, code.get(moving) + code.word(row, each + 1))

            code.loop(7, code.word(row, 1), 2, advance)
            code.jump_if(code.get(counter).equals(0), again)
            code.set(place, code.word(row, 3))
            code.set(fuel, code.get(fuel) - code.word(row, 4))
            code.jump_if(code.get(fuel) > 0, again)
            code.set(code.slot(frame, STATUS), PAUSED)
        with code.when(opcode.equals(BAND)):
            is_short_handed = code.acquire(code.slot(board, RETIRED)).differs(code.acquire(code.slot(board, NOTICED)))
            with code.when(is_short_handed & (code.word(frame, THREADS) > 1)):
                code.set(place, at)
                code.set(register(STATUS), PAUSED)
            code.jump_if(code.word(frame, STATUS).differs(0), after)
            code.run_band(row, frame, board)
            code.jump_if(code.word(frame, STATUS).equals(0), again)
        with code.when(opcode.equals(COPY)):
            code.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
            to, source = code.as_pointer(address(2)), code.as_pointer(address(4))
            code.lines.append(
                f"call void @llvm.memcpy.p0.p0.i64(ptr {to}, ptr {source}, {code.word(row, 6)}, i1 false)"
            )
        with code.when(opcode.equals(MOVE)):
            code.set(register(code.word(row, 2)), address(3))
        with code.when(opcode.equals(UNLESS)):
            code.set(place, code.load(code.as_pointer(address(2)), BOOL).select(following, code.word(row, 4)))
        with code.when(opcode.equals(STOP)):
            code.set(register(STATUS), code.word(row, 2))
        code.jump_if(opcode.equals(STOP) | code.word(frame, STATUS).differs(0), after)

    code.forever(step)
    code.watching(frame, "fetestexcept")
    code.set(register(PLACE), (code.word(frame, STATUS) < 0).select(code.get(place), 0))
    with code.when(code.word(frame, IS_LONG).differs(0)):
        code.call(c_function("PyEval_RestoreThread"), count, code.get(thread))
    code.lines.append(f"ret {code.call(c_function('PyLong_FromLongLong'), count, code.word(frame, STATUS))}")
    return code.source("i64", "i64 %self, ptr %arrays, i64 %count")


def server(target: Target) -> Source:
    """``serve(board, epoch)`` takes parts until none has come for a while, or the board's epoch has changed."""
    code = _Machine(target)
    idle = code.variable(0)

    def body(again: str, after: str) -> None:
        claims = code.acquire(code.slot("%board", CLAIMS))
        with code.when((claims >> 32) < (claims & 0xFFFFFFFF)):
            code.take_parts("%board", is_caller=False)
            code.set(idle, 0)
        code.pause()
        code.set(idle, code.get(idle) + 1)
        code.jump_if(code.acquire(code.slot("%board", EPOCH)).differs(Value(code, I64, 1, "%epoch")), after)
        with code.when(code.get(idle) > _SPINS * (1 if target.is_x86 else 16)):
            code.atomically("add", code.slot("%board", RETIRED), code.constant(1))
            code.leave(code.constant(0))

    code.forever(body)
    code.lines.append("ret i64 0")
    return code.source("i64", "ptr %board, i64 %epoch")


def flag_probe(target: Target) -> Source:
    """``probe(a, b)`` gives the floating-point flags that ``a / b`` raises. Their bits differ between systems."""
    code = _Machine(target)
    code.flags("feclearexcept")
    memory = code.variable(0)
    code.lines.append(f"store volatile double %a, ptr {memory}")
    quotient = code.named(f"fdiv double {code.named(f'load volatile double, ptr {memory}')}, %b")
    code.lines += [f"store volatile double {quotient}, ptr {memory}"]
    code.lines.append(f"ret {code.flags('fetestexcept')}")
    return code.source("i64", "double %a, double %b")
