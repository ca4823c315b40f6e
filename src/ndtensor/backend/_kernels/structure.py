"""Views, copies, gathers and writes: the kernels that place elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ndtensor.backend._kernels.rules import broadcast_shapes, is_array, real, same_dtype, same_shape, with_lengths
from ndtensor.backend._kernels.spec import Fallback, KernelClass, KernelSpec, as_method

if TYPE_CHECKING:
    from ndtensor.backend._contract import Key
    from ndtensor.backend._kernels.spec import DType, Shape

_VIEW, _COPY, _SCATTER = KernelClass.VIEW, KernelClass.COPY, KernelClass.SCATTER
_REQUIRED, _DEFAULT = Fallback.REQUIRED, Fallback.DEFAULT


def _is_mask(part: Any) -> bool:
    return is_array(part) and part.dtype.kind == "b"


def _has_mask(x: Any, key: Key) -> bool:
    return any(map(_is_mask, key))


def _indexed(x: Any, key: Key) -> Shape:
    """The shape of ``x[key]`` by NumPy's rules."""
    widths = [0 if part is None or part is ... else len(part.shape) if _is_mask(part) else 1 for part in key]
    lengths: list[int | None] = []
    advanced: dict[int, Shape] = {}  # the shapes of the integers and arrays, by their place in the key
    axis = lead = 0
    for at, (part, width) in enumerate(zip(key, widths)):
        if part is None:
            lengths.append(1)
        elif part is ...:
            width = len(x.shape) - sum(widths)
            lengths += x.shape[axis : axis + width]
        elif isinstance(part, slice):
            lengths.append(len(range(x.shape[axis])[part]))
        else:
            lead = lead if advanced else len(lengths)
            advanced[at] = (None,) if _is_mask(part) else tuple(getattr(part, "shape", ()))
        axis += width
    lengths += x.shape[axis:]
    if advanced and max(advanced) - min(advanced) >= len(advanced):  # indices that are not adjacent go first
        lead = 0
    return (*lengths[:lead], *broadcast_shapes(*advanced.values()), *lengths[lead:])


def _given_shape(x: Any, shape: Shape) -> Shape:
    return tuple(shape)


def _strided_dtype(bound: DType, anchor: Any, dtype: DType, *layout: Any) -> DType:
    return dtype


def _permuted(x: Any, axes: tuple[int, ...]) -> Shape:
    return tuple([x.shape[axis] for axis in axes])


def _concatenated(arrays: Sequence[Any], axis: int) -> Shape:
    return with_lengths(arrays[0].shape, {axis: sum(x.shape[axis] for x in arrays)})


def _stacked(arrays: Sequence[Any], axis: int) -> Shape:
    return (*arrays[0].shape[:axis], len(arrays), *arrays[0].shape[axis:])


def _repeated(x: Any, repeats: Any, axis: int = 0) -> Shape:
    return with_lengths(x.shape, {axis: None if is_array(repeats) else x.shape[axis] * repeats})


def _tiled(x: Any, repetitions: tuple[int, ...]) -> Shape:
    return tuple([length * count for length, count in zip(x.shape, repetitions)])


def _nothing(*operands: Any) -> None:
    return None


ROWS = [
    KernelSpec(
        "index", "x, key", _VIEW, _indexed, same_dtype, _DEFAULT,
        "`x[key]` for a tuple that holds `...` and no arrays.",
    ),
    KernelSpec(
        "view", "x, shape", _VIEW, _given_shape, same_dtype, _REQUIRED,
        "The elements in another shape, or `None` if the strides do not allow a view.",
    ),
    KernelSpec("permute_dims", "x, /, axes", _VIEW, _permuted, same_dtype),
    KernelSpec("broadcast_to", "x, /, shape", _VIEW, _given_shape, same_dtype, description="The view is read-only."),
    KernelSpec("real", "x", _VIEW, same_shape, real, description="`x` is complex."),
    KernelSpec("imag", "x", _VIEW, same_shape, real, description="`x` is complex."),
    KernelSpec(
        "strided", "anchor, dtype, shape, strides, offset", _VIEW,
        lambda anchor, dtype, shape, strides, offset: tuple(shape), _strided_dtype,
        _REQUIRED, "Any view of the storage that `anchor` names. Strides and offset are in bytes.", as_method,
    ),
    KernelSpec("read_only", "x", _VIEW, same_shape, same_dtype, _REQUIRED, "A view that refuses writes.", as_method),
    KernelSpec("copy", "x", _COPY, same_shape, same_dtype, _DEFAULT, "A C-contiguous copy."),
    KernelSpec("concat", "arrays, *, axis", _COPY, _concatenated, same_dtype),
    KernelSpec("stack", "arrays, *, axis", _COPY, _stacked, same_dtype),
    KernelSpec(
        "roll", "x, *, shift, axis", _COPY, same_shape, same_dtype,
        description="`shift` and `axis` are tuples of one length.",
    ),
    KernelSpec(
        "repeat", "x, /, repeats, *, axis=0", _COPY, _repeated, same_dtype, Fallback.PARTLY_COMPOSED,
        "Every backend gets a 1-D `x` with an array of counts. One that has the method also gets a Python integer.",
        dynamic=lambda x, repeats, axis=0: is_array(repeats),
    ),
    KernelSpec(
        "tile", "x, *, repetitions", _COPY, _tiled, same_dtype, Fallback.COMPOSED, "There is one count for each axis."
    ),
    KernelSpec(
        "rechunk", "x, *, chunks", _COPY, same_shape, same_dtype, _DEFAULT,
        "A copy in other chunks. The default raises `ValueError`.",
    ),
    KernelSpec(
        "persist", "x", _COPY, same_shape, same_dtype, _DEFAULT,
        "A copy whose values have been computed, and are kept. Only a lazy backend is asked.",
    ),
    KernelSpec(
        "gather", "x, key", KernelClass.GATHER, _indexed, same_dtype, _DEFAULT,
        "A copy of `x[key]`, for a tuple that holds integer or boolean arrays.", dynamic=_has_mask,
    ),
    KernelSpec(
        "write", "x, key, value", _SCATTER, _nothing, _nothing, _DEFAULT, "`x[key] = value`, all or nothing.", as_method
    ),
    KernelSpec(
        "scatter_add", "x, key, value", _SCATTER, _nothing, _nothing, _REQUIRED,
        "`x[key] += value`, where every repeat of an index counts.", as_method,
    ),
    KernelSpec(
        "update", "name, x, *operands", _SCATTER, _nothing, _nothing, _DEFAULT,
        "The elementwise kernel `name` in place, all or nothing. By default its result is written back.", as_method,
    ),
    KernelSpec(
        "row_sums", "rows, indices, *, count", KernelClass.SEGMENT_SUM,
        lambda rows, indices, count: (count, *rows.shape[len(indices.shape) :]), same_dtype, Fallback.COMPOSED,
        "A table of `count` rows, each the sum of the `rows` that have its index.",
    ),
]  # fmt: skip
