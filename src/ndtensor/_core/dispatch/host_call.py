"""Running a function of NumPy arrays as a kernel, so that every device and every mode can take it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core.dispatch.apply import apply
from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import Tensor
from ndtensor.backend import HostCall


def on_host(
    function: Callable[..., Any],
    operands: Sequence[Tensor],
    cores: Sequence[int],
    *results: tuple[Sequence[int], DType],
    unbatched: int = 0,
) -> Any:
    """A tensor with no history, or a tuple of them, from operands on one device. The rest is as in ``HostCall``."""
    call = HostCall(function, tuple(cores), tuple([(tuple(core), dtype) for core, dtype in results]), unbatched)
    return apply("host_call", operands[0]._kind, operands, {"call": call})
