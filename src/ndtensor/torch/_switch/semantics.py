"""The members of ``Tensor`` that the switch replaces, where PyTorch's meaning is not ndtensor's."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.elementwise import is_operand
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.dtypes import BOOL, COMPLEX, INTEGER, REAL, SCALAR_CATEGORY
from ndtensor._core.size import Size
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed
from ndtensor.torch import _pointwise
from ndtensor.torch._front import floating, wide_promoted

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_OPERATORS = (*_ARITHMETIC, *[f"r{name}" for name in _ARITHMETIC], "eq", "ne", "lt", "le", "gt", "ge")
_REFLECTED = {
    np.add: "radd", np.subtract: "rsub", np.multiply: "rmul", np.divide: "rtruediv", np.floor_divide: "rfloordiv",
    np.mod: "rmod", np.power: "rpow", np.equal: "eq", np.not_equal: "ne", np.less: "gt", np.less_equal: "ge",
    np.greater: "lt", np.greater_equal: "le",
}  # fmt: skip
_WRAPPING = ("add", "sub", "mul", "and", "or", "xor")
_UNLIKE_THE_FUNCTION = ("equal", "polygamma", "where")
_CATEGORIES = {**SCALAR_CATEGORY, Number: REAL}
_MOST_LISTED_INDICES = 31
_AN_ARRAY = np.empty(0)


def _wrapped(number: int, dtype: np.dtype[Any]) -> int:
    """As in ``pixels & -32``. Modulo the range of the dtype, the result is the same."""
    limits = np.iinfo(dtype)
    return number if dtype.itemsize == 8 else (number - limits.min) % 2**limits.bits + limits.min


def _promoting(own: Callable[[Tensor, Any], Tensor], name: str) -> Callable[[Tensor, Any], Tensor]:
    floats = name.endswith("truediv")
    least, wraps = REAL if floats else BOOL, name in _WRAPPING or name[1:] in _WRAPPING

    def method(x: Tensor, other: Any, /) -> Tensor:
        kind = x._kind
        if isinstance(other, Tensor):
            is_usual = other._kind is kind
        else:
            is_usual = _CATEGORIES.get(type(other), COMPLEX + 1) <= kind.category
            if wraps and kind.category == INTEGER and type(other) is int and not 0 <= other < 128:
                other = _wrapped(other, kind.dtype)
        if (is_usual and kind.category >= least) or not is_operand(other):
            return own(x, other)
        if type(other) is Number:  # to look at its value would fix it in the recording
            return own(floating(x, name), other)
        operands, dtype = wide_promoted(name, x, other, floats=floats)
        return narrowed(own(*operands), dtype)

    return method


def _reflecting(own: Callable[..., Any]) -> Callable[..., Any]:
    """An operator with NumPy's scalar on its left arrives as a ufunc."""

    def method(x: Tensor, ufunc: np.ufunc, how: str, /, *inputs: Any, **options: Any) -> Any:
        if how == "__call__" and not options and ufunc in _REFLECTED:
            if isinstance(inputs[0], np.generic | np.ndarray) and not inputs[0].ndim:
                return getattr(x, f"__{_REFLECTED[ufunc]}__")(inputs[0].item())
        return own(x, ufunc, how, *inputs, **options)

    return method


def _in_numpy(x: Tensor, function: Any, types: Any, args: Any, options: Any) -> Any:
    """NumPy's functions give arrays, so that the methods which follow, such as ``std``, have NumPy's meanings."""
    return _AN_ARRAY.__array_function__(function, (np.ndarray,), args, options)


def _extreme(pairwise: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    def method(x: Tensor, /, *args: Any, **options: Any) -> Any:
        is_pairwise = len(args) == 1 and isinstance(args[0], Tensor) and not options
        return pairwise(x, *args) if is_pairwise else own(x, *args, **options)

    return method


def _as_method(front: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    """The function promotes as PyTorch does. With one floating-point dtype the method is the same, and quicker."""

    def method(x: Tensor, /, *args: Any, **options: Any) -> Any:
        kind, others = x._kind, (*args, *options.values())
        if kind.floating and "out" not in options and all(getattr(each, "_kind", kind) is kind for each in others):
            return own(x, *args, **options)
        return front(x, *args, **options)

    return method


def _is_array(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or (isinstance(item, Tensor | np.ndarray) and not _is_integer(item))


def _is_integer(item: Any) -> bool:
    if isinstance(item, Tensor | np.ndarray):
        return not item.ndim and item.dtype.kind in "iu"
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _as_mask(item: Any) -> Any:
    if not (isinstance(item, Tensor | np.ndarray) and item.dtype == dtypes.uint8):
        return item
    warnings.warn("index: as in PyTorch, a uint8 tensor is a mask; use .bool(), or .long() for positions", stacklevel=4)
    return item != 0


def _axes_taken(item: Any) -> int:
    if item is None or isinstance(item, bool | np.bool_):
        return 0
    index = as_tensor(item, "index") if _is_array(item) else None
    return index.ndim if index is not None and index.dtype == dtypes.bool_ else 1


def _integers_first(x: Tensor, items: Sequence[Any]) -> tuple[Tensor, tuple[Any, ...]]:
    """A view by the integers of a key, and the rest of the key. To NumPy, they would count as arrays."""
    basic: list[Any] = []
    for item in items:
        if item is ... or _is_integer(item):
            basic.append(item if item is ... else operator.index(item))
        else:
            basic += [slice(None)] * _axes_taken(item)
    return x[tuple(basic)], tuple([item for item in items if not _is_integer(item)])


def _in_numpys_terms(x: Tensor, key: Any) -> tuple[Tensor, Any]:
    if type(key) is list and len(key) <= _MOST_LISTED_INDICES:
        if any(
            item is None or item is ... or isinstance(item, Tensor | np.ndarray | list | tuple | slice) for item in key
        ):
            warnings.warn("index: as in PyTorch, this list is read as a tuple; write x[tuple(key)]", stacklevel=3)
            key = tuple(key)
    if type(key) is not tuple:
        return x, _as_mask(key)
    items = tuple(map(_as_mask, key))
    advanced = [at for at, item in enumerate(items) if _is_array(item) or _is_integer(item)]
    arrays = sum(map(_is_array, items))
    if 0 < arrays < len(advanced) <= advanced[-1] - advanced[0]:  # something else stands between them
        return _integers_first(x, items)
    return x, items


_BASIC = frozenset({int, slice, type(None), type(...)})


def _indexing(own: Callable[..., Any]) -> Callable[..., Any]:
    def method(x: Tensor, key: Any, /, *value: Any) -> Any:
        if type(key) in _BASIC or (type(key) is tuple and _BASIC.issuperset(map(type, key))):
            return own(x, key, *value)
        return own(*_in_numpys_terms(x, key), *value)

    return method


def members() -> dict[str, Any]:
    """The replacements, by name."""
    own, new = vars(Tensor), tuple.__new__
    shape = own["shape"].fget
    methods = {name for name in _pointwise.__all__ if name[-1] != "_"} & own.keys() - {*_UNLIKE_THE_FUNCTION}
    functions: dict[str, Any] = {
        **{f"__{name}__": _promoting(own[f"__{name}__"], name) for name in _OPERATORS},
        **{name: _as_method(getattr(_pointwise, name), own[name]) for name in methods if callable(own[name])},
        "where": lambda x, /, condition, other: _pointwise.where(condition, x, other),
        "__array_ufunc__": _reflecting(own["__array_ufunc__"]),
        "__array_function__": _in_numpy,
        "max": _extreme(_pointwise.maximum, own["max"]),
        "min": _extreme(_pointwise.minimum, own["min"]),
        "__getitem__": _indexing(own["__getitem__"]),
        "__setitem__": _indexing(own["__setitem__"]),
    }
    for name, function in functions.items():
        functools.update_wrapper(function, own[name])
        function.__module__, function.__qualname__ = "ndtensor", f"Tensor.{name}"  # for pickles
    return {**functions, "shape": property(lambda x: new(Size, shape(x)), doc=own["shape"].__doc__)}
