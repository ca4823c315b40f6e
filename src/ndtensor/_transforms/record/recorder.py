"""The mode that writes down a function's kernels as a program, while they run."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from ndtensor._core.autograd import graph
from ndtensor._core.autograd.engine import Pass, ancestry
from ndtensor._core.devices import Kind, Place
from ndtensor._core.dispatch.modes import KernelCall, Mode, Read, current, pooled, scope, stack
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.dispatch.streams import Stream
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.inputs import Span, byte_range, overlap, span_of
from ndtensor._transforms.record.memory import Cell, Location, Memory, Selection, bytes_of
from ndtensor._transforms.record.sites import Site, shortcut_id, user_line
from ndtensor.backend._ir import views
from ndtensor.backend._ir.builder import Builder, new_input, uniform
from ndtensor.backend._ir.nodes import Node, Program, Type, nodes_in, substituted
from ndtensor.backend._kernels import KernelClass

R = TypeVar("R")
_MOST_BLIND_READS = 256  # on values that eager code never gives it, a Python loop may not end


class Unrecordable(BaseException):
    """The function does something that a program cannot. It is no ``Exception``, so that the user's code lets it by."""

    def __init__(self, site: Site) -> None:
        super().__init__(str(site))
        self.site = site


class Source(NamedTuple):
    """An input of the program that comes from tensors."""

    node: Node
    tensor: Tensor
    span: Span | None
    cell: Cell


class Draw(NamedTuple):
    """An input of the program that holds random keys. ``first`` counts from the stream's state before the call."""

    node: Node
    stream: Stream
    first: int


def type_of(x: Tensor) -> Type:
    return Type(x.shape, x._kind.dtype, x._kind.place)


def kind_of(type: Type) -> Kind:
    return cast(Place, type.place).of(type.dtype)


def current_recorder() -> Recorder | None:
    """The innermost mode but for those of ``vmap``, if it is a recorder that has not given up."""
    modes = [mode for mode in current() if not mode.batches]
    return modes[-1] if modes and isinstance(modes[-1], Recorder) and modes[-1].records else None


def unseen(function: Callable[..., R], /, *args: Any, **options: Any) -> R:
    """Call a function outside the modes that are running."""
    outer, fusion, watching, users = stack.get(), scope.get(), graph.observers.get(), graph.graph_users.get()
    try:
        stack.set(())
        scope.set(None)
        graph.observers.set(())
        graph.graph_users.set(())
        return function(*args, **options)
    finally:
        stack.set(outer)
        scope.set(fusion)
        graph.observers.set(watching)
        graph.graph_users.set(users)


class Recorder(Mode):
    """This class records a pure function, such as the body of a loop. Any tensor that it meets is an input.

    In a ``blind`` recording the values do not matter, so a program that the function calls gives zeros.
    """

    records = follows_indices = True

    def __init__(self, blind: bool = False, outer: Recorder | None = None) -> None:
        self.builder = Builder()
        self.blind: bool = blind or bool(outer and outer.blind)
        self.depth: int = outer.depth + 1 if outer else 0
        self.names_read: Collection[str] = outer.names_read if outer else ()  # by the code of the whole call
        self._reads = 0
        self.memory = Memory(self.builder)
        self.sources: list[Source] = []
        self.draws: list[Draw] = []
        self.counts: dict[Stream, int] = {}  # where each stream that has been drawn from began
        self.notes: list[Site] = []  # control flow that was not compiled
        self.refusal: Site | None = None
        self.oldest = graph.next_order()  # nodes of the graph with a higher number were there before
        self._seeded: set[Stream] = set()
        self._error: Exception | None = None
        self._exports: list[Cell] = []

    def record(self, function: Callable[..., R], /, *args: Any, **options: Any) -> R:
        """``run``, out of the sight of outer modes."""
        return unseen(lambda: self.run(function, *args, **options))

    def refuse(self, what: str) -> NoReturn:
        raise Unrecordable(Site(what, user_line()))

    # Values

    def add_input(self, tensors: Sequence[Tensor]) -> Source:
        """Make one input of tensors that have one storage and dtype."""
        first, span = tensors[0], span_of(tensors)
        kind = first._kind
        if kind.backend.lazy:
            self.refuse("uses a lazy tensor")
        node = new_input(Type(first.shape if span is None else (span.size,), kind.dtype, kind.place))
        cell = Cell(node, kind.backend.address(first._data) + (span.start * kind.dtype.itemsize if span else 0))
        cell.input = node
        for x in tensors:
            self.memory.place(x, cell)
        self.sources.append(source := Source(node, first, span, cell))
        return source

    def meet(self, x: Tensor) -> None:
        """Place a tensor that no recorded kernel has made."""
        self.add_input([x])

    def locate(self, x: Tensor) -> Location:
        if (found := self.memory.find(x._data)) is None:
            self.meet(x)
            found = self.memory.find(x._data)
        assert found is not None
        self.check_unchanged(found.cell)
        return found

    def check_unchanged(self, cell: Cell) -> None:
        is_stale = cell.stands_for and cell.stands_for.value is not cell.stands_for.cell.value
        if self.follows_indices and (is_stale or cell.waits_for):
            self.refuse("writes to a tensor while it has a view at an index that is a tensor")
        if not all(np.array_equal(bytes_of(array), last) for array, last in cell.shared.values()):
            self.refuse("changes a tensor through a NumPy array")

    def unknown(self, x: Tensor, what: str) -> Node:
        """A value that spoils the program only if it is used."""
        node = Node("unknown", type_of(x))
        node.site = Site(what, user_line())
        return node

    def value(self, x: Tensor) -> Node:
        cell, view, _ = self.locate(x)
        if view is None:
            return self.unknown(x, "reads memory beyond the elements of its arguments")
        return self.memory.read(cell, x._kind.dtype, view)

    def _values(self, arguments: Any) -> Any:
        def scalar(x: Number) -> Node:
            return self.builder.emit("scalar", type_of(x._tensor), (self.value(x._tensor),))

        return substituted(scalar, Number, substituted(self.value, Tensor, arguments))

    def program(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Program:
        for cell in self._exports:
            self.check_unchanged(cell)
        program = self.builder.program(inputs, outputs)
        check_known(program.nodes)
        return program

    # Kernels

    def apply(self, call: KernelCall) -> Any:
        finish = self.prepare(call)
        result = call.run()
        finish(result)
        return result

    def prepare(self, call: KernelCall) -> Callable[[Any], None]:
        """Read the operands of a call. Gives the function that records its result."""
        kernel, kind, operands, options, _ = call
        if kind.backend.lazy and self.records:
            self.refuse("uses a lazy tensor")
        is_library = kernel.kind not in (KernelClass.ELEMENTWISE, KernelClass.VIEW) or "." in kernel.name
        self.builder.site = Site(kernel.name, user_line()) if is_library and self.records else None
        if kernel.kind is KernelClass.VIEW:
            cell = self.locate(operands[0]).cell
            return lambda out: None if out is None else self._place_view(out, cell)
        if kernel.kind is KernelClass.SCATTER:
            return self._prepare_write(call)
        if kernel.kind is KernelClass.CREATION or isinstance(operands[0], np.ndarray):
            return lambda out: self._define_constant(out, kernel.name)
        args, options = self._values((operands, options))
        return lambda result: self._record(call, args, options, result)

    def _place_view(self, out: Tensor, cell: Cell) -> None:
        self.memory.place(out, cell)

    def _define_constant(self, out: Tensor, name: str) -> None:
        if name in ("empty", "zeros", "ones"):
            value = self.builder.full(type_of(out), name == "ones")
        elif out._kind.backend.lazy:
            return
        else:
            value = self.builder.constant(out._kind.backend.to_host(out._data), out._kind.place)
        self.memory.define(out, value)

    def _record(self, call: KernelCall, args: tuple[Any, ...], options: dict[str, Any], result: Any) -> None:
        builder, name, results = self.builder, call.kernel.name, result if type(result) is tuple else (result,)
        if name == "program":
            values = builder.inline(options["program"], args)
        else:
            if name == "zero_unreached":
                name, args = "where", (args[1], args[0], 0.0)
            elif name == "matmul_reached" and uniform(args[2]):
                name, args = "matmul", args[:2]
            elif call.kernel.kind is KernelClass.TRANSFER:
                name = "transfer"
            values = builder.kernel(name, call.kind.dtype, args, options, list(map(type_of, results)))
        given = {id(x._data) for x in call.tensors()}
        for out, value in zip(results, values):
            if id(out._data) in given:  # the kernel had nothing to do, this time
                out._data = out._kind.backend.copy(out._data)
            self.memory.define(out, value)
            self._check_events(out)
        if self.follows_indices and name == "gather" and all(_is_integer(x) for x in nodes_in(args[1])):
            source = self.locate(call.operands[0]).cell
            self.locate(result).cell.stands_for = Selection(source, source.value, args)

    def _put_back(self, cell: Cell, call: KernelCall) -> None:
        """Allow ``x[i] += y``, which writes to a copy of ``x[i]`` and then stores that in the same place."""
        if call.kernel.name == "write" and (copy := cell.waits_for) and copy.stands_for:
            cell.waits_for, (_, key, value) = None, call.operands
            is_same = self._values((call.operands[0], key)) == copy.stands_for.args
            if not (
                is_same
                and isinstance(value, Tensor)
                and self.locate(value)[:2] == (copy, views.whole(value.shape))
                and value.size == copy.value.size
            ):
                cell.waits_for = copy
        elif selection := cell.stands_for:
            self.check_writable(selection.cell)
            if selection.cell.stands_for:
                self.refuse("writes through two indices that are tensors")
            selection.cell.waits_for = cell

    def _check_events(self, out: Tensor) -> None:
        """Under an ``np.errstate`` that raises, eager code must run whenever there may have been an event."""
        errors = np.geterr()
        if self.records and out._kind.floating and "raise" in errors.values():
            if errors["under"] == "raise" or not np.isfinite(out._kind.backend.to_host(out._data)).all():
                self.refuse("needs np.errstate to raise")
            self.builder.site = Site("an op under an np.errstate that raises", user_line())
            self.builder.check(self.builder.apply("isfinite", self.value(out)))

    def check_writable(self, cell: Cell) -> None:
        if cell.input is not None:
            self.refuse("writes to a tensor from outside")

    def _prepare_write(self, call: KernelCall) -> Callable[[Any], None]:
        builder, name = self.builder, call.kernel.name
        x = call.operands[name == "update"]
        if found := self.memory.find(x._data):
            self._put_back(found.cell, call)
        cell, view, _ = self.locate(x)
        self.check_writable(cell)
        if view is None:
            self.refuse("writes to memory beyond the elements of its arguments")
        args = self._values(call.operands)

        def finish(_: None) -> None:
            region = view
            if name == "update":
                value = builder.kernel(args[0], x.dtype, args[1:], {}, [type_of(x)])[0]
            elif Node in map(type, args[1]):
                value = self._scattered(name, *args)
            else:
                part = views.selected(x.shape, args[1])
                region = views.compose(part, view) or self.refuse("writes through an overlapping view")
                value = self._combined(name, builder.view(args[0], part), args[2])
            self.memory.write(cell, region, value)
            cell.shared = {key: (array, bytes_of(array).copy()) for key, (array, _) in cell.shared.items()}
            if cell in self._exports:
                self._guard(self.memory.read(cell, x.dtype, view), x, Site("a write that NumPy can see", user_line()))
            self._check_events(x)

        return finish

    def _combined(self, name: str, old: Node, value: Any) -> Node:
        builder = self.builder
        new = builder.broadcast(value, old.shape) if type(value) is Node else builder.full(old.type, value)
        if name == "write" or uniform(old) == 0:
            return new
        return builder.apply("logical_or" if old.dtype.kind == "b" else "add", old, new)

    def _scattered(self, name: str, old: Node, key: tuple[Any, ...], value: Any) -> Node:
        builder, mask = self.builder, key[0]
        if len(key) == 1 and mask.dtype.kind == "b" and math.prod(getattr(value, "shape", ())) == 1:
            mask = builder.reshape(mask, mask.shape + (1,) * (len(old.shape) - len(mask.shape)))
            return builder.apply("where", mask, self._combined(name, old, value), old)
        value = value if type(value) is Node else builder.full(old.type._replace(shape=()), value)
        return builder.kernel(name, old.dtype, (old, key, value), {}, [old.type])[0]

    # Host reads and other events

    def _guard(self, value: Node, x: Tensor, site: Site) -> None:
        builder, seen = self.builder, np.array(x._kind.backend.to_host(x._data), order="C")
        builder.site = site
        if seen.dtype.kind == "b" and seen.size == 1:
            builder.check(value if seen else builder.apply("logical_not", value))
        elif seen.size:
            if seen.dtype.kind not in "biu":  # so that NaN equals itself, and -0.0 differs from 0.0
                seen = seen.reshape(-1).view(f"i{min(seen.itemsize, 8)}")
                value = builder.bitcast(value, seen.dtype)
            builder.check(builder.apply("equal", value, builder.constant(seen, value.place)))

    def require(self, condition: Tensor, what: str) -> None:
        value = self.value(pooled(condition, "all"))
        self.builder.site = Site(what, user_line())
        self.builder.check(value)

    def allows_shortcut(self) -> bool:
        return False

    def on_loops(self, kernels: Sequence[str]) -> None:
        self.notes += [Site(f"{name} loops over the batch of vmap", user_line()) for name in kernels]

    def on_check(self, error: Exception) -> None:
        self._error = error

    def on_read(self, x: Tensor, reason: Read) -> None:
        if reason is Read.SHAPE:  # the kernel itself is checked
            return
        if reason is Read.SHORTCUT:
            if x._data:
                self._guard(self.value(x), x, Site("a range check", user_line(), shortcut_id()))
            return
        self._reads += reason is not Read.CHECK
        if self.blind and self._reads > _MOST_BLIND_READS:
            self.refuse("keeps reading values")
        what = {Read.CHECK: "a check", Read.EXPORT: "a conversion to NumPy"}.get(reason, "a read of values")
        self._guard(self.value(x), x, Site(what, user_line(), None, self._error if reason is Read.CHECK else None))
        if reason is Read.EXPORT:
            if not x._kind.place.is_cpu:
                self.refuse("hands device memory to another library")
            cell = self.locate(x).cell
            cell.shared[id(x._data)] = x._data, bytes_of(x._data).copy()
            self._exports.append(cell)

    def on_backward(self, run: Pass, roots: Sequence[graph.Node]) -> None:
        if run.targets is None or any(target.order > self.oldest for target in run.targets):
            edges = {*roots, *[edge for node in ancestry(roots, self.oldest) for edge in node.edges if edge]}
            self.check_backward([edge for edge in edges if edge.order > self.oldest], run.targets)

    def check_backward(self, outer: list[graph.Node], targets: Collection[graph.Node] | None) -> None:
        """Refuse a pass whose work goes on from the nodes ``outer``, which are older than the call."""
        if targets is None and outer:
            self.refuse("calls backward() into tensors from outside")
        between = ancestry([edge for node in outer for edge in node.edges if edge])
        if any(node.hooks and node.hooks.functions for node in outer) or not set(targets or ()).isdisjoint(between):
            self.refuse("differentiates through hooks, or through a graph that was made before the call")

    def on_stream(self, stream: Stream) -> None:
        self._seeded.add(stream)

    def on_keys(self, stream: Stream, first: int, keys: Tensor) -> None:
        if stream in self._seeded:
            self.memory.define(keys, self.builder.constant(keys._data, keys._kind.place))
        else:
            self.draws.append(Draw(new_input(type_of(keys)), stream, first - self.counts.setdefault(stream, first)))
            self.memory.define(keys, self.draws[-1].node)

    def on_hidden_state(self, what: str) -> None:
        self.refuse(what)


def _is_integer(x: Node) -> bool:
    return not x.shape and x.dtype.kind in "iu"


def check_known(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if node.op == "unknown":
            raise Unrecordable(node.site)


class CallRecorder(Recorder):
    """Records a whole call, which may write to its inputs. If it must give up, the call goes on as eager code."""

    follows_indices = False  # it could not take back what the call has done with a copy

    def __init__(self, tensors: Sequence[Tensor], unreliable: Collection[Any]) -> None:
        super().__init__()
        self.borrowed: list[tuple[Tensor, Cell, np.ndarray[Any, Any]]] = []  # NumPy's arrays, and their first bytes
        self._unreliable, self._leaves = unreliable, {x._leaf for x in tensors if hasattr(x, "_leaf")}
        self.reads_grad = False
        groups: dict[int, list[Tensor]] = {}
        for x in tensors:
            groups.setdefault(id(x._storage.anchor if x._storage else x._data), []).append(x)
        for group in groups.values():
            first = group[0]
            if any(x._kind is not first._kind for x in group):
                self.refuse("is given views of one storage with different dtypes")
            cell = self.add_input(group).cell
            if first._storage and not self.memory.find(first._storage.anchor):
                self.memory.place(first, cell, first._storage.anchor)

    def _attempt(self, handler: Callable[..., R], *arguments: Any) -> R | None:
        if self.refusal is None:
            try:
                return handler(*arguments)
            except Unrecordable as error:
                self.give_up(error.site)
        return None

    def give_up(self, site: Site) -> None:
        self.refusal, self.records = self.refusal or site, False

    def apply(self, call: KernelCall) -> Any:
        finish = self._attempt(self.prepare, call)
        try:
            result = call.run()
        except Exception as error:
            if call.kernel.name != "program":  # what the function does next may depend on values that nothing guards
                self.give_up(Site(f"catches a {type(error).__name__} from {call.kernel.name}", user_line()))
            raise
        if finish is not None:
            self._attempt(finish, result)
        return result

    def meet(self, x: Tensor) -> None:
        if not (x._kind.place.is_cpu and x._storage and x._storage.exposed):
            node = self.unknown(x, "uses a tensor that neither its arguments nor its variables lead to")
            self.memory.define(x, node).cell.input = node
            return
        written = [each.tensor for each in self.sources if each.cell.written]
        written += [each for each, cell, _ in self.borrowed if cell.written]
        if any(overlap(byte_range(x), byte_range(each)) for each in written):
            self.refuse("writes to memory that it also reads as a NumPy array")
        cell = self.memory.define(x, self.builder.constant(x._data, x._kind.place)).cell
        cell.shared[id(x._data)] = x._data, (first := bytes_of(x._data).copy())
        self.borrowed.append((x, cell, first))

    def check_writable(self, cell: Cell) -> None:
        if cell.input is not None and cell.input.op == "unknown":
            raise Unrecordable(cell.input.site)

    def check_backward(self, outer: list[graph.Node], targets: Collection[graph.Node] | None) -> None:
        if targets is None and not self._leaves.issuperset(outer):
            self.refuse("calls backward() through a graph that was made before the call")
        super().check_backward(outer, targets or ())

    def on_grad(self) -> None:
        self.reads_grad = True

    def allows_shortcut(self) -> bool:
        return not self._unreliable or shortcut_id() not in self._unreliable

    def on_read(self, x: Tensor, reason: Read) -> None:
        self._attempt(super().on_read, x, reason)

    def on_backward(self, run: Pass, roots: Sequence[graph.Node]) -> None:
        self._attempt(super().on_backward, run, roots)

    def on_hidden_state(self, what: str) -> None:
        self._attempt(self.refuse, what)
