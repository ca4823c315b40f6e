"""The storage model for array libraries that have no strided views of their own."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ndtensor.backend._contract import Backend, Kernel, Key
from ndtensor.backend._locks import cached_property, new_lock

_Ints = tuple[int, ...]
_addressing = new_lock()
_next_address = 1 << 64  # above all real memory


class Buffer:
    """A storage: a replaceable N-D ``value`` of the library's, whose elements count as laid out in C order.

    Hold ``lock`` from reading ``value`` to replacing it, or threads that write separate parts lose each other's writes.
    """

    __slots__ = ("_address", "dtype", "lock", "shape", "value")

    def __init__(self, value: Any, shape: _Ints, dtype: np.dtype[Any]) -> None:
        self.value, self.shape, self.dtype = value, shape, dtype
        self.lock, self._address = new_lock(), 0

    def nbytes(self) -> int:
        """The size of the storage."""
        return math.prod(self.shape) * self.dtype.itemsize

    def address(self) -> int:
        """A made-up address, in a range that no other buffer has."""
        global _next_address
        if not self._address:
            with _addressing:
                if not self._address:
                    self._address = _next_address
                    _next_address += (self.nbytes() // 64 + 1) * 64
        return self._address

    def window(self) -> Window:
        """The window on all of it."""
        return Window(self, self.dtype, self.shape, _c_strides(self.shape, self.dtype.itemsize), 0, True)


class Window:
    """The array of a ``WindowBackend``: some elements of a buffer. Strides and offset are in bytes."""

    __slots__ = ("_own", "buffer", "dtype", "ndim", "offset", "shape", "size", "strides", "writable")

    def __init__(
        self, buffer: Any, dtype: np.dtype[Any], shape: _Ints, strides: _Ints, offset: int, writable: bool
    ) -> None:
        self.buffer, self.dtype, self.writable = buffer, dtype, writable
        self.shape, self.strides, self.offset = shape, strides, offset
        self.ndim, self.size = len(shape), math.prod(shape)
        self._own: Any = None  # the library's own view, if the backend has made one

    def moved(self, shape: _Ints, strides: _Ints, by: int = 0) -> Window:
        """Another window on the same buffer, whose first element is ``by`` bytes further on."""
        return Window(self.buffer, self.dtype, shape, strides, self.offset + by, self.writable)

    def is_whole(self) -> bool:
        """Whether this is the buffer's value just as it stands."""
        if self.shape != self.buffer.shape or self.dtype != self.buffer.dtype or self.offset:
            return False
        plain = _c_strides(self.shape, self.dtype.itemsize)
        return self.strides == plain or all(n < 2 or a == b for n, a, b in zip(self.shape, self.strides, plain))


def _c_strides(shape: _Ints, step: int) -> _Ints:
    strides = []
    for length in reversed(shape):
        strides.append(step)
        step *= length or 1
    return tuple(reversed(strides))


class WindowBackend(Backend):
    """A backend whose arrays are ``Window``s. Views cost nothing; a subclass reads and writes through them."""

    @cached_property
    def _kernel(self) -> Kernel:
        return functools.cache(self.kernel)

    def run(self, name: str, array: Window, /, *operands: Any, **options: Any) -> Any:
        """Call a kernel whose first operand is ``array``."""
        return self._kernel(name, array.dtype)(array, *operands, **options)

    def _extremes(self, index: Window) -> tuple[int, int]:
        """The least and the greatest element, read from the device."""
        ends = [self.run(name, index, axis=tuple(range(index.ndim)), keepdims=False) for name in ("min", "max")]
        least, most = (host.item() for host in self.to_host_all(ends))
        return least, most

    def _nonzero(self, mask: Window) -> tuple[Window, ...]:
        """The kernel, for a caller that only reads the result."""
        return tuple(self.run("nonzero", mask))

    def fitted(self, value: Window, shape: _Ints) -> Window:
        """``value`` broadcast to the shape that it is assigned to. Spare leading axes of length 1 are dropped."""
        spare = max(value.ndim - len(shape), 0)
        if any(n != 1 for n in value.shape[:spare]) or any(
            n not in (1, m) for n, m in zip(value.shape[::-1], shape[::-1])
        ):
            raise ValueError(f"could not broadcast input array from shape {value.shape} into shape {shape}")
        return self.broadcast_to(value.moved(value.shape[spare:], value.strides[spare:]), shape)

    def extent(self, anchor: Window) -> int:
        return int(anchor.buffer.nbytes())

    def strides(self, array: Window) -> _Ints:
        return array.strides

    def offset(self, array: Window, anchor: Window) -> int:
        return array.offset

    def address(self, array: Window) -> int:
        return int(array.buffer.address() + array.offset)

    def strided(self, anchor: Window, dtype: np.dtype[Any], shape: _Ints, strides: _Ints, offset: int) -> Window:
        return Window(anchor.buffer, dtype, shape, strides, offset, anchor.writable)

    def is_writable(self, array: Window) -> bool:
        return array.writable

    def read_only(self, array: Window) -> Window:
        return Window(array.buffer, array.dtype, array.shape, array.strides, array.offset, False)

    def view(self, array: Window, shape: _Ints) -> Window | None:
        if array.size < 2:
            return array.moved(shape, _c_strides(shape, array.dtype.itemsize))
        old = [pair for pair in zip(array.shape, array.strides) if pair[0] > 1]
        strides, left, step = [], 1, array.dtype.itemsize  # `left` elements, `step` apart, are not yet dealt out
        for length in reversed(shape):
            while left % length:
                more, stride = old.pop()
                if left > 1 and stride != step * left:
                    return None
                left, step = left * more, step if left > 1 else stride
            strides.append(step)
            left, step = left // length, step * length
        return array.moved(shape, tuple(reversed(strides)))

    def index(self, array: Window, key: Key) -> Window:
        used = sum(part is not None and part is not ... for part in key)
        if used > array.ndim:
            raise IndexError(f"too many indices: {used} for {array.ndim} dimensions")
        if sum(part is ... for part in key) > 1:
            raise IndexError("an index can only have a single ellipsis ('...')")
        shape: list[int] = []
        strides: list[int] = []
        axis = moved = 0
        for part in key:
            if part is None:
                shape.append(1)
                strides.append(0)
                continue
            if part is ...:
                stop = axis + array.ndim - used
                shape += array.shape[axis:stop]
                strides += array.strides[axis:stop]
                axis = stop
                continue
            length, step = array.shape[axis], array.strides[axis]
            if isinstance(part, slice):
                chosen = range(length)[part]
                shape.append(len(chosen))
                strides.append(step * chosen.step if len(chosen) > 1 else step)
                moved += step * chosen.start if chosen else 0
            elif -length <= part < length:
                moved += step * (part % length)
            else:
                raise IndexError(f"index {part} is out of bounds for axis {axis} with size {length}")
            axis += 1
        return array.moved((*shape, *array.shape[axis:]), (*strides, *array.strides[axis:]), moved)

    def permute_dims(self, array: Window, axes: _Ints) -> Window:
        return array.moved(tuple([array.shape[at] for at in axes]), tuple([array.strides[at] for at in axes]))

    def broadcast_to(self, array: Window, shape: _Ints) -> Window:
        added = len(shape) - array.ndim
        kept = [step if old == new else 0 for old, new, step in zip(array.shape, shape[added:], array.strides)]
        return self.read_only(array.moved(shape, (*[0] * added, *kept)))

    def real(self, array: Window) -> Window:
        dtype = np.dtype(f"f{array.dtype.itemsize // 2}")
        return Window(array.buffer, dtype, array.shape, array.strides, array.offset, array.writable)

    def imag(self, array: Window) -> Window:
        return self.real(array).moved(array.shape, array.strides, array.dtype.itemsize // 2)
