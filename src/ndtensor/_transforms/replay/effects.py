"""What a call does besides computing: it stores to variables, and changes tensors' gradients and flags."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ndtensor._core.autograd.graph import Leaf, edge_of
from ndtensor._core.convert import leaf_of
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, share_memory, wrap
from ndtensor._transforms.replay.start import Start, Unsettled, refuse
from ndtensor._transforms.replay.structure import Maker, maker
from ndtensor._transforms.state.walk import PLAIN

Effect = Callable[[Sequence[Tensor]], None]


def _is_data(x: Any, depth: int = 8) -> bool:
    if isinstance(x, tuple) or type(x) in (dict, list):
        return depth > 0 and all(_is_data(each, depth - 1) for each in (x.values() if type(x) is dict else x))
    return isinstance(x, (*PLAIN, Tensor))


def stores(start: Start) -> Iterator[Effect]:
    snapshot, containers = start.snapshot, set[int]()
    if snapshot.has_drawn():
        refuse("draws from NumPy's or Python's random generator (use xp.random.Generator)")
    if (name := snapshot.changed_array()) is not None:
        raise Unsettled(name)
    for slot, _, new in snapshot.changes():
        if slot.set is None or not _is_data(new) or id(new) in containers:
            raise Unsettled(slot.name)
        containers.update([id(new)] * isinstance(new, dict | list))  # two slots would get a copy each
        yield partial(_store, slot.set, maker(new, start.place_of, start.walk.seen))


def tensor_changes(start: Start) -> Iterator[Effect]:
    for at, (x, (data, edge, grad)) in enumerate(zip(start.tensors, start.before)):
        if (now := edge_of(x)) is not edge:
            if now is not None and not (edge is None and isinstance(now, Leaf)):
                refuse(f"writes a value that requires grad into a tensor of shape {x.shape} from outside")
            yield partial(_set_requires_grad, at, now is not None)
        if x._data is not data:
            if (x.shape, x.dtype) != (data.shape, data.dtype):
                raise Unsettled("the shape or dtype of a tensor")
            yield partial(_rebind, at, start.place_of(wrap(x._data, x._kind, x._storage)))
        if x.grad is not grad:
            yield partial(_set_grad, at, None if x.grad is None else start.place_of(x.grad))


def new_leaves(start: Start) -> list[Effect]:
    return [partial(_set_requires_grad, start.place_of(x), True) for x in start.made if isinstance(edge_of(x), Leaf)]


def apply_all(effects: Sequence[Effect], tensors: Sequence[Tensor]) -> None:
    for effect in effects:
        effect(tensors)


def _store(store: Callable[[Any], None], make: Maker, tensors: Sequence[Tensor]) -> None:
    store(make(tensors))


def _set_grad(owner: int, at: int | None, tensors: Sequence[Tensor]) -> None:
    leaf_of(tensors[owner]).grad = None if at is None else tensors[at]


def _set_requires_grad(at: int, flag: bool, tensors: Sequence[Tensor]) -> None:
    if flag:
        tensors[at].requires_grad_()
    else:
        tensors[at].detach_()


def _rebind(owner: int, at: int, tensors: Sequence[Tensor]) -> None:
    share_memory(tensors[owner], tensors[at], storage_of(tensors[at]), edge_of(tensors[owner]))
