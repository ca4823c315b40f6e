"""How each class of kernel runs on a whole batch. The rules serve eager calls and programs alike.

A rule gets the arguments of a call, where a ``Mapped`` stands for each one that differs between elements. It gives
results whose first axis is the batch, or ``NotImplemented`` to have the kernel run once for each element.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndtensor.backend._kernels import KERNELS, KernelClass

Value: TypeAlias = Any
"""A tensor, or a node of a program."""

Shape: TypeAlias = tuple[int, ...]
_EVERY = slice(None)


class Mapped:
    """A value whose first axis is the batch. ``shape`` is that of one element."""

    __slots__ = ("dtype", "shape", "value")

    def __init__(self, value: Value) -> None:
        self.value, self.shape, self.dtype = value, value.shape[1:], value.dtype


def _is_array(x: Any) -> bool:
    return hasattr(x, "shape") and not isinstance(x, float | np.generic)


class Batch(abc.ABC):
    """One call of the kernel ``name``, for ``size`` elements."""

    name: str
    size: int

    @abc.abstractmethod
    def run(self, *args: Any, **options: Any) -> Any:
        """The same kernel on other arguments."""

    @abc.abstractmethod
    def call(self, name: str, *args: Any, **options: Any) -> Value:
        """Another kernel, for the dtype of its last array."""

    @abc.abstractmethod
    def reshape(self, x: Value, shape: Shape) -> Value: ...

    @abc.abstractmethod
    def permute(self, x: Value, axes: Sequence[int]) -> Value: ...

    @abc.abstractmethod
    def broadcast(self, x: Value, shape: Shape) -> Value: ...

    @abc.abstractmethod
    def element(self, x: Value, at: int) -> Value: ...

    @abc.abstractmethod
    def numbers(self, like: Value) -> Value:
        """From 0 up to ``size``, on the device of ``like``."""

    def lead(self, x: Any) -> Value:
        """With the batch axis, whether or not it is mapped."""
        return x.value if type(x) is Mapped else self.broadcast(x, (self.size, *x.shape))

    def ranked(self, x: Any, ndim: int) -> Any:
        """A form that broadcasts to a batch of elements with ``ndim`` axes."""
        if type(x) is not Mapped or len(x.shape) == ndim:
            return x.value if type(x) is Mapped else x
        return self.reshape(x.value, (self.size, *[1] * (ndim - len(x.shape)), *x.shape))

    def merged(self, x: Any) -> Value:
        """With the batch and the first axis as one."""
        return self.reshape(self.lead(x), (self.size * x.shape[0], *x.shape[1:]))

    def split(self, x: Value) -> Value:
        return self.reshape(x, (self.size, x.shape[0] // self.size, *x.shape[1:]))

    def moved(self, x: Value, source: int, destination: int) -> Value:
        axes = [axis for axis in range(len(x.shape)) if axis != source]
        axes.insert(destination, source)
        return x if source == destination else self.permute(x, axes)

    def folded(self, x: Any, axis: int) -> Value:
        """With the batch as the outer part of an element's ``axis``."""
        shape = (*x.shape[:axis], self.size * x.shape[axis], *x.shape[axis + 1 :])
        return self.reshape(self.moved(self.lead(x), 0, axis), shape)

    def unfolded(self, x: Value, axis: int) -> Value:
        shape = (*x.shape[:axis], self.size, x.shape[axis] // self.size, *x.shape[axis + 1 :])
        return self.moved(self.reshape(x, shape), axis, 0)


def _rank(args: Sequence[Any]) -> int:
    return max([len(x.shape) for x in args if _is_array(x)])


def _shifted(axis: int | Shape) -> int | Shape:
    return axis + 1 if isinstance(axis, int) else tuple([each + 1 for each in axis])


def _elementwise(b: Batch, *args: Any, **options: Any) -> Any:
    ndim = _rank(args)
    if b.name == "zero_unreached":  # which may give its operand back
        return b.call("where", b.ranked(args[1], ndim), b.ranked(args[0], ndim), 0.0)
    return b.run(*[b.ranked(x, ndim) for x in args], **options)


def _along_axes(b: Batch, *args: Any, **options: Any) -> Any:
    """The operands have one rank, or broadcast to it."""
    ndim, named = _rank(args), next((name for name in ("axis", "axes") if name in options), None)
    if named is None:
        return NotImplemented
    if options[named] is None:
        flat = b.run(b.reshape(args[0].value, (b.size, math.prod(args[0].shape))), axis=1, keepdims=False)
        return b.reshape(flat, (b.size, *[1] * (ndim * options["keepdims"])))
    operands = [b.ranked(Mapped(b.lead(x)), ndim) if _is_array(x) else x for x in args]
    return b.run(*operands, **options | {named: _shifted(options[named])})


def _copy(b: Batch, x: Any, *args: Any, **options: Any) -> Any:
    if b.name in ("concat", "stack"):
        return b.run(list(map(b.lead, x)), axis=options["axis"] + 1)
    if b.name == "tile":
        return b.run(x.value, repetitions=(1, *options["repetitions"]))
    if b.name == "repeat":
        if type(count := args[0] if args else options["repeats"]) is int:
            return b.run(x.value, count, axis=options.get("axis", 0) + 1)
        return NotImplemented
    if b.name == "roll":
        return _along_axes(b, x, **options)
    return NotImplemented if b.name == "rechunk" else b.run(x.value)


def _search(b: Batch, x1: Any, x2: Any, **options: Any) -> Any:
    if b.name == "isin":
        return NotImplemented if type(x2) is Mapped else b.run(x1.value, x2, **options)
    if type(x1) is Mapped:
        return NotImplemented
    return b.reshape(b.run(x1, b.merged(x2), **options), x2.value.shape)


# Indexing


class _Selection(NamedTuple):
    key: tuple[Any, ...]
    axes: list[int]  # these put the axes of what it selects in order: the batch, and then those of an element


def _selection(b: Batch, shape: Shape, is_mapped: bool, key: tuple[Any, ...]) -> _Selection:
    """NumPy puts the axes of the index arrays in their place if they are neighbours in the key, and otherwise first."""
    arrays = [part for part in key if _is_array(part)]
    is_basic = [part is None or part is ... or type(part) is slice for part in key]
    used = sum([len(x.shape) if x.dtype.kind == "b" else 1 for x in arrays])
    used += sum([not _is_array(part) and part is not None and part is not ... for part in key])
    if used > len(shape):
        raise IndexError(f"too many indices: the tensor has {len(shape)} axes, but {used} were indexed")
    rank = max([1 if x.dtype.kind == "b" else len(x.shape) for x in arrays], default=0)
    ndim = len(shape) - used + rank + sum([part is None or type(part) is slice for part in key])
    axes, places = list(range(ndim + 1)), [at for at, basic in enumerate(is_basic) if not basic]
    are_neighbours = not arrays or places[-1] - places[0] == len(places) - 1
    before = key[: places[0]] if arrays and are_neighbours else ()
    first = sum([len(shape) - used if part is ... else 1 for part in before])
    if not any(type(x) is Mapped for x in arrays):
        return _Selection((_EVERY, *key), axes if are_neighbours else [rank, *axes[:rank], *axes[rank + 1 :]])
    parts = tuple([b.ranked(part, rank) for part in key])
    if not is_mapped:
        return _Selection(parts, [first, *axes[:first], *axes[first + 1 :]])
    numbers = b.ranked(Mapped(b.numbers(next(x.value for x in arrays if type(x) is Mapped))), rank)
    block, rest = axes[1 : rank + 1], axes[rank + 1 :]
    return _Selection((numbers, *parts), [0, *rest[:first], *block, *rest[first:]])


def _has_mapped_mask(key: tuple[Any, ...]) -> bool:
    return any(type(part) is Mapped and part.dtype.kind == "b" for part in key)


def _gather(b: Batch, x: Any, key: tuple[Any, ...]) -> Any:
    if _has_mapped_mask(key):
        return NotImplemented
    key, axes = _selection(b, x.shape, type(x) is Mapped, key)
    return b.permute(b.run(getattr(x, "value", x), key), axes)


def _write(b: Batch, *args: Any) -> Any:
    """The target is mapped."""
    if b.name == "update":
        return b.run(args[0], *[b.ranked(x, len(args[1].shape)) for x in args[1:]])
    x, key, value = args
    if _has_mapped_mask(key):
        return NotImplemented
    key, axes = _selection(b, x.shape, True, key)
    if _is_array(value) and (value.shape or type(value) is Mapped):
        if len(value.shape) >= len(axes):
            raise ValueError(f"cannot put values of shape {value.shape} in a selection of {len(axes) - 1} axes")
        value = b.permute(b.ranked(Mapped(b.lead(value)), len(axes) - 1), np.argsort(axes).tolist())
        if b.name == "scatter_add" and not args[2].shape:
            value = b.broadcast(value, KERNELS["gather"].shape(x.value, key))
    return b.run(x.value, key, value)


def _row_sums(b: Batch, rows: Any, indices: Any, count: int) -> Any:
    wrapped = b.call("remainder", b.call("astype", b.lead(indices), dtype=np.dtype(np.int64)), max(count, 1))
    starts = b.ranked(Mapped(b.call("multiply", b.numbers(wrapped), count)), len(indices.shape))
    return b.split(b.run(b.lead(rows), b.call("add", wrapped, starts), count=b.size * count))


# Products and linear algebra


def _transposed(b: Batch, x: Value) -> Value:
    return b.moved(x, len(x.shape) - 1, len(x.shape) - 2)


def _reshaped(b: Batch, x: Any, shape: Shape) -> Any:
    return Mapped(b.reshape(x.value, (b.size, *shape))) if type(x) is Mapped else b.reshape(x, shape)


def _contraction(b: Batch, x1: Any, x2: Any, *reached: Any) -> Any:
    if b.name == "vecdot":
        return _elementwise(b, x1, x2)
    if 1 in (len(x1.shape), len(x2.shape)):
        shape = KERNELS[b.name].shape(x1, x2, *reached)
        rows = [x if len(x1.shape) > 1 else _reshaped(b, x, (1, *x.shape)) for x in (x1, *reached)]
        columns = x2 if len(x2.shape) > 1 else _reshaped(b, x2, (*x2.shape, 1))
        return b.reshape(_contraction(b, rows[0], columns, *rows[1:]), (b.size, *shape))
    if x1.shape[-1] == 1 and not reached and x1.dtype.kind in "fc":  # as in the gradient of a weight
        return b.call("multiply", *[b.ranked(x, _rank([x1, x2])) for x in (x1, x2)])
    if type(x2) is not Mapped and len(x2.shape) == 2:  # one large product is faster than a stack of small ones
        rows = [b.reshape(b.lead(x), (b.size * math.prod(x1.shape[:-1]), x1.shape[-1])) for x in (x1, *reached)]
        return b.reshape(b.run(rows[0], x2, *rows[1:]), (b.size, *x1.shape[:-1], x2.shape[-1]))
    if type(x1) is not Mapped and len(x1.shape) == 2 and x2.shape[-1] == 1 and not reached:
        found = _contraction(b, Mapped(_transposed(b, x2.value)), _transposed(b, x1))
        return b.reshape(found, (b.size, *x2.shape[:-2], x1.shape[0], 1))
    ndim = _rank([x1, x2])
    rows = [b.ranked(Mapped(b.lead(x)) if reached else x, ndim) for x in (x1, *reached)]
    return b.run(rows[0], b.ranked(x2, ndim), *rows[1:])


def _linalg(b: Batch, *args: Any, **options: Any) -> Any:
    if b.name in ("linalg.solve", "solve_triangular") and type(args[0]) is not Mapped:  # one factorization serves all
        axis = len(args[1].shape) - 1
        found = b.run(args[0], b.folded(args[1], axis), **options)
        return b.unfolded(found, len(found.shape) - 1)
    ndim = _rank(args)
    operands = [b.ranked(x if len(args) > 1 else Mapped(b.lead(x)), ndim) for x in args]
    return b.run(*operands, **{name: b.ranked(x, ndim - 2) for name, x in options.items()})


def _window(b: Batch, *args: Any, **options: Any) -> Any:
    if b.name.startswith("convolve"):
        return NotImplemented
    if b.name == "convolution" and not any(type(x) is Mapped for x in args[1:]):
        return b.split(b.run(b.merged(args[0]), *args[1:], **options))
    if not b.name.startswith("convolution"):
        return b.split(b.run(*map(b.merged, args), **options))
    options["groups"] *= b.size  # each element has channels of its own
    if b.name == "convolution":
        return b.unfolded(
            b.run(b.folded(args[0], 1), *[x if x is None else b.merged(x) for x in args[1:]], **options), 1
        )
    return b.split(b.run(*[b.folded(x, 1) for x in args], **options))


def _random(b: Batch, key: Any, size: int, dtype: Any, *parameters: Any) -> Any:
    if type(key) is not Mapped or b.name == "random.sample":
        return NotImplemented
    each = [b.merged(x) if _is_array(x) else x for x in parameters]
    return b.split(b.run(b.element(key.value, 0), b.size * size, dtype, *each))


def _host_call(b: Batch, *args: Any, call: Any) -> Any:
    rank = max(len(x.shape) - core for x, core in zip(args, call.cores))
    return b.run(*[b.ranked(x, rank + core) for x, core in zip(args, call.cores)], call=call)


RULES: dict[KernelClass, Callable[..., Any]] = {
    KernelClass.ELEMENTWISE: _elementwise,
    KernelClass.REDUCTION: _along_axes,
    KernelClass.SCAN: _along_axes,
    KernelClass.SORT: _along_axes,
    KernelClass.SOFTMAX: _along_axes,
    KernelClass.FFT: _along_axes,
    KernelClass.SEARCH: _search,
    KernelClass.COPY: _copy,
    KernelClass.GATHER: _gather,
    KernelClass.SCATTER: _write,
    KernelClass.SEGMENT_SUM: _row_sums,
    KernelClass.CONTRACTION: _contraction,
    KernelClass.LINALG: _linalg,
    KernelClass.WINDOW: _window,
    KernelClass.RANDOM: _random,
    KernelClass.HOST: _host_call,
}
WITHOUT_RULES = frozenset({"convolve", "convolve_reached", "count_nonzero", "cross_entropy_terms"})
"""Optional kernels, whose formulas are used instead."""


def batched(b: Batch, args: Sequence[Any], options: dict[str, Any]) -> Any:
    rule = RULES.get(KERNELS[b.name].kind)
    return NotImplemented if rule is None or b.name in WITHOUT_RULES else rule(b, *args, **options)


def has_total(name: str, args: Sequence[Any]) -> bool:
    """Whether ``total`` is cheaper than the results for all the elements, as for the gradient of a shared weight."""
    if name in ("matmul", "matmul_reached"):
        return all(len(x.shape) == 2 for x in args) and type(args[0]) is type(args[1]) is Mapped
    return name in ("convolution_weight", "row_sums")


def total(b: Batch, args: Sequence[Any], options: dict[str, Any]) -> Value:
    """The sum of the results over the batch."""
    if b.name.startswith("matmul"):
        return b.run(*[b.merged(x) if at == 1 else b.folded(x, 1) for at, x in enumerate(args)])
    return b.run(*map(b.lead if b.name == "row_sums" else b.merged, args), **options)
