"""How tensors become the C-contiguous inputs of a program, and what a recording assumes of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ndtensor._core.autograd.graph import Leaf, edge_of
from ndtensor._core.dispatch.apply import apply_to_array
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend import Array
from ndtensor.backend._ir.interpreter import layout_of


class Span(NamedTuple):
    """The memory that some tensors of one storage lie in, counted in elements from the first of them."""

    start: int
    size: int

    def of(self, x: Tensor) -> Array:
        """The vector of those elements."""
        kind, anchor, step = x._kind, storage_of(x).anchor, x._kind.dtype.itemsize
        offset = kind.backend.offset(x._data, anchor) + self.start * step
        return apply_to_array("strided", kind, anchor, kind.dtype, (self.size,), (step,), offset)


def span_of(tensors: Sequence[Tensor]) -> Span | None:
    """``None`` if the array of the first tensor serves as it is."""
    first, backend = tensors[0], tensors[0]._kind.backend
    if all(x._data is first._data for x in tensors) and layout_of(backend, first._data).is_contiguous:
        return None
    origin, step = backend.address(first._data), first._kind.dtype.itemsize
    ends = [
        layout_of(backend, x._data).moved((backend.address(x._data) - origin) // step).span()
        for x in tensors
        if x._data.size
    ]
    start = min([low for low, _ in ends], default=0)
    return Span(start, max([high for _, high in ends], default=0) - start)


def as_input(x: Tensor, span: Span | None) -> Tensor:
    return x if span is None else wrap(span.of(x), x._kind, x._storage)


def byte_range(x: Tensor) -> tuple[Any, int, int]:
    backend, step = x._kind.backend, x._kind.dtype.itemsize
    (low, high), address = layout_of(backend, x._data).span(), backend.address(x._data)
    return x._kind.place, address + low * step, address + high * step


def overlap(first: tuple[Any, int, int], second: tuple[Any, int, int]) -> bool:
    return first[0] is second[0] and max(first[1], second[1]) < min(first[2], second[2])


def gathered(given: list[Tensor]) -> tuple[list[Tensor], list[Any]]:
    """The distinct tensors among ``given`` and their gradients, and all that a recording may depend on but values."""
    tensors: list[Tensor] = []
    signature: list[Any] = []
    places: dict[int, int] = {}
    memories: dict[int, Tensor] = {}
    for x in given:  # it grows
        if (place := places.setdefault(id(x), len(tensors))) < len(tensors):
            signature.append(place)
            continue
        tensors.append(x)
        data, kind = x._data, x._kind
        signature.append((kind, data.shape, kind.backend.strides(data), type(x)))
        if (first := memories.setdefault(id(x._storage.anchor if x._storage else data), x)) is not x:
            signature.append((places[id(first)], kind.backend.address(data) - first._kind.backend.address(first._data)))
        if x._history is not None and (edge := edge_of(x)) is not None:
            signature.append((type(edge) is Leaf, bool(edge.hooks and (edge.hooks.functions or edge.hooks.retained))))
        if (leaf := getattr(x, "_leaf", None)) is not None and leaf.grad is not None:
            signature.append("grad")
            given.append(leaf.grad)
    return tensors, signature
