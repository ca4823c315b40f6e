"""Turns the rules of elementwise ops into functions of bare arrays, by running each once on placeholders."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.modes import KernelCall, Mode, Read
from ndtensor._core.dispatch.op import SAME_REACH, Op, Rule, parameters, unchanged
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend._kernels import KernelClass

TracedRule = tuple[Callable[..., Any] | None, tuple[str, ...]]
"""A function of the cotangent and the saved values that are named. It is ``None`` if it passes the cotangent on."""

OPERATORS = {"add": "{} + {}", "divide": "{} / {}", "multiply": "{} * {}", "negative": "-{}", "subtract": "{} - {}"}
"""The kernels for which an array's own operator may stand in: see ``Backend.direct_size``."""


class _Untraceable(Exception):
    """The rule does more than elementwise arithmetic in one dtype."""


class _Variable:
    """The array of a placeholder: a variable of the generated function."""

    def __init__(self, name: str, kind: Kind, size: int) -> None:
        self.name, self.dtype, self.shape, self.ndim, self.size = name, kind.dtype, (size,), 1, size


class _Tracer(Mode):
    """Writes a line of Python for each kernel, and runs none. ``maybe_scalar`` is an operand that may be no array."""

    def __init__(self, kind: Kind, size: int, maybe_scalar: str | None) -> None:
        self.kind, self.size, self.maybe_scalar = kind, size, maybe_scalar
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}

    def placeholder(self, name: str) -> Tensor:
        return wrap(_Variable(name, self.kind, self.size), self.kind)

    def _name(self, value: Any) -> str:
        if not isinstance(value, Tensor):
            self.constants[name := f"constant{len(self.constants)}"] = value
            return name
        if type(value._data) is not _Variable:
            raise _Untraceable
        return value._data.name

    def apply(self, call: KernelCall) -> Tensor:
        kernel, kind, operands = call.kernel, call.kind, call.operands
        if kernel.kind is not KernelClass.ELEMENTWISE or call.options or kind is not self.kind:
            raise _Untraceable
        names = [self._name(x) for x in operands]
        may_be_scalar = all(name == self.maybe_scalar or name in self.constants for name in names)
        if may_be_scalar or kernel.dtype(kind.dtype, *operands) != kind.dtype:
            raise _Untraceable
        template = OPERATORS.get(kernel.name) or f"{self._name(kind.kernels[kernel.name])}({'{}, ' * len(names)})"
        self.lines.append(f"{(result := f'value{len(self.lines)}')} = {template.format(*names)}")
        return self.placeholder(result)

    def on_read(self, x: Tensor, reason: Read) -> None:
        raise _Untraceable

    def compile(self, function: Callable[..., Tensor], names: tuple[str, ...]) -> Callable[..., Any]:
        result = self._name(self.run(function, *map(self.placeholder, ("g", *names))))
        if not self.lines:  # the caller takes any result but `g` for new memory
            raise _Untraceable
        body = "".join(f"    {line}\n" for line in self.lines)
        exec(f"def rule(g, {', '.join(names)}):\n{body}    return {result}", self.constants)
        compiled: Callable[..., Any] = self.constants["rule"]
        return compiled


def _trace(rule: Rule | None, kind: Kind, size: int, maybe_scalar: str | None) -> TracedRule:
    if rule is None or rule.picks is not None or rule.reach is not SAME_REACH:
        raise _Untraceable
    if rule.function is unchanged:
        return None, ()
    names = parameters(rule.function)
    # An empty context, so that the caller's modes and fusion do not see the placeholders.
    return contextvars.Context().run(_Tracer(kind, size, maybe_scalar).compile, rule.function, names), names


class TracedRules(dict[Op, list[TracedRule] | None]):
    """The rules of each op for arrays of one kind and about one size, or ``None`` if they cannot all be traced."""

    def __init__(self, kind: Kind, size: int) -> None:
        self.kind, self.size = kind, size

    def __missing__(self, op: Op) -> list[TracedRule] | None:
        others = ("x2", "x1") if len(op.rules) == 2 else (None,)
        try:
            found = [_trace(rule, self.kind, self.size, other) for rule, other in zip(op.rules, others)]
        except _Untraceable:
            return self.setdefault(op, None)
        return self.setdefault(op, found)


class _BySize(dict[tuple[Kind, int], TracedRules]):
    def __missing__(self, key: tuple[Kind, int]) -> TracedRules:
        kind, bits = key
        return self.setdefault(key, TracedRules(kind, 1 << bits >> 1))


traced_rules = _BySize()
"""By the kind and the bit length of the size, since a rule may choose its formula by size."""
