"""Declares an elementwise op from a signature and its rules, and derives its operator forms.

These closures are fast paths for ``Op.dispatch``. Operands that need no cast find their kernel with two dict
look-ups; anything else is converted first and then takes the same path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import add, mul, sub, truediv
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.fast_path import ElementwiseCall
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Node, edge_of
from ndtensor._core.convert import Operand, as_tensor, gathered
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.apply import KERNEL_ERRORS
from ndtensor._core.dispatch.modes import active
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.dispatch.op import Op, Rule, RuleFunction, unchanged
from ndtensor._core.dtypes import DType
from ndtensor._core.operands import Domain, common_dtype, unify
from ndtensor._core.operands import cast as cast_to
from ndtensor._core.tensor import Tensor, new
from ndtensor._core.widening import as_compared, as_float32, narrowed, wide_rule, would_round
from ndtensor.backend import Kernel, backend_names, get_backend

F = TypeVar("F", bound=Callable[..., Tensor])
Operator: TypeAlias = Callable[[Tensor, Operand], Tensor]
_Plan = tuple[Kernel, Kind, Op]
_NATIVE = {"add": add, "divide": truediv, "multiply": mul, "subtract": sub}
"""The kernels for which the operators of small arrays stand in: see ``Backend.direct_size``."""

_OPERANDS = (Tensor, int, float, complex, np.number, np.bool_, list, tuple, range)


class Elementwise(Op):
    __slots__ = ("_half", "arity", "domain", "function", "plans", "result", "widens")

    arity: int
    domain: Domain
    function: Callable[..., Tensor]
    _half: Op
    widens: bool
    result: Callable[[DType], DType]
    plans: dict[Any, Any]  # by the Kind of a tensor or the type of a scalar, one level for each operand

    def plan(self, kind: Kind) -> _Plan:
        result, recorded = kind.place.of(self.result(kind.dtype)), cast(Op, self)
        if dtypes.is_half(kind.dtype):
            recorded = self.for_half_types()
        elif self.rules and result is not kind:  # the fast path of backward takes all values to be of one kind
            recorded = Op(self.name, *self.rules, kernel=self.kernel, holomorphic=self.holomorphic)
        return kind.kernels[self.kernel], result, recorded

    def for_half_types(self) -> Op:
        """The op that is recorded for half types, whose rules run in float32."""
        if not hasattr(self, "_half"):
            rules = [wide_rule(rule, self.function, ("x",) if self.arity == 1 else ("x1", "x2")) for rule in self.rules]
            self._half = Op(self.name, *rules, kernel=self.kernel)
        return self._half

    def needs_float32(self, operands: Sequence[Any], dtype: DType) -> bool:
        """Whether the kernel of ``dtype`` would see an operand that has been rounded to a half type."""
        if self.result is boolean and dtypes.is_half(dtype) and not all(isinstance(x, Tensor) for x in operands):
            return True
        return self.widens and would_round(operands, dtype)


def boolean(dtype: DType) -> DType:
    return dtypes.bool_


def with_quick_form(gradient: RuleFunction, quick: RuleFunction) -> Rule:
    """An elementwise rule with a cheaper form for first derivatives of real numbers."""
    return Rule(gradient, reach=unchanged, quick=quick)


def selects(gradient: RuleFunction, picks: RuleFunction) -> Rule:
    """The rule for an operand of which the result takes only some elements."""
    return Rule(gradient, reach=unchanged, picks=picks)


def is_operand(x: object) -> bool:
    """Whether an operator should take ``x``, or leave it to ``x``'s own reflected method."""
    return isinstance(x, _OPERANDS) or (
        any(get_backend(name).owns(x) for name in backend_names())
        or (isinstance(x, np.generic) and x.dtype.name == "bfloat16")
    )


def _unary(op: Elementwise) -> Callable[[Any], Tensor]:
    plans, differentiable = op.plans, bool(op.rules)

    def call(x: Any) -> Tensor:
        plan = plans.get(x._kind) if isinstance(x, Tensor) else None
        if plan is None:
            x = as_tensor(x, op.name)
            if op.needs_float32((x,), dtype := op.domain.admit(op.name, x._kind.dtype)):
                return narrowed(call(*as_float32((x,))), dtype)
            x = cast_to(x, dtype)
            plan = plans[x._kind] = plans.get(x._kind) or op.plan(x._kind)
        kernel, kind, recorded = plan
        if active:
            return recorded.dispatch(x._kind, (x,), {})
        out = new(Tensor)
        out._data = kernel(x._data)
        out._kind = kind
        out._storage = out._history = None
        if (history := x._history) is not None and differentiable and enabled.get():
            if edge := history if isinstance(history, Node) else edge_of(x):
                out._history = recorded.node((x,), (edge,), 1, {}, out)
        return out

    return call


def _key(x: Any) -> object:
    return x._kind if isinstance(x, Tensor) else type(x)


def _with_number(op: Elementwise, x1: Any, x2: Any) -> tuple[Any, Any, _Plan | None]:
    """The operands, and the plan that lets a ``Number`` reach the kernel, if there is one."""
    x = x2 if type(x1) is Number else x1
    if not isinstance(x, Tensor):
        return x1, x2, None
    dtype = op.domain.admit(op.name, dtypes.promote_scalar(x._kind.dtype, dtypes.REAL))
    if dtypes.is_half(dtype):
        return x1, x2, None
    x = cast_to(x, dtype)
    return (x1, x, op.plan(x._kind)) if type(x1) is Number else (x, x2, op.plan(x._kind))


def _binary(op: Elementwise, is_operator: bool) -> Callable[[Any, Any], Tensor]:
    plans, differentiable = op.plans, bool(op.rules)
    native: Kernel | None = _NATIVE.get(op.kernel)
    promoted: dict[tuple[object, object], Kind] = {}  # for tensors that differ only in dtype
    halves: dict[tuple[object, object], DType] = {}  # for operands that promote to a half type, but need float32

    def in_float32(x1: Any, x2: Any, dtype: DType) -> Tensor:
        if op.result is boolean:
            x1, x2 = as_compared(x1, dtype), as_compared(x2, dtype)
        return narrowed(call(*as_float32((x1, x2))), dtype)

    def convert(x1: Any, x2: Any) -> Any:
        given = _key(x1), _key(x2)
        if kind := promoted.get(given):
            x1, x2 = cast_to(x1, kind.dtype), cast_to(x2, kind.dtype)
            return call(x1, x2)
        if given in halves:
            return in_float32(x1, x2, halves[given])
        if is_operator and not (is_operand(x1) and is_operand(x2)):
            return NotImplemented
        x1, x2 = found = gathered(op.name, (x1, x2))
        if op.needs_float32(found, dtype := op.domain.admit(op.name, common_dtype(op.name, found))):
            if any(getattr(x, "dtype", None) is dtype for x in found):  # otherwise it follows the default dtype
                halves[_key(x1), _key(x2)] = dtype
            return in_float32(x1, x2, dtype)
        x1, x2 = unify(op.name, found, op.domain)
        row = plans.setdefault(_key(x1), {})
        if _key(x2) not in row:
            row[_key(x2)] = op.plan((x1 if isinstance(x1, Tensor) else x2)._kind)
        first, second = given
        if type(first) is Kind and type(second) is Kind and first.place is second.place:
            if first.floating or second.floating:  # otherwise the result follows the default dtype
                promoted[given] = x1._kind
        return call(x1, x2)

    def dispatch(x1: Any, x2: Any) -> Any:
        plan: _Plan | None = plans.get(_key(x1), {}).get(_key(x2))
        if plan is None and (type(x1) is Number or type(x2) is Number):
            x1, x2, plan = _with_number(op, x1, x2)
        if plan is None:
            return convert(x1, x2)
        return plan[2].dispatch((x1 if isinstance(x1, Tensor) else x2)._kind, (x1, x2), {})

    def call(x1: Any, x2: Any) -> Tensor:
        if active:
            return dispatch(x1, x2)  # type: ignore[no-any-return]
        if native and type(x1) is Tensor and type(x2) is Tensor and x1._kind is x2._kind:
            a, b, kind, first, second = x1._data, x2._data, x1._kind, x1._history, x2._history
            kernel = native if 1 < a.size * b.size < kind.direct_size else None
            recorded: Op = op
        else:
            kernel = None
        if kernel is None:
            try:
                if isinstance(x1, Tensor):
                    a, row, first = x1._data, plans[x1._kind], x1._history
                else:
                    a, row, first = x1, plans[type(x1)], None
                if isinstance(x2, Tensor):
                    b, (kernel, kind, recorded), second = x2._data, row[x2._kind], x2._history
                else:
                    b, (kernel, kind, recorded), second = x2, row[type(x2)], None
            except KeyError:
                pass
            if kernel is None:
                return convert(x1, x2)  # type: ignore[no-any-return]
        out = new(Tensor)
        try:
            out._data = kernel(a, b)
        except KERNEL_ERRORS as error:
            raise op.explain(error, (x1, x2)) from None
        out._kind = kind
        out._storage = out._history = None
        if (first is not None or second is not None) and differentiable and enabled.get():
            if first is not None and not isinstance(first, Node):
                first = edge_of(x1)
            if second is not None and not isinstance(second, Node):
                second = edge_of(x2)
            if tracked := (0 if first is None else 2) + (0 if second is None else 1):
                out._history = recorded.node((x1, x2), (first, second), tracked, {}, out)
        return out

    return call


_declared: dict[Callable[..., Tensor], Elementwise] = {}


def elementwise(
    domain: Domain,
    *rules: RuleFunction | Rule | None,
    result: Callable[[DType], DType] = unchanged,
    kernel: str | None = None,
    holomorphic: bool = False,
    widens: bool = True,
) -> Callable[[F], F]:
    """Give a signature of one or two operands its body. Its name is the kernel's, unless ``kernel`` is given.

    An op that ``widens`` computes a result of a half type in float32, if an operand would otherwise be rounded first.
    """

    def declare(signature: F) -> F:
        full = [rule if rule is None or isinstance(rule, Rule) else Rule(rule, reach=unchanged) for rule in rules]
        op = Elementwise(signature.__name__.lstrip("_"), *full, kernel=kernel, holomorphic=holomorphic)
        op.arity, op.domain, op.result, op.plans = signature.__code__.co_argcount, domain, result, {}
        op.node_type, op.widens = ElementwiseCall, widens
        op.function = function = _unary(op) if op.arity == 1 else _binary(op, is_operator=False)
        _declared[functools.update_wrapper(function, signature)] = op
        return cast(F, function)

    return declare


def declaration(function: Callable[..., Tensor]) -> Elementwise | None:
    return _declared.get(function)


def operator(function: Callable[..., Tensor]) -> Operator:
    """The form for ``x1 + x2``, which gives way to operands that it does not know."""
    return _binary(_declared[function], is_operator=True)


def reflected(function: Callable[..., Tensor]) -> Operator:
    call = operator(function)
    return lambda x2, x1: call(x1, x2)  # type: ignore[arg-type]
