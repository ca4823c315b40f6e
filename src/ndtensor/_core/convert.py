"""How Python data and other libraries' arrays become tensors."""

from __future__ import annotations

import numbers
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ndtensor._core import devices, dtypes
from ndtensor._core.autograd.graph import Leaf, edge_of
from ndtensor._core.devices import DeviceLike, Place
from ndtensor._core.dispatch.apply import apply
from ndtensor._core.dispatch.joins import STACK
from ndtensor._core.dispatch.modes import active
from ndtensor._core.dispatch.numbers import Number, fixed
from ndtensor._core.dtypes import SCALAR_CATEGORY, DType, DTypeLike, Scalar
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.storage import alias, new_storage
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import ANY, COPY, Domain, cast, common_dtype, common_place, unify
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend import backend_names, get_backend

Operand: TypeAlias = Tensor | Scalar | np.ndarray[Any, Any] | np.generic | list[Any] | tuple[Any, ...] | range
_SEQUENCES = (list, tuple, range, deque)
_PYTHON_DATA = (float, int, *_SEQUENCES, numbers.Number, np.generic, str)
_MAX_DIMS = 64


def leaf_of(x: Tensor) -> Leaf:
    """The node that holds ``x.grad``. It outlives changes of ``requires_grad``."""
    if not hasattr(x, "_leaf"):
        x._leaf = Leaf(x)
    return x._leaf


def track(x: Tensor, name: str) -> Tensor:
    """Make ``x`` a leaf that requires grad, unless it requires grad already."""
    if edge_of(x) is None:
        if not x._kind.floating:
            raise TypeError(
                f"{name}: only a floating-point or complex tensor can require grad, got {x.dtype}; "
                "give it a dtype such as float64"
            )
        x._history = leaf_of(x)
    return x


def from_host(host: np.ndarray[Any, Any], place: Place) -> Tensor:
    """A tensor that takes over a NumPy array which nothing else uses."""
    kind = place.of(host.dtype)
    if active:
        constant: Tensor = apply("from_host", kind, (host,))
        return constant
    return wrap(place.backend.from_host(host, place.index), kind)


def cast_real(name: str, x: Tensor, dtype: DType) -> Tensor:
    """A cast that the user asked for, which must not lose an imaginary part unnoticed."""
    if x._kind.is_complex and dtype.kind not in "cb":
        raise TypeError(f"{name}: casting {x.dtype} to {dtype} would drop the imaginary part; use real() or abs()")
    return cast(x, dtype)


def _borrow(obj: Any, name: str) -> tuple[Tensor, bool]:
    """A tensor on the memory of another library's array, and whether it had to be a copy."""
    if type(obj) is np.ndarray and obj.flags.forc and (known := devices.cpu().kinds.get(obj.dtype)):
        return wrap(obj, known, new_storage(obj, exposed=True)), False
    kind = next((each for each in backend_names() if get_backend(each).owns(obj)), "cpu")
    copied = False
    if kind == "cpu":
        if isinstance(obj, np.ndarray) and hasattr(obj, "mask"):
            raise TypeError(f"{name}: a masked array would lose its mask; pass array.filled(value)")
        host = np.asarray(obj)
        if host.dtype.kind in "OSUTMm" or host.dtype.names:
            held = f"an array of dtype {host.dtype}" if isinstance(obj, np.ndarray) else f"a {type(obj).__name__}"
            raise TypeError(f"{name}: cannot make a tensor from {held}; pass numbers")
        size = host.itemsize or 1
        if not host.dtype.isnative or not (host.flags.forc or all(step % size == 0 for step in host.strides)):
            host, copied = host.astype(host.dtype.newbyteorder("="), order="C"), True
        obj = host
    backend = get_backend(kind)
    data, index = backend.wrap(obj)
    dtype = dtypes.as_dtype(data.dtype, name)
    if Geometry(dtype, data.shape, backend.strides(data), 0).overlaps():
        data = backend.read_only(data)
    return wrap(data, devices.place_at(kind, index).of(dtype), new_storage(data, exposed=not copied)), copied


def _leaf_types(obj: Any, name: str) -> set[type]:
    found: set[type] = set()
    level = [obj]
    for _ in range(_MAX_DIMS + 1):
        kinds = {kind for row in level for kind in set(map(type, row))}
        nested = {kind for kind in kinds if issubclass(kind, _SEQUENCES)}
        found |= kinds - nested
        if not nested:
            return found
        level = list({id(item): item for row in level for item in row if type(item) in nested}.values())
    raise ValueError(f"{name}: the sequence is nested more than {_MAX_DIMS} deep, or holds itself")


def _from_numbers(obj: Any, kinds: set[type], dtype: DType | None, name: str) -> np.ndarray[Any, Any]:
    for kind in kinds - SCALAR_CATEGORY.keys():
        if issubclass(kind, str | bytes) or not (issubclass(kind, numbers.Number) or hasattr(kind, "__array__")):
            raise TypeError(f"{name}: cannot make a tensor from a {kind.__name__}; pass numbers")
        if issubclass(kind, np.ndarray) and hasattr(kind, "mask"):
            raise TypeError(f"{name}: a masked array would lose its mask; pass array.filled(value)")
    if dtype is None and kinds <= SCALAR_CATEGORY.keys():
        dtype = dtypes.default_for(max(map(SCALAR_CATEGORY.__getitem__, kinds), default=dtypes.REAL))
    try:
        if dtype is not None and not kinds <= SCALAR_CATEGORY.keys():
            own = np.asarray(obj).dtype  # NumPy would parse its strings, count its dates and drop imaginary parts
            if own.kind in "SUTMm" or (own.kind == "c" and dtype.kind not in "cb"):
                raise TypeError(f"the items are {own}")
        host = np.array(obj, dtype=dtype)
    except (ValueError, OverflowError, TypeError) as error:
        raise type(error)(f"{name}: cannot make a tensor of {dtype or 'one dtype'}: {error}") from None
    dtypes.as_dtype(host.dtype, name)
    return host


def _flatten(item: Any, flat: list[Any], name: str) -> tuple[int, ...]:
    """Append the tensors and scalars of a nested sequence to ``flat``, and give its shape."""
    if not isinstance(item, _SEQUENCES):
        flat.append(item if type(item) is Number else as_operand(item, name))
        return tuple(getattr(flat[-1], "shape", ()))
    shapes = {_flatten(each, flat, name) for each in item}
    if len(shapes) > 1:
        raise ValueError(f"{name}: the items of a sequence differ in shape: {sorted(shapes)}")
    return (len(item), *next(iter(shapes), ()))


def _from_tensors(obj: Any, dtype: DType | None, place: Place | None, name: str) -> Tensor:
    """A nested sequence that holds tensors. They are stacked, so they stay in the graph."""
    flat: list[Any] = []
    shape = _flatten(obj, flat, name)
    tensors, plain = [x for x in flat if isinstance(x, Tensor)], [0.0 if type(x) is Number else x for x in flat]
    place = place or (common_place(name, tensors) if tensors else devices.place(None))
    dtype = dtype or (
        common_dtype(name, plain) if tensors else _from_numbers(plain, {*map(type, plain)}, None, name).dtype
    )
    parts = [_convert(x, dtype, place, None, name) for x in flat]
    if len({x.shape for x in parts}) > 1:
        parts = [piece for x in parts for piece in x.reshape(-1)]
    out = STACK.join(parts, 0, range(len(parts)))
    return out if out.shape == shape else out.reshape(shape)


def _convert(obj: Any, dtype: DType | None, place: Place | None, copy: bool | None, name: str) -> Tensor:
    if isinstance(obj, Tensor):
        source, fresh = obj, False
    elif type(obj) is Number and copy is not False and (dtype is None or dtype.kind in "fc"):
        source, fresh, place = COPY(obj._tensor), True, place or devices.place(None)
        dtype = dtype or (dtypes.get_default_dtype() if obj.__class__ is float else dtypes.float64)
    elif type(obj) is not np.ndarray and (isinstance(obj, _PYTHON_DATA) or obj is None):
        if copy is False:
            raise ValueError(f"{name}: copy=False, but a {type(obj).__name__} has no memory to share")
        obj = fixed(obj)
        kinds = _leaf_types(obj, name) if isinstance(obj, _SEQUENCES) else {type(obj)}
        if any(issubclass(kind, Tensor | Number) for kind in kinds):
            return _from_tensors(obj, dtype, place, name)
        return from_host(_from_numbers(obj, kinds, dtype, name), place or devices.place(None))
    else:
        if isinstance(obj, np.ndarray) and obj.dtype.char in "OgG" and dtype is not None:  # objects, long doubles
            return _convert(obj.tolist(), dtype, place, copy, name)
        source, fresh = _borrow(memoryview(obj) if isinstance(obj, bytes) else obj, name)
        if place is None and source._kind.place.is_cpu:
            place = devices.chosen_place()
    place = place or source._kind.place
    dtype = dtype or source._kind.dtype
    fresh = fresh or source._kind is not place.of(dtype)
    if fresh and copy is False:
        raise ValueError(
            f"{name}: copy=False, but going from {getattr(obj, 'dtype', source.dtype)} on {source.device} to "
            f"{dtype} on {place.device} with whole-element strides needs a copy"
        )
    out = transfer(cast_real(name, source, dtype), place)
    return COPY(out) if copy and not fresh else out


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor from a tensor, another library's array, a buffer, a number or nested sequences.

    Memory is shared where that is possible, unless ``copy`` is true. A tensor that requires grad stays in
    its graph unless ``requires_grad=False``. With ``requires_grad=True`` anything else becomes a new leaf,
    which is a copy unless ``copy=False``.
    """
    if isinstance(obj, Tensor) and device is None and not copy and requires_grad is None:
        if dtype is None or dtype is obj._kind.dtype:
            return obj
    if isinstance(obj, Tensor) and requires_grad is False and edge_of(obj):
        obj = alias(obj)
    if requires_grad and copy is None and not (isinstance(obj, Tensor) and edge_of(obj)):
        copy = True
    wanted = None if dtype is None else dtypes.as_dtype(dtype, "asarray")
    out = _convert(obj, wanted, None if device is None else devices.place(device), copy, "asarray")
    if requires_grad is None or bool(edge_of(out)) == requires_grad:
        return out
    return track(alias(out), "asarray") if requires_grad else alias(out)


def as_tensor(x: Any, name: str, domain: Domain = ANY) -> Tensor:
    """An op's argument as a tensor of a dtype that the op takes."""
    tensor = x if isinstance(x, Tensor) else _convert(x, None, None, None, name)
    return tensor if tensor._kind.category in domain.takes else cast(tensor, domain.admit(name, tensor.dtype))


def as_operand(x: Any, name: str) -> Any:
    """A tensor or a plain Python scalar. NumPy's scalars count as Python's."""
    if isinstance(x, Tensor) or type(x) in SCALAR_CATEGORY:
        return x
    if isinstance(x, np.generic) and x.dtype.kind in "biufcV" and type(x.item()) in SCALAR_CATEGORY:
        return x.item()
    for kind in SCALAR_CATEGORY:
        if isinstance(x, kind):
            return kind(x)
    return _convert(x, None, None, None, name)


def as_values(value: Any, like: Tensor, name: str) -> Any:
    """An operand to store in ``like``. Listed numbers go straight to its dtype, so none is rounded or wrapped first."""
    if isinstance(value, _SEQUENCES):
        if like._kind.floating or not any(issubclass(kind, Tensor) for kind in _leaf_types(value, name)):
            return _convert(value, like.dtype, like._kind.place, None, name)
    if isinstance(value, np.ndarray):  # like a list, it has no device of its own to clash
        return _convert(value, None, like._kind.place, None, name)
    return as_operand(value, name)


def beside(operands: Sequence[Any], x: Any, name: str) -> Any:
    """Listed numbers have no device, so they go where the tensors among ``operands`` are. Any other ``x`` is kept."""
    if not isinstance(x, _SEQUENCES):
        return x
    places = [each._kind.place for each in operands if isinstance(each, Tensor)] or [devices.place(None)]
    with next((place for place in places if not place.is_cpu), places[0]).device:
        return as_operand(x, name)


def gathered(name: str, operands: Sequence[Any]) -> list[Any]:
    """Tensors and Python scalars, one at least a tensor."""
    found = [as_operand(beside(operands, x, name), name) for x in operands]
    if not any(isinstance(x, Tensor) for x in found):
        found[0] = as_tensor(found[0], name)
    return found


def as_operands(name: str, operands: Sequence[Any], domain: Domain = ANY) -> list[Any]:
    """Tensors and Python scalars, one at least a tensor, in one dtype and place."""
    return unify(name, gathered(name, operands), domain)


def as_tensors(name: str, operands: Sequence[Any], domain: Domain = ANY) -> list[Tensor]:
    """Tensors in one dtype and place. Python scalars are weak here too."""
    found = as_operands(name, operands, domain)
    kind = next(x._kind for x in found if isinstance(x, Tensor))
    return [x if isinstance(x, Tensor) else _convert(x, kind.dtype, kind.place, None, name) for x in found]
