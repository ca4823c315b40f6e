"""Sums, products and rearrangements of sparse matrices, each given as its stored values and its pattern."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.sparse.pattern import Pattern, is_scipy_sparse, of_scipy, picked, to_scipy

Entries: TypeAlias = tuple[Tensor, Pattern]


def coalesced(entries: Entries) -> Entries:
    return entries[1].coalesced(entries[0])


def transposed(entries: Entries) -> Entries:
    return entries[0], entries[1].T


def _check_alike(name: str, first: Pattern, second: Pattern) -> None:
    if first.shape != second.shape:
        raise ValueError(f"{name}: the sparse matrices have the shapes {first.shape} and {second.shape}")


def add(x1: Entries, x2: Entries) -> Entries:
    (a, first), (b, second) = x1, x2
    _check_alike("add", first, second)
    if first is second:
        return a + b, first
    rows, columns = map(np.concatenate, zip(first.coords, second.coords))
    return concat([a, b]), Pattern(first.shape, (rows, columns))


def multiply(x1: Entries, x2: Entries) -> Entries:
    _check_alike("multiply", x1[1], x2[1])
    (a, first), (b, second) = coalesced(x1), coalesced(x2)
    _, left, right = np.intersect1d(first.keys, second.keys, assume_unique=True, return_indices=True)
    return picked(a, left) * picked(b, right), Pattern(first.shape, (first.coords[0][left], first.coords[1][left]))


def elements_of(name: str, dense: Tensor, pattern: Pattern) -> Tensor:
    """Those of ``dense``, broadcast to the pattern's shape, that lie where its values do."""
    checks.fits(name, dense.shape, pattern.shape)
    if dense.size == 1:
        return dense.reshape(())
    (rows, columns), (height, width) = pattern.coords, (1, *dense.shape)[-2:]
    return picked(dense.reshape(-1), columns if height == 1 else rows if width == 1 else pattern.keys)


def matmul(x1: Entries, x2: Entries) -> Entries:
    """One entry for each pair of values that meet."""
    (a, first), (b, second) = x1, x2
    if first.shape[1] != second.shape[0]:
        raise ValueError(f"matmul: the shapes {first.shape} and {second.shape} do not line up as (n, k) and (k, m)")
    (rows, inner), (columns, starts, _, order) = first.coords, second.along(False)
    counts = np.diff(starts)[inner].astype(np.int64)
    left = np.repeat(np.arange(len(inner)), counts)
    right = np.arange(len(left)) + np.repeat(starts[inner] - (np.cumsum(counts) - counts), counts)
    pattern = Pattern((first.shape[0], second.shape[1]), (rows[left], columns[right]))
    return picked(a, left) * picked(b, right if order is None else order[right]), pattern


def kron(x1: Entries, x2: Entries) -> Entries:
    (a, first), (b, second) = x1, x2
    rows, columns = ((i[:, None] * n + j).reshape(-1) for i, j, n in zip(first.coords, second.coords, second.shape))
    shape = tuple([m * n for m, n in zip(first.shape, second.shape)])
    return (a[:, None] * b).reshape(-1), Pattern(shape, (rows, columns))


def rearranged(function: Callable[..., Any], operands: Sequence[Entries | Tensor]) -> Entries | Tensor:
    """What one of SciPy's functions gives that only moves elements. It is run on their serial numbers."""
    numbered, values, count = [], [], 0
    for operand in operands:
        x, pattern = (operand, None) if isinstance(operand, Tensor) else coalesced(operand)
        numbers = np.arange(count + 1, (count := count + x.size) + 1, dtype=np.float64).reshape(x.shape)
        numbered.append(numbers if pattern is None else to_scipy(numbers, pattern))
        values.append(x.reshape(-1))
    moved, pool = function(*numbered), concat([values[0].new_zeros(1), *values])
    if is_scipy_sparse(moved) and moved.ndim == 2:
        numbers, pattern = of_scipy(moved, copy=False)
        return picked(pool, numbers.astype(np.int64)), pattern
    numbers = np.asarray(moved.toarray() if is_scipy_sparse(moved) else moved)
    return picked(pool, numbers.astype(np.int64).reshape(-1)).reshape(numbers.shape)
