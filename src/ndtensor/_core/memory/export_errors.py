"""What to tell a user whose tensor requires grad and is about to leave ndtensor."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Iterator

_GO_BETWEENS = ("ndtensor", "numpy", "array_api_compat")


def _caller() -> str:
    """The innermost function of another library on the stack that is not one of its conversion helpers."""
    frame = inspect.currentframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package not in _GO_BETWEENS and "array_api" not in module and "._lib." not in module:
            if hasattr(sys.modules.get(package), "__version__") and package != "__main__":
                return f"{module}.{frame.f_code.co_qualname}"
            break
        frame = frame.f_back
    return "the calling code"


def _switch_that_is_off(package: str) -> str | None:
    """How to make a library compute with tensors, if it has not been told to."""
    steps = []
    if package in ("scipy", "sklearn"):
        read = getattr(sys.modules.get("scipy._lib._array_api"), "SCIPY_ARRAY_API", os.environ.get("SCIPY_ARRAY_API"))
        if not read:  # SciPy reads the variable once, when it is imported
            steps.append("set the environment variable SCIPY_ARRAY_API=1 before SciPy is imported")
    if package == "sklearn" and not sys.modules[package].get_config()["array_api_dispatch"]:
        steps.append("call sklearn.set_config(array_api_dispatch=True)")
    return ", and ".join(steps) or None


def _scipy_callables() -> Iterator[tuple[str, str]]:
    """The module and the name of what each of SciPy's frames is executing, from here out to other code."""
    frame = inspect.currentframe()
    while frame is not None:
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if module.startswith("scipy."):
            own = frame.f_locals
            if "<locals>" in code.co_qualname:  # a decorator's wrapper
                wrapped = [own.get(name) for name in code.co_freevars]
                yield from ((x.__module__, x.__name__) for x in wrapped if inspect.isfunction(x) and x.__module__)
            elif "self" in own:
                owner = type(getattr(own["self"], "__dict__", {}).get("dist", own["self"]))  # a frozen distribution's
                yield owner.__module__, owner.__name__.removesuffix("_gen").removesuffix("_frozen")
            else:
                yield module, code.co_name
        elif module.partition(".")[0] not in _GO_BETWEENS:
            return
        frame = frame.f_back


def _namesake_advice() -> str | None:
    """How to reach ``ndtensor.scipy``, if it has the function that was called. This is only for the text."""
    called = [pair for pair in _scipy_callables() if pair[0].startswith("scipy.") and "._lib." not in pair[0]]
    if not called:
        return None
    (home, name), front = called[-1], importlib.import_module("ndtensor.scipy._install")
    for module in front.MODULES:
        is_near = module.partition(".")[0] == home.split(".")[1]
        if is_near and name in importlib.import_module(f"ndtensor.scipy.{module}").__all__:
            if not front.is_installed():
                return f"call ndtensor.scipy.install() before SciPy is imported, or use ndtensor.scipy.{module}.{name}"
            if inspect.isfunction(getattr(sys.modules[f"scipy.{module}"], name)):
                return f"import {name} after ndtensor.scipy.install(), since a name imported earlier is SciPy's own"
    return None


def departure(what: str, remedy: str = "detach()") -> str:
    """The text of the error or warning. ``what`` names the step that cannot be differentiated."""
    caller = _caller()
    text = (
        f"{what}: {caller} left the Array API here with a tensor that requires grad, so its gradient would be lost; "
        f"call {remedy} first if that is meant, or wrap the outside code in an autograd.Function"
    )
    if advice := _namesake_advice():
        return f"{text}. For its gradient, {advice}"
    switch = _switch_that_is_off(caller.partition(".")[0])
    return f"{text}. The library's Array API support is off, so first {switch}" if switch else text
