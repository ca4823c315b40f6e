"""In-place methods that change a tensor's shape, strides or storage."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from ndtensor._core import checks
from ndtensor._core.autograd.grad_mode import enable_grad, enabled
from ndtensor._core.autograd.graph import Leaf, edge_of
from ndtensor._core.checks import Shape
from ndtensor._core.memory.geometry import c_strides
from ndtensor._core.memory.layout import flat_alias
from ndtensor._core.memory.regions import base_of
from ndtensor._core.tensor import Tensor, share_memory
from ndtensor._methods.autograd import set_data
from ndtensor._methods.memory import TypedStorage, UntypedStorage
from ndtensor._methods.shapes import sizes
from ndtensor._ops.shape.views import as_strided

P = ParamSpec("P")


def rebinds(function: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The method that turns ``x`` into ``function(x, ...)``, a view that holds each of its elements once."""
    name = f"{function.__name__}_"

    def method(x: Tensor, /, *args: P.args, **options: P.kwargs) -> Tensor:
        edge = edge_of(x)
        if isinstance(edge, Leaf):
            if enabled.get():
                raise RuntimeError(f"{name}: cannot reshape a leaf tensor that requires grad; do it under no_grad()")
            set_data(x, function(x, *args, **options))
            return x
        with enable_grad():
            view = function(x, *args, **options)
        share_memory(x, view, x._storage, edge_of(view) if base_of(x) is x else view._history)
        if edge is None and hasattr(x, "_leaf"):
            del x._leaf  # it has the old shape
        return x

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"``{function.__name__}`` in place. Returns the tensor itself."
    return method


def _replace_storage(name: str, x: Tensor, source: Tensor) -> Tensor:
    if edge_of(x) and (enabled.get() or name != "set_"):
        raise RuntimeError(f"{name}: cannot change the memory of a tensor that requires grad; detach() it first")
    set_data(x, source)
    return x


def resize_(x: Tensor, /, *shape: Shape, size: Shape | None = None) -> Tensor:
    """View the storage in another shape. If it is too short, move to a longer one; new elements are uninitialized."""
    lengths = checks.shape_of("resize_", sizes("resize_", shape, size))
    if lengths == x.shape:
        return x
    flat, count = flat_alias(x, x.dtype)[x.storage_offset() :], math.prod(lengths)
    if len(flat) < count:
        old, flat = flat, x.new_empty(count)
        flat[: len(old)] = old
    return _replace_storage("resize_", x, flat[:count].view(lengths))


def resize_as_(x: Tensor, /, the_template: Tensor) -> Tensor:
    """``resize_`` to the shape of another tensor."""
    return resize_(x, the_template.shape)


def set_(
    x: Tensor,
    /,
    source: Tensor | TypedStorage | UntypedStorage | None = None,
    storage_offset: int | None = None,
    size: Shape | None = None,
    stride: Shape | None = None,
) -> Tensor:
    """Use the memory of another tensor or of a storage, or none."""
    if source is None:
        source = x.new_empty(0)
    tensor = source._flat if isinstance(source, TypedStorage | UntypedStorage) else source
    if isinstance(source, UntypedStorage):
        tensor = tensor.view(x.dtype)
    if not isinstance(tensor, Tensor) or tensor._kind is not x._kind:
        raise TypeError(f"set_: the source must be a tensor or a storage of {x.dtype} on {x.device}")
    if size is not None:
        strides = c_strides(checks.shape_of("set_", size), 1) if stride is None else stride
        tensor = as_strided(tensor.detach(), size, strides, tensor.storage_offset() + (storage_offset or 0))
    elif storage_offset is not None or stride is not None:
        raise TypeError("set_: an offset or a stride needs a size too")
    return _replace_storage("set_", x, tensor)
