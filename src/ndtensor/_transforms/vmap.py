"""``vmap``: a function of one element, run on a whole batch."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core import checks
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.joins import CONCAT
from ndtensor._core.dispatch.modes import current
from ndtensor._core.memory.layout import share_elements
from ndtensor._core.tensor import Tensor, array_id
from ndtensor._transforms import containers


def _axes(role: str, axes: Any, tree: Any) -> list[int | None]:
    """An axis for each leaf. ``axes`` has the upper levels of the tree's structure."""
    if isinstance(axes, dict):
        if not isinstance(tree, dict) or tree.keys() != axes.keys():
            raise ValueError(f"vmap: {role} has the keys {list(axes)}, but the value has {containers.describe(tree)}")
        return [axis for key, part in tree.items() for axis in _axes(role, axes[key], part)]
    if isinstance(axes, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(axes):
            raise ValueError(f"vmap: {role} has {len(axes)} entries, but there is {containers.describe(tree)}")
        return [axis for pair in zip(axes, tree) for axis in _axes(role, *pair)]
    return [axes if axes is None else checks.integer("vmap", f"an entry of {role}", axes)] * len(
        containers.leaves(tree)
    )


def _batch_first(x: Any, axis: int) -> Tensor:
    if not getattr(x, "ndim", 0):
        what = "a 0-d tensor" if isinstance(x, Tensor) else f"a value of type {type(x).__name__}"
        raise ValueError(f"vmap: cannot map over {what}; pass an array, or give it None in in_axes")
    batch = as_tensor(x, "vmap")
    return batch.movedim(checks.axis_of("vmap", axis, batch.ndim), 0) if axis else batch


def _size(batches: Sequence[Tensor]) -> int:
    if len(sizes := {x.shape[0] for x in batches}) != 1:
        problem = f"the mapped axes must have one length, got {sorted(sizes)}"
        raise ValueError(f"vmap: {problem if sizes else 'needs a positional or keyword array to map over'}")
    return sizes.pop()


def _made_up(x: Tensor) -> Tensor:
    """For an empty batch, one element that tells the shapes of the results. Few functions refuse it."""
    if x.ndim > 2 and x._kind.floating:
        rows, columns = (x.new_ones(length).cumsum(0) for length in x.shape[-2:])
        return x.sum(0, True) + (rows[:, None] == columns)
    return x.sum(0, True) + 1 if x._kind.floating else x.new_zeros((1, *x.shape[1:]))


class Vmapped:
    """What ``vmap`` returns."""

    __wrapped__: Callable[..., Any]
    _randomness = "different"  # `torch.vmap` has two more choices

    def __init__(self, function: Callable[..., Any], in_axes: Any, out_axes: Any, chunk_size: int | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._in_axes, self._out_axes, self._chunk_size = in_axes, out_axes, chunk_size
        self._looped = collections.Counter[str]()

    def __call__(self, *args: Any, **options: Any) -> Any:
        leaves, axes = containers.leaves((args, options)), _axes("in_axes", self._in_axes, args)
        axes += [0 if getattr(x, "ndim", 0) else None for x in leaves[len(axes) :]]
        batches = {at: _batch_first(x, axis) for at, (x, axis) in enumerate(zip(leaves, axes)) if axis is not None}
        size = _size(list(batches.values()))
        step = self._chunk_size or size or 1
        parts = [slice(start, min(start + step, size)) for start in range(0, size, step)]
        chunks = [batches] if len(parts) == 1 else [{at: x[part] for at, x in batches.items()} for part in parts]
        chunks = chunks or [{at: _made_up(x) for at, x in batches.items()}]
        self._looped = collections.Counter()
        found = [self._run((args, options), leaves, chunk, step * at) for at, chunk in enumerate(chunks)]
        returned, out_axes, results = found[0]
        for at, axis in enumerate(out_axes):
            if axis is not None:
                y = results[at] if len(found) == 1 else CONCAT.join([each[2][at] for each in found], 0, parts)
                y = y if size else y[:0]
                results[at] = y.movedim(0, checks.axis_of("vmap", axis, y.ndim)) if axis else y
        return containers.unflatten(returned, results)

    def _run(
        self, tree: Any, leaves: list[Any], batches: dict[int, Tensor], first: int
    ) -> tuple[Any, list[int | None], list[Any]]:
        """The structure of the results, their axes, and their leaves with the batch first."""
        from ndtensor._transforms.batch.call import MappedCall, Output  # `import ndtensor` does without them
        from ndtensor._transforms.batch.level import Level

        call = MappedCall(level := Level(_size(list(batches.values())), first))
        level.randomness = self._randomness

        def each_element() -> tuple[list[Output], Any]:
            examples = {at: call.enter(x) for at, x in batches.items()}
            before = {at: array_id(x) for at, x in examples.items()}
            cells = {at: level.cell_of(x) for at, x in examples.items()}
            args, options = containers.unflatten(tree, [examples.get(at, x) for at, x in enumerate(leaves)])
            returned = self.__wrapped__(*args, **options)
            results, axes = containers.leaves(returned), _axes("out_axes", self._out_axes, returned)
            if any(axis is None and isinstance(y, Tensor) and level.holds(y) for y, axis in zip(results, axes)):
                raise ValueError("vmap: out_axes is None for a result that differs between the elements of the batch")
            written = [at for at, cell in cells.items() if cell and cell.is_written]
            for at in written:
                others = [x for other, x in enumerate(leaves) if other != at and isinstance(x, Tensor)]
                if array_id(examples[at]) != before[at] or any(share_elements(batches[at], x) for x in others):
                    raise RuntimeError(
                        "vmap: cannot copy back a write to an argument that overlaps another, or whose shape has been "
                        "changed in place; write to a clone() and return it"
                    )
            mapped = [as_tensor(y, "vmap: a result") for y, axis in zip(results, axes) if axis is not None]
            outputs: list[Output] = [(y, None) for y in (*mapped, *[examples[at] for at in written])]
            return outputs, (containers.tree_map(lambda _: 0, returned), axes, results, written)

        found, (returned, axes, results, written) = call.run(each_element)
        values = iter(found)
        results = [y if axis is None else next(values) for y, axis in zip(results, axes)]
        for at in written:
            batches[at].copy_(next(values))
        self._looped.update(level.looped)
        for mode in current():
            mode.on_loops(level.looped)
        return returned, axes, results

    def __repr__(self) -> str:
        return f"vmap({self.__wrapped__!r})"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self._of_method, instance)

    def _of_method(self, instance: object, /, *args: Any, **options: Any) -> Any:
        bound = self.__wrapped__.__get__(instance)
        return Vmapped(bound, self._in_axes, self._out_axes, self._chunk_size)(*args, **options)

    def explain(self) -> str:
        """Which kernels of the last call had no batching rule, and so ran once for each element."""
        lines = [f"{name} loops over the batch" + f" ({n} times)" * (n > 1) for name, n in self._looped.items()]
        return "\n".join(lines) or "no kernel loops over the batch"


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, chunk_size: int | None = None) -> Vmapped:
    """A function that gives the stacked results of ``f`` on each slice of its arguments, from one call of ``f``.

    ``in_axes`` is the axis to slice, or ``None`` for an argument that is passed whole; or a tuple of those for the
    arguments, which may go on into nested containers. ``out_axes`` says likewise where the batch goes in the results.
    With ``chunk_size``, at most so many elements are in memory at a time.
    """
    if not callable(f):
        raise TypeError(f"vmap: takes a function, got a {type(f).__name__}")
    return Vmapped(
        f, in_axes, out_axes, None if chunk_size is None else checks.count("vmap", "chunk_size", chunk_size, 1)
    )
