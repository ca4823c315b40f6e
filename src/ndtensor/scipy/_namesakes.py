"""What every namesake of a SciPy function shares: its arguments as tensors, and the calls that SciPy can do itself."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

import numpy as np

from ndtensor._core import devices, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import asarray, from_host
from ndtensor._core.devices import Place
from ndtensor._core.dispatch.host import known_within, raise_if, to_host
from ndtensor._core.dispatch.modes import active, current
from ndtensor._core.naming import publish
from ndtensor._core.operands import common_dtype, common_place
from ndtensor._core.tensor import Tensor
from ndtensor.sparse import SparseTensor

F = TypeVar("F", bound=Callable[..., Any])
ArrayLike: TypeAlias = Any
Host: TypeAlias = np.ndarray[Any, Any]

_NUMBERS = frozenset({bool, complex, float, int, np.float64, np.int64})
_TARGETS = ("out", "output")


def _nothing_yet() -> list[Tensor]:
    return []


SHARED = {"shared": _nothing_yet}
"""As ``derived``, it gives the rules of one backward step a list in which the first leaves a solve for the others."""


class Refused(NotImplementedError):
    """An option that has no formula here. SciPy takes the call if no gradient is needed."""


def refuse(name: str, what: str, remedy: str = "") -> NoReturn:
    raise Refused(f"{name}: there is no gradient with {what}; {remedy}{remedy and ', or '}detach() the arguments")


def tensors_in(arguments: Iterable[Any]) -> list[Tensor]:
    """The tensors among nested lists, tuples, dicts and SciPy's constraints, with the values of sparse ones."""
    found = []
    for x in arguments:
        if isinstance(x, Tensor):
            found.append(x)
        elif type(x) is list or type(x) is tuple:
            found += () if len(x) > 8 and _NUMBERS.issuperset(map(type, x)) else tensors_in(x)
        elif type(x) is dict:
            found += tensors_in(x.values())
        elif isinstance(x, SparseTensor):
            found.append(x.values())
        elif type(x).__module__ == "scipy.optimize._constraints":
            found += tensors_in(vars(x).values())
    return found


def needs_gradient(*arguments: Any) -> bool:
    return any(map(is_recorded, tensors_in(arguments)))


def place_of(name: str, *arguments: Any) -> Place:
    tensors = tensors_in(arguments)
    return common_place(name, tensors) if tensors else devices.place(None)


def floats(name: str, *arguments: Any, least: dtypes.DType = dtypes.float32) -> list[Tensor]:
    """Tensors on one device and of one floating-point dtype. Integers alone give float64, and scalars are weak."""
    device = place_of(name, *arguments).device
    tensors = [asarray(x, device=device) for x in arguments]
    strong = [x for x, given in zip(tensors, arguments) if type(given) not in (bool, int, float)]
    dtype = common_dtype(name, [x for x in strong if x._kind.floating] or [dtypes.float64])
    dtype = dtypes.promote(dtype, least, name)
    return [
        asarray(given, dtype=dtype, device=device) if type(given) is float else x.to(dtype)
        for x, given in zip(tensors, arguments)
    ]


def doubles(name: str, *arguments: Any) -> list[Tensor]:
    """Real tensors in float64, for the functions that SciPy computes so whatever they are given."""
    found = floats(name, *arguments, least=dtypes.float64)
    if found[0]._kind.is_complex:
        raise TypeError(f"{name}: needs real input, got {found[0].dtype}")
    return found


def constant(values: ArrayLike, like: Tensor) -> Tensor:
    """Numbers from the host, on the device of ``like``. Floating-point ones get its precision."""
    host = np.array(values)
    if host.dtype.kind in "fc" and like._kind.floating:
        host = host.astype((dtypes.complex_of if host.dtype.kind == "c" else dtypes.real_of)(like.dtype), copy=False)
    return from_host(host, like._kind.place)


def flat_in(x: Tensor) -> Tensor:
    """Zeros that are in the graph of ``x``, for a result that is a step function of it."""
    return x.where(x.new_zeros((), dtype=dtypes.bool_), 0.0)


def fixed(name: str, what: str, value: Any) -> Any:
    """An argument that has no derivative, with NumPy's arrays and scalars in place of tensors."""
    if needs_gradient(value):
        raise NotImplementedError(f"{name}: there is no derivative in {what}; detach() it")
    return on_the_host(value)


def check_finite_input(name: str, is_wanted: bool, *tensors: Tensor) -> None:
    for x in tensors if is_wanted else ():
        if x._kind.is_complex or not known_within(x):
            raise_if(~x.isfinite(), ValueError, f"{name}: array must not contain infs or NaNs")


def on_the_host(x: Any) -> Any:
    """With NumPy's and SciPy's arrays in place of tensors. They must be neither kept nor written."""
    if isinstance(x, Tensor):
        host = to_host(x.detach().float() if x.dtype.kind == "V" else x.detach())
        return host if host.ndim else host[()]
    if isinstance(x, SparseTensor):
        return x.detach().to_scipy()
    if type(x) is dict:
        return {name: on_the_host(each) for name, each in x.items()}
    return type(x)(map(on_the_host, x)) if type(x) in (list, tuple) and tensors_in(x) else x


def as_results(x: Any, place: Place, given: Sequence[Any] = ()) -> Any:
    """What SciPy has returned, with tensors in place of its arrays and floats. They share no memory with ``given``."""
    if isinstance(x, np.ndarray | np.inexact | float | complex):
        host = np.require(x, requirements=("C", "W", "E"))
        is_shared = any(isinstance(each, np.ndarray) and np.may_share_memory(host, each) for each in given)
        return from_host(host.copy() if is_shared else host, place)
    return type(x)([as_results(each, place, given) for each in x]) if type(x) in (list, tuple) else x


def is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether SciPy's own routine will do: nothing needs a gradient, is on another device, or is being transformed."""
    if not tensors:
        return devices.place(None).is_cpu
    return not (active and current()) and all(x._kind.place.is_cpu and not is_recorded(x) for x in tensors)


def through_scipy(original: Callable[..., Any], place: Place, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args, kwargs = on_the_host((tuple(args), kwargs))
    given = [*args, *kwargs.values()]
    return as_results(original(*args, **kwargs), place, [y for x in given for y in (x if type(x) is tuple else [x])])


def namesake(home: ModuleType) -> Callable[[F], F]:
    """Declare a formula for SciPy's function of the same name in ``home``. That one serves the plain calls."""

    def declare(formula: F) -> F:
        name, signature = formula.__name__, inspect.signature(formula)
        original = getattr(home, name)
        writes = [each for each in signature.parameters if each.startswith("overwrite") or each in _TARGETS]

        def by_scipy(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            place, target = place_of(name, args, kwargs), None
            if writes:
                bound = signature.bind(*args, **kwargs)
                for key in bound.arguments.keys() & writes:
                    if key not in _TARGETS:  # a permission, which is not used
                        bound.arguments[key] = False
                    elif isinstance(bound.arguments[key], Tensor):
                        bound.arguments[key] = (target := bound.arguments[key]).numpy()
                args, kwargs = bound.args, bound.kwargs
            found = through_scipy(original, place, args, kwargs)
            return found if target is None else target

        @functools.wraps(formula)
        def call(*args: Any, **kwargs: Any) -> Any:
            tensors = tensors_in([*args, *kwargs.values()])
            if not is_plain(tensors):
                try:
                    return formula(*args, **kwargs)
                except Refused:
                    if needs_gradient(tensors):
                        raise
            return by_scipy(args, kwargs)

        return cast(F, call)

    return declare


def offer(name: str) -> Callable[[str], Any]:
    """Finish a public module. Gives its ``__getattr__``, which finds a submodule, or else SciPy's own object."""
    publish(module := sys.modules[name])
    children = [each.name for each in pkgutil.iter_modules(getattr(module, "__path__", []))]

    def find(attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        if attribute in children:
            return importlib.import_module(f"{name}.{attribute}")
        return getattr(importlib.import_module(name.removeprefix("ndtensor.")), attribute)

    return find
