"""The type of ``torch.__version__``."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any


def _release(version: object) -> tuple[int, ...] | None:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else version
    found = re.match(r"v?([0-9]+(\.[0-9]+)*)", text) if isinstance(text, str) else None
    return None if found is None else (*map(int, found[1].split(".")), 0, 0)[:3]


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    def method(self: str, other: Any, /) -> bool:
        theirs = _release(other)
        return compare(str(self), other) if theirs is None else compare(_release(self), theirs)

    return method


class Version(str):
    """A string that is ordered by its numbers, against a string or a tuple: as text, 2.13 would come before 2.2."""

    __slots__ = ()
    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # a checkpoint that records the version needs no class of ours
