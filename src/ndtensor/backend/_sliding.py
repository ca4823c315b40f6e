"""The geometry of convolution and pooling."""

from __future__ import annotations

from typing import NamedTuple


class Slide(NamedTuple):
    """How a window moves along one axis.

    Tap ``k`` of output ``i`` reads element ``i * stride + k * dilation - before``. What lies outside is padding.
    """

    window: int
    stride: int
    dilation: int
    before: int
    length: int  # of the output

    @property
    def extent(self) -> int:
        """The distance that all the windows cover, padding included."""
        return (self.length - 1) * self.stride + (self.window - 1) * self.dilation + 1

    def inside(self, size: int) -> tuple[slice, slice]:
        """The part of ``extent`` that is not padding, and the elements of an axis of ``size`` that lie there."""
        start = max(self.before, 0)
        stop = max(min(self.before + size, self.extent), start)
        return slice(start, stop), slice(start - self.before, stop - self.before)

    def taps(self, size: int) -> list[tuple[int, slice, slice]]:
        """Each tap that meets an axis of ``size``, with the outputs for which it does and the elements they read."""
        found = []
        for tap in range(self.window):
            shift = tap * self.dilation - self.before
            start, stop = max(-(shift // self.stride), 0), min((size - 1 - shift) // self.stride + 1, self.length)
            if start < stop:
                read = slice(start * self.stride + shift, (stop - 1) * self.stride + shift + 1, self.stride)
                found.append((tap, slice(start, stop), read))
        return found
