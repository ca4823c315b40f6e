"""Native code for programs on the CPU, through llvmlite. Importing this package does not import llvmlite."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys


@functools.cache
def _is_installed() -> bool:
    return sys.maxsize > 2**32 and sys.byteorder == "little" and importlib.util.find_spec("llvmlite") is not None


def why_not() -> str | None:
    """The reason why no code is generated, if there is one."""
    setting = os.environ.get("NDTENSOR_NATIVE", "").strip()
    if setting not in ("", "0", "1"):
        raise ValueError(f"NDTENSOR_NATIVE: must be 0 or 1, got {setting!r}")
    return "NDTENSOR_NATIVE=0" if setting == "0" else None if _is_installed() else "llvmlite is not installed"
