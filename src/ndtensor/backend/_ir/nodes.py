"""Values and programs.

A node is an immutable value in static single assignment form. Its ``op`` is a kernel's name, or one of these:

========================  ===========================================================================================
``input``, ``constant``   A constant holds a NumPy array as ``options["value"]``.
``view(x)``               The elements of ``x`` at ``options["view"]``
``bitcast(x)``            The bytes of ``x`` as a vector of another dtype
``update(x, value)``      ``x`` with ``value`` at ``options["view"]``
``write``, ``scatter_add``  The kernels, but they give a changed copy
``scalar(x)``             A 0-d CPU value as a Python number, which is weak in promotion
``transfer(x)``           ``x`` on another device
``check(x)``              Stops the program unless ``x`` is true
``assign(input, value)``  Writes to an input at ``options["view"]``. These come last, when nothing can fail any more.
``scan``                  ``(carries, xs, constants)``, with the options ``body``, ``length`` and ``reverse``
``while``                 ``(carries, constants)``, with the options ``condition`` and ``body``
``cond``                  ``(predicate, operands)``, with the options ``if_true`` and ``if_false``
``result(x)``             One of the several ``results`` of ``x``
========================  ===========================================================================================
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ndtensor.backend._ir.views import Shape, View, whole

if TYPE_CHECKING:
    from ndtensor.backend._contract import Backend

DType: TypeAlias = np.dtype[Any]
BOOL: DType = np.dtype(bool)
CONTROL_FLOW = frozenset({"cond", "scan", "while"})
_next_order = itertools.count().__next__


class Place(Protocol):
    """A device."""

    backend: Backend
    index: int | None
    is_cpu: bool


class Type(NamedTuple):
    shape: Shape
    dtype: DType
    place: Place


def substituted(function: Callable[[Any], Any], kind: type | tuple[type, ...], argument: Any) -> Any:
    """Nested arguments, with ``function`` applied to each instance of ``kind``."""
    if isinstance(argument, kind):
        return function(argument)
    if type(argument) is tuple or type(argument) is list:
        return type(argument)([substituted(function, kind, each) for each in argument])
    if type(argument) is dict:
        return {name: substituted(function, kind, each) for name, each in argument.items()}
    return argument


class Node:
    __slots__ = (
        "args", "can_fail", "dtype", "is_library", "op", "operands", "options", "order", "place", "results",
        "shape", "site", "size", "work",
    )  # fmt: skip

    def __init__(
        self,
        op: str,
        type: Type,
        args: tuple[Any, ...] = (),
        options: Mapping[str, Any] | None = None,
        work: DType | None = None,
        results: Sequence[Type] = (),
    ) -> None:
        self.op, self.args, self.options, self.results = op, args, dict(options or ()), results
        self.shape, self.dtype, self.place = type
        self.work = self.dtype if work is None else work  # the dtype that the kernel is bound for
        self.size, self.order = math.prod(self.shape), _next_order()
        self.operands = nodes_in(args) + nodes_in(self.options) if options else nodes_in(args)
        self.can_fail = False  # if so, it runs even if its value is not used
        self.is_library = False  # set by `lowering` if no code is generated for it
        self.site: Any = None  # what the recorder wants to be told about this node

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype, self.place)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"


def nodes_in(arguments: Any) -> list[Node]:
    found = []
    for x in arguments.values() if type(arguments) is dict else arguments:
        if type(x) is Node:
            found.append(x)
        elif type(x) in (tuple, list, dict):
            found += nodes_in(x)
    return found


def viewed(x: Node) -> tuple[Node, View]:
    """The value that ``x`` is a view of, which may be ``x`` itself, and the view."""
    return (x.operands[0], x.options["view"]) if x.op == "view" else (x, whole(x.shape))


def root_of(x: Node) -> Node:
    """The value whose memory ``x`` may share."""
    while x.op == "view" or x.op == "bitcast":
        x = x.operands[0]
    return x


def ancestry(roots: Iterable[Node]) -> list[Node]:
    """The nodes that ``roots`` depend on, in the order in which they were made."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for operand in stack.pop().operands:
            if operand not in seen:
                seen.add(operand)
                stack.append(operand)
    return sorted(seen, key=attrgetter("order"))


class Program:
    """A function from C-contiguous arrays to new ones. Only what its outputs and ``effects`` need is part of it."""

    __slots__ = ("__weakref__", "effects", "inputs", "nodes", "outputs")

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], effects: Iterable[Node] = ()) -> None:
        self.inputs, self.outputs, self.effects = tuple(inputs), tuple(outputs), tuple(effects)
        self.nodes = ancestry([*self.outputs, *self.effects])

    def walk(self) -> Iterator[Node]:
        """The nodes, with those of the programs inside them."""
        for node in self.nodes:
            yield node
            for inner in subprograms(node).values():
                yield from inner.walk()


def subprograms(node: Node) -> dict[str, Program]:
    return {name: x for name, x in node.options.items() if type(x) is Program} if node.op in CONTROL_FLOW else {}


class Failed(Exception):
    """A check did not hold, or a kernel raised the error that is this one's cause. No input has been written."""

    def __init__(self, node: Node) -> None:
        super().__init__(node.op)
        self.node = node
