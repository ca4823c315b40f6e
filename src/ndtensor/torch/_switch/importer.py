"""Answers imports of ``torch`` and its submodules."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from ndtensor.torch._switch import mentions


def _is_torch(name: str) -> bool:
    return name.partition(".")[0] == "torch"


def _module(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(f"ndtensor.{name}")
    except ModuleNotFoundError as error:
        if not _is_torch((error.name or "").removeprefix("ndtensor.")):
            raise
    return mentions.Namespace(name) if mentions.is_module(name) else None


class Finder:
    """It gives the very modules of ``ndtensor.torch``. Loaded again under another name, each class would be two."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        found = _module(name) if _is_torch(name) else None
        return None if found is None else ModuleSpec(name, self, loader_state=found)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = module.__spec__.loader_state


def forget() -> None:
    """Drop the aliases, and the namespaces that imports have left on our modules."""
    for name in [name for name in sys.modules if _is_torch(name)]:
        parent, _, child = name.rpartition(".")
        if isinstance(sys.modules.pop(name), mentions.Namespace):
            getattr(sys.modules.get(f"ndtensor.{parent}"), "__dict__", {}).pop(child, None)
