"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import checks, devices
from ndtensor._core.convert import from_host
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.manipulation import stack
from ndtensor._ops.shape.padding import pad

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


class PackedSequence(NamedTuple):
    """Sequences step by step, the longest first. Step ``t`` has the next ``batch_sizes[t]`` rows of ``data``."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **options: Any) -> PackedSequence:
        """Move or cast the data. ``batch_sizes`` stays on the CPU."""
        data = self.data.to(*args, **options)
        return PackedSequence(data, self.batch_sizes, *(None if x is None else x.to(data.device) for x in self[2:]))


def _on(x: Tensor, *indices: np.ndarray[Any, Any]) -> tuple[Tensor, ...]:
    return tuple(from_host(each.astype(np.int64), x._kind.place) for each in indices)


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences, filled up to the length of the longest."""
    checks.choice("pad_sequence", "padding_side", padding_side, ("right", "left"))
    parts = list(sequences)
    longest, order = max(map(len, parts), default=0), 1 if padding_side == "right" else -1
    padded = [pad(x, {0: (0, longest - len(x))[::order]}, constant_values=padding_value) for x in parts]
    return stack(padded, axis=0 if batch_first else 1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Leave out the padding. Unless ``enforce_sorted`` is false, the longest sequence must come first."""
    name = "pack_padded_sequence"
    checks.at_least_dims(name, input.shape, 2)
    x, sizes = input.transpose(0, 1) if batch_first else input, np.array([int(length) for length in lengths])
    if sizes.shape != x.shape[1:2] or not sizes.size or sizes.min() < 1 or sizes.max() > len(x):
        raise ValueError(f"{name}: needs {x.shape[1]} lengths from 1 to {len(x)}, got {sizes.tolist()}")
    if enforce_sorted and (np.diff(sizes) > 0).any():
        raise ValueError(f"{name}: the lengths must be in decreasing order; sort them, or pass enforce_sorted=False")
    order = np.argsort(-sizes, kind="stable")
    steps, ranks = np.nonzero(np.arange(sizes.max())[:, None] < sizes[order])
    counts = from_host(np.bincount(steps).astype(np.int64), devices.cpu())
    return PackedSequence(
        x[_on(x, steps, order[ranks])], counts, *(() if enforce_sorted else _on(x, order, order.argsort()))
    )


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The inverse of ``pack_padded_sequence``: the padded batch and the lengths."""
    data, counts = sequence.data, np.array(sequence.batch_sizes.tolist())
    if total_length is not None and total_length < len(counts):
        raise ValueError(f"pad_packed_sequence: total_length {total_length} is below the longest length, {len(counts)}")
    steps, members = np.nonzero(np.arange(counts[0]) < counts[:, None])
    if sequence.sorted_indices is not None:
        members = np.array(sequence.sorted_indices.tolist())[members]
    out = data.new_full((total_length or len(counts), int(counts[0]), *data.shape[1:]), padding_value)
    out[_on(data, steps, members)] = data
    return out.transpose(0, 1) if batch_first else out, from_host(np.bincount(members).astype(np.int64), devices.cpu())
