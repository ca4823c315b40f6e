"""What ``install`` puts in the place of SciPy's functions and methods."""

from __future__ import annotations

import copy
import ctypes
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse.linalg

from ndtensor._ops.sparse.tensor import SparseTensor, from_scipy
from ndtensor.scipy import _install
from ndtensor.scipy._namesakes import needs_gradient, place_of, tensors_in
from ndtensor.scipy._solvers.sparse import Factorization

_FUNCTIONS = ("f", "fun", "func", "constraints", "events", "gfun", "hfun")
"""The parameters of solvers whose functions may bring in tensors."""

_SPARSE_OPERATORS = (
    "__add__", "__matmul__", "__mul__", "__radd__", "__rmatmul__", "__rmul__", "__rsub__", "__sub__", "__truediv__",
    "dot", "multiply",
)  # fmt: skip
_SPARSE_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


class _Proxy:
    """It passes for the callable that it wraps, also as a key of a dict."""

    def __init__(self, wrapped: Any) -> None:
        self.__wrapped__ = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == (other.__wrapped__ if isinstance(other, _Proxy) else other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _ReturnsTensor(Exception):
    """Stops SciPy's solver, so that the namesake can start again."""


class _Watched(_Proxy):
    def __init__(self, wrapped: Any, is_ours: Callable[[Any], Any]) -> None:
        self.__wrapped__, self._is_ours = wrapped, is_ours

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        out = self.__wrapped__(*args, **kwargs)
        if type(out) is not float and type(out) is not np.ndarray and self._is_ours([out]):
            raise _ReturnsTensor
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return _Watched, (self.__wrapped__, self._is_ours)


def _watched(x: Any, is_ours: Callable[[Any], Any]) -> Any:
    """A function, a constraint that has one, or a list of those."""
    if type(x) in (list, tuple):
        return type(x)([_watched(each, is_ours) for each in x])
    if type(x) is dict and callable(x.get("fun")):
        return x | {"fun": _Watched(x["fun"], is_ours)}
    if isinstance(x, scipy.optimize.NonlinearConstraint):
        (x := copy.copy(x)).fun = _Watched(x.fun, is_ours)
        return x
    is_python = callable(x) and not isinstance(x, ctypes._CFuncPtr)  # type: ignore[attr-defined]
    return _Watched(x, is_ours) if is_python else x


def _test_for(caller: FrameType) -> Callable[[Any], Any]:
    """Which values make a call ours. SciPy and scikit-learn pass tensors to routines that they know to give arrays."""
    return needs_gradient if str(caller.f_globals.get("__name__")).startswith(("scipy.", "sklearn.")) else tensors_in


class _Factors(_Proxy):
    """SuperLU's factors of SciPy's own matrix, which then meet a tensor."""

    dtype: Any

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.__wrapped__)

    def __dir__(self) -> list[str]:
        return dir(self.__wrapped__)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if not tensors_in([rhs]):
            return self.__wrapped__.solve(rhs, trans)
        return Factorization.of_constant(self.__wrapped__, self.dtype, place_of("solve", rhs)).solve(rhs, trans)


def _factorizing(original: Callable[..., Any]) -> Callable[..., Any]:
    """For ``splu``, and for ``factorized``, which gives the method ``solve`` of such factors."""

    @functools.wraps(original)
    def call(A: Any, *args: Any, **kwargs: Any) -> Any:
        found = original(A, *args, **kwargs)
        if not isinstance(factors := getattr(found, "__self__", found), scipy.sparse.linalg.SuperLU):
            return found
        (own := _Factors(factors)).dtype = np.result_type(getattr(A, "dtype", float), np.float32)
        return own if factors is found else own.solve

    return call


class Redirect(_Proxy):
    def __init__(self, original: Any, own: Callable[..., Any], module: str, name: str) -> None:
        super().__init__(_factorizing(original) if name in ("splu", "factorized") else original)
        self._own, self.__module__, self.__doc__, self.__qualname__ = own, module, original.__doc__, name
        is_solver = module.startswith(("scipy.integrate", "scipy.optimize"))
        self._functions = {
            at: key for at, key in enumerate(inspect.signature(own).parameters) if key in _FUNCTIONS and is_solver
        }

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.__wrapped__)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not _install.is_installed():
            return self.__wrapped__(*args, **kwargs)
        is_ours, keys = _test_for(sys._getframe(1)), self._functions
        if not is_ours([*args, *kwargs.values()] if kwargs else args):
            if not keys:
                return self.__wrapped__(*args, **kwargs)
            given = [_watched(x, is_ours) if at in keys else x for at, x in enumerate(args)]
            named = {key: _watched(x, is_ours) if key in keys.values() else x for key, x in kwargs.items()}
            try:
                return self.__wrapped__(*given, **named)
            except _ReturnsTensor:
                pass
        return self._own(*args, **kwargs)


def method(cls: type, name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    """A method that leaves a call with a tensor to ``formula``. A subclass may mean something else by it."""
    original = getattr(cls, name)

    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(self) is cls and (tensors_in(args) or (kwargs and tensors_in(kwargs.values()))):
            return formula(self, *args, **kwargs)
        return original(self, *args, **kwargs)

    return call


class _Root:
    pass


class _FormerMatrix(_Root, SparseTensor):
    """An object can only change to a class with a like root, and that of SciPy's ``*_matrix`` classes is no ABC."""

    _of: Any = SparseTensor._of

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (SparseTensor,), self.__getstate__()


def _of_sparse(cls: type, construct: Callable[..., SparseTensor]) -> Iterator[tuple[type, str, Any]]:
    def become(self: Any, *args: Any, **kwargs: Any) -> None:
        own = _FormerMatrix if isinstance(self, scipy.sparse.spmatrix) else SparseTensor
        self.__dict__, self.__class__ = vars(construct(*args, **kwargs)), own

    yield cls, "__init__", method(cls, "__init__", become)


def of_sparse_operators() -> Iterator[tuple[type, str, Any]]:
    def operator(name: str) -> Callable[..., Any]:
        return lambda self, other: getattr(from_scipy(self, place_of(name, other)), name)(other)

    for cls in [
        getattr(scipy.sparse, f"{format}_{kind}") for format in _SPARSE_FORMATS for kind in ("array", "matrix")
    ]:
        yield from ((cls, name, method(cls, name, operator(name))) for name in _SPARSE_OPERATORS)


def of_class(cls: type, own: Any) -> Iterator[tuple[type, str, Any]]:
    """An instance that is made from a tensor becomes one of ours. One that is not is converted when it meets one."""
    if inspect.isfunction(own):
        yield from _of_sparse(cls, own)
        return

    def become(self: Any, *args: Any, **kwargs: Any) -> None:
        self.__class__ = own
        own.__init__(self, *args, **kwargs)

    def query(name: str) -> Callable[..., Any]:
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(own._from_scipy(self, place_of(name, args, kwargs).device), name)(*args, **kwargs)

        return call

    yield cls, "__init__", method(cls, "__init__", become)
    yield from ((cls, name, method(cls, name, query(name))) for name in own._queries)
