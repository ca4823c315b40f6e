"""``copy``, ``deepcopy`` and ``pickle``."""

from __future__ import annotations

import copy
from typing import Any, SupportsIndex

import numpy as np

from ndtensor._core import devices, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.memory.copy_on_write import expose
from ndtensor._core.memory.layout import anchor_of, flat_alias, make_read_only, strided_alias
from ndtensor._core.memory.storage import geometry_of, storage_of
from ndtensor._core.operands import COPY
from ndtensor._core.tensor import Tensor


def _copy_grad_state(x: Tensor, out: Tensor, grad: Tensor | None) -> Tensor:
    out.requires_grad_(x.requires_grad)
    if grad is not None:
        out.grad = grad
    return out


def _own_grad(x: Tensor) -> Tensor | None:
    return None if x.grad is None else x.grad.detach()


def shallow(x: Tensor, /) -> Tensor:
    """``copy.copy`` copies the data, as in NumPy. A leaf gives a new leaf; any other tensor stays in its graph."""
    if not x.is_leaf:
        return COPY(x)
    return _copy_grad_state(x, COPY(x.detach()), copy.copy(_own_grad(x)))


def deep(x: Tensor, memo: dict[Any, Any], /) -> Tensor:
    """Leaves that share a storage give copies that share one."""
    if not x.is_leaf:
        return COPY(x)
    source, geometry = storage_of(x), geometry_of(x)
    if source not in memo:
        memo[source] = COPY(flat_alias(x, anchor_of(x).dtype))
    out = strided_alias(memo[source], geometry)
    return _copy_grad_state(x, make_read_only(out) if geometry.overlaps() else out, copy.deepcopy(_own_grad(x), memo))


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
        expose(x)  # protocol 5 may hand out the buffer itself, out of band
    values = to_host(x).view(np.int16 if x.dtype.kind == "V" else x.dtype)
    return rebuild, (values, x.dtype.name, str(x.device), x.is_leaf and x.requires_grad, _own_grad(x))
