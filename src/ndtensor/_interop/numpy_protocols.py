"""``__array_ufunc__`` and ``__array_function__``.

A call with a counterpart stays in the graph and on its device, and gives tensors. Any other runs in NumPy on the
tensors' memory and gives what NumPy gives, unless a gradient would be lost.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_tensor, asarray
from ndtensor._core.dispatch.elementwise import is_operand
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.memory.export_errors import departure
from ndtensor._core.tensor import Tensor
from ndtensor._interop import counterparts
from ndtensor._interop.counterparts import Function, Unsupported, stored

_OF_LAYOUT = frozenset(
    {"can_cast", "common_type", "diag_indices_from", "iscomplexobj", "isrealobj", "ndim", "result_type", "shape"}
    | {"size", "tril_indices_from", "triu_indices_from"}
)
"""Functions that read no values."""

_OF_MEMORY = ("may_share_memory", "shares_memory")
_TAKE_LIKE = frozenset(
    {"arange", "array", "asanyarray", "asarray", "ascontiguousarray", "empty", "eye", "full", "identity", "ones", "tri"}
    | {"zeros"}
)
"""Functions that come here only for ``like=``."""

_PLAIN = frozenset({Tensor, np.ndarray, float, int, np.float64})


def _is_nest(item: Any) -> bool:
    return isinstance(item, Sequence) and not isinstance(item, str | bytes | bytearray | memoryview | range)


def _instances(item: Any, kinds: type | tuple[type, ...]) -> Iterator[Any]:
    if isinstance(item, kinds):
        yield item
    elif _is_nest(item):
        for each in item:
            yield from _instances(each, kinds)


def _tensors(item: Any) -> Iterator[Tensor]:
    return _instances(item, Tensor)


def _replaced(item: Any, convert: Callable[[Tensor], Any]) -> Any:
    if isinstance(item, Tensor):
        return convert(item)
    if next(_tensors(item), None) is None:
        return item
    return (tuple if isinstance(item, tuple) else list)(_replaced(each, convert) for each in item)


def _with_arrays(function: Function, args: Any, kwargs: dict[str, Any], convert: Callable[[Tensor], Any]) -> Any:
    return function(*_replaced(args, convert), **{name: _replaced(value, convert) for name, value in kwargs.items()})


def _in_numpy(name: str, lack: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    if any(map(is_recorded, _tensors([args, *kwargs.values()]))):
        raise RuntimeError(departure(f"{name}: ndtensor has no counterpart{lack and f' for {lack}'}"))
    targets = {id(x) for x in _tensors([kwargs.get("out"), args[:1] if name.endswith(".at") else None])}
    written: dict[int, Tensor] = {}

    def convert(x: Tensor) -> Any:
        array = np.asarray(x)
        if not x._kind.place.is_cpu:
            if id(x) in targets:
                raise TypeError(f"{name}: NumPy cannot write into a tensor on {x.device}; assign the result instead")
            array = array.view()
            array.flags.writeable = False  # it is a copy, so a write would be lost
        if id(x) in targets:
            written[id(array)] = x
        return array

    result = _with_arrays(function, args, kwargs, convert)
    return tuple(written.get(id(x), x) for x in result) if type(result) is tuple else written.get(id(result), result)


def _dispatch(name: str, own: Callable[[], Any] | None, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
    lack = ""
    try:
        if own is not None:
            return own()
    except Unsupported as error:
        lack = str(error)
    except (TypeError, ValueError):  # NumPy takes more, such as strings and dates; if not, its own error follows
        if any(is_recorded(x) or not x._kind.place.is_cpu for x in _tensors([args, *kwargs.values()])):
            raise
    return _in_numpy(name, lack, function, args, kwargs)


def _ufunc_method(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    outs, dtype = options.pop("out", (None,) * ufunc.nout), options.pop("dtype", None)
    if any(isinstance(out, np.ndarray) for out in outs):
        raise Unsupported("writing into a NumPy array, as out= and += do")
    if dtype is not None:
        wanted = dtypes.as_dtype(dtype, ufunc.__name__)
        if method in ("__call__", "outer") and (dtypes.category(wanted) < dtypes.REAL or ufunc.types[0][-1] == "?"):
            raise Unsupported(f"dtype={wanted}")
        inputs = [asarray(x, dtype=wanted) for x in inputs]
    if reduction := counterparts.REDUCTIONS.get((ufunc.__name__, method)):
        function, allowed = getattr(counterparts.namespace(), reduction), {"axis", "keepdims"}
        options.setdefault("axis", 0)
    else:
        function = counterparts.for_ufunc(ufunc) if method in ("__call__", "outer") else None
        allowed = {"axis"} if ufunc.__name__ == "vecdot" else set()
    can_mask = method == "__call__" and outs[0] is not None and ufunc.nout == 1
    mask = options.pop("where", True) if can_mask or options.get("where") is True else True
    if function is None or options.keys() - allowed:
        raise Unsupported("" if function is None else f"{min(options.keys() - allowed)}=")
    if method == "outer":
        first, second = (as_tensor(x, ufunc.__name__) for x in inputs)
        inputs = first[..., *[None] * second.ndim], second
    if mask is not True:
        with np.errstate(all="ignore"):  # the elements that are left out must not warn
            return stored(counterparts.namespace().where(mask, function(*inputs, **options), outs[0]), outs[0])
    result = function(*inputs, **options)
    if ufunc.nout > 1:
        return tuple(map(stored, result, outs))
    return stored(result.to(wanted) if reduction and dtype is not None else result, outs[0])


def _at(ufunc: np.ufunc, array: Any, key: Any, *operands: Any) -> None:
    """``ufunc.at``, which reports a floating-point event only after it has written."""
    old = np.array(array[key])
    try:
        ufunc.at(array, key, *operands)
    except (FloatingPointError, RuntimeWarning):
        array[key] = old
        raise


def _is_foreign(x: Any) -> bool:
    """Whether ``x`` is another library's array, which may know about tensors."""
    return type(x) not in _PLAIN and hasattr(x, "__array_ufunc__") and not is_operand(x)


def array_ufunc(x: Tensor, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
    if not kwargs and method == "__call__" and type(inputs[0]) in _PLAIN and type(inputs[-1]) in _PLAIN:
        if function := counterparts.for_ufunc(ufunc):
            try:
                return function(*inputs)
            except (TypeError, ValueError):
                pass  # the general path decides whose error it is
    if any(map(_is_foreign, (*inputs, *kwargs.get("out", ())))):
        return NotImplemented
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    plain = functools.partial(_at, ufunc) if method == "at" else getattr(ufunc, method)
    return _dispatch(name, lambda: _ufunc_method(ufunc, method, inputs, {**kwargs}), plain, inputs, kwargs)


def _created_like(x: Tensor, function: Function, args: Any, kwargs: dict[str, Any]) -> Tensor:
    name = function.__name__
    if name.endswith("array") and len(args) == 1 and kwargs.keys() <= {"dtype", "copy"}:
        return asarray(args[0], device=x.device, **{"copy": True if name == "array" else None, **kwargs})
    return asarray(_in_numpy(f"numpy.{name}", "", function, args, kwargs), device=x.device)


def array_function(x: Tensor, function: Any, types: Collection[type], args: Any, kwargs: dict[str, Any], /) -> Any:
    others = tuple(kind for kind in types if not issubclass(kind, Tensor | np.ndarray))
    if others and not all(map(is_operand, _instances([args, *kwargs.values()], others))):
        return NotImplemented
    if function.__module__ == "numpy":
        if function.__name__ in _OF_LAYOUT:
            return _with_arrays(function, args, kwargs, lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape))
        if function.__name__ in _OF_MEMORY:
            if not all(each._kind.place.is_cpu for each in _tensors(args)):
                raise TypeError(f"numpy.{function.__name__}: NumPy sees only CPU memory; compare data_ptr() instead")
            return _with_arrays(function, args, kwargs, to_host)
        if function.__name__ in _TAKE_LIKE:
            return _created_like(x, function, args, kwargs)
    own = counterparts.for_function(function)
    name, plain = f"{function.__module__}.{function.__name__}", getattr(function, "_implementation", function)
    return _dispatch(name, own and (lambda: own(*args, **kwargs)), plain, args, kwargs)
