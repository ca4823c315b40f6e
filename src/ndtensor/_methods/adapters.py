"""Methods whose arguments differ from those of the array API function, and wrappers that adapt arguments."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ndtensor._core import autocast
from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.elementwise import is_operand
from ndtensor._core.dispatch.in_place import in_place
from ndtensor._core.dtypes import DType, Scalar, float32
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_operands
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing import searching
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.sparse.products import is_sparse

_A = TypeVar("_A")
_F = TypeVar("_F", bound=Callable[..., Any])
_add_in_place, _subtract_in_place = in_place(arithmetic.add), in_place(arithmetic.subtract)


def _rename_in_docstring(text: str, names: dict[str, str]) -> str:
    """Replace names inside the code spans of a docstring."""
    parts = text.split("``")
    parts[1::2] = [re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code) for code in parts[1::2]]
    return "``".join(parts)


def makes(prototype: _F) -> Callable[[Callable[[_A], object]], Callable[[_A], _F]]:
    """Type a factory's methods as ``prototype``, since ``Callable`` cannot express parameter names."""
    return lambda factory: cast(Callable[[_A], _F], factory)


def _binary_prototype(x: Tensor, /, other: Operand) -> Tensor:
    raise NotImplementedError


@makes(_binary_prototype)
def by_name(function: Callable[[Tensor, Any], Tensor]) -> object:
    """The method for a function of two operands, which lets the second be given as ``other=``."""

    def method(x: Tensor, /, other: Operand) -> Tensor:
        return function(x, other)

    names = dict(zip(inspect.unwrap(function).__code__.co_varnames, ("x", "other")))
    method.__name__ = function.__name__
    method.__doc__ = _rename_in_docstring(function.__doc__ or "", names)
    return method


def resolve_aliases(options: dict[str, Any]) -> dict[str, Any]:
    """Rename NumPy's ``axis`` and ``keepdims`` to ``dim`` and ``keepdim``. PyTorch treats them as plain aliases."""
    for alias, name in (("axis", "dim"), ("keepdims", "keepdim")):
        if alias in options:
            if name in options:
                raise TypeError(f"give {name} or {alias}, not both")
            options[name] = options.pop(alias)
    return options


def accepts_axis(function: _F) -> _F:
    """Let a method also take ``axis`` and ``keepdims``. Only for methods that mean the same in NumPy and PyTorch."""

    @functools.wraps(function)
    def method(*args: Any, **options: Any) -> Any:
        return function(*args, **resolve_aliases(options)) if options else function(*args)

    return cast(_F, method)


def contiguous_result(function: _F) -> _F:
    """Make a method's result contiguous whatever the input's layout, since PyTorch programs call ``view`` on it."""

    @functools.wraps(function)
    def method(*args: Any, **options: Any) -> Any:
        out = function(*args, **options)
        return out.contiguous() if type(out) is Tensor and out.ndim > 1 else out  # a Deferred is not forced

    return cast(_F, method)


def factor_first(name: str, given: tuple[Any, ...], count: int, factor: Scalar) -> tuple[Any, ...]:
    """The factor and ``count`` operands of a call in PyTorch's deprecated order, such as ``x.add_(-rate, step)``."""
    if len(given) != count + 1 or factor != 1 or getattr(given[0], "shape", ()) != ():
        raise TypeError(f"{name}: too many arguments; give the factor once, by keyword")
    return given


def _times_alpha(name: str, x: Tensor, other: Any, old: tuple[Any, ...], alpha: Scalar) -> tuple[Any, DType]:
    """``alpha * other``, not yet rounded to a half type, and the dtype for ``narrowed``."""
    if old:
        alpha, other = factor_first(name, (other, *old), 1, alpha)
    if type(alpha) is int and alpha == 1:
        return other, float32
    (_, other, factor), dtype = wide_operands(name, (x, other, alpha))
    return other * factor, dtype


def add(x: Tensor, /, other: Operand, *old: Tensor, alpha: Scalar = 1) -> Tensor:
    """``x + alpha * other``. Old code may give ``alpha`` first, by position."""
    if type(alpha) is int and alpha == 1 and not old:
        return arithmetic.add(x, other)
    term, dtype = _times_alpha("add", x, other, old, alpha)
    return narrowed(arithmetic.add(x, term), dtype)


def add_(x: Tensor, /, other: Operand, *old: Tensor, alpha: Scalar = 1) -> Tensor:
    """``x += alpha * other``. Returns the tensor itself."""
    return _add_in_place(x, _times_alpha("add_", x, other, old, alpha)[0])


def sub(x: Tensor, /, other: Operand, *old: Tensor, alpha: Scalar = 1) -> Tensor:
    """``x - alpha * other``. Old code may give ``alpha`` first, by position."""
    if type(alpha) is int and alpha == 1 and not old:
        return arithmetic.subtract(x, other)
    term, dtype = _times_alpha("sub", x, other, old, alpha)
    return narrowed(arithmetic.subtract(x, term), dtype)


def sub_(x: Tensor, /, other: Operand, *old: Tensor, alpha: Scalar = 1) -> Tensor:
    """``x -= alpha * other``. Returns the tensor itself."""
    return _subtract_in_place(x, _times_alpha("sub_", x, other, old, alpha)[0])


def where(x: Tensor, /, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and ``other`` elsewhere."""
    return searching.where(condition, x, other)


def reverse(x: Tensor, /) -> Tensor:
    """``reversed(x)``: as in PyTorch, a tensor with its first axis flipped, not an iterator."""
    return x.flip(0) if len(x) else x.clone()


def matmul_operator(x: Tensor, other: Any, /) -> Tensor:
    if not (is_operand(other) or is_sparse(other)):
        return NotImplemented  # type: ignore[no-any-return]
    return autocast.call_as(None, matmul, x, other) if autocast.regions.get() else matmul(x, other)


def reflected_matmul(x: Tensor, other: Any, /) -> Tensor:
    return matmul(other, x) if is_operand(other) else NotImplemented


def quotient_and_remainder(x: Tensor, other: Operand, /) -> tuple[Tensor, Tensor]:
    return (x // other, x % other) if is_operand(other) else NotImplemented


def reflected_quotient_and_remainder(x: Tensor, other: Operand, /) -> tuple[Tensor, Tensor]:
    return (arithmetic.floor_divide(other, x), arithmetic.remainder(other, x)) if is_operand(other) else NotImplemented


# `x.T += 1` writes through the view and then assigns it. With no setter it would raise after the write.
def set_t(x: Tensor, value: Operand) -> None:
    x.T[...] = value


def set_mt(x: Tensor, value: Operand) -> None:
    x.mT[...] = value


def set_real(x: Tensor, value: Operand) -> None:
    x.real[...] = value


def set_imag(x: Tensor, value: Operand) -> None:
    x.imag[...] = value
