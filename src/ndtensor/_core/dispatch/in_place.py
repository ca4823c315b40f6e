"""The in-place form of an op, derived from its function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from ndtensor._core import checks
from ndtensor._core.autograd.graph import Leaf, edge_of
from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.apply import KERNEL_ERRORS, apply
from ndtensor._core.dispatch.deferred import Deferred, redefine, value_of
from ndtensor._core.dispatch.elementwise import Elementwise, Operator, declaration, is_operand
from ndtensor._core.dispatch.modes import active, current
from ndtensor._core.dtypes import SCALAR_CATEGORY
from ndtensor._core.memory.copy_on_write import before_write
from ndtensor._core.memory.regions import ALL, check_writable, commit, rebase, store, write
from ndtensor._core.memory.subscripts import assignable
from ndtensor._core.tensor import Tensor

P = ParamSpec("P")


def _update(name: str, op: Elementwise, x: Tensor, operands: tuple[Any, ...]) -> bool:
    """Have the backend work in place, if nothing needs converting."""
    kind, arrays = x._kind, []
    if kind.category not in op.domain.takes or op.result(kind.dtype) is not kind.dtype:
        return False
    for other in operands:
        if not isinstance(other, Tensor):
            if SCALAR_CATEGORY.get(type(other), 4) > kind.category:
                return False
        elif other._kind is not kind:
            return False
        elif (other := other._data).shape != x._data.shape:
            checks.fits(name, other.shape, x._data.shape)
        arrays.append(other)
    before_write(x)
    try:
        if active:
            apply("update", kind, (op.kernel, x, *operands))
        else:
            kind.backend.update(op.kernel, x._data, *arrays)
    except KERNEL_ERRORS as error:
        raise op.explain(error, (x, *operands)) from None
    return True


def _replace(name: str, x: Tensor, result: Tensor) -> None:
    if result.shape != x.shape:
        raise ValueError(f"{name}: the result has shape {result.shape}, which does not fit in shape {x.shape}")
    if result._kind.category > x._kind.category:
        raise TypeError(
            f"{name}: the result is {result.dtype}, which a tensor of {x.dtype} cannot hold; "
            "cast the tensor first, or use the form that is not in place"
        )
    result = assignable(name, x, result)
    node = edge_of(result)
    if value_of(x) and (formula := value_of(result)) and (node or not edge_of(x)) and not current():
        redefine(x, formula)  # nothing else sees its memory
        rebase(x, node)
        return
    if node is None or check_writable(name, x, result) is not x:
        write(x, ALL, False, result, name)
        return
    before_write(x)
    commit(functools.partial(store, x, ALL, False, result), x, node)


def _can_accumulate(x: Tensor, base: Tensor, other: Any) -> bool:
    """Whether ``x += other`` for a view may be recorded as one write that adds, whose backward needs no mask."""
    if active or base is x or type(other) is not Tensor or other._kind is not x._kind or other.shape != x.shape:
        return False
    edge = edge_of(x)  # the gradient will pass by its node, and by any between that and the base
    is_direct = edge is not None and edge.hooks is None and edge_of(base) in edge.edges
    return is_direct and bool(x._kind.direct_size)


def in_place(function: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The method that stores ``function(x, ...)`` in ``x``, or raises and leaves ``x`` as it was."""
    name, op = f"{function.__name__}_", declaration(function)

    def method(x: Tensor, /, *operands: P.args, **options: P.kwargs) -> Tensor:
        if type(x) is Deferred and not isinstance(x._history, Leaf):
            _replace(name, x, function(x, *operands, **options))
            return x
        base, is_plain = check_writable(name, x, *operands), op and not options and len(operands) + 1 == op.arity
        if base is not None and is_plain and name == "add_" and _can_accumulate(x, base, operands[0]):
            write(x, ALL, False, operands[0], name, accumulate=True)
        elif base is not None or not (op and is_plain and _update(name, op, x, operands)):
            _replace(name, x, function(x, *operands, **options))
        return x

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"``{function.__name__}`` in place. Returns the tensor itself."
    return method


def augmented(function: Callable[..., Tensor]) -> Operator:
    """The form for ``x += other``."""
    method = in_place(function)
    return lambda x, other: method(x, other) if is_operand(other) else NotImplemented


def copy_(x: Tensor, /, src: Operand, non_blocking: bool = False) -> Tensor:
    """Copy in the values of ``src``, which is broadcast, cast and moved as needed. ``non_blocking`` is as in ``to``."""
    value = assignable("copy_", x, src)
    if isinstance(value, Tensor):
        checks.fits("copy_", value.shape, x.shape)
    write(x, ALL, False, value, "copy_")
    return x


def fill_(x: Tensor, /, value: Operand) -> Tensor:
    """Set every element to a scalar or a 0-d tensor."""
    filler = assignable("fill_", x, value)
    if isinstance(filler, Tensor) and filler.ndim:
        raise ValueError(f"fill_: needs a scalar or a 0-d tensor, got shape {filler.shape}; use copy_")
    write(x, ALL, False, filler, "fill_")
    return x


def zero_(x: Tensor, /) -> Tensor:
    """Set every element to zero."""
    write(x, ALL, False, 0, "zero_")
    return x
