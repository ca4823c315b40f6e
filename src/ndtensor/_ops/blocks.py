"""``map_blocks`` and ``map_overlap``: the user's function on each chunk."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ndtensor._core import checks, devices
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_tensor, asarray, from_host
from ndtensor._core.memory.layout import chunks_of
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import common_place
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.padding import pad
from ndtensor._transforms.tiles import Packed, in_isolation, map_tiles
from ndtensor.backend._tiling import Tiling

Ints: TypeAlias = tuple[int, ...]
_Boundary: TypeAlias = Literal["none", "reflect", "periodic", "nearest"] | complex
_PADDINGS = {"none": None, "reflect": "symmetric", "periodic": "wrap", "nearest": "edge"}


def _result(name: str, returned: Any, ndim: int) -> Tensor:
    if not isinstance(returned, Tensor | np.ndarray | np.generic):
        raise TypeError(f"{name}: the function must return one tensor or array, got a {type(returned).__name__}")
    if returned.ndim != ndim:
        raise ValueError(
            f"{name}: the function must keep all {ndim} axes, but gave shape {returned.shape}; use keepdims=True"
        )
    return asarray(returned)


def _check_shape(name: str, found: Ints, expected: Ints) -> None:
    if found != expected:
        advice = "keep the shape of its input" if name == "map_overlap" else "give a shape that follows its input's"
        raise ValueError(f"{name}: for one chunk the function gave shape {found}, and not {expected}; it must {advice}")


class _Step:
    """The function on the blocks at an index, followed by the tensors that it refers to."""

    def __init__(self, name: str, function: Packed, count: int) -> None:
        self.name, self.function, self.count = name, function, count

    def whole(self, *tensors: Tensor) -> Tensor:
        blocks = [x.clone() for x in tensors[: self.count]]
        return _result(self.name, self.function.unpacked(tensors[self.count :])(*blocks), blocks[0].ndim)

    def __call__(self, given: Tiling, kept: Tiling, dtype: Any, index: Ints, *tensors: Tensor) -> list[Tensor]:
        out, box = self.whole(*tensors), given.box(index)
        _check_shape(self.name, out.shape, tuple(map(len, box)))
        if out.dtype != dtype:
            raise TypeError(f"{self.name}: the function gave {out.dtype} for one chunk, and {dtype} for another")
        return [out[*[slice(k.start - b.start, k.stop - b.start) for k, b in zip(kept.box(index), box)], ...]]


def _made_up(x: Tensor, shape: Ints) -> Tensor:
    values = np.random.default_rng(0).uniform(0.1, 0.9, shape) if x._kind.floating else np.zeros(shape, x.dtype)
    return from_host(values.astype(x.dtype, copy=False), devices.cpu())


def _tried(step: _Step, operands: Sequence[Tensor], shapes: Sequence[Ints], captured: Sequence[Tensor]) -> Tensor:
    """The result for made-up chunks."""
    blocks, tracked = list(map(_made_up, operands, shapes)), list(map(is_recorded, [*operands, *captured]))
    is_tracking = enabled.get()

    def run() -> tuple[Tensor, Tensor]:
        given = [*blocks, *[x.detach() for x in captured]]
        with np.errstate(all="ignore"):
            plain = step.whole(*given)
            leaves = [x.detach().requires_grad_(each) for x, each in zip(given, tracked)]
            return plain, (step.whole(*leaves) if any(tracked) else plain).detach()

    try:
        first, second = in_isolation(run)
    except Exception as error:
        error.add_note(f"{step.name} was trying the function on made-up chunks, to learn its result's shape and dtype.")
        raise
    if first.requires_grad and is_tracking:
        raise RuntimeError(
            f"{step.name}: the function reads a tensor that requires grad from a module's globals, so it would get no "
            "gradient; bind it with functools.partial or a lambda"
        )
    if any(tracked) and not first.detach().isclose(second, equal_nan=True).all():
        raise RuntimeError(
            f"{step.name}: the function is random, and backward calls it again; draw outside, and pass the draws in"
        )
    return second


def _operands(name: str, function: Any, tensors: Sequence[Any]) -> list[Tensor]:
    if not callable(function) or not tensors:
        raise TypeError(f"{name}: takes a function and then one or more tensors")
    operands = [as_tensor(x, name) for x in tensors]
    if len({x.ndim for x in operands}) > 1:
        raise ValueError(f"{name}: the tensors need the same number of axes, got {[x.shape for x in operands]}")
    checks.broadcast(name, *[x.shape for x in operands])
    place = common_place(name, operands)
    return [transfer(x, place) for x in operands]


def _common_chunks(operands: Sequence[Tensor]) -> tuple[Ints, ...] | None:
    """Along each axis, the finest."""
    found = list(map(chunks_of, operands))
    if found[0] is None or not all(x.size for x in operands):
        return None
    return tuple([max(lengths, key=lambda each: (len(each), sum(each))) for lengths in zip(*found)])


def _prepared(name: str, function: Callable[..., Any], count: int) -> tuple[_Step, list[Tensor]]:
    packed, captured = Packed.of(name, function)
    if any(not x._kind.place.is_cpu for x in captured):
        raise ValueError(
            f"{name}: the function refers to a tensor that is not on the CPU, and would get all of it for each chunk; "
            "pass it as an operand, or call cpu() on it"
        )
    return _Step(name, packed, count), captured


def _for_operand(x: Tensor, tiling: Tiling) -> Tiling:
    own = [(a, b) if n > 1 else ((1,), [range(1)]) for n, a, b in zip(x.shape, *tiling)]
    return Tiling(tuple([lengths for lengths, _ in own]), [ranges for _, ranges in own])


def map_blocks(function: Callable[..., Any], /, *tensors: Tensor) -> Tensor:
    """``function`` on each chunk of some tensors, which line up as in broadcasting. It is lazy and differentiable.

    The function gets CPU tensors, and returns a tensor or an array with as many axes. It is tried at once on made-up
    chunks, to learn the result's dtype and shape. A tensor without chunks is passed whole.
    """
    name = "map_blocks"
    operands = _operands(name, function, tensors)
    if (chunks := _common_chunks(operands)) is None:
        return _result(name, function(*[x.clone() for x in operands]), operands[0].ndim)
    step, captured = _prepared(name, function, len(operands))

    @functools.cache
    def tried(shape: Ints) -> tuple[Ints, Any]:
        out = _tried(step, operands, [tuple(map(min, x.shape, shape)) for x in operands], captured)
        return out.shape, out.dtype

    first = tuple(map(max, chunks))
    (shape, dtype), given = tried(first), Tiling.of(chunks)
    if shape != first:
        chunks = tuple(
            [tuple([tried((*first[:at], n, *first[at + 1 :]))[0][at] for n in each]) for at, each in enumerate(chunks)]
        )
    tilings, out = [_for_operand(x, given) for x in operands], Tiling.of(chunks)
    return _mapped(functools.partial(step, out, out, dtype), operands, tilings, captured, dtype, out)


def _mapped(
    step: Callable[..., list[Tensor]],
    operands: list[Tensor],
    tilings: list[Tiling],
    captured: list[Tensor],
    dtype: Any,
    out: Tiling,
) -> Tensor:
    whole = [transfer(x, operands[0]._kind.place) for x in captured]
    tilings = [*tilings, *[Tiling.whole(x.shape) for x in captured]]
    return map_tiles(step, tuple(map(len, out.ranges)), [*operands, *whole], tilings, [(dtype, out)])[0]


def _per_axis(what: str, given: Any, ndim: int, default: Any) -> list[Any]:
    if isinstance(given, Mapping):
        chosen = dict(zip(checks.axes_of("map_overlap", tuple(given), ndim), given.values()))
        return [chosen.get(axis, default) for axis in range(ndim)]
    if isinstance(given, tuple | list) and len(given) != ndim:
        raise ValueError(f"map_overlap: {what} must be one value, one for each of {ndim} axes, or a dict; got {given}")
    return list(given) if isinstance(given, tuple | list) else [given] * ndim


def _reach(depth: Any) -> tuple[int, int]:
    pair = depth if isinstance(depth, tuple | list) and len(depth) == 2 else (depth, depth)
    return checks.count("map_overlap", "depth", pair[0]), checks.count("map_overlap", "depth", pair[1])


def _extended(x: Tensor, axis: int, reach: tuple[int, int], boundary: _Boundary) -> Tensor:
    if isinstance(boundary, str):
        return pad(x, {axis: reach}, str(_PADDINGS[boundary]))
    return pad(x, {axis: reach}, constant_values=boundary)


def map_overlap(
    function: Callable[..., Any],
    /,
    *tensors: Tensor,
    depth: int | Sequence[int | tuple[int, int]] | Mapping[int, int | tuple[int, int]],
    boundary: _Boundary | Sequence[_Boundary] | Mapping[int, _Boundary] = "none",
) -> Tensor:
    """``map_blocks`` for a function that keeps the shape, and needs ``depth`` neighbours on each side of an element.

    Each chunk comes with that many elements of the chunks around it, which are cut off the result. Beyond the ends of
    an axis, ``boundary`` gives ``"none"``, or the elements by ``"reflect"`` (the last one repeats), ``"periodic"``,
    ``"nearest"`` or a number. Both may be given for each axis, and an axis may have a (before, after) pair of depths.
    """
    name = "map_overlap"
    operands = _operands(name, function, tensors)
    shape, ndim = checks.broadcast(name, *[x.shape for x in operands]), operands[0].ndim
    operands = [x.expand(shape) for x in operands]
    reaches, chunks = list(map(_reach, _per_axis("depth", depth, ndim, 0))), _common_chunks(operands)
    starts = [0] * ndim
    for axis, own in enumerate(_per_axis("boundary", boundary, ndim, "none")):
        if not isinstance(own, int | float | complex | np.number):
            checks.choice(name, "boundary", own, tuple(_PADDINGS))
        if own != "none" and any(reaches[axis]) and shape[axis]:
            operands, starts[axis] = [_extended(x, axis, reaches[axis], own) for x in operands], reaches[axis][0]
    if chunks is None:
        out = _result(name, function(*[x.clone() for x in operands]), ndim)
        _check_shape(name, out.shape, operands[0].shape)
        return out[*[slice(start, start + length) for start, length in zip(starts, shape)], ...].contiguous()
    tiling, kept, given, padded = Tiling.of(chunks), [], [], []
    for own, start, (before, after), length in zip(tiling.ranges, starts, reaches, operands[0].shape):
        kept.append([range(part.start + start, part.stop + start) for part in own])
        given.append([range(max(part.start - before, 0), min(part.stop + after, length)) for part in kept[-1]])
        padded.append(tuple([b - a for a, b in itertools.pairwise([0, *[x.start for x in kept[-1][1:]], length])]))
    step, captured = _prepared(name, function, len(operands))
    first = tuple([max(map(len, each)) for each in given])
    out, halos = _tried(step, operands, [first] * len(operands), captured), Tiling(tuple(padded), given)
    _check_shape(name, out.shape, first)
    bound = functools.partial(step, halos, Tiling(chunks, kept), out.dtype)
    return _mapped(bound, operands, [halos] * len(operands), captured, out.dtype, tiling)
