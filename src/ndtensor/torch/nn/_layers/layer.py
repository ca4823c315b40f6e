"""What the built-in layers share: options kept as attributes, and a ``forward`` that hands them to a function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._ops.creation import empty
from ndtensor.torch.nn._layers.module import Module
from ndtensor.torch.nn._parameter import Parameter

_NOT_KEPT = frozenset({"bias", "device", "dtype", "freeze", "reduce", "size_average", "_weight", "_freeze"})


def new_parameter(shape: tuple[int, ...], device: DeviceLike | None, dtype: DTypeLike | None) -> Parameter:
    """An uninitialized parameter."""
    return Parameter(empty(shape, device=device, dtype=get_default_dtype() if dtype is None else dtype))


def _forward_to(function: Callable[..., Any], options: set[str], owner: str) -> Callable[..., Any]:
    """The ``forward`` that calls ``function`` with its inputs and with the layer's options."""
    signature = inspect.signature(function)
    passed = [name for name in signature.parameters if name in options]
    inputs = [each for name, each in signature.parameters.items() if each.default is each.empty and name not in passed]

    def forward(self: Layer, *given: Any, **named: Any) -> Any:
        if (count := len(given) + len(named)) != len(inputs):
            raise TypeError(
                f"{type(self).__name__}: a call takes ({', '.join(each.name for each in inputs)}), got {count} "
                "arguments; options go to the constructor"
            )
        return function(*given, **named, **{name: getattr(self, name) for name in passed})

    first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    forward.__qualname__, forward.__doc__ = f"{owner}.forward", f"``F.{function.__name__}`` with this layer's options."
    vars(forward)["__signature__"] = signature.replace(parameters=[first, *inputs])
    return forward


class Layer(Module):
    """A module that keeps its options as attributes.

    With the class keyword ``function``, ``forward`` calls that with every attribute which it has a parameter for.
    ``shows`` is the format of ``extra_repr``. An option that a pickle lacks takes the constructor's default.
    """

    _defaults: ClassVar[dict[str, Any]] = {}
    _function: ClassVar[Callable[..., Any]]
    _shows: ClassVar[str] = ""

    def __init_subclass__(
        cls, function: Callable[..., Any] | None = None, shows: str | None = None, **rest: Any
    ) -> None:
        super().__init_subclass__(**rest)
        if not cls.__module__.startswith(__package__):
            return
        options = {name: each for name, each in inspect.signature(cls).parameters.items() if name not in _NOT_KEPT}
        cls._defaults = {name: each.default for name, each in options.items() if each.default is not each.empty}
        if shows is not None:
            cls._shows = shows
        if function is not None:
            cls._function = staticmethod(function)
            if cls.forward is Module.forward:
                cls.forward = _forward_to(function, {*options, "training"}, cls.__name__)

    def __init__(self, **options: Any) -> None:
        super().__init__()
        for name, value in options.items():
            setattr(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.update({name: value for name, value in self._defaults.items() if not hasattr(self, name)})

    def extra_repr(self) -> str:
        return self._shows.format_map(vars(self))

    def _unusual_options(self, usual: dict[str, Any]) -> list[str]:
        """``name=value`` for each option that does not have its usual value."""
        return [f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name) != value]
