"""The bounds of a lowered program's integers, given those of its inputs. A check that must hold need not be read."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ndtensor.backend import _bounds
from ndtensor.backend._bounds import Bounds
from ndtensor.backend._ir.nodes import Node, Program

_MOVES = {"assemble": slice(None), "piece": slice(1), "take": slice(1), "update": slice(2), "view": slice(1)}
"""The operands whose elements the result has."""


def _is_integral(x: Node) -> bool:
    return x.dtype.kind in "biu" and bool(x.size) and not x.results


def _sources(node: Node) -> Sequence[Node]:
    """The operands that the bounds of a node follow from."""
    found = node.operands[_MOVES[node.op]] if node.op in _MOVES else node.operands
    is_known = node.op in _MOVES or (node.op in _bounds.NAMES and not node.is_library)
    return found if is_known and all(map(_is_integral, found)) else ()


class Ranges:
    """``inputs`` are the places of the inputs that matter."""

    def __init__(self, program: Program) -> None:
        self._conditions = [node.operands[0] for node in program.nodes if node.op == "check"]
        self._outputs = [x if x.dtype.kind in "iu" and x.size else None for x in program.outputs]
        needed = {*self._conditions, *filter(None, self._outputs)}
        for node in reversed(program.nodes):
            needed.update(_sources(node) if node in needed else ())
        self.inputs = [at for at, x in enumerate(program.inputs) if x in needed]
        self._inputs = [program.inputs[at] for at in self.inputs]
        self._fixed = {x: _bounds.of_values(x.options["value"]) for x in needed if x.op == "constant"}
        self._nodes = [node for node in program.nodes if node in needed and node.op not in ("constant", "input")]
        self.given = functools.lru_cache(maxsize=64)(self._given)

    def _given(self, *inputs: Bounds | None) -> tuple[bool, list[Bounds | None]]:
        """Whether every check holds, and the bounds of the outputs."""
        known = self._fixed | {x: found or _bounds.of_dtype(x.dtype) for x, found in zip(self._inputs, inputs)}
        for node in self._nodes:
            operands, found = [known[x] for x in _sources(node)], None
            if node.op in _bounds.POSITIONS:
                found = _bounds.of_positions(node.op, node.operands[0].shape, node.options)
            elif operands:
                found = _bounds.of_result("copy" if node.op in _MOVES else node.op, node.dtype, operands)
            known[node] = found or _bounds.of_dtype(node.dtype)
        return all(known[x] == (1, 1) for x in self._conditions), [known[x] if x else None for x in self._outputs]
