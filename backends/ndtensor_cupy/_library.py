"""CuPy's modules, imported on first use because that takes a second."""

from __future__ import annotations

import functools
import importlib
from typing import Any

_INSTALL = "run `pip install -U cupy-cuda12x` (13x for CUDA 13), or add the extra ndtensor[cuda12] or ndtensor[cuda13]"
_OLDEST = (14, 2)
"""Before it, views that span over 2 GiB are misaddressed, ``add.at`` refuses int64, and ``sign`` is wrong."""


@functools.cache
def load(name: str) -> Any:
    try:
        version = importlib.import_module("cupy").__version__
    except ImportError as error:
        raise RuntimeError(f"cuda: CuPy is needed, and importing it failed ({error}); {_INSTALL}") from None
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise RuntimeError(f"cuda: CuPy {oldest} or later is needed, and {version} is installed; {_INSTALL}")
    return importlib.import_module(name)


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect every global must not need CuPy
            raise AttributeError(name)
        return getattr(load(self._name), name)


cupy, cupyx, special = _Module("cupy"), _Module("cupyx"), _Module("cupyx.scipy.special")
sparse = _Module("cupyx.scipy.sparse")
