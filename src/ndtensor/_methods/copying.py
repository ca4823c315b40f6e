"""``copy``, ``deepcopy`` and ``pickle``."""

from __future__ import annotations

import copy
from typing import Any, SupportsIndex

import numpy as np

from ndtensor._core import devices, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import asarray
from ndtensor._core.memory.copy_on_write import expose
from ndtensor._core.memory.layout import flat_alias
from ndtensor._core.memory.storage import geometry_of, new_storage, storage_of
from ndtensor._core.operands import COPY
from ndtensor._core.tensor import Tensor, wrap


def _flags_like(x: Tensor, out: Tensor, grad: Tensor | None) -> Tensor:
    out.requires_grad_(x.requires_grad)
    if grad is not None:
        out.grad = grad
    return out


def _own_grad(x: Tensor) -> Tensor | None:
    return None if x.grad is None else x.grad.detach()


def shallow(x: Tensor, /) -> Tensor:
    """Like NumPy's, it has memory of its own. A leaf gives a new leaf; any other tensor stays in its graph."""
    if not x.is_leaf:
        return COPY(x)
    return _flags_like(x, COPY(x.detach()), copy.copy(_own_grad(x)))


def deep(x: Tensor, memo: dict[Any, Any], /) -> Tensor:
    """Leaves that share a storage give copies that share one."""
    if not x.is_leaf:
        return COPY(x)
    source, backend = storage_of(x), x._kind.backend
    if source not in memo:
        memo[source] = new_storage(backend.copy(flat_alias(x, source.anchor.dtype)._data))
    data = backend.strided(memo[source].anchor, *geometry_of(x))
    if geometry_of(x).overlaps():
        data = backend.read_only(data)
    return _flags_like(x, wrap(data, x._kind, memo[source]), copy.deepcopy(_own_grad(x), memo))


def rebuild(values: np.ndarray[Any, Any], dtype: str, device: str, requires_grad: bool, grad: Tensor | None) -> Tensor:
    """Pickles name this function as ``ndtensor._rebuild_tensor``, so that name and these arguments must stay."""
    out = asarray(values, device=devices.device(device), copy=None if values.flags.writeable else True)
    if dtype == "bfloat16":
        out = out.view(dtypes.bfloat16()).detach()
    out.requires_grad_(requires_grad)
    if grad is not None:
        out.grad = grad
    return out


rebuild.__module__ = "ndtensor"
rebuild.__name__ = rebuild.__qualname__ = "_rebuild_tensor"


def reduce(x: Tensor, protocol: SupportsIndex, /) -> tuple[Any, ...]:
    if not x.is_leaf and is_recorded(x):
        raise RuntimeError("pickle: this tensor is part of a graph, which cannot be pickled; call detach() first")
    if int(protocol) >= 5 and x._kind.place.is_cpu:
        expose(x)  # the buffer may leave out of band
    values = x._kind.backend.to_host(x._data).view(np.int16 if x.dtype.kind == "V" else x.dtype)
    return rebuild, (values, x.dtype.name, str(x.device), x.is_leaf and x.requires_grad, _own_grad(x))
