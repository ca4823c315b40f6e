"""What to tell a user whose tensor requires grad and is about to leave ndtensor."""

from __future__ import annotations

import inspect
import os
import sys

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


def departure(what: str, remedy: str = "detach()") -> str:
    """The text of the error or warning. ``what`` names the step that cannot be differentiated."""
    caller = _caller()
    text = (
        f"{what}: {caller} left the Array API here with a tensor that requires grad, so its gradient would be lost; "
        f"call {remedy} first if that is meant, or wrap the outside code in an autograd.Function"
    )
    switch = _switch_that_is_off(caller.partition(".")[0])
    return f"{text}. The library's Array API support is off, so first {switch}" if switch else text
