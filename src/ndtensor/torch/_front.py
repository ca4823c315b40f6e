"""What turns a method into a function of ``ndtensor.torch``: ``out=``, and PyTorch's result dtypes.

A front has the static type of what it wraps, so that an editor shows that signature and docstring. Python's types
cannot add a keyword, so ``out`` shows only at run time.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any, Concatenate, ParamSpec, TypeVar

from ndtensor._core import dtypes
from ndtensor._core.convert import Operand, as_operand, as_tensor
from ndtensor._core.dtypes import BOOL, COMPLEX, REAL, SCALAR_CATEGORY, DType
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.memory.copy_on_write import before_write
from ndtensor._core.memory.regions import check_writable
from ndtensor._core.naming import wraps_signature
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import as_float32, narrowed, would_round
from ndtensor._methods.adapters import resolve_aliases
from ndtensor._methods.defaults import default_for, get_default_dtype

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")

_OUT = Parameter("out", Parameter.KEYWORD_ONLY, default=None, annotation="Tensor | tuple[Tensor, ...] | None")
_WORD = re.compile(r"\w+")


def _store_all(values: Sequence[Tensor], targets: Sequence[Tensor], spares: Sequence[Tensor | None]) -> None:
    for value, target, spare in zip(values, targets, spares):
        if spare is not None:
            target.data = spare
        target.copy_(value)


def store(name: str, result: R, out: Any) -> R:
    """Copy a result into ``out``, or raise and leave ``out`` as it was. An empty ``out`` takes the result's shape."""
    single = isinstance(result, Tensor)
    results: Any = (result,) if single else result
    targets = (out,) if single else out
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
    if single and result.shape == out.shape:  # type: ignore[attr-defined]
        out.copy_(result)
    else:  # whatever may fail comes before the first change
        values = [value.to(target.dtype) for value, target in zip(results, targets)]
        spares = [None if x.shape == target.shape else x.new_empty(x.shape) for x, target in zip(values, targets)]
        for target in targets:
            before_write(target)
        uninterrupted(_store_all, values, targets, spares)
    stored: R = out if single else getattr(result, "_make", tuple)(targets)  # type: ignore[assignment]
    return stored


def _is_numpys(parameter: Parameter) -> bool:
    """Whether a method has this keyword for NumPy's sake. A front never passes it on."""
    return parameter.kind is Parameter.KEYWORD_ONLY and parameter.name in ("axis", "keepdims", "out")


def described(front: Callable[..., Any], function: Callable[..., Any], *names: str, out: bool = True) -> Any:
    """``front`` with the name, docstring and signature of ``function``, whose first parameters it calls ``names``."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if not _is_numpys(each)]
    renamed = {each.name: name for each, name in zip(parameters, names) if each.name != name}
    for at, name in enumerate(names):
        parameters[at] = parameters[at].replace(name=name, kind=Parameter.POSITIONAL_OR_KEYWORD)
    if out:
        parameters.insert(len(parameters) - (parameters[-1].kind is Parameter.VAR_KEYWORD), _OUT)
    parts = (function.__doc__ or "").split("``")
    parts[1::2] = [_WORD.sub(lambda word: renamed.get(word[0], word[0]), code) for code in parts[1::2]]
    front.__name__, front.__doc__ = function.__name__, "``".join(parts)
    wraps_signature(front, function)
    front.__annotations__ = {renamed.get(name, name): note for name, note in front.__annotations__.items()}
    vars(front)["__signature__"] = signature.replace(parameters=parameters)
    return front


def with_out(function: F) -> F:
    """``function``, taking ``out=`` too."""

    def front(*args: Any, out: Any = None, **options: Any) -> Any:
        result = function(*args, **resolve_aliases(options)) if options else function(*args)
        return result if out is None else store(front.__name__, result, out)

    return described(front, function)  # type: ignore[no-any-return]


def floating(x: Any, name: str) -> Tensor:
    """Booleans and integers as the default floating-point dtype."""
    tensor = as_tensor(x, name)
    return tensor if tensor._kind.floating else cast(tensor, get_default_dtype())


def conversion_advice(given: object) -> str:
    way = "to_dense()" if hasattr(given, "to_dense") else "torch.tensor"
    return f"got a {type(given).__name__}; convert it with {way}"


def _not_a_tensor(name: str, given: object) -> TypeError:
    return TypeError(f"{name}: needs a tensor, {conversion_advice(given)}")


def plain(function: F, floats: bool = False) -> F:
    """The front of a function of one tensor. With ``floats``, it computes integers in the default dtype."""

    def front(input: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(input, Tensor):
            raise _not_a_tensor(front.__name__, input)
        if floats and not input._kind.floating:
            input = cast(input, get_default_dtype())
        return function(input, *args, **resolve_aliases(options)) if options else function(input, *args)

    return described(front, function, "input", out=False)  # type: ignore[no-any-return]


def unary(function: F, floats: bool = False) -> F:
    """``plain``, taking ``out=`` too."""

    def front(input: Any, *args: Any, out: Any = None, **options: Any) -> Any:
        if not isinstance(input, Tensor):
            raise _not_a_tensor(front.__name__, input)
        if floats and not input._kind.floating and options.get("dtype") is None:
            (input,), dtype = wide_promoted(front.__name__, input, floats=True)
            result = narrowed(function(input, *args, **resolve_aliases(options)), dtype)
        else:
            result = function(input, *args, **resolve_aliases(options)) if options else function(input, *args)
        return result if out is None else store(front.__name__, result, out)

    return described(front, function, "input")  # type: ignore[no-any-return]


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


def _promotion(name: str, operands: Sequence[Any], floats: bool) -> tuple[list[Any], DType]:
    found = [as_operand(x, name) for x in operands]
    dtype = common_dtype(name, *found)
    if floats and dtypes.category(dtype) < REAL:
        dtype = get_default_dtype()
    if not any(isinstance(x, Tensor) for x in found):
        found[0] = as_tensor(found[0], name)
    return found, dtype


def _cast_all(operands: Sequence[Any], dtype: DType) -> list[Any]:
    return [cast(x, dtype) if isinstance(x, Tensor) else x for x in operands]


def promoted(name: str, *operands: Any, floats: bool = False) -> list[Any]:
    """Operands in the dtype of PyTorch's result. One at least becomes a tensor."""
    return _cast_all(*_promotion(name, operands, floats))


def wide_promoted(name: str, *operands: Any, floats: bool = False) -> tuple[list[Any], DType]:
    """``promoted``, but in float32 if an operand would be rounded to a half type; and the dtype for ``narrowed``."""
    found, dtype = _promotion(name, operands, floats)
    return as_float32(found) if would_round(found, dtype) else _cast_all(found, dtype), dtype


def binary(
    function: Callable[Concatenate[Any, P], R], floats: bool = False, second: str = "other", widens: bool = True
) -> Callable[Concatenate[Operand, P], R]:
    """The front of an elementwise function of two operands, the second of which is called ``second``.

    ``widens`` is as in ``elementwise``.
    """
    least = REAL if floats else BOOL
    call: Callable[..., Any] = function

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
            operands, dtype = wide_promoted(front.__name__, input, other, floats=floats)
            result = narrowed(call(*(operands if widens else _cast_all(operands, dtype)), *args, **options), dtype)
        else:
            result = call(input, other, *args, **options) if args or options else call(input, other)
        return result if out is None else store(front.__name__, result, out)

    return described(front, function, "input", second)  # type: ignore[no-any-return]
