"""From a program to a function of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ndtensor.backend._contract import Array
from ndtensor.backend._ir.interpreter import Interpreter
from ndtensor.backend._ir.loops import optimized
from ndtensor.backend._ir.nodes import Node, Program
from ndtensor.backend._kernels import KERNELS


class Executable(Protocol):
    """It raises ``Failed``, and gives no floating-point warnings."""

    kernels: Sequence[str]
    """A line about each generated kernel."""

    library_calls: Sequence[Node]
    """The nodes that run on the backend's ordinary kernels."""

    def run(self, arrays: Sequence[Array], /) -> Sequence[Array]: ...


class Interpreted:
    kernels: Sequence[str] = ()

    def __init__(self, program: Program) -> None:
        self._run = np.errstate(all="ignore")(Interpreter(program).__call__)
        self.library_calls: Sequence[Node] = [x for x in program.walk() if x.op in KERNELS and x.op != "view"]

    def run(self, arrays: Sequence[Array], /) -> Sequence[Array]:
        return self._run(arrays)


def compiled(program: Program) -> Executable:
    """Generated code if all of the program is on one device whose backend has a compiler, or else the interpreter."""
    program = optimized(program)
    places = {node.place for node in program.walk()}
    own = places.pop().backend._compile(program) if len(places) == 1 else None
    return own or Interpreted(program)
