"""From Python 3.12, xarray takes a tensor for chunked because its class has ``chunks``, and then reads that.

A tensor with no chunks must still lack the attribute for everyone else, so only those two readers get an answer.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ndtensor._core.tensor import Tensor


def answering_xarray(chunks: Callable[[Tensor], Any]) -> property:
    def get(x: Tensor) -> Any:
        try:
            return chunks(x)
        except AttributeError:
            caller = sys._getframe(1)
            if caller.f_globals.get("__name__") == "xarray.namedarray.core":
                if caller.f_code.co_name == "chunks":
                    return None
                if caller.f_code.co_name == "chunksizes":  # it wants an entry for each axis
                    return tuple((length,) for length in x.shape)
            raise

    return property(get, doc=chunks.__doc__)
