"""``flat``, ``strides`` and ``to_numpy``, for code that expects an ndarray from a NumPy function and gets a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ndtensor._core.convert import Operand
from ndtensor._core.memory import exchange
from ndtensor._core.memory.layout import byte_strides
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape import rearranging


class Flat:
    """The elements of a tensor in C order, to read or to write."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __len__(self) -> int:
        return int(self._x.size)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self[:])

    def __getitem__(self, key: Any) -> Tensor:
        return rearranging.ravel(self._x)[key].clone()

    def __setitem__(self, key: Any, value: Operand) -> None:
        x = rearranging.atleast_1d(self._x)
        flat_indices = np.arange(*key.indices(x.size)) if isinstance(key, slice) else np.arange(x.size)[key]
        x[np.unravel_index(flat_indices, x.shape)] = value


def to_numpy(x: Tensor, /) -> np.ndarray[Any, Any]:
    """``numpy()``, under the name that Matplotlib and xarray look for."""
    return exchange.numpy(x)


def strides(x: Tensor, /) -> tuple[int, ...]:
    """``stride()`` in bytes, as NumPy counts it."""
    return byte_strides(x)
