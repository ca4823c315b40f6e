"""``jit``. The recorder and the compiler are imported at the first call, so that ``import ndtensor`` stays quick."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

import numpy as np

from ndtensor._core.autograd.engine import nan_advice
from ndtensor._core.autograd.graph import observers
from ndtensor._core.dispatch.modes import active, current

if TYPE_CHECKING:
    from ndtensor._transforms.replay.cache import Cache

P = ParamSpec("P")
R = TypeVar("R")

_QUIET = frozenset({"ignore", "warn"})


class Jitted(Generic[P, R]):
    """What ``jit`` returns."""

    __wrapped__: Callable[P, R]
    _keeps_tallies = False

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._argnums = vars(function).get("_argnums") if inspect.isfunction(function) else None

    @functools.cached_property
    def _cache(self) -> Cache:
        from ndtensor._transforms.replay.cache import Cache

        name = getattr(self, "__qualname__", type(self.__wrapped__).__name__)
        return Cache(self.__wrapped__, name, self._keeps_tallies)

    def __call__(self, *args: P.args, **options: P.kwargs) -> R:
        if (fast := self._cache.fast_path) and not options and (found := fast(args)) is not NotImplemented:
            return found  # type: ignore[no-any-return]
        if (active and current()) or observers.get() or nan_advice.get() or not _QUIET.issuperset(np.geterr().values()):
            return self.__wrapped__(*args, **options)  # something wants to see each op
        result: R = self._cache.call(args, options)
        if self._argnums is not None:
            from ndtensor._transforms.replay.cache import as_numpy, has_tensor

            return result if has_tensor(args, self._argnums) else as_numpy(result)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """A jitted module still has its ``parameters`` and ``eval``."""
        if name.startswith("_"):
            raise AttributeError(f"a jitted function has no attribute {name!r}")
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    @functools.cached_property
    def _renamed(self) -> Callable[P, R]:
        """A copy of the function, under a name that still leads to it once the jitted one has taken its place."""
        old: Any = self.__wrapped__
        new = types.FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__)
        new.__kwdefaults__, new.__qualname__ = old.__kwdefaults__, f"{old.__qualname__}._renamed"
        vars(new).update(vars(old))
        return new

    def __reduce__(self) -> Any:
        """As a function is pickled: by name, except by cloudpickle in ``__main__``. No program goes along."""
        found: Any = inspect.getmodule(self)
        state = {"_keeps_tallies": True} if self._keeps_tallies else None
        for name in (qualified := vars(self).get("__qualname__", "")).split("."):
            found = getattr(found, name, None)
        if found is not self or not inspect.isfunction(self.__wrapped__):
            return jit, (self.__wrapped__,), state
        return (jit, (self._renamed,), state) if self.__module__ == "__main__" else qualified

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"

    def explain(self) -> str:
        """The programs so far, with their kernels and guards, and the line behind each recording or fallback."""
        from ndtensor._transforms.replay.explain import explanation

        return explanation(self._cache)


def jit(function: Callable[P, R], /) -> Jitted[P, R]:
    """Decorate a function so that a call records its ops, and later calls run them as one compiled program.

    Python effects such as ``print`` happen only while it records. What the recording has assumed is checked on every
    call, so the results are those of eager code, up to rounding. ``explain()`` of the result tells what was compiled.
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"jit: expected a function, got {function!r}; write @jit above its definition")
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"jit: the body of {function!r} runs after its call returns; jit a function that it calls")
    return Jitted(function)
