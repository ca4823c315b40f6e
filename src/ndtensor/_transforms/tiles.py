"""A function of CPU tensors that a chunked device calls on each tile, later and perhaps in another process.

Its VJP is such a function too, which computes the tile again. So every order of derivative streams.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
import io
import pickle
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ndtensor._core import devices
from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, edge_of
from ndtensor._core.dispatch import modes
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dispatch.op import broadcast_mask
from ndtensor._core.dtypes import DType, bool_
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.layout import make_read_only
from ndtensor._core.memory.transfers import from_tiles
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend._tiling import Tiling

R = TypeVar("R")
Step: TypeAlias = Callable[..., Sequence[Tensor]]
"""Takes an index, and then a tile of each operand."""


class Packed(NamedTuple):
    """A function with what its variables hold now, apart from the tensors among them."""

    pickled: bytes
    holds_a_generator: bool

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> tuple[Packed, list[Tensor]]:
        import cloudpickle

        tensors, file, generators = dict[int, tuple[int, Tensor]](), io.BytesIO(), list[object]()

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, x: object) -> int | None:
                if isinstance(x, np.random.Generator | np.random.RandomState | random.Random) or hasattr(
                    type(x), "_live_stream"
                ):
                    generators.append(x)
                return tensors.setdefault(id(x), (len(tensors), x))[0] if isinstance(x, Tensor) else None

        try:
            Pickler(file).dump(function)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(
                f"{name}: the function runs later, so what it refers to is copied now, and that failed ({error}); "
                "make such an object inside the function"
            ) from None
        return cls(file.getvalue(), bool(generators)), [x for _, x in tensors.values()]

    def unpacked(self, tensors: Sequence[Tensor]) -> Any:
        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Tensor:
                return tensors[number]

        return Unpickler(io.BytesIO(self.pickled)).load()


def in_isolation(function: Callable[[], R]) -> R:
    """Call it as a new thread would, on the CPU. A task may run inside the user's ``no_grad`` or ``jit``."""

    def run() -> R:
        modes.stack.set(())
        modes.scope.set(None)
        enabled.set(True)
        with devices.cpu().device:
            return function()

    return contextvars.copy_context().run(run)


def _on_arrays(step: Step, index: tuple[int, ...], *arrays: np.ndarray[Any, Any]) -> list[np.ndarray[Any, Any]]:
    def run() -> list[np.ndarray[Any, Any]]:
        tiles = [make_read_only(wrap(x, devices.cpu().of(x.dtype))) for x in arrays]
        return [to_host(y) for y in step(index, *tiles)]

    return in_isolation(run)


@dataclasses.dataclass
class _Vjp:
    """Takes the operands, a cotangent for each of the ``results``, and a mask for those that are ``masked``.

    Gives the gradient of each operand that is ``wanted``, and then the mask of each that ``needs_mask``.
    """

    step: Step
    arity: int
    results: list[int]
    masked: list[int]
    wanted: list[int]
    needs_mask: list[int]

    def __call__(self, index: tuple[int, ...], *tiles: Tensor) -> list[Tensor]:
        operands, rest = list(tiles[: self.arity]), iter(tiles[self.arity :])
        cotangents, masks = dict(zip(self.results, rest)), dict(zip(self.masked, rest))
        for at in self.wanted:
            tracked = operands[at] if operands[at].requires_grad else operands[at].detach().requires_grad_()
            operands[at] = tracked.clone() if at in self.needs_mask else tracked  # a leaf is sent no mask
        outputs, edges = self.step(index, *operands), {at: edge_of(operands[at]) for at in self.wanted}
        run = Pass(set(filter(None, edges.values())), True, any(x.requires_grad for x in tiles))
        run.run([(edge, g, masks.get(at)) for at, g in cotangents.items() if (edge := edge_of(outputs[at]))])
        flows = {at: run.found[edge] for at, edge in edges.items() if edge in run.found}

        def mask(at: int) -> Tensor:
            reached = flows[at].reached if at in flows else None
            reached = operands[at].new_full((), at in flows, dtype=bool_) if reached is None else reached
            return broadcast_mask(reached, operands[at].shape)

        gradients = [flows[at].value if at in flows else operands[at].new_zeros(operands[at].shape) for at in edges]
        return [*gradients, *map(mask, self.needs_mask)]


class _Mapped(Joint):
    __slots__ = ()

    def name(self) -> str:
        return "map_blocks"

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        step, counts, tilings, results = self.saved["call"]
        operands = [self.saved[f"x{at}"] for at in range(len(tilings))]
        edges = {at: edge for at, edge in enumerate(self.edges) if edge and run.wanted(edge)}
        values = {at: flow.value for at, flow in enumerate(flows) if flow}
        masks = {
            at: broadcast_mask(flow.reached, flow.value.shape)
            for at, flow in enumerate(flows)
            if flow and flow.reached is not None
        }
        needs_mask = [at for at, edge in edges.items() if edge.edges]
        found = map_tiles(
            _Vjp(step, len(operands), list(values), list(masks), list(edges), needs_mask),
            counts,
            [*operands, *values.values(), *masks.values()],
            [*tilings, *[results[at][1] for at in (*values, *masks)]],
            [*[(operands[at].dtype, tilings[at]) for at in edges], *[(bool_, tilings[at]) for at in needs_mask]],
        )
        reached = dict(zip(needs_mask, found[len(edges) :]))
        for (at, edge), gradient in zip(edges.items(), found):
            run.send(edge, gradient, reached.get(at), True)
        if not run.retain:
            self.saved = None


def map_tiles(
    step: Step,
    counts: tuple[int, ...],
    operands: Sequence[Tensor],
    tilings: Sequence[Tiling],
    results: Sequence[tuple[DType, Tiling]],
) -> list[Tensor]:
    """Call ``step`` for each index below ``counts``. Where the tiles of a result overlap, they are added."""
    if any(map(modes.is_batched, operands)):
        raise modes.Unbatchable("vmap: map_blocks and map_overlap take no batch; give the function that axis itself")
    modes.announce_hidden_state("calls map_blocks or map_overlap (jit the function that they get)")
    outputs = from_tiles(functools.partial(_on_arrays, step), counts, list(zip(operands, tilings)), results)
    edges = [edge_of(x) if enabled.get() else None for x in operands]
    if any(edges):
        saved = {f"x{at}": save(x, edge) for at, (x, edge) in enumerate(zip(operands, edges))}
        node = _Mapped(outputs, edges, {"call": (step, counts, tilings, results), **saved})
        for at, out in enumerate(outputs):
            out._history = node.output(at, out) if out._kind.floating else None
    return outputs
