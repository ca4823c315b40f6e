"""``save`` and ``load``."""

from __future__ import annotations

import pickle
from typing import Any

import ndtensor.serialization as _files
from ndtensor.serialization import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    load,
    register_package,
    safe_globals,
)
from ndtensor.serialization._api import FileLike
from ndtensor.torch import _pickled_names  # noqa: F401

__all__ = [
    "DEFAULT_PROTOCOL",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "register_package",
    "safe_globals",
    "save",
]

DEFAULT_PROTOCOL = 2


def save(
    obj: Any,
    f: FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    *,
    compact: bool = False,
) -> None:
    """``ndtensor.save``: PyTorch's zip checkpoint, or the format that the name's suffix asks for."""
    if not _use_new_zipfile_serialization:
        raise ValueError(
            "save: the format from before PyTorch 1.6 is read but not written; leave out _use_new_zipfile_serialization"
        )
    _files.save(obj, f, pickle_module, pickle_protocol, compact=compact)
