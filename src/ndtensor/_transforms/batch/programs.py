"""Batches a program, with its loops and branches."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor._transforms.batch import rules
from ndtensor._transforms.batch.rules import Batch, Mapped, Shape
from ndtensor.backend._ir.builder import Builder, new_input
from ndtensor.backend._ir.nodes import BOOL, Node, Program, Type, nodes_in, substituted
from ndtensor.backend._ir.views import View, strided, whole
from ndtensor.backend._kernels import KERNELS, KernelClass, class_of

Flags = Sequence[bool]
"""Which of some values are mapped."""


def _flags(values: Sequence[Any]) -> list[bool]:
    return [type(x) is Mapped for x in values]


def _either(first: Flags, second: Flags) -> list[bool]:
    return [a or b for a, b in zip(first, second)]


def _is_risky(program: Program) -> bool:
    return bool(program.effects) or any(node.op == "while" for node in program.walk())


class _Batcher(Batch):
    """Builds the batched form of one program."""

    node: Node  # whose turn it is

    def __init__(self, size: int, looped: list[str], inputs: Sequence[Node], flags: Flags) -> None:
        self.size, self.looped, self.builder = size, looped, Builder()
        self.inputs = [new_input(self._widened(x.type) if flag else x.type) for x, flag in zip(inputs, flags)]
        self.arguments: list[Any] = [Mapped(x) if flag else x for x, flag in zip(self.inputs, flags)]

    def _widened(self, type: Type) -> Type:
        return type._replace(shape=(self.size, *type.shape))

    def run(self, *args: Any, **options: Any) -> Any:
        work, place, spec = self.node.work, self.node.place, KERNELS[self.name]
        if spec.kind is KernelClass.SCATTER:
            x, key, value = args
            value = value if type(value) is Node else self.builder.full(x.type._replace(shape=()), value)
            return self.builder.kernel(self.name, work, (x, key, value), {}, [x.type])[0]
        found: Any = spec.infer(work, *args, **options)
        types = [Type(x.shape, x.dtype, place) for x in (found if type(found) is tuple else [found])]
        if any(None in each.shape for each in types):  # a mask that is not mapped selects as many as before
            known = self.node.size * self.size // int(np.prod([n for n in types[0].shape if n is not None]) or 1)
            types = [types[0]._replace(shape=tuple([known if n is None else n for n in types[0].shape]))]
        results = self.builder.kernel(self.name, work, args, options, types)
        return tuple(results) if type(found) is tuple else results[0]

    def call(self, name: str, *args: Any, **options: Any) -> Node:
        return self.builder.apply(name, *args, **options)

    def reshape(self, x: Node, shape: Shape) -> Node:
        return self.builder.reshape(x, shape)

    def permute(self, x: Node, axes: Sequence[int]) -> Node:
        return self.builder.view(x, whole(x.shape).permuted(axes))

    def broadcast(self, x: Node, shape: Shape) -> Node:
        return self.builder.broadcast(x, shape)

    def element(self, x: Node, at: int) -> Node:
        return self.builder.view(x, whole(x.shape[1:]).moved(at * x.size // self.size))

    def numbers(self, like: Node) -> Node:
        return self.builder.constant(np.arange(self.size, dtype=np.int64), like.place)

    def inline(self, program: Program, operands: Sequence[Any]) -> list[Any]:
        values: dict[Node, Any] = dict(zip(program.inputs, operands))
        for node in program.nodes:
            if node in values:
                continue
            args, options = substituted(values.__getitem__, Node, (node.args, node.options))
            if node.op == "result" or not any(type(values[x]) is Mapped for x in node.operands):
                values[node] = self.builder.repeat(node, args, options)
            else:
                self.node, self.name, self.builder.site = node, node.op, node.site
                values[node] = self._batched(node, args, options)
        return [values[x] for x in program.outputs]

    def finish(self, outputs: Sequence[Any], flags: Flags) -> Program:
        return self.builder.program(self.inputs, self._as(outputs, flags))

    def _as(self, values: Sequence[Any], flags: Flags) -> tuple[Node, ...]:
        return tuple([self.lead(x) if flag else x for x, flag in zip(values, flags)])

    def _view(self, view: View, x: Any) -> View:
        return strided((self.size, *view.shape), (int(np.prod(x.shape)), *view.strides), view.offset)

    def _batched(self, node: Node, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        builder, op, x = self.builder, node.op, args[0]
        if op in ("cond", "scan", "while"):
            return getattr(self, f"_{op}")(node, *args, **options)
        if op == "check":
            return builder.check(x.value)
        if op == "scalar":
            return x
        if op == "view":
            return Mapped(builder.view(x.value, self._view(options["view"], x)))
        if op == "bitcast":
            return Mapped(builder.reshape(builder.bitcast(x.value, node.dtype), (self.size, *node.shape)))
        if op == "update":
            view, value = self._view(options["view"], x), self.ranked(args[1], len(options["view"].shape))
            return Mapped(builder.update(self.lead(x), view, value))
        if op == "transfer":
            return Mapped(builder.kernel(op, node.work, (x.value,), {}, [self._widened(node.type)])[0])
        if class_of(op) is KernelClass.SCATTER:
            args = (Mapped(self.lead(x)), *args[1:])
        elif class_of(op) is KernelClass.ELEMENTWISE:  # a mapped scalar is an array, and so no longer weak
            is_weak = [
                type(each) is Mapped and getattr(old, "op", "") == "scalar" for each, old in zip(args, node.args)
            ]
            args = tuple([self._strong(each, node) if weak else each for each, weak in zip(args, is_weak)])
        if (found := rules.batched(self, args, options)) is NotImplemented:
            return self._loop(node, args, options)
        return list(map(Mapped, found)) if node.results else Mapped(found)

    def _strong(self, x: Mapped, user: Node) -> Mapped:
        value = self.builder.cast(x.value, user.work)
        if value.place is not user.place:
            value = self.builder.kernel("transfer", user.work, (value,), {}, [value.type._replace(place=user.place)])[0]
        return Mapped(value)

    def _loop(self, node: Node, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        self.looped.append(node.op)
        body, slices, constants = Builder(), dict[Node, Node](), dict[Node, Node]()

        def stand_in(x: Any) -> Any:
            if type(x) is Mapped:
                return slices.setdefault(x.value, new_input(x.value.type._replace(shape=x.shape)))
            return constants.setdefault(x, new_input(x.type))

        found = body.repeat(node, *substituted(stand_in, (Mapped, Node), (args, options)))
        program = body.program([*slices.values(), *constants.values()], nodes_in([found]))
        options = {"body": program, "length": self.size, "reverse": False}
        types = [self._widened(x.type) for x in program.outputs]
        results = list(map(Mapped, self.builder.kernel("scan", BOOL, ((), (*slices,), (*constants,)), options, types)))
        return results if node.results else results[0]

    # Control flow

    def _inner(self, program: Program, flags: Flags) -> tuple[_Batcher, list[Any]]:
        inner = _Batcher(self.size, self.looped, program.inputs, flags)
        return inner, inner.inline(program, inner.arguments)

    def _settled(self, body: Program, carried: list[bool], others: Flags) -> tuple[list[bool], _Batcher, list[Any]]:
        """A carry is mapped if it is so at any step."""
        while True:
            inner, outputs = self._inner(body, [*carried, *others])
            if (widened := _either(carried, _flags(outputs))) == carried:
                return carried, inner, outputs
            carried = widened

    def _results(self, node: Node, args: tuple[Any, ...], options: dict[str, Any], types: Sequence[Type]) -> list[Node]:
        self.builder.site = node.site
        return self.builder.kernel(node.op, BOOL, args, options, types)

    def _scan(self, node: Node, carries: Any, xs: Any, constants: Any, body: Program, **options: Any) -> list[Any]:
        carried, inner, outputs = self._settled(body, _flags(carries), _flags([*xs, *constants]))
        count = len(carries)
        flags = [*carried, *_flags(outputs[count:])]
        body = inner.finish(outputs, flags)
        types = [
            x.type._replace(shape=(options["length"],) * (at >= count) + x.shape) for at, x in enumerate(body.outputs)
        ]
        by_step = tuple([self.moved(x.value, 0, 1) if type(x) is Mapped else x for x in xs])
        args = self._as(carries, carried), by_step, self._as(constants, _flags(constants))
        results = self._results(node, args, {"body": body, **options}, types)
        return [Mapped(self.moved(y, int(at >= count), 0)) if flags[at] else y for at, y in enumerate(results)]

    def _chosen(self, predicate: Mapped, first: Any, second: Any) -> Mapped:
        return Mapped(self.call("where", *[self.ranked(x, len(first.shape)) for x in (predicate, first, second)]))

    def _gathered(self, x: Node, at: Node) -> Node:
        return self.builder.kernel("gather", x.dtype, (x, (at,)), {}, [x.type._replace(shape=(1, *x.shape[1:]))])[0]

    def _for_some(self, program: Program, operands: Sequence[Any], is_meant: Mapped) -> list[Any]:
        """If it may fail or not end, an element that it is not meant for gets the operands of the first that it is."""
        if _is_risky(program):
            first = self.call("argmax", is_meant.value, axis=0, keepdims=True)
            operands = [
                Mapped(self.call("where", self.ranked(is_meant, len(x.shape)), x.value, self._gathered(x.value, first)))
                if type(x) is Mapped and x.value.size
                else x
                for x in operands
            ]
        return self.inline(program, operands)

    def _if_any(self, node: Node, program: Program, operands: Sequence[Any], is_meant: Mapped) -> list[Any]:
        """``_for_some``, which is skipped if it is meant for none."""
        if not _is_risky(program):
            return self.inline(program, operands)
        inputs, flags, every = [node.args[0], *program.inputs], [True, *_flags(operands)], [True] * len(program.outputs)
        taken, skipped = (_Batcher(self.size, self.looped, inputs, flags) for _ in range(2))
        options = {
            "if_true": taken.finish(taken._for_some(program, taken.arguments[1:], taken.arguments[0]), every),
            "if_false": skipped.finish([skipped.builder.full(x.type, 0) for x in program.outputs], every),
        }
        args = self.builder.reduce("any", is_meant.value, (0,)), self._as([is_meant, *operands], flags)
        return list(map(Mapped, self._results(node, args, options, [x.type for x in options["if_true"].outputs])))

    def _while(self, node: Node, carries: Any, constants: Any, condition: Program, body: Program) -> list[Any]:
        carried, inner, outputs = self._settled(body, _flags(carries), fixed := _flags(constants))
        test, (goes_on,) = self._inner(condition, [*carried, *fixed])
        if type(goes_on) is Mapped:  # it goes on while any element does, and the others keep their values
            carried = [True] * len(carries)
            test, (goes_on,) = self._inner(condition, [*carried, *fixed])
            goes_on = test.builder.reduce("any", goes_on.value, (0,))
            inner = _Batcher(self.size, self.looped, body.inputs, [*carried, *fixed])
            (own,) = inner.inline(condition, inner.arguments)
            outputs = inner._for_some(body, inner.arguments, own)
            outputs = list(map(functools.partial(inner._chosen, own), outputs, inner.arguments))
        options = {"condition": test.finish([goes_on], [False]), "body": inner.finish(outputs, carried)}
        args = self._as(carries, carried), self._as(constants, fixed)
        results = self._results(node, args, options, [x.type for x in args[0]])
        return [Mapped(y) if flag else y for y, flag in zip(results, carried)]

    def _cond(self, node: Node, predicate: Any, operands: Any, **branches: Program) -> list[Any]:
        if type(predicate) is Mapped:
            first = self._if_any(node, branches["if_true"], operands, predicate)
            second = self._if_any(
                node, branches["if_false"], operands, Mapped(self.call("logical_not", predicate.value))
            )
            return list(map(functools.partial(self._chosen, predicate), first, second))
        found = {name: self._inner(each, _flags(operands)) for name, each in branches.items()}
        flags = _either(*[_flags(outputs) for _, outputs in found.values()])
        options = {name: inner.finish(outputs, flags) for name, (inner, outputs) in found.items()}
        args = predicate, self._as(operands, _flags(operands))
        results = self._results(node, args, options, [x.type for x in options["if_true"].outputs])
        return [Mapped(y) if flag else y for y, flag in zip(results, flags)]


def batched(program: Program, flags: Flags, size: int) -> tuple[Program, list[bool], list[str]]:
    """The program for inputs that are mapped as ``flags`` say; which outputs are; and the kernels that loop."""
    batcher = _Batcher(size, [], program.inputs, flags)
    outputs = batcher.inline(program, batcher.arguments)
    return batcher.finish(outputs, _flags(outputs)), _flags(outputs), batcher.looped
