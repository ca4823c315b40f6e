"""A block as straight-line scalar code. A value is a NumPy array of registers, so views and joins cost nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ndtensor.backend._ir.builder import known
from ndtensor.backend._ir.fusion import Group, in_registers
from ndtensor.backend._ir.lowering import COMBINERS, REDUCTIONS, SMALL_LINALG
from ndtensor.backend._ir.nests import Locator
from ndtensor.backend._ir.nodes import Node, viewed
from ndtensor.backend._ir.views import Shape, View, whole
from ndtensor_numpy._native import elementwise, small_linalg
from ndtensor_numpy._native.emitter import F64, Value
from ndtensor_numpy._native.kernel import Kernel

Registers: TypeAlias = np.ndarray[Any, Any]


def _array(values: Sequence[Any], shape: Shape) -> Registers:
    out = np.empty(len(values), object)
    out[:] = values
    return out.reshape(shape)


def _pairwise(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    half = len(values) // 2
    return combine(_pairwise(combine, values[:half]), _pairwise(combine, values[half:])) if half else values[0]


def _along(x: Registers, axes: Sequence[int], function: Callable[[Sequence[Value]], Value]) -> list[Value]:
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return list(map(function, moved.reshape(-1, int(np.prod([x.shape[axis] for axis in axes]))).tolist()))


class Block:
    def __init__(self, code: Kernel, locate: Locator) -> None:
        self.code, self.locate = code, locate
        self.values: dict[Node, Any] = {}
        self._loaded: dict[tuple[Node, int], Value] = {}

    def _pointers(self, base: Node, view: View) -> Callable[[int], str]:
        """The offset of the view is an argument, so that the same code serves at other offsets."""
        size = base.dtype.itemsize
        first = functools.cache(lambda: self.code.pointer(self.locate(base).moved(view.offset * size)))
        return lambda at: self.code.offset(first(), at - view.offset, size)

    def _read(self, x: Node) -> Registers:
        base, view = viewed(x)
        if base in self.values:
            return (
                self.values[base]
                if base is x
                else _array(list(self.values[base].reshape(-1)[view.offsets().ravel()]), x.shape)
            )
        if (constant := known(x)) is not None:
            return _array([self.code.constant(each, x.dtype) for each in constant.flat], x.shape)
        pointer, places = self._pointers(base, view), view.offsets().ravel().tolist()
        for at in places:
            if (base, at) not in self._loaded:
                self._loaded[base, at] = self.code.load(pointer(at), x.dtype)
        return _array([self._loaded[base, at] for at in places], x.shape)

    def _write(self, target: Node, view: View, values: Registers) -> None:
        pointer = self._pointers(target, view)
        for at, x in zip(view.offsets().ravel().tolist(), values.flat):
            self.code.store(pointer(at), x)

    def _elements(self, node: Node) -> Sequence[Value]:
        op, code = node.op, self.code
        if op == "take":
            view, size = node.options["view"], node.dtype.itemsize
            pointer, offsets = self._pointers(node.operands[0], view), self._read(node.operands[1])
            return [
                code.load(code.offset(pointer(at), by, size), node.dtype)
                for at, by in zip(view.offsets().ravel().tolist(), offsets.flat)
            ]
        if op == "result":
            return list(self.values[node.operands[0]][node.options["index"]])
        operands = list(map(self._read, node.operands))
        if op == "join" or op == "update":
            out = np.empty(node.size, object)
            views = node.options["views"] if op == "join" else (whole(node.shape), node.options["view"])
            for view, x in zip(views, operands):
                out[view.offsets().ravel()] = x.ravel()
            return list(out)
        if op in REDUCTIONS:
            combine = functools.partial(elementwise.apply, COMBINERS[op])
            return _along(operands[0], node.options["axis"], functools.partial(_pairwise, combine))
        if op == "small_matmul":
            pairs = _array(list(zip(operands[0].flat, operands[1].flat)), operands[0].shape)
            return _along(pairs, [-2], _dot)
        return [elementwise.evaluate(node, each) for each in zip(*[x.flat for x in operands])]

    def _linalg(self, node: Node) -> list[list[Value]]:
        """In double precision, as NumPy's is."""
        operands = [
            _array([elementwise.cast(x, F64) for x in self._read(each).flat], each.shape) for each in node.operands
        ]
        batch, failures = np.broadcast_shapes(*[x.shape[:-2] for x in operands]), list[Value]()
        stacks = [np.broadcast_to(x, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]).tolist() for x in operands]
        function = getattr(small_linalg, node.op.removeprefix("linalg."))
        found = [function(failures.append, *matrices) for matrices in zip(*stacks)]
        self.code.require(node, _pairwise(lambda a, b: a | b, failures))
        return [[elementwise.cast(x, node.work) for x in np.array(each, object).flat] for each in zip(*found)]

    def emit(self, group: Group, stored: set[Node]) -> None:
        for node in group.nodes:
            if node.op == "check":
                self.code.require(node, ~_pairwise(Value.__and__, list(self._read(node.operands[0]).flat)))
            elif not in_registers(node):
                self._write(node, node.options["view"], self._read(node.operands[-1]))
            elif node.results:
                self.values[node] = self._linalg(node)
            else:
                elements = self._linalg(node)[0] if node.op in SMALL_LINALG else self._elements(node)
                self.values[node] = _array(elements, node.shape)
                if node in stored:
                    self._write(node, whole(node.shape), self.values[node])


def _dot(pairs: Sequence[Any]) -> Value:
    (a, b), *rest = pairs
    total: Value = a * b
    for a, b in rest:
        total = a.fma(b, total) if a.dtype.kind == "f" else total + a * b
    return total
