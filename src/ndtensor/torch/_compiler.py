"""``torch.compile``, over ``ndtensor.jit``."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ndtensor._core import checks
from ndtensor._core.dispatch.modes import announce_hidden_state, is_recording
from ndtensor._transforms.jit import jit
from ndtensor.torch.nn._layers.module import Module

__all__ = ["compile", "disable", "is_compiling", "is_dynamo_compiling", "is_exporting", "reset"]

_BACKENDS = ("inductor", "aot_eager", "cudagraphs", "eager")
_MODES = (None, "default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """A program for PyTorch counts on its appends, as of a hook's outputs, being made on every call."""
    jitted = jit(function)
    jitted._keeps_tallies = True
    return jitted


class OptimizedModule(Module):
    """A module whose calls are compiled. As in PyTorch, the keys of its state dict start with "_orig_mod."."""

    def __init__(self, module: Module, is_compiled: bool) -> None:
        super().__init__()
        self._modules["_orig_mod"] = module
        vars(self).update(training=module.training, forward=_jit(module) if is_compiled else module)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_modules" not in vars(self):
            return super().__getattr__(name)
        module = self._modules["_orig_mod"]
        return module if name == "_orig_mod" else getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._orig_mod, name, value)
        if name == "training":
            vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """``ndtensor.jit`` of a module or a function, or without one a decorator. The backend "eager" compiles nothing."""
    checks.choice("compile", "backend", backend, _BACKENDS)
    checks.choice("compile", "mode", mode, _MODES)
    if model is None:
        return functools.partial(compile, backend=backend, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: takes a module or a function, got a {type(model).__name__}")
    if isinstance(model, Module) and not disable:
        return OptimizedModule(model, backend != "eager")
    return model if disable or backend == "eager" else _jit(model)


def disable(fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A function whose Python code runs on every call. So a compiled function that calls it stays eager."""
    if fn is None:
        return functools.partial(disable, reason=reason)

    @functools.wraps(fn, updated=())
    def eager(*args: Any, **options: Any) -> Any:
        announce_hidden_state(f"calls a function under compiler.disable{f' ({reason})' if reason else ''}")
        return fn(*args, **options)

    return eager


def reset() -> None:
    """There is nothing to clear: each compiled function holds its own programs, and checks them on every call."""


def is_compiling() -> bool:
    """Whether the ops of this call are being recorded."""
    return is_recording()


def is_dynamo_compiling() -> bool:
    """Always false: ``compile`` does not use TorchDynamo."""
    return False


def is_exporting() -> bool:
    """Always false."""
    return False
