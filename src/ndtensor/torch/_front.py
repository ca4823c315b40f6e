"""What turns a method into a function of ``ndtensor.torch``: ``out=``, and PyTorch's result dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from ndtensor._core import dtypes
from ndtensor._core.convert import as_operand, as_tensor
from ndtensor._core.dtypes import BOOL, COMPLEX, REAL, SCALAR_CATEGORY, DType
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import default_for, get_default_dtype
from ndtensor._methods.formulas import respelled
from ndtensor._ops.regions import check_writable

R = TypeVar("R")


def not_offered(module: str, name: str) -> NoReturn:
    """The body of a module's ``__getattr__``."""
    raise AttributeError(
        f"module {module!r} has no attribute {name!r}: if PyTorch has this name, it is not offered here. "
        "docs/torch-names.md lists what is"
    )


def store(name: str, result: Any, out: Any) -> Any:
    """Copy a result into ``out``, or raise and leave ``out`` as it was. An empty ``out`` takes the result's shape."""
    single = isinstance(result, Tensor)
    results, targets = ((result,), (out,)) if single else (result, out)
    if not (
        isinstance(targets, tuple | list)
        and len(targets) == len(results)
        and all(isinstance(target, Tensor) for target in targets)
    ):
        raise TypeError(f"{name}: out must be {'a tensor' if single else f'a tuple of {len(results)} tensors'}")
    for value, target in zip(results, targets):
        check_writable(name, target, value)
        if value.shape != target.shape and target.numel():
            raise ValueError(f"{name}: out has shape {target.shape}, but the result has shape {value.shape}")
        if value._kind.category > target._kind.category:
            raise TypeError(f"{name}: the result is {value.dtype}, which an out of {target.dtype} cannot hold")
        if value.device != target.device:
            raise RuntimeError(f"{name}: out is on {target.device}, but the result is on {value.device}")
    for value, target in zip(results, targets):
        if value.shape != target.shape:
            target.data = target.new_empty(value.shape)
        target.copy_(value)
    return out if single else getattr(result, "_make", tuple)(targets)


def _named(front: Callable[..., R], function: Callable[..., Any]) -> Callable[..., R]:
    return functools.update_wrapper(front, function, ("__name__", "__doc__"), ())


def publish(namespace: dict[str, Any]) -> None:
    """Give the fronts of a module their public names, for messages and so that they pickle by name."""
    for name, front in namespace.items():
        if (
            getattr(front, "__module__", None) == __name__
            and not name.startswith("_")
            and hasattr(front, "__wrapped__")
        ):
            front.__name__ = front.__qualname__ = name
            front.__module__ = namespace["__name__"]


def with_out(function: Callable[..., R]) -> Callable[..., R]:
    """``function``, taking ``out=`` too."""

    def front(*args: Any, out: Any = None, **options: Any) -> Any:
        result = function(*args, **respelled(options)) if options else function(*args)
        return result if out is None else store(front.__name__, result, out)

    return _named(front, function)


def floating(x: Any, name: str) -> Tensor:
    """Booleans and integers as the default floating-point dtype."""
    tensor = as_tensor(x, name)
    return tensor if tensor._kind.floating else cast(tensor, get_default_dtype())


def unary(function: Callable[..., R], floats: bool = False) -> Callable[..., R]:
    """The front of a function of one tensor. With ``floats``, it computes integers in the default dtype."""

    def front(input: Any, *args: Any, out: Any = None, **options: Any) -> Any:
        if not isinstance(input, Tensor):
            raise TypeError(f"{front.__name__}: needs a tensor, got a {type(input).__name__}; use torch.tensor")
        if floats and not input._kind.floating and options.get("dtype") is None:
            input = cast(input, get_default_dtype())
        result = function(input, *args, **respelled(options)) if args or options else function(input)
        return result if out is None else store(front.__name__, result, out)

    return _named(front, function)


def common_dtype(name: str, *operands: Any) -> DType:
    """PyTorch's promotion: a 0-d tensor, and after it a Python number, counts only if it is of a higher kind."""
    tiers: list[DType | None] = [None, None, None]
    for x in operands:
        tier, dtype = (
            (int(not x.ndim), x.dtype) if isinstance(x, Tensor) else (2, default_for(SCALAR_CATEGORY[type(x)]))
        )
        known = tiers[tier]
        tiers[tier] = dtype if known is None else dtypes.promote(known, dtype, name)
    first, *rest = (dtype for dtype in tiers if dtype is not None)
    for dtype in rest:
        have, other = dtypes.category(first), dtypes.category(dtype)
        if other > have:
            first = dtypes.complex_of(first) if (have, other) == (REAL, COMPLEX) else dtype
    return first


def promoted(name: str, *operands: Any, floats: bool = False) -> list[Any]:
    """Operands in the dtype that PyTorch computes in. One at least becomes a tensor."""
    found = [as_operand(x, name) for x in operands]
    dtype = common_dtype(name, *found)
    if floats and dtypes.category(dtype) < REAL:
        dtype = get_default_dtype()
    if not any(isinstance(x, Tensor) for x in found):
        found[0] = as_tensor(found[0], name)
    return [cast(x, dtype) if isinstance(x, Tensor) else x for x in found]


def binary(function: Callable[..., R], floats: bool = False, second: str = "other") -> Callable[..., R]:
    """The front of an elementwise function of two operands, the second of which is called ``second``."""
    least = REAL if floats else BOOL

    def front(input: Any, other: Any = None, *args: Any, out: Any = None, **options: Any) -> Any:
        if other is None and (other := options.pop(second, None)) is None:
            raise TypeError(f"{front.__name__}: needs a second operand, {second}")
        kind = input._kind if isinstance(input, Tensor) else None
        if (
            kind is None
            or kind.category < least
            or not (
                other._kind is kind
                if isinstance(other, Tensor)
                else SCALAR_CATEGORY.get(type(other), 4) <= kind.category
            )
        ):
            input, other = promoted(front.__name__, input, other, floats=floats)
        result = function(input, other, *args, **options) if args or options else function(input, other)
        return result if out is None else store(front.__name__, result, out)

    return _named(front, function)
