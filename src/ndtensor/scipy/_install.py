"""Makes calls of SciPy that involve a tensor reach the namesakes."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

MODULES = (
    "integrate", "interpolate", "linalg", "ndimage", "optimize", "optimize.elementwise", "signal", "sparse",
    "sparse.linalg", "spatial.distance", "special", "stats",
)  # fmt: skip
_SWITCH = "SCIPY_ARRAY_API"
_ABSENT = object()

_undo: list[Callable[[], object]] = []


def is_installed() -> bool:
    return bool(_undo)


def _switch_on() -> None:
    """SciPy reads the variable once, when it first imports one of its subpackages."""
    read = getattr(sys.modules.get("scipy._lib._array_api"), _SWITCH, None)
    if read is not None and not read:
        warnings.warn(
            f"install: SciPy has been imported already, so it is too late to set {_SWITCH}. The functions of "
            "ndtensor.scipy are installed, but SciPy's own support for tensors, as in stats.ttest_ind, stays off. "
            f"Call install() before SciPy is imported, or set {_SWITCH}=1 in the environment",
            stacklevel=3,
        )
    elif not os.environ.get(_SWITCH):
        os.environ[_SWITCH] = "1"
        _undo.append(lambda: os.environ.pop(_SWITCH, None))


def _replace(owner: Any, name: str, replacement: Any) -> None:
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, replacement)
    _undo.append(lambda: delattr(owner, name) if own is _ABSENT else setattr(owner, name, own))


def _replacements(theirs: ModuleType, ours: ModuleType) -> Iterator[tuple[Any, str, Any]]:
    from ndtensor.scipy import _redirects

    if theirs.__name__ == "scipy.sparse":
        yield from _redirects.of_sparse_operators()
    for name in ours.__all__:
        original, own = getattr(theirs, name, None), getattr(ours, name)
        if inspect.isclass(original):
            yield from _redirects.of_class(original, own)
        elif hasattr(type(own), "_replacements"):
            yield from ((cls, key, _redirects.method(cls, key, formula)) for cls, key, formula in own._replacements())
        elif callable(original) and not isinstance(original, np.ufunc):  # a ufunc asks the tensor itself
            yield theirs, name, _redirects.Redirect(original, own, theirs.__name__, name)


def install() -> None:
    """Send each call of ``scipy.*`` that involves a tensor to its namesake here, and set ``SCIPY_ARRAY_API``.

    A call involves one if it is among the arguments, or if a function among them returns one. Any other call is
    SciPy's own. A function that was imported by name before this is not reached, so call it first.
    """
    if _undo:
        return
    if importlib.util.find_spec("scipy") is None:
        raise ModuleNotFoundError("install: SciPy is not installed; run pip install 'ndtensor[scipy]'", name="scipy")
    try:
        _switch_on()
        pairs = [
            [importlib.import_module(f"{root}.{name}") for root in ("scipy", "ndtensor.scipy")] for name in MODULES
        ]
        for replacement in [each for theirs, ours in pairs for each in _replacements(theirs, ours)]:
            _replace(*replacement)
    except BaseException:
        uninstall()
        raise


def uninstall() -> None:
    """Undo ``install``. If SciPy has read ``SCIPY_ARRAY_API`` meanwhile, its own support for tensors stays on."""
    while _undo:
        _undo.pop()()
