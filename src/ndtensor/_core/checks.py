"""Checks of the arguments that many ops share. Each error starts with the op's name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.exceptions import AxisError

Axes: TypeAlias = int | Sequence[int]
Shape: TypeAlias = int | Sequence[int]


def integer(name: str, what: str, value: Any) -> int:
    if type(value) is int:
        return value
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{name}: {what} must be an integer, got {value!r}")


def count(name: str, what: str, value: Any, least: int = 0) -> int:
    number = integer(name, what, value)
    if number < least:
        raise ValueError(f"{name}: {what} must be at least {least}, got {number}")
    return number


def integers(name: str, what: str, values: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(values) is int:
        return (values,)
    if type(values) is tuple:
        for value in values:
            if type(value) is not int:
                break
        else:
            return values
    elif type(values) is not list and (not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0):
        return (integer(name, what, values),)
    return _each(name, f"each of {what}", values)


def _each(name: str, what: str, values: Iterable[Any]) -> tuple[int, ...]:
    """Apart from ``integers``, where a comprehension would slow every call."""
    return tuple([value if type(value) is int else integer(name, what, value) for value in values])


def shape_of(name: str, shape: Any) -> tuple[int, ...]:
    lengths = integers(name, "the shape", shape)
    for length in lengths:
        if length < 0:
            raise ValueError(f"{name}: the shape {lengths} has a negative length")
    return lengths


def axis_of(name: str, axis: SupportsIndex, ndim: int) -> int:
    """A valid, non-negative axis."""
    number = axis if type(axis) is int else integer(name, "the axis", axis)
    if not -ndim <= number < ndim:
        raise AxisError(number, ndim, name)
    return number % ndim


def axes_of(name: str, axes: Any, ndim: int) -> tuple[int, ...]:
    """Distinct, valid, non-negative axes in the order given. ``None`` is all of them."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (axis_of(name, axes, ndim),)
    found: tuple[int, ...] = ()
    for given in integers(name, "the axes", axes):
        axis = given if 0 <= given < ndim else axis_of(name, given, ndim)
        if axis in found:
            raise ValueError(f"{name}: the axes {axes} name one axis twice")
        found += (axis,)
    return found


def flag(name: str, what: str, value: Any) -> None:
    """Catch an argument that was meant for another position, and would count as true."""
    if not (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1)):
        raise TypeError(f"{name}: {what} must be True or False, got {value!r}; give other arguments by keyword")


def booleans(name: str, **given: Any) -> None:
    """Unlike ``flag``, it refuses 0 and 1."""
    for what, value in given.items():
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name}: {what} must be True or False, got {value!r}")


def choice(name: str, what: str, value: Any, allowed: Sequence[Any]) -> None:
    if value not in allowed:
        raise ValueError(f"{name}: {what} must be one of {', '.join(map(repr, allowed))}, got {value!r}")


def at_least_dims(name: str, shape: tuple[int, ...], least: int) -> None:
    if len(shape) < least:
        raise ValueError(f"{name}: needs at least {least} dimension{'s' * (least > 1)}, got shape {shape}")


def broadcast(name: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for at, length in enumerate(shape, len(result) - len(shape)):
            if result[at] == 1:
                result[at] = length
            elif length not in (1, result[at]):
                raise ValueError(f"{name}: the shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def fits(name: str, shape: tuple[int, ...], target: tuple[int, ...]) -> None:
    """Check that ``shape`` broadcasts to ``target``."""
    if shape != target[len(target) - len(shape) :] and (
        len(shape) > len(target) or any(have not in (1, want) for have, want in zip(shape[::-1], target[::-1]))
    ):
        raise ValueError(f"{name}: the shape {shape} does not broadcast to {target}")
