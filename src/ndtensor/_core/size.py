"""PyTorch's type for a shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ndtensor._core import checks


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
        found = super().__getitem__(key)
        return Size(found) if type(key) is slice else found

    def __add__(self, other: tuple[Any, ...], /) -> Any:
        joined = super().__add__(other)
        return Size(joined) if isinstance(other, Size) else joined

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


Size.__module__ = "ndtensor.torch"  # pickles name the public path
