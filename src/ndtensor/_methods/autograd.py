"""The methods and attributes of autograd."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from ndtensor._core.autograd import backward as _backward
from ndtensor._core.autograd.graph import Leaf, Node, edge_of, graph_users
from ndtensor._core.convert import leaf_of, track
from ndtensor._core.dispatch.modes import active, announce_tensor, current
from ndtensor._core.memory.storage import alias, storage_of
from ndtensor._core.tensor import Tensor, share_memory


def requires_grad(x: Tensor) -> bool:
    """Whether gradients are computed for this tensor."""
    return edge_of(x) is not None


def requires_grad_(x: Tensor, /, requires_grad: bool = True) -> Tensor:
    """Start or stop computing gradients for a leaf. Returns the tensor itself."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad: must be True or False, got {requires_grad!r}")
    edge = edge_of(track(x, "requires_grad") if requires_grad else x)
    if isinstance(edge, Leaf):
        edge.frozen = not requires_grad
    elif edge is not None and not requires_grad:
        raise RuntimeError("requires_grad: only a leaf's flag can be cleared; use detach() for other tensors")
    return x if requires_grad or edge is None else detach_(x)


def grad_fn(x: Tensor) -> Node | None:
    """The graph node that computed this tensor, or ``None`` for a leaf. Of its members only ``name()`` is public."""
    edge = edge_of(x)
    return None if isinstance(edge, Leaf) else edge


def is_leaf(x: Tensor) -> bool:
    """Whether this tensor was not computed from one that requires grad."""
    return grad_fn(x) is None


def retains_grad(x: Tensor) -> bool:
    """Whether ``retain_grad()`` has been called on this tensor, which is not a leaf."""
    node = grad_fn(x)
    return node is not None and node.hooks is not None and node.hooks.retained is not None


def grad(x: Tensor) -> Tensor | None:
    """The accumulated gradient, for a leaf or after ``retain_grad()``. It can be set, or cleared."""
    for mode in current() if active else ():
        mode.on_grad()
    leaf: Leaf | None = getattr(x, "_leaf", None)
    return None if leaf is None else leaf.grad


def set_grad(x: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        if not isinstance(gradient, Tensor):
            raise TypeError(f"grad: must be a tensor or None, got a {type(gradient).__name__}")
        if gradient._kind is not x._kind or gradient.shape != x.shape or gradient is x:
            raise RuntimeError(
                f"grad: must be another tensor of shape {x.shape} and {x.dtype} on {x.device}, "
                f"got shape {gradient.shape} and {gradient.dtype} on {gradient.device}"
            )
    leaf_of(x).grad = gradient


def detach(x: Tensor, /) -> Tensor:
    """A tensor on the same memory that is outside the graph."""
    out = alias(x)
    if active:
        for mode in current():
            mode.on_detach(out)
    return out


def detach_(x: Tensor, /) -> Tensor:
    """Take this tensor out of the graph."""
    x._history = None
    return x


def set_data(x: Tensor, source: Tensor) -> None:
    if not isinstance(source, Tensor):
        raise TypeError(f"data: must be a tensor, got a {type(source).__name__}")
    edge = edge_of(x)
    metadata_changes = source._kind is not x._kind or source.shape != x.shape
    if edge and not (source._kind.floating and (isinstance(edge, Leaf) or not metadata_changes)):
        raise RuntimeError(
            f"data: cannot give {source.dtype} of shape {source.shape} to a tensor of {x.dtype} and shape "
            f"{x.shape} that requires grad; only a leaf may change, and only to a floating-point dtype"
        )
    share_memory(x, source, storage_of(source), edge)
    announce_tensor(x)
    if metadata_changes and hasattr(x, "_leaf"):
        old, x._leaf = x._leaf, Leaf(x)
        x._leaf.hooks = old.hooks
        if old.grad is not None and old.shape == x.shape and x._kind.floating:
            x._leaf.grad = old.grad.detach().to(x.device, x.dtype)
        x._history = edge and x._leaf


def backward(
    x: Tensor,
    /,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: _backward.Tensors | None = None,
) -> None:
    """Add this tensor's gradient to ``.grad`` of every leaf. ``gradient`` is needed unless it is a scalar."""
    _backward.backward(x, None if gradient is None else [gradient], retain_graph, create_graph, inputs=inputs)


def _required_edge(name: str, x: Tensor) -> Node:
    edge = edge_of(x)
    if edge is None:
        raise RuntimeError(f"{name}: this tensor does not require grad, so it gets no gradient")
    return edge


def retain_grad(x: Tensor, /) -> None:
    """Let ``backward`` fill ``.grad`` although this tensor is not a leaf."""
    edge = _required_edge("retain_grad", x)
    if not isinstance(edge, Leaf):
        edge.hooked().retained = leaf_of(x)


class RemovableHandle:
    """Removes a hook, by ``remove()`` or at the end of a ``with`` block."""

    def __init__(self, node: Node, hook: Callable[[Tensor], Tensor | None]) -> None:
        for check in graph_users.get():
            check([node], True)
        self._hooks, self._key = weakref.ref(node.hooked()), object()
        node.hooked().functions[self._key] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        if (hooks := self._hooks()) is not None:
            hooks.functions.pop(self._key, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None], /) -> RemovableHandle:
    """Call ``hook`` with this tensor's gradient in each backward pass. A tensor that it returns replaces it."""
    if not callable(hook):
        raise TypeError(f"register_hook: the hook must be callable, got {hook!r}")
    return RemovableHandle(_required_edge("register_hook", x), hook)
