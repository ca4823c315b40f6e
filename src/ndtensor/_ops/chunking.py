"""Chunks, and computing lazy tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from ndtensor._core.dispatch.op import Op, moves, unchanged
from ndtensor._core.memory.layout import chunks_of
from ndtensor._core.memory.transfers import computed
from ndtensor._core.tensor import Tensor

_OneAxis: TypeAlias = int | Sequence[int] | Literal["auto"] | None
ChunksLike: TypeAlias = int | str | Sequence[_OneAxis] | Mapping[int, _OneAxis]

_RECHUNK, _PERSIST = Op("rechunk", moves(unchanged)), Op("persist", moves(unchanged))


def chunks(x: Tensor) -> tuple[tuple[int, ...], ...]:
    """The lengths of the chunks along each axis. Only a tensor on a chunked device has this attribute."""
    found = chunks_of(x)
    if found is None:  # other libraries treat any object with this attribute as chunked
        raise AttributeError(f'chunks: a tensor on {x.device} has none; move it with to("dask", chunks=...)')
    return found


def rechunk(x: Tensor, /, chunks: ChunksLike = "auto") -> Tensor:
    """A copy with other chunks, which are specified as in ``dask.array``."""
    return _RECHUNK(x, chunks=chunks)


def persist(x: Tensor, /) -> Tensor:
    """A copy whose chunks have been computed and are kept in memory, on the workers if there is a cluster."""
    return _PERSIST(x) if x._kind.backend.lazy else x


def compute(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Lazy tensors as CPU tensors, computed together so that they share their passes. Others come back as they are."""
    for x in tensors:
        if not isinstance(x, Tensor):
            raise TypeError(f"compute: takes tensors, got a {type(x).__name__}; for a list, write compute(*tensors)")
    return tuple(computed(tensors))


def compute_one(x: Tensor, /) -> Tensor:
    """A lazy tensor as a CPU tensor. Any other comes back as it is."""
    return computed([x])[0]
