"""SciPy's functions under their own names, for tensors and with gradients.

Use the modules here, or call ``install`` and use SciPy's. A name that has no namesake here gives SciPy's own object.
Importing this package does not import SciPy.
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from ndtensor._core.naming import publish as _publish
from ndtensor.scipy._install import MODULES as _MODULES
from ndtensor.scipy._install import install, uninstall

__all__ = ["install", "uninstall"]

_publish(_sys.modules[__name__])


def __getattr__(name: str) -> _typing.Any:
    if name.startswith("_"):
        raise AttributeError(f"module 'ndtensor.scipy' has no attribute {name!r}")
    if any(module.partition(".")[0] == name for module in _MODULES):
        return _importlib.import_module(f"{__name__}.{name}")
    return getattr(_importlib.import_module("scipy"), name)
