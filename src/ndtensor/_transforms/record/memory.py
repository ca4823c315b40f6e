"""The recorder's picture of memory. It turns views and writes into values that never change."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import Tensor
from ndtensor.backend import Array
from ndtensor.backend._ir.builder import Builder
from ndtensor.backend._ir.interpreter import layout_of
from ndtensor.backend._ir.nodes import Node, Type
from ndtensor.backend._ir.views import View, whole


class Cell:
    """A stretch of memory. The elements of ``value`` lie in it in C order, from ``address``."""

    __slots__ = ("address", "input", "shared", "stands_for", "value", "waits_for", "written")

    def __init__(self, value: Node, address: int) -> None:
        self.value, self.address = value, address
        self.input: Node | None = None  # if it outlives the call
        self.stands_for: Selection | None = None  # if it is a copy where eager code has a view
        self.waits_for: Cell | None = None  # such a copy of part of it, which has been written to
        self.written: dict[tuple[DType, View], None] = {}
        self.shared: dict[int, tuple[Array, np.ndarray[Any, Any]]] = {}  # arrays that NumPy has, with their last bytes

    @property
    def nbytes(self) -> int:
        return self.value.size * self.value.dtype.itemsize


class Selection(NamedTuple):
    cell: Cell
    value: Node  # of that cell, at the time
    args: tuple[Any, ...]  # of the gather


class Location(NamedTuple):
    """Where an array lies. It has no view if it leaves the part of the storage that the recording has."""

    cell: Cell
    view: View | None
    array: Callable[[], Array]


def bytes_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Memory:
    """It knows an array by its identity, and keeps none alive that can be known weakly."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self._locations = builder, dict[int, Location]()

    def find(self, array: Array) -> Location | None:
        found = self._locations.get(id(array))
        return found if found and found.array() is array else None

    def place(self, x: Tensor, cell: Cell, array: Array = None) -> Location:
        """Note that ``x``, or another array of its device, lies in a cell."""
        array, backend = x._data if array is None else array, x._kind.backend
        step = array.dtype.itemsize
        offset, misaligned = divmod(backend.address(array) - cell.address, step)
        view = layout_of(backend, array).moved(offset if array.size else 0)
        low, high = view.span()
        fits = not array.size or (low >= 0 and high * step <= cell.nbytes and not (misaligned or cell.nbytes % step))
        try:
            reference: Callable[[], Array] = weakref.ref(array)
        except TypeError:
            reference = itertools.repeat(array).__next__
        found = self._locations[id(array)] = Location(cell, view if fits else None, reference)
        return found

    def define(self, x: Tensor, value: Node) -> Location:
        """Note that ``x`` is new memory, in whatever layout, that holds ``value``."""
        backend, builder = x._kind.backend, self.builder
        layout, address = layout_of(backend, x._data), backend.address(x._data)
        if not layout.is_contiguous:
            (low, high), compact = layout.span(), layout.compact()
            empty = builder.full(Type((high - low,), value.dtype, value.place), 0)
            distinct = builder.view(value, whole(value.shape)._replace(shape=compact.shape).broadcast(compact.shape))
            value, address = builder.update(empty, compact.moved(-low), distinct), address + low * value.dtype.itemsize
        return self.place(x, Cell(value, address))

    def read(self, cell: Cell, dtype: DType, view: View) -> Node:
        if not view.size:
            return self.builder.constant(np.empty(view.shape, dtype), cell.value.place)
        return self.builder.view(self.builder.bitcast(cell.value, dtype), view)

    def write(self, cell: Cell, view: View, value: Node) -> None:
        if view.size:
            cell.value = self.builder.update(self.builder.bitcast(cell.value, value.dtype), view, value)
            cell.written[value.dtype, view] = None
