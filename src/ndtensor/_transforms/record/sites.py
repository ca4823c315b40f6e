"""Where in the user's code something happened."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

_PACKAGE = str(Path(__file__).parents[2]) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_SHORTCUT_DEPTH = 8


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return (_PACKAGE, "<frozen ", *[sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")])


def is_library(filename: str) -> bool:
    return filename.startswith(_library_folders()) or f"{os.sep}site-packages{os.sep}" in filename


class Site(NamedTuple):
    what: str
    line: str
    shortcut: Any = None  # which of ndtensor's tests for a quick formula this is
    error: Exception | None = None  # what eager code raises if a check fails

    def __str__(self) -> str:
        return f"{self.what} at {self.line}"


def user_line() -> str:
    """The innermost line of the user's, and the line of another library that it has led to."""
    frame: FrameType | None = sys._getframe(1)
    inner = ""
    while frame is not None:
        name = frame.f_code.co_filename
        if not is_library(name):
            return f"{name}:{frame.f_lineno}{inner and f' (in {inner})'}"
        if not inner and not name.startswith((_PACKAGE, _NUMPY)):
            inner = f"{name}:{frame.f_lineno}"
        frame = frame.f_back
    return inner or "an unknown line"


def shortcut_id() -> tuple[Any, ...]:
    """Names one test for a quick formula, by the lines of the ops that have led to it."""
    frame: FrameType | None = sys._getframe(1)
    lines: list[Any] = []
    while (
        frame is not None and len(lines) < _SHORTCUT_DEPTH and frame.f_code.co_filename.startswith((_PACKAGE, _NUMPY))
    ):
        if frame.f_globals["__name__"].startswith(("ndtensor._ops.", "ndtensor.torch.")):
            lines.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return tuple(lines)


def stack_level() -> int:
    """For ``warnings.warn`` in the caller, to point at the first line outside ndtensor."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level
