"""``save`` and ``load``."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from typing import Any

import ndtensor.serialization as _files
from ndtensor.serialization import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    register_package,
    safe_globals,
)
from ndtensor.serialization._api import FileLike, load_for_caller
from ndtensor.serialization._locations import MapLocation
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
_FORCE = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def save(
    obj: Any,
    f: FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    *,
    compact: bool = False,
    durable: bool = False,
) -> None:
    """``ndtensor.save``: PyTorch's zip checkpoint, or the format that the name's suffix asks for."""
    if not _use_new_zipfile_serialization:
        raise ValueError(
            "save: the format from before PyTorch 1.6 is read but not written; leave out _use_new_zipfile_serialization"
        )
    _files.save(obj, f, pickle_module, pickle_protocol, compact=compact, durable=durable)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")


def load(
    f: FileLike,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    decode: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **pickle_load_args: Any,
) -> Any:
    """``ndtensor.load``. As in PyTorch, ``TORCH_FORCE_WEIGHTS_ONLY_LOAD=1`` overrides ``weights_only=False``."""
    if forced := _is_set(_FORCE):
        if _is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"):
            raise RuntimeError(f"load: {_FORCE} and TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD are both set; unset one")
        if pickle_module is not None:
            raise RuntimeError(f"load: a pickle_module can run any code, so it is refused while {_FORCE} is set")
    try:
        return load_for_caller(
            f, map_location, pickle_module, forced or weights_only, mmap, decode, storage_options, pickle_load_args
        )
    except _files.LoadError as error:
        if forced and "weights_only=False" in str(error):
            error.args = (f"{error}. weights_only=False has no effect while {_FORCE} is set",)
        raise
