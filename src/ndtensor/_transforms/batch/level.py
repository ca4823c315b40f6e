"""The mode of one ``vmap``.

The function sees *examples*: tensors with the shape and strides of one element. The mode knows which memory stands for
a whole batch, and runs each kernel on that instead. Views of an example take the same view of every element.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from typing import Any, NoReturn, ParamSpec, TypeVar

from ndtensor._core import devices
from ndtensor._core.autograd import graph
from ndtensor._core.autograd.engine import Pass, ancestry
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.apply import apply, create, execute, plain_view
from ndtensor._core.dispatch.modes import (
    KernelCall,
    Mode,
    Read,
    Unbatchable,
    batching,
    below,
    current,
    is_batched,
    scope,
    stack,
)
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.dtypes import int64
from ndtensor._core.memory.copy_on_write import before_write, save
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.layout import address, anchor_of, flat_alias, is_c_contiguous, strided_alias
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.tensor import Tensor, wrap, wrap_result
from ndtensor._transforms.batch import rules
from ndtensor._transforms.batch.rules import Batch, Mapped, Shape
from ndtensor.backend import Array
from ndtensor.backend._ir.nodes import Program, substituted
from ndtensor.backend._kernels import KERNELS, KernelClass

P = ParamSpec("P")
R = TypeVar("R")
_next_age = itertools.count().__next__
_programs = weakref.WeakKeyDictionary[Program, dict[Any, Any]]()
_READ = (
    "vmap: Python reads a value that differs between the elements of the batch, as in `if x > 0` or `x.item()`; "
    "choose with where or cond, loop with while_loop, or return the tensor and read it outside"
)


class Escaped:
    """Takes the place of an example's array once its batch is gone."""

    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(
            "vmap: this tensor stood for each element of a batch, and has outlived it; return it instead"
        )

    __getitem__ = __getattr__


class Cell:
    """A storage that was made inside. It has no ``value`` for as long as it is the same for all elements."""

    __slots__ = ("address", "age", "deferred", "is_written", "value")

    def __init__(self, value: Tensor | None = None, address: int | None = None) -> None:
        self.value = value
        self.address = address  # of the example that stands for `value[0]`, unless that is a view of it
        self.deferred: tuple[TensorBatch, Any, Any] | None = None  # a call of which only the total may be wanted
        self.age, self.is_written = _next_age(), False


def _apply(name: str, kind: Kind, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if stack.get() or scope.get():
        return apply(name, kind, args, options)
    return execute(KernelCall(KERNELS[name], kind, args, options, execute))


class TensorBatch(Batch):
    def __init__(self, size: int, name: str = "", kind: Kind | None = None) -> None:
        self.size, self.name, self.kind = size, name, kind

    def run(self, *args: Any, **options: Any) -> Any:
        assert self.kind is not None
        return _apply(self.name, self.kind, args, options)

    def call(self, name: str, *args: Any, **options: Any) -> Any:
        return _apply(name, [x for x in args if isinstance(x, Tensor)][-1]._kind, args, options)

    def reshape(self, x: Tensor, shape: Shape) -> Any:
        if x.shape == shape:
            return x
        found = _apply("view", x._kind, (x, shape), {})
        return apply("view", x._kind, (self.call("copy", x), shape)) if found is None else found

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return x if list(axes) == sorted(axes) else plain_view("permute_dims", x, tuple(axes))

    def broadcast(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else plain_view("broadcast_to", x, shape)

    def element(self, x: Tensor, at: int) -> Tensor:
        return plain_view("index", x, (at, ...))

    def numbers(self, like: Tensor) -> Tensor:
        return create("arange", like._kind.place.of(int64), self.size)


def _is_dense(x: Tensor) -> bool:
    """Whether the elements of the batch follow each other in memory, with no gaps within them."""
    data = x._data
    strides = x._kind.backend.strides(data)
    return not data.size or (strides[0] * data.shape[0] == data.size * data.dtype.itemsize and 0 not in strides[1:])


class Level(Mode):
    batches = True
    randomness = "different"

    def __init__(self, size: int, first: int | None = None, defers: bool = False) -> None:
        """Given the number of its ``first`` element, each draws on its own. ``defers`` is for a caller of totals."""
        self.size, self.first, self.defers, self.views = size, first, defers, TensorBatch(size)
        self.thread, self.refusals = get_ident(), 0
        self.depth = sum([mode.batches for mode in current()])
        self.looped: list[str] = []  # kernels that have run once for each element
        self.oldest, self.oldest_writable = graph.next_order(), -1
        self._places: dict[int, list[Any]] = {}  # for each array: a reference to it, its cell, its batched view
        self._examples: dict[int, weakref.ref[Tensor]] = {}

    def run(self, function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
        try:
            batching.append(self)
            return super().run(function, *args, **options)
        finally:
            batching.remove(self)

    def _refuse(self, message: str) -> NoReturn:
        self.refusals += 1
        raise Unbatchable(message)

    # Examples and their values

    def _place(self, array: Array, cell: Cell, value: Tensor | None = None) -> None:
        try:
            reference: Any = weakref.ref(array, functools.partial(self._places.pop, id(array)))
        except TypeError:
            reference = array
        self._places[id(array)] = [reference, cell, value]

    def cell_of(self, x: Tensor) -> Cell | None:
        return found[1] if type(x._data) is not Escaped and (found := self._places.get(id(x._data))) else None

    def holds(self, x: Tensor) -> bool:
        found = self._places.get(id(x._data))
        return found is not None and (found[1].value is not None or found[1].deferred is not None)

    def example_of(self, value: Tensor, is_own: bool = True) -> Tensor:
        """Unless it ``is_own``, the value may have any layout, and must not be written to."""
        if is_own and not _is_dense(value):
            value = self.views.call("copy", value)
        backend, start = value._kind.backend, None
        data = backend.index(value._data, (0, ...))
        if is_own and not value._kind.place.is_cpu:  # a view's storage would have the extent of the whole batch
            value, data = _contiguous(value), backend.copy(data)
            start = backend.address(data)
        self._place(data, Cell(value, start), value)
        self.on_tensor(out := wrap(data, value._kind))
        return out

    def _same_view(self, x: Tensor, cell: Cell, value: Tensor) -> Tensor:
        """The view of ``value``, which is laid out like the cell, that ``x`` is of the cell's example."""
        backend, data, whole, storage = x._kind.backend, x._data, value._data, storage_of(value)
        offset = backend.offset(whole, storage.anchor)
        if data.size:
            offset += backend.address(data) - (cell.address or backend.address(whole))
        shape, strides = (whole.shape[0], *data.shape), (backend.strides(whole)[0], *backend.strides(data))
        if not stack.get():
            return wrap(backend.strided(storage.anchor, data.dtype, shape, strides, offset), x._kind, storage)
        return strided_alias(value, Geometry(data.dtype, shape, strides, offset))

    def _computed(self, cell: Cell) -> Tensor:
        if cell.deferred is not None:
            cell.value, cell.deferred = _contiguous(rules.batched(*cell.deferred)), None
        assert cell.value is not None
        return cell.value

    def value_of(self, x: Tensor) -> Tensor:
        """The whole batch of an example. Like the methods below, it must be called outside this mode."""
        found = self._places[id(x._data)]
        if found[2] is None:
            found[2] = self._same_view(x, found[1], self._computed(found[1]))
        value: Tensor = found[2]
        return value

    def spread(self, x: Tensor) -> Tensor:
        """``value_of`` any tensor."""
        return self.value_of(x) if self.holds(x) else self.views.lead(x)

    def is_deferred(self, x: Tensor) -> bool:
        return bool((cell := self.cell_of(x)) and cell.deferred)

    def pooled(self, x: Tensor, reduction: str) -> Tensor:
        if reduction == "sum" and (cell := self.cell_of(x)) and cell.deferred:
            total = _contiguous(rules.total(*cell.deferred))
            return self.views.element(self._same_view(x, cell, self.views.reshape(total, (1, *total.shape))), 0)
        if reduction != "sum" and not self.holds(x):
            return x
        found: Tensor = self.views.call(reduction, self.spread(x), axis=(0,), keepdims=False)
        return found

    def first_where(self, x: Tensor, condition: Tensor) -> Tensor:
        """The value of the first element for which a mapped scalar is true."""
        if not self.holds(x):
            return x
        at = self.views.call("argmax", self.value_of(condition), axis=0, keepdims=True)
        return self.views.element(apply("gather", x._kind, (self.value_of(x), (transfer(at, x._kind.place),))), 0)

    def close(self) -> None:
        """An example that is used from now on would silently stand for the first element alone."""
        for reference in list(self._examples.values()):
            if (x := reference()) is not None and self.holds(x):
                x._data = Escaped()
        self._examples.clear()
        self._places.clear()

    # Kernels

    def _is_mapped(self, arguments: Iterable[Any]) -> bool:
        for x in arguments:
            kind = type(x)
            if kind is tuple or kind is list:
                if self._is_mapped(x):
                    return True
            elif (kind is Number or isinstance(x, Tensor)) and self.holds(x._tensor if kind is Number else x):
                return True
        return False

    def _mapped(self, x: Any) -> Any:
        if type(x) is tuple or type(x) is list:
            return type(x)(map(self._mapped, x))
        tensor = x._tensor if type(x) is Number else x
        return Mapped(self.value_of(tensor)) if isinstance(tensor, Tensor) and self.holds(tensor) else x

    def apply(self, call: KernelCall) -> Any:
        kernel, kind, operands, options, _ = call
        if kernel.kind is KernelClass.VIEW:
            if (cell := self.cell_of(operands[0])) is None:
                return call.run()
            if (out := call.execute(call) if self.holds(operands[0]) else call.run()) is not None:
                self._place(out._data, cell)
            return out
        if kernel.kind is KernelClass.ELEMENTWISE and not options and (out := self._quickly(call)) is not None:
            return out
        if kernel.kind is KernelClass.SCATTER:
            self._before_write(operands[kernel.name == "update"], self._is_mapped(operands))
        if not (self._is_mapped(operands) or (options and self._is_mapped(options.values()))):
            return self._adopted(call.run(), False)
        args, keywords = list(map(self._mapped, operands)), {name: self._mapped(x) for name, x in options.items()}
        b = TensorBatch(self.size, kernel.name, kind)
        if kernel.name == "program":
            return self._program(options["program"], args)
        if kernel.kind is KernelClass.TRANSFER:
            moved = transfer(args[0].value, kind.place)
            return self.example_of(b.call("copy", moved) if moved is args[0].value else moved)
        if kernel.kind is KernelClass.ELEMENTWISE and Number in map(type, operands):
            args = [_strong(x, kind) if type(old) is Number and x is not old else x for x, old in zip(args, operands)]
        if self.defers and kind.floating and rules.has_total(kernel.name, args):
            return self._deferred(b, kind, args, keywords)
        found = rules.batched(b, args, keywords)
        return self._adopted(self._loop(b, args, keywords) if found is NotImplemented else found, True)

    def _quickly(self, call: KernelCall) -> Tensor | None:
        """A fast path for the elementwise rule, on bare arrays, if no other mode is watching."""
        if stack.get() or scope.get() or call.kernel.name == "zero_unreached":
            return None
        arrays, ranks, ndim = [], set(), 0
        for x in call.operands:
            if type(x) is Tensor:
                ndim = max(ndim, own := x._data.ndim)
                if self.holds(x):
                    ranks.add(own)
                    x = self.value_of(x)
                x = x._data
            elif type(x) is not float and type(x) is not int:
                return None
            arrays.append(x)
        if ranks != {ndim}:
            return None
        return self.example_of(wrap_result(call.kind.kernels[call.kernel.name](*arrays), call.kind))

    def _adopted(self, result: Any, is_mapped: bool) -> Any:
        if type(result) is tuple:
            return tuple([self._adopted(each, is_mapped) for each in result])
        if result is not None and is_mapped:
            return self.example_of(result)
        if type(result) is Tensor and id(result._data) not in self._places:
            self._place(result._data, Cell())
            self.on_tensor(result)
        return result

    def _deferred(self, b: TensorBatch, kind: Kind, args: Sequence[Any], options: dict[str, Any]) -> Tensor:
        shape = KERNELS[b.name].shape(*args, **options)
        out = wrap(kind.backend.create("zeros", kind.place.index, shape, dtype=kind.dtype), kind)
        self._place(out._data, cell := Cell(None, address(out)))
        cell.deferred = b, [Mapped(save(x.value, None)) if type(x) is Mapped else save(x, None) for x in args], options
        return out

    def _before_write(self, x: Tensor, is_mapped: bool) -> None:
        cell = self.cell_of(x)
        if (-1 if cell is None else cell.age) < self.oldest_writable:
            self._refuse(
                "vmap: a function of cond or while_loop writes to a tensor from outside it, but not every element of "
                "the batch runs it; return the new value instead"
            )
        if not is_mapped:
            return
        if cell is None or cell.age < 0:
            self._refuse(
                f"vmap: cannot write a different value for each element of the batch into one tensor of shape "
                f"{x.shape} that is from outside or shares NumPy's memory; map it too, or write to a clone()"
            )
        if not self.holds(x):
            flat = flat_alias(x, anchor_of(x).dtype)
            cell.value, cell.address = self.views.call("copy", self.views.lead(flat)), address(flat)
        before_write(self.value_of(x))
        cell.is_written = True

    def _loop(self, b: TensorBatch, args: Any, options: Any) -> Any:
        self.looped.append(b.name)
        rows = []
        for at in range(self.size):
            own, keywords = substituted(lambda x: b.element(x.value, at), Mapped, (args, options))  # noqa: B023
            rows.append(b.run(*own, **keywords))
        return None if rows[0] is None else stacked(b.name, rows)

    def _program(self, program: Program, args: Sequence[Any]) -> tuple[Tensor, ...]:
        from ndtensor._transforms.batch.programs import batched  # eager code does without the compiler
        from ndtensor._transforms.record.traced import Runner

        flags, known = tuple([type(x) is Mapped for x in args]), _programs.setdefault(program, {})
        if (flags, self.size) not in known:
            whole, outputs, looped = batched(program, flags, self.size)
            known[flags, self.size] = Runner(whole), outputs, looped
        runner, outputs, looped = known[flags, self.size]
        self.looped += looped
        return tuple(map(self._adopted, runner([getattr(x, "value", x) for x in args]), outputs))

    # Other events

    def on_tensor(self, out: Tensor) -> None:
        self._examples[id(out)] = weakref.ref(out, functools.partial(self._examples.pop, id(out)))

    def on_loops(self, kernels: Sequence[str]) -> None:
        self.looped += kernels

    def on_read(self, x: Tensor, reason: Read) -> None:
        if reason is not Read.SHAPE and self.holds(x):
            self._refuse(_READ)
        if reason is Read.EXPORT and (cell := self.cell_of(x)):  # other code would not see a write of a batch
            cell.age = -1

    def prefers_formula(self, name: str) -> bool:
        return name in rules.WITHOUT_RULES

    def own_keys(self, keys: Tensor) -> Tensor:
        if self.randomness == "error":
            self._refuse("vmap: the function draws random numbers; pass randomness='different' or 'same'")
        if self.first is None or self.randomness == "same":
            return keys
        word = create("eye", devices.cpu().of(int64), 1, keys.shape[1], k=self.depth % 4)
        numbers = self.views.call("add", self.views.numbers(keys), self.first)
        offsets = self.views.call("multiply", self.views.ranked(Mapped(numbers), 2), word)
        return self.example_of(self.views.call("add", keys, offsets))

    def on_backward(self, run: Pass, roots: Sequence[graph.Node]) -> None:
        if run.targets is None and any(node.order > self.oldest for node in _with_edges(ancestry(roots, self.oldest))):
            self._refuse(
                "vmap: backward() would store a gradient for each element of the batch in one .grad; "
                "return the result of grad or autograd.grad instead"
            )


def _with_edges(nodes: Sequence[graph.Node]) -> list[graph.Node]:
    return [each for node in nodes for each in (node, *node.edges) if each]


def _contiguous(x: Tensor) -> Tensor:
    return x if is_c_contiguous(x) else apply("copy", x._kind, (x,))


def _strong(x: Mapped, kind: Kind) -> Mapped:
    return Mapped(transfer(apply("astype", x.value._kind, (x.value,), {"dtype": kind.dtype}), kind.place))


def stacked(name: str, rows: Sequence[Any]) -> Any:
    """The batch of what each element has given: a tensor, or a tuple of them."""
    if type(rows[0]) is tuple:
        return tuple([stacked(name, column) for column in zip(*rows)])
    if len({x.shape for x in rows}) > 1:
        raise Unbatchable(
            f"vmap: {name} gives the elements of the batch different shapes, such as "
            f"{' and '.join(map(str, sorted({x.shape for x in rows})[:2]))}; use where, which keeps the shape"
        )
    return apply("stack", rows[0]._kind, (list(rows),), {"axis": 0})


def outside(level: Level, function: Callable[..., R], /, *args: Any) -> R:
    """Call a function in the modes that lie outside a level."""
    modes = current()
    return below(modes[: modes.index(level) + 1], function, *args)


def without_effects(function: Callable[[], R]) -> R:
    """Call a function that may write only to the tensors that it makes."""
    before = {mode: mode.oldest_writable for mode in current() if isinstance(mode, Level)}
    try:
        for level in before:
            level.oldest_writable = _next_age()
        return function()
    finally:
        for level, age in before.items():
            level.oldest_writable = age


def as_where(condition: Tensor, x: Tensor) -> Tensor:
    """``x`` for the elements where a scalar is true. The others get the value of one of those, with no history."""
    model, holds = x.detach(), condition
    for level in reversed([mode for mode in current() if isinstance(mode, Level)]):
        if level.holds(holds):
            model, holds = outside(level, level.first_where, model, holds), outside(level, level.pooled, holds, "any")
    return x.where(condition.to(x.device), model) if is_batched(x) else x.clone()


def tried(function: Callable[[], R]) -> tuple[R] | None:
    """The result, unless the function has done something that cannot be mapped, even if it has caught the error."""
    before = {mode: mode.refusals for mode in current() if isinstance(mode, Level)}
    try:
        result = function()
    except Unbatchable:
        return None
    finally:
        has_refused = any(level.refusals != count for level, count in before.items())
        for level, count in before.items():
            level.refusals = count
    return None if has_refused else (result,)
