"""Modes: objects that intercept every kernel call and every host read, for as long as a function runs.

Modes nest, and each thread or asyncio task has its own stack. They sit below autograd: a mode sees the kernels of the
forward and the backward pass alike, and what it returns has no history until the op gives it one.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from threading import get_ident
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from ndtensor._core.tensor import Tensor

if TYPE_CHECKING:
    from ndtensor._core.autograd.engine import Pass
    from ndtensor._core.autograd.graph import Node
    from ndtensor._core.devices import Kind
    from ndtensor._core.dispatch.fusion import Scope
    from ndtensor._core.dispatch.streams import Stream
    from ndtensor.backend._kernels import KernelSpec

P = ParamSpec("P")
R = TypeVar("R")

active: list[object] = []
"""The running modes and fusion scopes of all threads. While it is empty, a fast path may call its kernel directly."""

batching: list[Mode] = []
"""Those of them that are a ``vmap``'s."""

stack: ContextVar[tuple[Mode, ...]] = ContextVar("ndtensor.modes", default=())
"""This context's modes, innermost last."""

scope: ContextVar[Scope | None] = ContextVar("ndtensor.fusion", default=None)
"""Fusion only decides when kernels run, so it lies below every mode, whichever was entered first."""


def current() -> tuple[Mode, ...]:
    """The modes that are running here. A copy of the context, as in an asyncio task, may outlive some of its stack."""
    modes = stack.get()
    if not modes or (len(modes) == 1 and modes[0] in active):
        return modes
    return tuple([mode for mode in modes if mode in active])


class KernelCall(NamedTuple):
    """One call of a kernel, with tensors in place of the backend's arrays.

    The arguments follow the kernel's signature in the table. Tensors may stand in lists and in index keys.
    """

    kernel: KernelSpec
    kind: Kind  # the device and dtype that the kernel is bound for
    operands: tuple[Any, ...]
    options: dict[str, Any]
    execute: Callable[[KernelCall], Any]

    def tensors(self) -> Iterator[Tensor]:
        """The tensors among the arguments."""
        return _tensors_in([*self.operands, *self.options.values()])

    def run(self) -> Any:
        """Pass the call to the innermost mode, or to the backend if none is left."""
        if batching:
            check_thread(self.tensors())
        if modes := current():
            return below(modes, modes[-1].apply, self)
        if (fusion := scope.get()) is not None and (out := fusion.defer(self)) is not None:
            return out
        return self.execute(self)


def _tensors_in(arguments: Any) -> Iterator[Tensor]:
    for x in arguments:
        if isinstance(x, Tensor):
            yield x
        elif type(x) is list or type(x) is tuple:
            yield from _tensors_in(x)


def below(modes: tuple[Mode, ...], handler: Callable[..., R], *arguments: Any) -> R:
    """Run a handler of the last of the modes, so that what it calls goes to the outer modes."""
    outer = stack.get()
    try:
        stack.set(modes[:-1])
        return handler(*arguments)
    finally:
        stack.set(outer)


class Read(enum.Enum):
    """Why the host needs something that depends on a tensor's values."""

    VALUES = "`item`, `tolist`, `bool`, `int` or printing"
    SHORTCUT = "a test of whether a quick formula will do, where the other one is always right"
    CHECK = "a test that raises an error if it is true, and otherwise changes nothing"
    NUMBER = "`float` or `complex`, which library code calls without meaning to drop a gradient"
    EXPORT = "another library takes the memory"
    SHAPE = "the tensor is the result of a kernel whose shape depends on values"


class Unbatchable(RuntimeError):
    """The function does something that has no meaning for a whole batch."""


class Mode:
    """The base class, which changes nothing. A subclass overrides what it wants to hear of."""

    records = False
    """Whether a compiler gets the kernels. It then fuses them itself, and prefers formulas to optional kernels."""

    follows_indices = False
    """Whether a 0-d integer tensor in a key stays one. The mode must then refuse what would tell a copy from a view."""

    batches = False
    """Whether some tensors stand for each element of a batch."""

    thread = 0
    """If so, the one that has begun the batch."""

    def holds(self, x: Tensor) -> bool:
        """Whether ``x`` is one of those."""
        return False

    def pooled(self, x: Tensor, reduction: str) -> Tensor:
        """``x``, reduced over the batch."""
        return x

    def own_keys(self, keys: Tensor) -> Tensor:
        """Random keys that differ between the elements of the batch."""
        return keys

    def prefers_formula(self, name: str) -> bool:
        """Whether an optional kernel should not be used."""
        return False

    def apply(self, call: KernelCall) -> Any:
        """Give the kernel's result: a tensor, a tuple of them, or ``None``. ``call.run()`` asks the outer modes."""
        return call.run()

    def on_read(self, x: Tensor, reason: Read) -> None:
        """Called before the host reads ``x``. It may raise to refuse."""

    def on_detach(self, out: Tensor) -> None:
        """Called with the result of ``detach``, which runs no kernel."""

    def on_tensor(self, out: Tensor) -> None:
        """Called with a tensor that an op has made anew for the array of a kernel's result."""

    def on_loops(self, kernels: Sequence[str]) -> None:
        """Called with what a ``vmap`` has run once for each element."""

    def on_grad(self) -> None:
        """Called when some code asks for the ``grad`` of a tensor."""

    def allows_shortcut(self) -> bool:
        """Whether an op may read values to choose a quicker formula."""
        return True

    def on_check(self, error: Exception) -> None:
        """Called before a read for ``Read.CHECK``, with the error that it would raise."""

    def on_backward(self, run: Pass, roots: Sequence[Node]) -> None:
        """Called before a backward pass."""

    def on_stream(self, stream: Stream) -> None:
        """Called with a new stream of random keys that has a seed."""

    def on_keys(self, stream: Stream, first: int, keys: Tensor) -> None:
        """Called if the mode ``records``, with the rows of ``Stream.rows`` that kernels are about to get."""

    def on_hidden_state(self, what: str) -> None:
        """Called before Python code uses state that no kernel sees. ``what`` completes "The function ..."."""

    def run(self, function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
        """Call ``function`` in this mode. It is no ``with`` block, because Ctrl-C can skip an ``__exit__``."""
        outer = stack.get()
        try:
            active.append(self)
            stack.set((*outer, self))
            return function(*args, **options)
        finally:
            try:
                active.remove(self)
            finally:
                stack.set(outer)


def announce_read(x: Tensor, reason: Read) -> None:
    """Tell each mode, innermost first, that the host is about to read ``x``."""
    modes = current()
    if batching:
        check_thread([x])
    try:
        for depth in reversed(range(len(modes))):
            stack.set(modes[:depth])
            modes[depth].on_read(x, reason)
    finally:
        stack.set(modes)


def announce_tensor(out: Tensor) -> Tensor:
    if batching:
        for mode in current():
            mode.on_tensor(out)
    return out


def check_thread(tensors: Iterable[Tensor]) -> None:
    """Another thread has none of this one's modes, and would take an example for the first element."""
    strangers = [mode for mode in batching if mode.thread != get_ident() and mode not in stack.get()]
    if strangers and any(mode.holds(x) for x in tensors for mode in strangers):
        raise Unbatchable("vmap: another thread cannot use a mapped tensor; call vmap in that thread instead")


def is_batched(x: Tensor) -> bool:
    """Whether ``x`` differs between the elements of some ``vmap``'s batch."""
    return bool(batching) and any(mode.holds(x) for mode in current())


def is_batching() -> bool:
    return bool(batching) and any(mode.batches for mode in current())


def pooled(x: Tensor, reduction: str) -> Tensor:
    """``x``, reduced over every batch that it stands for."""
    modes = current()
    for depth in reversed(range(len(modes))):
        if modes[depth].holds(x):
            x = below(modes[: depth + 1], modes[depth].pooled, x, reduction)
    return x


def announce_hidden_state(what: str) -> None:
    for mode in current():
        mode.on_hidden_state(what)


def is_recording() -> bool:
    return bool(active) and any(mode.records for mode in current())
