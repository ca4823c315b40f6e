"""The pass over control flow: it drops results that nothing uses, and moves invariant work out of loops."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from ndtensor.backend._ir.builder import Builder, new_input, uniform
from ndtensor.backend._ir.nodes import CONTROL_FLOW, Node, Program, ancestry, root_of, substituted, viewed


def optimized(program: Program) -> Program:
    """The same function. Each round can expose more to drop, as when a backward loop ignores a saved carry."""
    if not any(node.op in CONTROL_FLOW for node in program.nodes):
        return program
    return _round(_round(program))


def _round(program: Program) -> Program:
    used = collections.defaultdict[Node, set[int]](set)
    for node in program.nodes:
        if node.op == "result":
            used[node.operands[0]].add(node.options["index"])
    builder, values = Builder(), dict[Node, Any](zip(program.inputs, program.inputs))
    for node in program.nodes:
        if node not in values:
            args, options = substituted(values.__getitem__, Node, (node.args, node.options))
            if node.op in CONTROL_FLOW:  # it must keep a result, even if it runs only for its checks
                rewrite = {"cond": _cond, "scan": _scan, "while": _while}[node.op]
                values[node] = rewrite(builder, node, args, used[node] or {0})
            else:
                values[node] = builder.repeat(node, args, options)
    return builder.program(program.inputs, [values[x] for x in program.outputs])


def _hoisted(
    outer: Builder, body: Program, invariants: dict[Node, Node], kept: Sequence[int]
) -> tuple[Builder, dict[Node, Node], list[Node]]:
    """Split a body, given the outer value of each invariant input.

    Gives the builder of the new body, its input for each outer value that it needs, and its ``kept`` outputs.
    """
    inner, imports, values = Builder(), dict[Node, Node](), dict[Node, Any]()

    def inside(node: Node) -> Any:
        if node in values:
            return values[node]
        base, view = viewed(invariants[node])
        if base.op == "constant":
            return inner.view(base, view)
        return inner.view(imports.setdefault(base, new_input(base.type)), view)

    for node in ancestry([*[body.outputs[at] for at in kept], *body.effects]):
        if node in invariants:
            continue
        if node.op == "input":
            values[node] = node
        elif all(x in invariants for x in node.operands) and not node.can_fail and node.op not in ("scalar", "while"):
            invariants[node] = outer.repeat(node, *substituted(invariants.__getitem__, Node, (node.args, node.options)))
        else:
            values[node] = inner.repeat(node, *substituted(inside, Node, (node.args, node.options)))
    return inner, imports, [inside(body.outputs[at]) for at in kept]


def _is_invariant(start: Node, before: Node, after: Node) -> bool:
    if after is before:
        return True
    first, later = uniform(start), uniform(after)
    return first is not None and later is not None and first.tobytes() == later.tobytes()


def _scan(builder: Builder, node: Node, args: tuple[Any, ...], used: set[int]) -> dict[int, Node]:
    carries, xs, constants = args
    body: Program = node.options["body"]
    count, slices = len(carries), body.inputs[len(carries) : len(carries) + len(xs)]
    invariants = dict(zip(body.inputs[count + len(xs) :], constants))
    fixed = {at for at in range(count) if _is_invariant(carries[at], body.inputs[at], body.outputs[at])}
    invariants |= {body.inputs[at]: carries[at] for at in fixed}
    for x, each in zip(xs, slices):
        if uniform(x) is not None:
            invariants[each] = builder.broadcast(root_of(x), each.shape)
    needed = used - fixed or {min(used)}
    while True:
        reads = set(ancestry([*[body.outputs[at] for at in needed], *body.effects]))
        if (more := {at for at in range(count) if body.inputs[at] in reads} - fixed) <= needed:
            break
        needed |= more
    kept = sorted(needed)
    inner, imports, outputs = _hoisted(builder, body, invariants, kept)
    carried = [at for at in kept if at < count]
    scanned = [(x, each) for x, each in zip(xs, slices) if each in reads and each not in invariants]
    inputs = [*[body.inputs[at] for at in carried], *[each for _, each in scanned], *imports.values()]
    options = node.options | {"body": _round(inner.program(inputs, outputs))}
    args = tuple([carries[at] for at in carried]), tuple([x for x, _ in scanned]), tuple(imports)
    builder.site = node.site
    results = builder.kernel("scan", node.work, args, options, [node.results[at] for at in kept])
    return dict(zip(kept, results)) | {at: carries[at] for at in fixed}


def _while(builder: Builder, node: Node, args: tuple[Any, ...], used: set[int]) -> list[Node]:
    builder.site = node.site
    return builder.kernel("while", node.work, args, {k: _round(x) for k, x in node.options.items()}, node.results)


def _cond(builder: Builder, node: Node, args: tuple[Any, ...], used: set[int]) -> dict[int, Node]:
    kept = sorted(used)
    branches = {
        name: _round(Program(branch.inputs, [branch.outputs[at] for at in kept], branch.effects))
        for name, branch in node.options.items()
    }
    if (choice := uniform(args[0])) is not None:
        return dict(zip(kept, builder.inline(branches["if_true" if choice else "if_false"], args[1])))
    builder.site = node.site
    return dict(zip(kept, builder.kernel("cond", node.work, args, branches, [node.results[at] for at in kept])))
