"""Checks and conversions that the functions share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from ndtensor._core import checks, dtypes
from ndtensor._core.dtypes import DType
from ndtensor._core.operands import common_place, conform
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened, working_dtype
from ndtensor.torch._front import conversion_advice

Sizes: TypeAlias = int | Sequence[int]
P = ParamSpec("P")
R = TypeVar("R")


def tensor(name: str, x: object, what: str = "the input") -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: {what} must be a tensor, {conversion_advice(x)}")
    return x


def real(name: str, x: Any, what: str = "the input") -> Tensor:
    """``x``, which must be a real floating-point tensor."""
    if tensor(name, x, what)._kind.category != dtypes.REAL:
        raise TypeError(f"{name}: {what} must be real floating-point, got {x.dtype}; cast it with .float()")
    return x  # type: ignore[no-any-return]


def with_weights(name: str, x: Tensor, *weights: Tensor | None) -> tuple[DType, Sequence[Any]]:
    """The dtype of the result, which is the first weight's, and the input and the weights in one dtype and device.

    Operands of several dtypes are not rounded to a half type: they are promoted to float32. ``None`` stays.
    """
    kind = tensor(name, x)._kind
    for weight in weights:
        if weight is not None and getattr(weight, "_kind", None) is not kind:
            break
    else:
        return kind.dtype, (x, *weights)
    given = [tensor(name, weight, "a weight") for weight in weights if weight is not None]
    target = common_place(name, [x, *given]).of(dtype := given[0].dtype)
    for each in (x, *given):
        if each._kind.floating != target.floating or each._kind.category > target.category:
            raise TypeError(
                f"{name}: the weights are {dtype}, but got a tensor of {each.dtype}; cast it with .to(torch.{dtype})"
            )
        if each.dtype != dtype:
            target = target.place.of(working_dtype(dtype))
    return dtype, [None if each is None else conform(each, target) for each in (x, *weights)]


def all_widened(operands: Sequence[Tensor | None]) -> list[Any]:
    return [None if each is None else widened(each) for each in operands]


def with_wide_weights(name: str, x: Tensor, *weights: Tensor | None) -> tuple[DType, Sequence[Any]]:
    """The same with half types as float32, for a formula of several steps."""
    dtype, operands = with_weights(name, x, *weights)
    return dtype, all_widened(operands)


def per_axis(name: str, what: str, value: Any, count: int) -> tuple[int, ...]:
    """One integer for each spatial axis, from one or from ``count``."""
    values = checks.integers(name, what, value)
    if len(values) not in (1, count):
        raise ValueError(f"{name}: {what} must be one integer or {count}, got {value!r}")
    return values if len(values) == count else values * count


def batched(name: str, x: Tensor, axes: int) -> Tensor:
    """Input with ``axes`` spatial axes as (batch, channels, ...)."""
    ndim = tensor(name, x).ndim
    if ndim not in (axes + 1, axes + 2):
        raise ValueError(
            f"{name}: expected {axes + 1}D (unbatched) or {axes + 2}D (batched) input, got shape {x.shape}"
        )
    return x if ndim == axes + 2 else x[None]


def unbatched(out: Tensor, like: Tensor) -> Tensor:
    """Undoes ``batched(like)``."""
    return out if out.ndim == like.ndim else out[0]


def maybe_in_place(x: Tensor, result: Tensor, inplace: bool) -> Tensor:
    """``result``, or with ``inplace`` the input after copying the result into it."""
    return x.copy_(result) if inplace else result


def per_channel(values: Tensor, ndim: int) -> Tensor:
    """A vector, shaped to broadcast along axis 1 of a tensor of ``ndim`` axes."""
    return values[:, *[None] * (ndim - 2)] if ndim > 2 else values


def for_axes(function: Callable[Concatenate[str, int, P], R], axes: int) -> Callable[P, R]:
    """One of a family such as ``conv1d``, from a function whose first arguments are the name and ``axes``."""
    name, signature = f"{function.__name__.lstrip('_')}{axes}d", inspect.signature(function)

    def member(*args: P.args, **options: P.kwargs) -> R:
        return function(name, axes, *args, **options)

    member.__name__, member.__doc__ = name, function.__doc__
    vars(member)["__signature__"] = signature.replace(parameters=list(signature.parameters.values())[2:])
    return member
