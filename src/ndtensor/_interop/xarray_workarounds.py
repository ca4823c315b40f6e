"""The two behaviours that depend on whether xarray is the caller. It has no protocol for either, as of 2026.9."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.tensor import Tensor

_DeepCopy: TypeAlias = Callable[[Tensor, dict[int, Any]], Tensor]


def _copied_by_xarray() -> bool:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") in (__name__, "copy"):
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("xarray.")


def wrap_deepcopy(deepcopy: _DeepCopy) -> _DeepCopy:
    """``Tensor.__deepcopy__``, with xarray's copies kept in the graph.

    xarray calls ``copy.deepcopy`` on its data in ``copy``, ``sortby``, ``align`` and ``reindex``, among others. A deep
    copy starts a new graph, as copying a model needs, so those would silently lose the gradient.

    No upstream report of this was found. The nearest asks for a copy hook for duck arrays, though for shallow copies:
    https://github.com/pydata/xarray/issues/7057. Remove this once xarray has one for deep copies.
    """

    @functools.wraps(deepcopy)
    def method(x: Tensor, memo: dict[int, Any], /) -> Tensor:
        return x.clone() if is_recorded(x) and _copied_by_xarray() else deepcopy(x, memo)

    return method


def chunks_property(chunks: Callable[[Tensor], Any]) -> property:
    """``Tensor.chunks``, which an unchunked tensor lacks for every reader but two properties of ``NamedArray``.

    Those test a runtime protocol and then read the attribute. From Python 3.12 the test finds it on the class, without
    calling it. ``None`` for every reader would not do: the rest of xarray takes ``hasattr(x, "chunks")`` for chunked.

    No upstream report of this was found. The ``hasattr`` test is https://github.com/pydata/xarray/issues/8733, and the
    change in Python 3.12 is discussed in https://github.com/pydata/xarray/pull/8605. Remove this once both properties
    use ``getattr`` with a default.
    """

    def get(x: Tensor) -> Any:
        try:
            return chunks(x)
        except AttributeError:
            caller = sys._getframe(1)
            if caller.f_globals.get("__name__") == "xarray.namedarray.core":
                if caller.f_code.co_name == "chunks":
                    return None
                if caller.f_code.co_name == "chunksizes":  # needs an entry for each axis
                    return tuple((length,) for length in x.shape)
            raise

    return property(get, doc=chunks.__doc__)
