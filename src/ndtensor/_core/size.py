"""PyTorch's type for a shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ndtensor._core import checks

_new, _item = tuple.__new__, tuple.__getitem__


class _SizeType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, tuple) and all(type(length) is int for length in instance)


class Size(tuple[int, ...], metaclass=_SizeType):
    """What ``x.size()`` gives. ``x.shape`` is a plain tuple, which equals it and counts as an instance."""

    __slots__ = ()

    def __new__(cls, lengths: Iterable[int] = (), /) -> Size:
        return super().__new__(cls, checks.integers("Size", "the lengths", tuple(lengths)))

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self)

    def __getitem__(self, key: Any, /) -> Any:
        return _new(Size, _item(self, key)) if type(key) is slice else _item(self, key)

    def __add__(self, other: tuple[Any, ...], /) -> Any:
        joined = super().__add__(other)
        return _new(Size, joined) if type(other) is Size or isinstance(other, Size) else joined

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


Size.__module__ = "ndtensor.torch"  # pickles name the public path
