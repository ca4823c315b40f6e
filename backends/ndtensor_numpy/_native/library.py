"""The steps of a native program that run on ordinary kernels, between two calls of the machine."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Array
from ndtensor.backend._ir.interpreter import library_call
from ndtensor.backend._ir.nests import Address
from ndtensor.backend._ir.nodes import Failed, Node, Type, viewed
from ndtensor.backend._ir.views import View, whole


def _array_at(address: Address, view: View, dtype: np.dtype[Any]) -> Callable[[Any], Array]:
    """The function from a frame to the array whose first element is at an address."""
    (low, high), size = view.moved(-view.offset).span(), dtype.itemsize
    memory: Any = ctypes.c_char * ((high - low) * size)
    register, offset = address.moved(low * size)
    layout = -low * size, None if view.is_contiguous else [step * size for step in view.strides]
    return lambda frame: np.ndarray(view.shape, dtype, memory.from_address(frame[register] + offset), *layout)


class LibraryCall:
    def __init__(self, node: Node, operands: Sequence[Address], results: Mapping[int, Address]) -> None:
        self.node, types = node, list[Type](node.results or [node.type])
        self._operands = [_array_at(address, viewed(x)[1], x.dtype) for x, address in zip(node.operands, operands)]
        self._results = [
            (at, _array_at(address, whole(types[at].shape), types[at].dtype)) for at, address in results.items()
        ]
        self._takes_out = node.op == "matmul" and node.dtype.char in "fdFD"
        self._function = node.place.backend.kernel("matmul", node.work) if self._takes_out else library_call(node)

    def __call__(self, frame: Any) -> None:
        operands = [each(frame) for each in self._operands]
        try:
            found = self._function(*operands, *[self._results[0][1](frame)] if self._takes_out else ())
        except (ArithmeticError, IndexError, ValueError) as error:
            raise Failed(self.node) from error
        for at, target in () if self._takes_out else self._results:
            target(frame)[...] = found[at] if self.node.results else found
