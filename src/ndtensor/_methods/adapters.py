"""Methods whose arguments differ from those of the standard's function."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.elementwise import is_operand
from ndtensor._core.dispatch.in_place import in_place
from ndtensor._core.dtypes import DType, Scalar, float32
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_operands
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing import searching
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.linalg.sparse import is_sparse_matrix

_A = TypeVar("_A")
_F = TypeVar("_F", bound=Callable[..., Any])
_add_in_place, _subtract_in_place = in_place(arithmetic.add), in_place(arithmetic.subtract)


def _renamed(text: str, names: dict[str, str]) -> str:
    """A docstring with other names in its code."""
    parts = text.split("``")
    parts[1::2] = [re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code) for code in parts[1::2]]
    return "``".join(parts)


def makes(prototype: _F) -> Callable[[Callable[[_A], object]], Callable[[_A], _F]]:
    """Tell type checkers that a factory's methods are like ``prototype``. ``Callable`` cannot name an argument."""
    return lambda factory: cast(Callable[[_A], _F], factory)


def _with_other(x: Tensor, /, other: Operand) -> Tensor:
    raise NotImplementedError


@makes(_with_other)
def by_name(function: Callable[[Tensor, Any], Tensor]) -> object:
    """The method for a function of two operands, which lets the second be given as ``other=``."""

    def method(x: Tensor, /, other: Operand) -> Tensor:
        return function(x, other)

    names = dict(zip(inspect.unwrap(function).__code__.co_varnames, ("x", "other")))
    method.__name__ = function.__name__
    method.__doc__ = _renamed(function.__doc__ or "", names)
    return method


def respelled(options: dict[str, Any]) -> dict[str, Any]:
    """Keywords with NumPy's ``axis`` and ``keepdims`` as the mere aliases that PyTorch takes them for."""
    for alias, name in (("axis", "dim"), ("keepdims", "keepdim")):
        if alias in options:
            if name in options:
                raise TypeError(f"give {name} or {alias}, not both")
            options[name] = options.pop(alias)
    return options


def or_axis(function: _F) -> _F:
    """A method that also takes ``axis`` and ``keepdims``, for one that would mean the same to NumPy."""

    @functools.wraps(function)
    def method(*args: Any, **options: Any) -> Any:
        return function(*args, **respelled(options)) if options else function(*args)

    return cast(_F, method)


def packed(function: _F) -> _F:
    """A method whose result is in C order whatever its input's is, since PyTorch programs call ``view`` on it."""

    @functools.wraps(function)
    def method(*args: Any, **options: Any) -> Any:
        out = function(*args, **options)
        return out.contiguous() if type(out) is Tensor and out.ndim > 1 else out  # a deferred one stays so

    return cast(_F, method)


def factor_first(name: str, given: tuple[Any, ...], count: int, factor: Scalar) -> tuple[Any, ...]:
    """The factor and ``count`` operands of a call in PyTorch's old order, such as ``x.add_(-rate, step)``."""
    if len(given) != count + 1 or factor != 1 or getattr(given[0], "shape", ()) != ():
        raise TypeError(f"{name}: too many arguments; give the factor once, by keyword")
    return given


def _scaled(name: str, x: Tensor, other: Any, old: tuple[Any, ...], alpha: Scalar) -> tuple[Any, DType]:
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
    term, dtype = _scaled("add", x, other, old, alpha)
    return narrowed(arithmetic.add(x, term), dtype)


def add_(x: Tensor, /, other: Operand, *old: Tensor, alpha: Scalar = 1) -> Tensor:
    """``x += alpha * other``. Returns the tensor itself."""
    return _add_in_place(x, _scaled("add_", x, other, old, alpha)[0])


def sub(x: Tensor, /, other: Operand, *old: Tensor, alpha: Scalar = 1) -> Tensor:
    """``x - alpha * other``. Old code may give ``alpha`` first, by position."""
    if type(alpha) is int and alpha == 1 and not old:
        return arithmetic.subtract(x, other)
    term, dtype = _scaled("sub", x, other, old, alpha)
    return narrowed(arithmetic.subtract(x, term), dtype)


def sub_(x: Tensor, /, other: Operand, *old: Tensor, alpha: Scalar = 1) -> Tensor:
    """``x -= alpha * other``. Returns the tensor itself."""
    return _subtract_in_place(x, _scaled("sub_", x, other, old, alpha)[0])


def where(x: Tensor, /, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds, and ``other`` elsewhere."""
    return searching.where(condition, x, other)


def reverse(x: Tensor, /) -> Tensor:
    """``reversed(x)``: a tensor, as in PyTorch, which iterates as Python's own would."""
    return x.flip(0) if len(x) else x.clone()


def matmul_operator(x: Tensor, other: Any, /) -> Tensor:
    return matmul(x, other) if is_operand(other) or is_sparse_matrix(other) else NotImplemented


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
