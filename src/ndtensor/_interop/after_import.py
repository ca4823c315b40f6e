"""Runs a function once another library has been imported, without importing it."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Action = Callable[[ModuleType], None]


def _run(action: _Action, module: ModuleType) -> None:
    try:
        action(module)
    except Exception as error:  # an unknown version of the library must still import
        warnings.warn(f"ndtensor could not register with {module.__name__}: {error!r}", RuntimeWarning, stacklevel=2)


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec, action: _Action) -> None:
        self._spec, self._action = spec, action
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        if self._spec.loader is self:  # type: ignore[comparison-overlap]
            module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _run(self._action, module)


class _Finder:
    def __init__(self, actions: Mapping[str, _Action]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec, self.actions[name])
                return spec  # type: ignore[no-any-return]
        return None


def after_import(actions: Mapping[str, _Action]) -> None:
    """Call each action with the module of its name: now if that is imported already, and otherwise when it is."""
    sys.meta_path.insert(0, _Finder(actions))
    for name, action in actions.items():
        if sys.modules.get(name) is not None:
            _run(action, importlib.import_module(name))  # which waits if another thread is still running it
