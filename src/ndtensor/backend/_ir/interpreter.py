"""Runs a program on any backends' kernels, one node at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor.backend._contract import Array, Backend, Kernel
from ndtensor.backend._ir import views
from ndtensor.backend._ir.nodes import CONTROL_FLOW, Failed, Node, Place, Program, nodes_in, root_of, substituted
from ndtensor.backend._ir.views import View, whole
from ndtensor.backend._kernels import KERNELS, KernelClass

Runner = Callable[[Program], Callable[[Sequence[Array]], Sequence[Array]]]


def layout_of(backend: Backend, x: Array) -> View:
    """The strides of an array in elements, counted from its first element."""
    size = x.dtype.itemsize
    return views.strided(x.shape, [step // size for step in backend.strides(x)])


def restrided(backend: Backend, x: Array, view: View, dtype: Any = None) -> Array:
    """The array for a view that counts from the first element of ``x``."""
    dtype = x.dtype if dtype is None else dtype
    strides = tuple([step * dtype.itemsize for step in view.strides])
    return backend.strided(x, dtype, view.shape, strides, backend.offset(x, x) + view.offset * dtype.itemsize)


def contiguous(backend: Backend, x: Array) -> Array:
    return x if layout_of(backend, x).is_contiguous else backend.copy(x)


def _viewer(node: Node) -> Callable[[Array], tuple[Array, Array]]:
    """The function that gives an array, or a copy if its layout allows no such view, and the view of that."""
    backend, view, by_strides = node.place.backend, node.options["view"], dict[tuple[int, ...], View | None]()

    def take(x: Array) -> tuple[Array, Array]:
        if (strides := backend.strides(x)) not in by_strides:
            by_strides[strides] = views.compose(view, layout_of(backend, x))
        if (actual := by_strides[strides]) is None:
            x, actual = backend.copy(x), view
        return x, restrided(backend, x, actual)

    return take


def _transfer(source: Place, target: Place) -> Kernel:
    if source.backend is target.backend and not source.is_cpu:
        return lambda x: target.backend.move(x, target.index)
    return lambda x: target.backend.from_host(np.array(source.backend.to_host(x), order="C"), target.index)


def library_call(node: Node, in_place: bool = False) -> Kernel:
    """The backend's kernel for a node, as a function of the arrays of its operands."""
    spec, backend = KERNELS[node.op], node.place.backend
    kernel = spec.bind(backend, node.work, node.place.index)
    args, options, operands = node.args, node.options, node.operands
    if spec.kind is KernelClass.RANDOM:
        return lambda key, *rest: kernel(tuple(key.tolist()), *_filled(args[1:], rest))
    if spec.kind is KernelClass.SCATTER:

        def scatter(x: Array, *rest: Array) -> Array:
            kernel(x := x if in_place else backend.copy(x), *_filled(args[1:], rest))
            return x

        return scatter

    def call(*arrays: Array) -> Any:
        if len(arrays) == len(args) and is_flat:
            result = kernel(*arrays, **options)
        else:
            given, keywords = _filled((args, options), arrays)
            result = kernel(*given, **keywords)
        if node.can_fail and shapes != [x.shape for x in (result if node.results else [result])]:
            raise Failed(node)
        return result

    is_flat, shapes = list(args) == operands, [x.shape for x in node.results or [node.type]]
    return call


def _filled(template: Any, arrays: Sequence[Array]) -> Any:
    source = iter(arrays)
    return substituted(lambda _: next(source), Node, template)


def _truth(node: Node, x: Array) -> bool:
    return bool(node.place.backend.to_host(x))


def _scan(node: Node, runner: Runner) -> Kernel:
    body, length, count = runner(node.options["body"]), node.options["length"], len(node.args[0])
    steps, stop = range(length)[:: -1 if node.options["reverse"] else 1], count + len(node.args[1])
    backends = [x.place.backend for x in node.args[1]]

    def scan(*arrays: Array) -> Sequence[Array]:
        carries = arrays[:count]
        ys = [
            (at.backend, at.backend.create("empty", at.index, n, dtype=dtype)) for n, dtype, at in node.results[count:]
        ]
        for step in steps:
            slices = [backend.index(x, (step, ...)) for backend, x in zip(backends, arrays[count:stop])]
            results = body([*carries, *slices, *arrays[stop:]])
            carries = tuple(results[:count])
            for (backend, y), result in zip(ys, results[count:]):
                backend.write(y, (step, ...), result)
        return [*carries, *[y for _, y in ys]]

    return scan


def _while(node: Node, runner: Runner) -> Kernel:
    test, count = node.options["condition"].outputs[0], len(node.args[0])
    condition, body = runner(node.options["condition"]), runner(node.options["body"])

    def loop(*arrays: Array) -> Sequence[Array]:
        carries = [type.place.backend.copy(x) for type, x in zip(node.results, arrays)]
        while _truth(test, *condition(state := [*carries, *arrays[count:]])):
            carries = list(body(state))
        return carries

    return loop


def control_flow(node: Node, runner: Runner) -> Kernel:
    """A loop or a branch in Python. ``runner`` makes a function of each program inside it."""
    if node.op != "cond":
        return (_scan if node.op == "scan" else _while)(node, runner)
    branches = runner(node.options["if_false"]), runner(node.options["if_true"])
    return lambda predicate, *arrays: branches[_truth(node.operands[0], predicate)](arrays)


def _function(node: Node, in_place: bool) -> Kernel:
    op, backend = node.op, node.place.backend
    if op == "view":
        take = _viewer(node)
        return lambda x: take(x)[1]
    if op == "update":
        take = _viewer(node)

        def update(x: Array, value: Array) -> Array:
            x, part = take(x if in_place else backend.copy(x))
            backend.write(part, (...,), value)
            return x

        return update
    if op == "check":

        def check(x: Array) -> None:
            if not _truth(node, x):
                raise Failed(node)

        return check
    if op in CONTROL_FLOW:
        return control_flow(node, Interpreter)
    if op == "bitcast":
        return lambda x: restrided(backend, contiguous(backend, x), whole(node.shape), node.dtype)
    if op == "result":
        return lambda results: results[node.options["index"]]
    if op == "scalar":
        return lambda x: x.item()
    return _transfer(node.operands[0].place, node.place) if op == "transfer" else library_call(node, in_place)


class Interpreter:
    """Floating-point events are the caller's to silence."""

    def __init__(self, program: Program) -> None:
        writes = [node for node in program.nodes if node.op == "assign"]
        nodes = [*program.inputs, *[node for node in program.nodes if node.op not in ("assign", "input")]]
        slots, kept = (
            {node: at for at, node in enumerate(nodes)},
            [*program.outputs, *nodes_in([x.args for x in writes])],
        )
        last: dict[Node, Node | None] = {
            x: node for node in nodes for each in node.operands for x in (each, root_of(each))
        }
        last |= {x: None for each in kept for x in (each, root_of(each))}
        self._start: list[Any] = [None] * (len(nodes) - len(program.inputs))
        self._steps: list[tuple[Node, Kernel, list[int], int, list[int]]] = []
        for node in nodes[len(program.inputs) :]:
            if node.op == "constant":
                value = node.place.backend.from_host(node.options["value"], node.place.index)
                self._start[slots[node] - len(program.inputs)] = value
                continue
            done = {x for each in node.operands for x in (each, root_of(each)) if last[x] is node}
            in_place = node.operands[0] in done and _is_temporary(node.operands[0])
            operands = [slots[x] for x in node.operands]
            self._steps.append((node, _function(node, in_place), operands, slots[node], [slots[x] for x in done]))
        self._outputs = [
            (slots[x], x.place.backend, _is_temporary(x) and x not in program.outputs[:at])
            for at, x in enumerate(program.outputs)
        ]
        self._writes = [
            (
                node.place.backend,
                slots[node.args[0]],
                node.options["view"],
                slots[node.args[1]],
                root_of(node.args[1]).op,
            )
            for node in writes
        ]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        values = [*arrays, *self._start]
        for node, function, operands, slot, done in self._steps:
            try:
                values[slot] = function(*[values[at] for at in operands])
            except (ArithmeticError, IndexError, ValueError) as error:
                raise Failed(node) from error
            for at in done:
                values[at] = None
        outputs = [
            contiguous(backend, values[at]) if is_own else backend.copy(values[at])
            for at, backend, is_own in self._outputs
        ]
        stores = [
            (
                backend,
                restrided(backend, values[target], view),
                backend.copy(values[at]) if op == "input" else values[at],
            )
            for backend, target, view, at, op in self._writes
        ]
        for backend, part, value in stores:
            backend.write(part, (...,), value)
        return outputs


def _is_temporary(x: Node) -> bool:
    """Whether a value has memory of its own, which the program may change or give away."""
    if x.op == "result" and x.operands[0].op in ("scaled_norm", "scaled_variance"):  # some are operands, or read-only
        return False
    return x.op not in ("bitcast", "constant", "input", "view")
