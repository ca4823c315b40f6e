"""From a program to a function of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ndtensor.backend._contract import Array
from ndtensor.backend._ir.hosts import Parts, split
from ndtensor.backend._ir.interpreter import Interpreter, restrided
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


class _WithHost:
    """The CPU's part of a program runs first, but writes last, when the device's checks have held."""

    def __init__(self, program: Program, parts: Parts, device: Executable) -> None:
        self._program, self._parts, self._host, self._device = program, parts, compiled(parts.host), device
        self.kernels, self.library_calls = device.kernels, device.library_calls

    def run(self, arrays: Sequence[Array], events: set[str] | None = None, /) -> Sequence[Array]:
        given, handed = dict(zip(self._program.inputs, arrays)), self._parts.handed
        found = self._host.run([array for x, array in given.items() if x.place.is_cpu])
        own = iter(self._device.run([*[array for x, array in given.items() if not x.place.is_cpu], *found[:handed]]))
        rest = iter(found[handed:])
        outputs = [next(rest if x.place.is_cpu else own) for x in self._program.outputs]
        for node, value in zip(self._parts.writes, rest):
            backend = node.place.backend
            backend.write(restrided(backend, given[node.args[0]], node.options["view"]), (...,), value)
        return outputs


def compiled(program: Program) -> Executable:
    """Generated code if the program is for one device whose backend has a compiler, or else the interpreter."""
    program = optimized(program)
    places = {node.place for node in (*program.walk(), *program.inputs)}
    others = [place for place in places if not place.is_cpu]
    if len(places) == 1:
        return places.pop().backend._compile(program) or Interpreted(program)
    if len(others) == 1 and (parts := split(program, others[0])):
        if device := others[0].backend._compile(parts.device):
            return _WithHost(program, parts, device)
    return Interpreted(program)
