"""What to tell a user whose tensor requires grad and is about to leave ndtensor."""

from __future__ import annotations

import inspect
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


def departure(what: str, remedy: str = "detach()") -> str:
    """The text of the error or warning. ``what`` names the step that cannot be differentiated."""
    return (
        f"{what}: {_caller()} left the Array API here with a tensor that requires grad, so its gradient would be lost; "
        f"call {remedy} first if that is meant, or wrap the outside code in an autograd.Function"
    )
