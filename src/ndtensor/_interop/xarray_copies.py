"""xarray copies its data with ``copy.deepcopy``: in ``copy``, ``sortby``, ``align`` and ``reindex``, among others.

Anywhere else a deep copy starts a new graph, as copying a model needs. Here that would drop the gradient silently,
and the caller is the only thing that tells the two apart.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.tensor import Tensor

_DeepCopy: TypeAlias = Callable[[Tensor, dict[int, Any]], Tensor]


def _asked_by_xarray() -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") in (__name__, "copy"):
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("xarray.")


def keeping_the_graph(deep: _DeepCopy) -> _DeepCopy:
    @functools.wraps(deep)
    def method(x: Tensor, memo: dict[int, Any], /) -> Tensor:
        return x.clone() if is_recorded(x) and _asked_by_xarray() else deep(x, memo)

    return method
