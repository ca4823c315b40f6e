"""How a generated kernel is called.

It is ``i64 (ptr frame, ptr args, i64 start, i64 stop, i64 part, i64 shift)``, and works on the range ``start:stop`` of
its outer loop. ``part`` is twice the number of the thread's share, plus 1 in its first tile. A value that does not
outlive its tile is kept ``shift`` steps from its place, in memory that the thread has used before. The result is 0, or
the number of a check that has failed. Sizes and addresses come from ``args``, so one kernel serves many of them.
"""

from __future__ import annotations

from ndtensor.backend._ir.builder import uniform
from ndtensor.backend._ir.nests import Address
from ndtensor.backend._ir.nodes import Node
from ndtensor_numpy._native.emitter import I64, Function, Value
from ndtensor_numpy._native.llvm import Source, Target


class Kernel(Function):
    def __init__(self, target: Target, checks: list[Node]) -> None:
        super().__init__(target)
        self.args: list[int] = []
        self._checks = checks
        self.start, self.stop, self.part, self.shift = (
            Value(self, I64, 1, f"%{name}") for name in ("start", "stop", "part", "shift")
        )

    def argument(self, number: int) -> Value:
        self.args.append(number)
        return self.word("%args", len(self.args) - 1)

    def pointer(self, address: Address) -> str:
        return self.as_pointer(self.word("%frame", self.argument(address.register)) + self.argument(address.offset))

    def literal(self, x: Node) -> Value | None:
        return None if (value := uniform(x)) is None else self.constant(value, x.dtype)

    def require(self, node: Node, fails: Value) -> None:
        self._checks.append(node)
        with self.when(fails.any()):
            self.leave(self.argument(len(self._checks)))

    def finish(self) -> Source:
        self.lines.append("ret i64 0")
        return self.source("i64", "ptr %frame, ptr %args, i64 %start, i64 %stop, i64 %part, i64 %shift")
