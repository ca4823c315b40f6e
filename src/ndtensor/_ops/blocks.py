"""``map_blocks`` and ``map_overlap``: the user's function on each chunk."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ndtensor._core import checks, devices
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_tensor, asarray, from_host
from ndtensor._core.dtypes import DType, DTypeLike, as_dtype
from ndtensor._core.memory.layout import chunks_of, make_read_only
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import common_place
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.padding import pad
from ndtensor._transforms.tiles import Packed, in_isolation, map_tiles
from ndtensor.backend._tiling import Tiling

Ints: TypeAlias = tuple[int, ...]
Ranges: TypeAlias = Sequence[Sequence[range]]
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


def _made_up(x: Tensor, shape: Ints) -> Tensor:
    values = np.random.default_rng(0).uniform(0.1, 0.9, shape) if x._kind.floating else np.zeros(shape, x.dtype)
    return from_host(values.astype(x.dtype, copy=False), devices.cpu())


@dataclasses.dataclass
class _Function:
    """The user's function, as one of its chunks followed by the tensors that it refers to."""

    name: str
    packed: Packed
    arity: int
    is_recorded: bool  # whether grad mode was on

    def bound(self, captured: Sequence[Tensor]) -> Callable[..., Tensor]:
        function = self.packed.unpacked(captured)

        def call(*chunks: Tensor) -> Tensor:
            out = _result(self.name, function(*[x.clone() for x in chunks]), chunks[0].ndim)
            if self.is_recorded and out.requires_grad and not any(x.requires_grad for x in (*chunks, *captured)):
                raise RuntimeError(
                    f"{self.name}: the function reads a tensor that requires grad from a module's globals, so it would "
                    "get no gradient; bind it with functools.partial or a lambda"
                )
            return out

        return call

    def step(self, returned: Ranges, kept: Ranges, dtype: DType, index: Ints, *tensors: Tensor) -> list[Tensor]:
        """The part that is ``kept`` of what is ``returned``."""
        out = self.bound(tensors[self.arity :])(*tensors[: self.arity])
        box, part = ([own[at] for own, at in zip(each, index)] for each in (returned, kept))
        _check_shape(self.name, out.shape, tuple(map(len, box)))
        if out.dtype != dtype:
            raise TypeError(f"{self.name}: the function gave {out.dtype} for one chunk, and not {dtype}")
        return [out[*[slice(k.start - b.start, k.stop - b.start) for k, b in zip(part, box)], ...]]


class _Call:
    def __init__(self, name: str, function: Callable[..., Any], operands: list[Tensor], dtype: Any) -> None:
        packed, self._captured = Packed.of(name, function)
        if any(not x._kind.place.is_cpu for x in self._captured):
            raise ValueError(
                f"{name}: the function refers to a tensor that is not on the CPU, and would get all of it for each "
                "chunk; pass it as an operand, or call cpu() on it"
            )
        self._name, self._function = name, _Function(name, packed, len(operands), enabled.get())
        self._operands, self._dtype = operands, None if dtype is None else as_dtype(dtype, name)

    def _try(self, chunks: list[Tensor], tracked: list[bool]) -> tuple[Tensor, bool]:
        """The result, and whether a further call shows that it is random in a way that matters."""
        captured = [make_read_only(x.detach()) for x in self._captured]
        out = (function := self._function.bound(captured))(*chunks)
        again = [function(*chunks)] if self._function.packed.holds_a_generator else []
        if any(tracked):
            leaves = [x.detach().requires_grad_(each) for x, each in zip([*chunks, *captured], tracked)]
            again.append(self._function.bound(leaves[len(chunks) :])(*leaves[: len(chunks)]))
        return out, not all(out.detach().isclose(each.detach(), equal_nan=True).all() for each in again)

    def tried(self, shape: Ints) -> tuple[Ints, DType]:
        """The shape and dtype of the result for made-up chunks."""
        chunks = [_made_up(x, tuple(map(min, x.shape, shape))) for x in self._operands]
        tracked = list(map(is_recorded, [*self._operands, *self._captured]))
        try:
            with np.errstate(all="ignore"):
                out, is_random = in_isolation(functools.partial(self._try, chunks, tracked))
        except Exception as error:
            if self._dtype is not None:
                return shape, self._dtype
            error.add_note(
                f"{self._name} was trying the function on made-up chunks. If it cannot take them, give dtype=."
            )
            raise
        if is_random:
            raise RuntimeError(
                f"{self._name}: the function is random, but each chunk gets a copy of its generator, and backward "
                "calls it again; draw on the device, and pass the draws as an operand"
            )
        return out.shape, _checked_dtype(self._name, out, self._dtype).dtype

    def mapped(self, given: list[Tiling], returned: Ranges, kept: Ranges, dtype: DType) -> Tensor:
        step = functools.partial(self._function.step, returned, kept, dtype)
        out = Tiling.of(tuple([tuple(map(len, own)) for own in kept]))
        operands = [*self._operands, *[transfer(x, self._operands[0]._kind.place) for x in self._captured]]
        tilings = [*given, *[Tiling.whole(x.shape) for x in self._captured]]
        return map_tiles(step, tuple(map(len, out.ranges)), operands, tilings, [(dtype, out)])[0]


def _checked_dtype(name: str, out: Tensor, dtype: Any) -> Tensor:
    if dtype is not None and out.dtype != as_dtype(dtype, name):
        raise TypeError(f"{name}: the function gives {out.dtype}, but dtype is {as_dtype(dtype, name)}")
    return out


def _called_whole(name: str, function: Callable[..., Any], operands: Sequence[Tensor], dtype: Any) -> Tensor:
    return _checked_dtype(name, _result(name, function(*[x.clone() for x in operands]), operands[0].ndim), dtype)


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


def _for_operand(x: Tensor, tiling: Tiling) -> Tiling:
    own = [(a, b) if n > 1 else ((1,), [range(1)]) for n, a, b in zip(x.shape, *tiling)]
    return Tiling(tuple([lengths for lengths, _ in own]), [ranges for _, ranges in own])


def map_blocks(function: Callable[..., Any], /, *tensors: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """``function`` on each chunk of some tensors, which line up as in broadcasting. It is lazy and differentiable.

    The function gets CPU tensors, and returns a tensor or an array with as many axes. It is tried at once on made-up
    chunks, to learn the result's dtype and shape. If it cannot take those, give ``dtype``; it must then keep the shape.
    A tensor without chunks is passed whole.
    """
    name = "map_blocks"
    operands = _operands(name, function, tensors)
    if (chunks := _common_chunks(operands)) is None:
        return _called_whole(name, function, operands, dtype)
    call, first = _Call(name, function, operands, dtype), tuple(map(max, chunks))
    tried, given = functools.cache(call.tried), Tiling.of(chunks)
    shape, found = tried(first)
    if shape != first:
        chunks = tuple(
            [tuple([tried((*first[:at], n, *first[at + 1 :]))[0][at] for n in each]) for at, each in enumerate(chunks)]
        )
    return call.mapped([_for_operand(x, given) for x in operands], ranges := Tiling.of(chunks).ranges, ranges, found)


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
    dtype: DTypeLike | None = None,
) -> Tensor:
    """``map_blocks`` for a function that needs ``depth`` neighbours on each side of an element.

    Each chunk comes with that many elements of the chunks around it, which are cut off the result. Beyond the ends of
    an axis, ``boundary`` gives ``"none"``, or the elements by ``"reflect"`` (the last one repeats), ``"periodic"``,
    ``"nearest"`` or a number. Both may be given for each axis, and an axis may have a (before, after) pair of depths.
    The function may change the length only of an axis that has one chunk and no depth.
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
    whole = operands[0].shape
    tiling = Tiling.of(chunks or tuple(zip(shape)))
    kept = [[range(part.start + start, part.stop + start) for part in own] for own, start in zip(tiling.ranges, starts)]
    given = [
        [range(max(part.start - before, 0), min(part.stop + after, length)) for part in own]
        for own, (before, after), length in zip(kept, reaches, whole)
    ]
    first = tuple([max(map(len, own)) for own in given])
    if chunks is None:
        out = _called_whole(name, function, operands, dtype)
        found, dtype = out.shape, out.dtype
    else:
        found, dtype = (call := _Call(name, function, operands, dtype)).tried(first)
    is_free = [len(own) == 1 and not any(reach) for own, reach in zip(given, reaches)]
    _check_shape(name, found, tuple([new if free else old for new, old, free in zip(found, first, is_free)]))
    returned, kept = (
        [[range(n)] if free else own for own, n, free in zip(each, found, is_free)] for each in (given, kept)
    )
    if chunks is None:
        return out[*[slice(own[0].start, own[0].stop) for own in kept], ...].contiguous()
    cuts = [[0, *[part.stop + start for part in own[:-1]], n] for own, start, n in zip(tiling.ranges, starts, whole)]
    halos = Tiling(tuple([tuple(np.diff(own).tolist()) for own in cuts]), given)
    return call.mapped([halos] * len(operands), returned, kept, dtype)
