"""Programs for an accelerator that do a little on the CPU, such as counting an optimizer's steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ndtensor.backend._ir.builder import Builder
from ndtensor.backend._ir.nodes import CONTROL_FLOW, Node, Place, Program, Type, substituted
from ndtensor.backend._kernels import KernelClass, class_of


def input_from_host(type: Type) -> Node:
    """An input of a device's program that is given as a NumPy array. A kernel can take a scalar as an argument."""
    return Node("input", type, (), {"on_host": True})


class Parts(NamedTuple):
    """``host`` runs first, and only reads. It gives values for ``device``, then outputs, then the values of ``writes``.

    Each part takes the whole program's inputs on its side, and ``device`` then takes those values.
    """

    host: Program
    device: Program
    handed: int
    writes: Sequence[Node]


def split(program: Program, place: Place) -> Parts | None:
    """``None`` if the CPU needs a value from the device."""
    host, device, handed = Builder(), Builder(), dict[tuple[Node, bool], Node]()
    values, writes = dict[Node, Any](zip(program.inputs, program.inputs)), []

    def hand_over(x: Node, user: Node) -> Any:
        if not x.place.is_cpu:
            return values[x]
        x = values[x]
        if user.op in CONTROL_FLOW or (class_of(user.op) is KernelClass.RANDOM and x.op != "scalar"):  # it stays there
            return handed.setdefault((x, False), Node("input", x.type))
        x = host.cast(x.operands[0], user.work) if x.op == "scalar" else x
        if x.op == "constant":
            return device.constant(x.options["value"], place)
        return handed.setdefault((x, True), input_from_host(x.type._replace(place=place)))

    for node in program.nodes:
        if node in values:
            continue
        if not node.place.is_cpu:
            if any(type.place.is_cpu for type in node.results):
                return None
            args, options = substituted(lambda x: hand_over(x, node), Node, (node.args, node.options))  # noqa: B023
            values[node] = args[0] if node.op == "transfer" else device.repeat(node, args, options)
        elif not all(x.place.is_cpu for x in [*[each.type for each in node.operands], *node.results]):
            return None
        elif node.op == "assign":
            writes.append(node)
        else:
            values[node] = host.repeat(node, *substituted(values.__getitem__, Node, (node.args, node.options)))

    def on(is_cpu: bool, nodes: Sequence[Node]) -> list[Node]:
        return [values[x] for x in nodes if x.place.is_cpu == is_cpu]

    outputs = [*[x for x, _ in handed], *on(True, program.outputs), *[values[x.args[1]] for x in writes]]
    return Parts(
        host.program(on(True, program.inputs), outputs),
        device.program([*on(False, program.inputs), *handed.values()], on(False, program.outputs)),
        len(handed),
        writes,
    )
