"""Reading and writing part of a tensor, and the gradients of both.

Backward mirrors forward on one cotangent buffer: a read adds into its region, and a write takes its region
out. Both work in place, so each costs its region and not the whole tensor.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import enable_grad, enabled
from ndtensor._core.autograd.graph import Alias, Leaf, Node, edge_of, is_recorded
from ndtensor._core.convert import from_host
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.apply import KERNEL_ERRORS, apply, apply_to_array, create, plain_view
from ndtensor._core.dispatch.modes import active, announce_tensor, batching
from ndtensor._core.dispatch.op import BufferView, Call, Op, broadcast_mask, explained, unchanged
from ndtensor._core.dtypes import bool_, int64, real_of
from ndtensor._core.memory.copy_on_write import before_write, save
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.layout import chunks_of
from ndtensor._core.memory.storage import geometry_of, lock_of, storage_of
from ndtensor._core.tensor import Tensor, new, wrap
from ndtensor.backend import Array, Key

ALL: Key = (...,)
_MAX_SHORTCUT = 4
_GATHER_COST = 4  # for each element, in plain copies


class Region(NamedTuple):
    """Elements of a tensor: those at ``key``, within ``view`` if there is one.

    ``view`` and ``base`` are the geometries of a view and of the tensor in one storage.
    A key is ``fancy`` if it holds tensors.
    """

    key: Key
    fancy: bool
    view: Geometry | None = None
    base: Geometry | None = None

    def _in_units_of(self, geometry: Geometry, buffer: Tensor) -> Geometry:
        assert self.base is not None
        if buffer.dtype is self.base.dtype:
            return geometry
        size = self.base.dtype.itemsize
        return Geometry(bool_, geometry.shape, tuple(s // size for s in geometry.strides), geometry.offset // size)

    def splits_elements(self) -> bool:
        """Whether the view sees the components of complex numbers, which a mask cannot tell apart."""
        return self.view is not None and self.base is not None and self.view.dtype is not self.base.dtype

    def arrange(self, buffer: Tensor) -> Tensor:
        """``buffer``, or a copy, laid out in memory like the tensor, so that the view applies to it."""
        if self.base is None:
            return buffer
        layout = self._in_units_of(self.base, buffer)
        if layout.steps_like(buffer._kind.backend.strides(buffer._data)):
            return buffer
        start, stop = layout.span()
        flat = buffer.new_zeros((stop - start) // buffer.dtype.itemsize)
        arranged = restride(flat, layout._replace(offset=layout.offset - start))
        write(arranged, ALL, False, buffer)
        return arranged

    def open(self, buffer: Tensor) -> Tensor:
        """The view on an arranged buffer."""
        if self.view is None or self.base is None or self.view == self.base:
            return buffer
        if real_of(self.view.dtype) is not real_of(self.base.dtype):
            raise NotImplementedError(
                f"backward: a view of {self.base.dtype} as {self.view.dtype} has no derivative; "
                "use astype to convert the values, or detach() before the view"
            )
        view, base = self._in_units_of(self.view, buffer), self._in_units_of(self.base, buffer)
        return restride(buffer, view._replace(offset=geometry_of(buffer).offset + view.offset - base.offset))


def _kept(key: Key) -> Key:
    return tuple([save(part, None) if isinstance(part, Tensor) else part for part in key])


def _raw(key: Key) -> Key:
    return tuple([part._data if isinstance(part, Tensor) else part for part in key])


def _region_of(node: Call, run: Pass) -> Region:
    if node.saved is None:
        raise node.freed()
    region: Region = node.saved["region"]
    if region.fancy and region.view is None and not run.retain:
        node.saved = None
    return region


def _shortcut(edge: Node, run: Pass) -> tuple[Node, Callable[[Tensor], Tensor], list[Callable[[Tensor], Tensor]]]:
    """Step over the views that lie between a read and its source.

    Otherwise each ``x.T[i, j]`` would make a whole cotangent for its own ``x.T``. Gives the source, what must
    be done to its buffer first, and the views to take of that.
    """
    steps: list[Callable[[Tensor], Tensor]] = []
    while len(steps) < _MAX_SHORTCUT and edge.hooks is None and edge.order not in run.flows:
        if not isinstance(edge, Call) or edge.op.retrace is None or edge.saved is None:
            break
        source, view = edge.edges[0], edge.op.retrace(edge)
        if source is None or view is None or (run.targets is not None and edge in run.targets):
            break
        steps.insert(0, view.take)
        if view.arrange is not None:
            return source, view.arrange, steps
        edge = source
    return edge, unchanged, steps


def _note_chunks(node: Node, x: Tensor) -> None:
    if x._kind.backend.lazy and not hasattr(node, "chunks"):
        node.chunks = chunks_of(x)


def _in_its_chunks(flow: Flow, buffer: Tensor) -> Tensor:
    """A buffer that starts as zeros has no chunks yet. In others than its tensor's, each would meet many of those."""
    chunks = getattr(flow.node, "chunks", None) if buffer._kind.backend.lazy and not batching else None
    return buffer if chunks is None else buffer.rechunk(chunks)


def _retrace_read(node: Call) -> BufferView | None:
    assert node.saved is not None
    region: Region = node.saved["region"]
    if region.fancy or region.splits_elements():
        return None
    if region.view is not None:
        return BufferView(region.open, region.arrange)
    return BufferView(functools.partial(read, key=region.key, fancy=False))


def _read_vjp(node: Call, flow: Flow, run: Pass) -> None:
    """Add the cotangent into its region of the source's buffer."""
    region, edge = _region_of(node, run), node.edges[0]
    assert edge is not None
    total = run.flows.get(edge.order)
    if total is not None and total.owned and run.is_plain and region.view is None and not region.fancy:
        if total.reached is None or (total.owns_reached and flow.reached is None):  # a further read, as in a loop
            store(total.value, region.key, False, flow.value, True)
            if total.reached is not None:
                store(total.reached, region.key, False, True)
            return
    if region.view is None:
        edge, arrange, steps = _shortcut(edge, run)
    else:
        arrange, steps = region.arrange, [region.open]
    if edge.order not in run.flows:
        unreached = create("zeros", edge.kind.place.of(bool_), edge.shape) if edge.edges else None
        run.send(edge, create("zeros", edge.kind, edge.shape), unreached, True)
        run.flows[edge.order].owns_reached = True
    total = run.flows[edge.order]
    total.value = part = arrange(_in_its_chunks(total, total.own()))
    for step in steps:
        part = step(part)
    write(part, region.key, region.fancy, flow.value, accumulate=True)
    if region.splits_elements():
        total.reached = None
    elif total.reached is not None:
        total.reached = part = arrange(_in_its_chunks(total, total.own_reached()))
        for step in steps:
            part = step(part)
        if flow.reached is None:
            write(part, region.key, region.fancy, True)
        else:
            write(part, region.key, region.fancy, broadcast_mask(flow.reached, node.shape), accumulate=True)


def _surviving_writes(target: Tensor, key: Key, shape: tuple[int, ...]) -> Tensor:
    """Which of the values written at ``key`` were not overwritten through a repeat of their index."""
    numbers = create("arange", target._kind.place.of(int64), math.prod(shape)).reshape(shape)
    slots = target.new_empty(target.shape, dtype=int64)
    write(slots, key, True, numbers)
    return read(slots, key, True) == numbers


def _write_vjp(node: Call, flow: Flow, run: Pass) -> None:
    """The written value gets its region of the cotangent, and the tensor's earlier value gets the rest."""
    accumulate = node.saved is not None and node.saved["accumulate"]
    region = _region_of(node, run)
    key, fancy = region.key, region.fancy
    before, written = map(run.wanted, node.edges)
    flow.value = region.arrange(_in_its_chunks(flow, flow.own()) if before and not accumulate else flow.value)
    view = region.open(flow.value)
    masked = not region.splits_elements()
    if written:
        part, reached = read(view, key, fancy), None
        if masked and flow.reached is not None:
            flow.reached = region.arrange(_in_its_chunks(flow, flow.own_reached()))
            reached = read(region.open(flow.reached), key, fancy).clone()
        if not accumulate and any(isinstance(index, Tensor) and index.dtype != bool_ for index in key):
            stayed = _surviving_writes(view, key, part.shape)
            part, reached = part.where(stayed, 0.0), stayed if reached is None else stayed & reached
        is_copy = fancy and not active  # a recorder takes the elements at a 0-d index for a view
        run.send(written, part if is_copy else part.clone(), reached, True)
    if before:
        if not accumulate:
            write(view, key, fancy, 0.0)
            if masked and before.edges:
                flow.reached = region.arrange(_in_its_chunks(flow, flow.own_reached()))
                write(region.open(flow.reached), key, fancy, False)
        run.pass_on(before, flow)


READ = Op("index", vjp=_read_vjp, retrace=_retrace_read)
WRITE = Op("write", vjp=_write_vjp)


def _strided_node(out: Tensor, source: Tensor, edge: Node) -> Node:
    """The node for any view of ``source``, from their geometries alone."""
    view, base, place = geometry_of(out), geometry_of(source), out._kind.place
    start, stop = base.span()
    _note_chunks(edge, source)

    def flat(geometry: Geometry) -> tuple[Geometry, np.ndarray[Any, Any]]:
        size = geometry.dtype.itemsize
        return Geometry(geometry.dtype, ((stop - start) // size,), (size,), start), (geometry.offsets() - start) // size

    if base.overlaps():  # the elements that share a slot share its gradient
        base, slots = flat(base)
        with enable_grad():
            merged = source.new_zeros(base.shape)
            write(merged, (from_host(slots, place),), True, source, accumulate=True)
            shares = np.maximum(np.bincount(slots.ravel(), minlength=base.shape[0]), 1)
            edge = edge_of(merged / from_host(shares, place)) or edge
    if view.overlaps():
        view, slots = flat(view)
        region = Region((from_host(slots, place),), True, view, base)
    else:
        region = Region(ALL, False, view, base)
    return READ.node((source,), (edge,), 0, {"region": region}, out)


def _keep_retaining(old: Node | None, node: Node | None) -> None:
    """``retain_grad`` follows a tensor to its new value."""
    if old is not None and old.hooks is not None and old.hooks.retained is not None and node is not None:
        node.hooked().retained, old.hooks.retained = old.hooks.retained, None


class View(Alias):
    __slots__ = ()

    def refresh(self, view: Tensor) -> Node | None:
        if base_of(view) is view:
            return self.node
        source = edge_of(self.base)
        old, self.node, self.seen = self.node, source and _strided_node(view, self.base, source), source
        _keep_retaining(old, self.node)
        return self.node


def base_of(x: Tensor) -> Tensor:
    """The tensor whose history a write through ``x`` changes."""
    link = x._history
    if isinstance(link, Alias):
        if link.base._storage is x._storage:
            return link.base
        x._history = link.node  # the base has been given other memory
    return x


def view_of(x: Tensor, data: Array, kind: Kind) -> Tensor:
    """A tensor for a view of ``x``. The caller sets its node."""
    out = new(Tensor)
    out._data = data
    out._kind = kind
    out._storage = x._storage or storage_of(x)
    if kind.floating and x._kind.floating:
        link = out._history = new(View)
        base = link.base = base_of(x) if type(x._history) is View else x
        link.seen = base._history
        link.node = None
    else:
        out._history = None
    return announce_tensor(out) if batching else out


def set_node(view: Tensor, node: Node | None) -> Tensor:
    if isinstance(view._history, Alias):
        view._history.node = node
    return view


def restride(x: Tensor, geometry: Geometry, may_overlap: bool = True) -> Tensor:
    """The view with any geometry that lies within ``x``."""
    kind = x._kind.place.of(geometry.dtype)
    data = apply_to_array("strided", kind, storage_of(x).anchor, *geometry)
    if (may_overlap and geometry.overlaps()) or not kind.backend.is_writable(x._data):
        data = apply_to_array("read_only", kind, data)
    out = view_of(x, data, kind)
    if x._history is not None and kind.floating and enabled.get() and (edge := edge_of(x)):
        set_node(out, _strided_node(out, x, edge))
    return out


def read(x: Tensor, key: Key, fancy: bool) -> Tensor:
    """``x[key]`` for a parsed key."""
    kind, kernel = x._kind, "gather" if fancy else "index"
    try:
        if active:
            data = apply(kernel, kind, (x, key))._data
        else:
            data = kind.kernels[kernel](x._data, _raw(key) if fancy else key)
    except KERNEL_ERRORS as error:
        raise READ.explain(error, (x,)) from None
    out = announce_tensor(wrap(data, kind)) if fancy else view_of(x, data, kind)
    if x._history is not None and enabled.get() and (edge := edge_of(x)):
        node = READ.node((x,), (edge,), 0, {"region": Region(_kept(key) if fancy else key, fancy)}, out)
        if kind.backend.lazy:
            _note_chunks(edge, x)
        if fancy:
            out._history = node
        else:
            set_node(out, node)
    return out


def read_each(x: Tensor, axis: int) -> list[Tensor]:
    """The view at each index along an axis."""
    data, kind, lead = x._data, x._kind, (slice(None),) * axis
    keys = itertools.product(*zip(lead), range(data.shape[axis]), ALL)  # (*lead, index, ...) for each index
    if active or is_recorded(x):
        return [read(x, key, False) for key in keys]
    index = kind.kernels["index"]
    return [view_of(x, index(data, key), kind) for key in keys]


def check_writable(name: str, x: Tensor, *sources: Any) -> Tensor | None:
    """Refuse a write that is not allowed. Gives the base, if the write must be recorded."""
    if not x._kind.backend.is_writable(x._data):
        raise ValueError(
            f"{name}: this tensor of shape {x.shape} is read-only, or is a broadcast or overlapping view in "
            "which elements share memory; write to a clone() instead"
        )
    if not enabled.get():
        return None
    base = base_of(x)
    if isinstance(base._history, Leaf):
        raise RuntimeError(
            f"{name}: cannot write in place to {'' if base is x else 'a view of '}a leaf tensor that requires "
            "grad; do it under no_grad(), or write to a clone()"
        )
    if base._history is None and not any(isinstance(each, Tensor) and edge_of(each) for each in sources):
        return None
    return base


def rebase(base: Tensor, node: Node | None) -> None:
    """Give a tensor the history of its new value."""
    if (old := edge_of(base)) is not node:
        _keep_retaining(old, node)
    base._history = node


def commit(change: Callable[[], None], base: Tensor, node: Node, undo: Callable[[], None] | None = None) -> None:
    """Change the values and the history of a tensor together.

    After Ctrl-C there is no telling whether ``change`` has run, so it runs again: after ``undo``, if twice is not once.
    """
    try:
        change()
        rebase(base, node)
    except (*KERNEL_ERRORS, ArithmeticError, MemoryError, Warning):  # its own, so it has changed nothing
        raise
    except BaseException:  # a signal's handler may raise anything
        with contextlib.suppress(Exception):  # then it has failed, and changed nothing, both times
            if undo is not None:
                undo()
            change()
            rebase(base, node)
        raise


def store(x: Tensor, key: Key, fancy: bool, value: Any, accumulate: bool = False) -> None:
    """Run the kernel of a write. The caller protects saved values and keeps the history."""
    if active:
        apply("scatter_add" if accumulate else "write", x._kind, (x, key, value))
        return
    backend = x._kind.backend
    kernel = backend.scatter_add if accumulate else backend.write
    kernel(x._data, _raw(key) if fancy else key, value._data if isinstance(value, Tensor) else value)


def write(x: Tensor, key: Key, fancy: bool, value: Any, name: str = "setitem", accumulate: bool = False) -> None:
    """``x[key] = value``, or ``+=``, for a parsed key and a scalar or a tensor of the same kind."""
    base = check_writable(name, x, value)
    try:
        if base is None:
            before_write(x)
            store(x, key, fancy, value, accumulate)
        else:
            _write_recorded(x, base, Region(_kept(key) if fancy else key, fancy), value, accumulate)
    except KERNEL_ERRORS as error:
        raise explained(name, error, (x, value)) from None


def is_written_back(x: Tensor, key: Key, value: Tensor) -> bool:
    """Whether ``x[key] = value`` is the end of ``x[key] += y``, and so changes neither values nor gradients."""
    link = value._history
    if type(link) is not View or active or not enabled.get() or hasattr(value, "_leaf"):
        return False
    if base_of(value) is not (base := base_of(x)) or link.seen is base._history:
        return False  # a view that has seen no write has a node of its own, or is a constant
    check_writable("setitem", x, value)
    try:
        data = x._kind.kernels["index"](x._data, key)
    except KERNEL_ERRORS:
        return False
    return geometry_of(view_of(x, data, x._kind)) == geometry_of(value)


def _restorer(x: Tensor, key: Key, fancy: bool, value: Any) -> Callable[[], None]:
    """The function that puts back the present elements at a key, and leaves the others to other threads."""
    kind = x._kind
    if fancy and (kind.backend.lazy or x._data.size < _GATHER_COST * getattr(value, "size", 1)):
        everything = apply("copy", kind, (x,))
        return lambda: store(x, key, fancy, apply("gather", kind, (everything, key)))
    old = apply("gather", kind, (x, key)) if fancy else apply("copy", kind, (plain_view("index", x, key),))
    return lambda: store(x, key, fancy, old)


def _write_recorded(x: Tensor, base: Tensor, region: Region, value: Any, accumulate: bool) -> None:
    storage, source = storage_of(x), None
    key, fancy = region.key, region.fancy
    if base is not x:
        region = Region(key, fancy, geometry_of(x), geometry_of(base))
    if isinstance(value, Tensor):
        source = edge_of(value)
        if value._storage is storage or storage.exposed:  # so that the write cannot change it, and can be repeated
            value = save(value, None)
    with lock_of(storage):  # each thread's node must follow the last one's
        before_write(x)
        undo = _restorer(x, key, fancy, value) if accumulate else None
        saved = {"region": region, "accumulate": accumulate}
        node = WRITE.node((base, value), (edge_of(base), source), 0, saved, base)
        _note_chunks(node, base)
        commit(functools.partial(store, x, key, fancy, value, accumulate), base, node, undo)
    if base is not x and hasattr(x, "_leaf"):
        edge_of(x)  # a view that retains its gradient cannot wait for its next use
