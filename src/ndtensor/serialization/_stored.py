"""An array in a file, which can be read now or later."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndtensor._core.convert import from_host
from ndtensor._core.devices import Place, cpu
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.transfers import from_reader
from ndtensor._core.tensor import Tensor

Host: TypeAlias = np.ndarray[Any, Any]
Box: TypeAlias = tuple[slice, ...]


class Later(NamedTuple):
    """The arguments of ``Backend.from_reader``."""

    read: Callable[[Box], Host]
    shape: tuple[int, ...]
    dtype: DType
    grain: tuple[int, ...] | None


class Stored(abc.ABC):
    note = ""  # for a listing, if the tensor alone would mislead

    @abc.abstractmethod
    def host(self) -> Host:
        """All of its values."""

    @abc.abstractmethod
    def later(self) -> Later | None:
        """How any process can read a part of it, if its file can be opened again."""

    def verify(self) -> None:  # noqa: B027
        """Check the checksum that a read in parts would pass over, if there is one."""

    def now(self) -> Tensor:
        """It on the CPU, with its values read."""
        return from_host(self.host(), cpu())

    def on(self, place: Place, /) -> Tensor:
        """It as a new tensor."""
        if place.backend.lazy and (later := self.later()):
            return from_reader(place, *later)
        return from_host(self.host(), place)
