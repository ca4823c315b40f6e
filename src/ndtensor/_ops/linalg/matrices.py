"""What the linear algebra functions and their rules share: checks, and small formulas on stacks of matrices."""

from __future__ import annotations

from typing import Any

from ndtensor._core import checks
from ndtensor._core.convert import as_tensor
from ndtensor._core.dtypes import bool_
from ndtensor._core.operands import FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import eye
from ndtensor._ops.indexing.searching import where


def matrices(name: str, x: Any) -> Tensor:
    found = as_tensor(x, name, FLOATING)
    checks.at_least_dims(name, found.shape, 2)
    return found


def square_matrices(name: str, x: Any) -> Tensor:
    found = matrices(name, x)
    if found.shape[-1] != found.shape[-2]:
        raise ValueError(f"{name}: needs square matrices, got shape {found.shape}")
    return found


def adjoint(x: Tensor) -> Tensor:
    return x.mT.conj() if x._kind.is_complex else x.mT


def on_diagonal(x: Tensor) -> Tensor:
    """A mask of the diagonal of a square with the last length of ``x``."""
    return eye(x.shape[-1], dtype=bool_, device=x.device)


def as_diagonal(values: Tensor) -> Tensor:
    return where(on_diagonal(values), values[..., None, :], 0.0)


def per_matrix(scalars: Tensor) -> Tensor:
    """One value for each matrix, shaped to broadcast against the matrices."""
    return scalars[..., None, None]


def whole_matrices(mask: Tensor) -> Tensor:
    """The reach of an op that mixes all elements of a matrix."""
    return mask.any(axis=(-2, -1), keepdims=True)
