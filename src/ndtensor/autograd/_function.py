"""Ops that users define."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndtensor._core import checks
from ndtensor._core.autograd.copies import Context
from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import Joint, Masked, Node, announce, edge_of
from ndtensor._core.dispatch.modes import Mode, Read, batching, is_batched, is_batching
from ndtensor._core.dispatch.op import Call, Op, with_history
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.in_use import in_use
from ndtensor._core.memory.layout import make_read_only
from ndtensor._core.memory.storage import alias, storage_of
from ndtensor._core.tensor import Tensor
from ndtensor.autograd._captures import RefuseCaptured


class FunctionCtx(Context):
    """What a ``Function`` carries from forward to backward. Attributes may be set on it freely."""

    needs_input_grad: tuple[bool, ...]
    """For each argument, whether a gradient is wanted."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: tuple[Tensor | None, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._for_forward: tuple[Tensor | None, ...] | None = None
        self._materialize = True
        self._elements: Any = None  # under vmap, the attributes of each element's context, if they differ

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors as they are when forward returns, safe from later writes.

        Inputs and outputs kept this way allow second derivatives.
        """
        for x in tensors:
            if x is not None and not isinstance(x, Tensor):
                raise TypeError(f"save_for_backward: takes tensors, got a {type(x).__name__}; set other values on ctx")
        self._saved = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """``save_for_backward`` for ``jvp``, which otherwise gets the same tensors as ``backward``."""
        kept = self._saved
        self.save_for_backward(*tensors)
        self._for_forward, self._saved = tensors, kept

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What ``save_for_backward`` was given, or in ``jvp`` what ``save_for_forward`` was."""
        return self._saved

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """These outputs never require grad. A saved tensor named here is a constant in second derivatives."""
        self._constant += outputs

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Forward wrote to these inputs in place, and returns them."""
        self._dirty += inputs

    def set_materialize_grads(self, value: bool) -> None:
        """Whether backward gets zeros, as by default, or ``None`` for an output that was not used."""
        self._materialize = value


def _position(x: object, among: Sequence[object]) -> int | None:
    return next((at for at, other in enumerate(among) if other is x), None)


def _refuse(node: Call, flow: Flow, run: Pass) -> None:
    raise NotImplementedError(
        f"backward: {node.name()} uses values that were computed in forward or outside ndtensor, so it cannot be "
        "differentiated in turn; write it with ndtensor's ops on saved inputs and outputs, or let it call another "
        "Function, and give saved constants to ctx.mark_non_differentiable"
    )


@functools.lru_cache(256)
def _refusal(name: str) -> Op:
    """The op that stands for the dependence of a gradient on values that were computed outside the graph."""
    return Op(f"{name}.backward", vjp=_refuse)


class _Exports(Mode):
    """Notices whether floating-point values leave for another library."""

    has_exported = False

    def on_read(self, x: Tensor, reason: Read) -> None:
        self.has_exported |= reason is Read.EXPORT and x._kind.floating


class _Applied(Joint):
    __slots__ = ("function",)
    function: type[Function]
    runs_user_code = True

    def name(self) -> str:
        return self.function.__name__

    def _context(self, direction: str) -> FunctionCtx:
        assert self.saved is not None
        ctx, outputs = FunctionCtx(()), self.saved["outputs_saved"]  # a copy, so that passes on threads do not meet
        vars(ctx).update(vars(self.saved["ctx"]))
        ctx._saved = tuple(self._restored(at, outputs[at]) for at in self.saved[direction])
        return ctx

    def _call(self, method: Callable[..., Any], ctx: FunctionCtx, *given: Tensor | None) -> tuple[Any, bool]:
        """What ``backward`` or ``jvp`` returns, and whether it has used values from outside the graph."""
        assert self.saved is not None
        exports = _Exports()
        call = functools.partial(exports.run, method) if enabled.get() else method
        if is_batching():
            from ndtensor.autograd._function_batching import mapped_method  # `import ndtensor` does without it

            returned, has_looped = mapped_method(self.name(), call, ctx, given)
            exports.has_exported |= has_looped
        else:
            returned = call(ctx, *given)
        return returned, enabled.get() and (exports.has_exported or self.saved["opaque"])

    def forward_all(self, tangents: Sequence[Masked | None], wanted: Sequence[int]) -> list[Masked | None] | None:
        if (method := getattr(self.function, "jvp", None)) is None:
            return None
        assert self.saved is not None
        ctx, likes = self._context("forward"), self.saved["results"]
        given = [
            t[0].clone()
            if t is not None
            else zero.expand(shape).clone()
            if zero is not None and ctx._materialize
            else None
            for t, (zero, shape) in zip(tangents, self.saved["arguments"])
        ]
        returned, opaque = self._call(method, ctx, *given)
        parts = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(parts) != len(likes):
            raise RuntimeError(f"{self.name()}.jvp: returned {len(parts)} tangents for {len(likes)} results")
        for at, (part, (zero, shape)) in enumerate(zip(parts, likes)):
            if part is not None and zero is not None:
                if not isinstance(part, Tensor) or part.shape != shape:
                    raise RuntimeError(
                        f"{self.name()}.jvp: tangent {at} must be a tensor of shape {shape}, got {part!r}"
                    )
                parts[at] = (self._refused_again(part, given) if opaque else part).to(zero.device, zero.dtype)
        return [None if parts[at] is None else (parts[at], None) for at in wanted]

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        ctx = self._context("backward")
        gradients = [
            flow.own() if flow else zero.expand(shape).clone() if zero is not None and ctx._materialize else None
            for flow, (zero, shape) in zip(flows, self.saved["results"])
        ]
        in_use.pop(run.thread, None)
        returned, opaque = self._call(self.function.backward, ctx, *gradients)
        parts = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(parts) < len(self.edges) or any(part is not None for part in parts[len(self.edges) :]):
            raise RuntimeError(
                f"{self.name()}.backward: returned {len(parts)} gradients for {len(self.edges)} arguments; "
                "return one for each, with None where there is none"
            )
        for at, (edge, part) in enumerate(zip(map(run.wanted, self.edges), parts)):
            if edge is not None and part is not None:
                part = self._checked(at, edge, part)
                run.send(edge, self._refused_again(part, gradients) if opaque else part, None, False)
        if not run.retain:
            self.saved = None

    def _restored(self, at: int, output: int | None) -> Tensor | None:
        assert self.saved is not None
        kept = self.saved[f"tensor{at}"]
        if kept is None:
            return None
        restored = with_history(kept, edge_of(kept) if output is None else self.output(output, kept))
        # Read-only, because the memory may still be the caller's.
        make_read_only(restored)
        return save(restored, edge_of(restored))

    def _checked(self, at: int, edge: Node, part: object) -> Tensor:
        name = f"{self.name()}.backward: the gradient of argument {at}"
        if not isinstance(part, Tensor):
            raise TypeError(f"{name} must be a tensor or None, got a {type(part).__name__}; wrap it in asarray")
        try:
            checks.fits(name, edge.shape, part.shape)
        except ValueError:
            raise RuntimeError(f"{name} has shape {part.shape}, but the argument has shape {edge.shape}") from None
        return part if enabled.get() else alias(part)

    def _refused_again(self, part: Tensor, gradients: list[Tensor | None]) -> Tensor:
        lost = [] if edge_of(part) else [edge_of(g) for g in gradients if g is not None]
        zero = part.new_zeros(())
        zero._history = _refusal(self.name()).node((), [*self.edges, *lost], 0, {}, zero)
        return part + zero


class Function:
    """The base class of an op with a derivative of your own. Call it as ``MyOp.apply(...)``.

    Define the static methods ``forward(ctx, *args)`` and ``backward(ctx, *gradients)``. Alternatively
    ``forward(*args)`` takes no context, and ``setup_context(ctx, inputs, output)`` fills it.

    Two more are optional. ``jvp(ctx, *tangents)`` gives the tangents of the results; without it ``backward`` is
    transposed. ``vmap(info, in_dims, *args)`` gives ``(output, out_dims)`` for a whole batch; without it ``forward`` is
    mapped like any function, or called for each element if it reads values. To record a graph, ``vmap`` needs
    ``setup_context``.
    """

    def __init__(self) -> None:
        raise TypeError(f"{type(self).__name__} is not meant to be instantiated; call {type(self).__name__}.apply(...)")

    @staticmethod
    def forward(*args: Any, **options: Any) -> Any:
        """Compute a tensor, or a tuple of results. Nothing is recorded in here."""
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def backward(*args: Any, **options: Any) -> Any:
        """From one gradient for each result, give one for each argument, or ``None``."""
        raise NotImplementedError("backward: this Function defines no backward, so it has no derivative")

    @classmethod
    def apply(cls, *args: Any, **options: Any) -> Any:
        """Run the op and record it. Tensors that need a gradient must be positional arguments.

        One in a container or a keyword raises, as does any other that the result of ``forward`` depends on.
        """
        edges = [edge_of(x) if isinstance(x, Tensor) and enabled.get() else None for x in args]
        inner = list(_held([*(x for x in args if not isinstance(x, Tensor)), options]))
        if enabled.get() and any(isinstance(x, Tensor) and edge_of(x) for x in inner):
            raise TypeError(
                f"{cls.__name__}.apply: a tensor that requires grad inside a container or a keyword would get no "
                "gradient; pass it as a positional argument of its own"
            )
        ctx, setup = FunctionCtx(tuple(edge is not None for edge in edges)), getattr(cls, "setup_context", None)

        def forward(ctx: FunctionCtx, args: Sequence[Any], options: dict[str, Any]) -> Any:
            call = functools.partial(call_in, False, cls.forward, *([] if setup else [ctx]), *args, **options)
            returned = RefuseCaptured(cls, edges).run(call) if enabled.get() else call()
            if setup:
                call_in(False, setup, ctx, args, returned)
            return returned

        if batching and any(isinstance(x, Tensor) and is_batched(x) for x in (*args, *inner)):
            from ndtensor.autograd._function_batching import mapped_forward  # `import ndtensor` does without it

            returned = mapped_forward(cls, forward, ctx, args, options)
        else:
            returned = forward(ctx, args, options)
        results = list(returned) if isinstance(returned, tuple) else [returned]
        if any(edges):
            results = _record(cls, ctx, args, edges, results, _keeps_intermediates(ctx, [*args, *inner], results))
        else:
            tracked = [isinstance(y, Tensor) and edge_of(y) and _position(y, ctx._dirty) is None for y in results]
            results = [alias(y) if is_tracked else y for y, is_tracked in zip(results, tracked)]
        if not isinstance(returned, tuple):
            return results[0]
        return type(returned)(*results) if hasattr(returned, "_fields") else tuple(results)


def _held(value: object) -> Iterator[object]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _held(item)
    else:
        yield value


def _keeps_intermediates(ctx: FunctionCtx, given: Sequence[object], returned: Sequence[object]) -> bool:
    """Whether backward can find numbers on ``ctx`` whose dependence on the inputs was not recorded."""
    known = {id(x) for x in (*given, *ctx._constant)}
    attributes = [value for name, value in vars(ctx).items() if name not in ("_saved", "_dirty", "_for_forward")]
    return any(
        x._kind.floating if isinstance(x, Tensor) else isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"
        for x in _held(
            [attributes, [x for x in (*ctx._saved, *(ctx._for_forward or ())) if _position(x, returned) is None]]
        )
        if id(x) not in known
    )


def _record(
    function: type[Function],
    ctx: FunctionCtx,
    args: Sequence[Any],
    edges: list[Node | None],
    returned: Sequence[Any],
    opaque: bool,
) -> list[Any]:
    tensors = [y for y in returned if isinstance(y, Tensor)]
    if not tensors or any(isinstance(y, np.ndarray) and y.dtype.kind in "fc" for y in returned):
        raise TypeError(
            f"{function.__name__}.forward: must return a tensor or a tuple of them, got "
            f"{', '.join(type(y).__name__ for y in returned)}; wrap arrays in asarray"
        )
    if any(_position(x, returned) is None for x in ctx._dirty):
        raise RuntimeError(f"{function.__name__}.forward: must return each tensor that it gave to mark_dirty")
    tracked = [isinstance(y, Tensor) and y._kind.floating and _position(y, ctx._constant) is None for y in returned]
    saved: dict[str, Any] = {"ctx": ctx, "opaque": opaque, "outputs_saved": []}
    kept, count = [*ctx._saved, *(ctx._for_forward or ())], len(ctx._saved)
    saved["backward"] = range(count)
    saved["forward"] = range(count) if ctx._for_forward is None else range(count, len(kept))
    for at, x in enumerate(kept):
        output = _position(x, returned)
        is_result = (
            output is not None
            and tracked[output]
            and (_position(x, args) is None or _position(x, ctx._dirty) is not None)
        )
        saved["outputs_saved"].append(output if is_result else None)
        saved[f"tensor{at}"] = None if x is None else save(x, None if is_result else edge_of(x))
    for name, values in (("results", returned), ("arguments", args if hasattr(function, "jvp") else ())):
        saved[name] = [(y.new_zeros(()), y.shape) if isinstance(y, Tensor) else (None, ()) for y in values]
    dirty, ctx._saved, ctx._for_forward, ctx._constant, ctx._dirty = ctx._dirty, (), None, (), ()
    node = _Applied([tensors[0]] * len(returned), edges, saved)
    node.function = function
    taken = {storage_of(x) for x in args if isinstance(x, Tensor)}
    results = list(returned)
    for at, y in enumerate(returned):
        if isinstance(y, Tensor):
            # On memory that another tensor has, a write to one would change the other behind the graph's back.
            results[at] = alias(y).clone() if storage_of(y) in taken else alias(y)
            taken.add(storage_of(y))
            if tracked[at]:
                results[at]._history = node.output(at, y)
    announce(node, tensors[0])
    return [y.copy_(result) if _position(y, dirty) is not None else result for y, result in zip(returned, results)]
