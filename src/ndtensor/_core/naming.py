"""Gives public functions and errors their public module, which ``help`` and tracebacks show and pickles store."""

from __future__ import annotations

from types import FunctionType, ModuleType


def publish(*modules: ModuleType) -> None:
    """What several of the modules export belongs to the first."""
    for module in modules:
        for name in module.__all__:
            found = getattr(module, name)
            if isinstance(found, FunctionType) or (isinstance(found, type) and issubclass(found, Exception)):
                if found.__module__.startswith("ndtensor.") and "._" in found.__module__ and found.__name__ == name:
                    found.__module__ = module.__name__
