"""``checkpoint``: trading computation for memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from ndtensor._core.dispatch.modes import is_batching, is_recording

P = ParamSpec("P")
R = TypeVar("R")


def checkpoint(function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
    """Call ``function``, and let backward compute its intermediate values again instead of keeping them.

    The function itself runs once, so its side effects and random draws happen once.
    """
    from ndtensor._transforms.record.recomputation import Tape  # `import ndtensor` does without the recorder

    return function(*args, **options) if is_recording() or is_batching() else Tape().call(function, *args, **options)
