"""Regions in which products run in a half type, and losses in float32."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

from ndtensor import cuda
from ndtensor._core import devices, dtypes
from ndtensor._core.autocast import call_as, regions
from ndtensor._core.dtypes import DType, DTypeLike

__all__ = ["autocast", "get_autocast_dtype", "is_autocast_enabled"]

_outer: ContextVar[tuple[Any, ...]] = ContextVar("ndtensor.outer_autocast", default=())
_Function = Callable[..., Any]


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this code runs under ``autocast`` for a type of device."""
    return device_type in dict(regions.get())


def get_autocast_dtype(device_type: str) -> DType:
    """The half type of ``autocast`` for a type of device: by default float16 on a GPU, and bfloat16 elsewhere."""
    chosen = dict(regions.get()).get(devices.device(device_type).type)
    return chosen if chosen is not None else dtypes.float16 if device_type == "cuda" else dtypes.bfloat16()


class autocast:
    """In a ``with`` block or a decorated function, run products in a half type, and losses in float32.

    It concerns the tensors on one type of device, except those of float64. Gradients come back in each tensor's dtype.
    """

    def __init__(
        self, device_type: str, dtype: DTypeLike | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise TypeError(f"autocast: device_type must be a string, got {device_type!r}; pass device.type")
        self._type = devices.device(device_type).type
        self._dtype = get_autocast_dtype(self._type) if dtype is None else dtypes.as_dtype(dtype, "autocast")
        if enabled and self._type == "cuda" and not cuda.is_available():
            warnings.warn("autocast: there is no GPU, so it is disabled; for the CPU pass 'cpu'", stacklevel=2)
            enabled = False
        if enabled and not (dtypes.is_half(self._dtype) or (self._type == "cuda" and self._dtype == dtypes.float32)):
            warnings.warn(f"autocast: {self._dtype} is neither float16 nor bfloat16, so it is disabled", stacklevel=2)
            enabled = False
        self._enabled = enabled

    def __enter__(self) -> Self:
        others = tuple([pair for pair in regions.get() if pair[0] != self._type])
        _outer.set((regions.get(), _outer.get()))
        regions.set(others + ((self._type, self._dtype),) * self._enabled)
        return self

    def __exit__(self, *exception: object) -> None:
        previous, rest = _outer.get()
        regions.set(previous)
        _outer.set(rest)

    def __call__(self, func: _Function) -> _Function:
        """``func``, run in this region."""

        @functools.wraps(func)
        def in_region(*args: Any, **options: Any) -> Any:
            with self:
                return func(*args, **options)

        return in_region


def custom_fwd(fwd: _Function | None = None, *, device_type: str, cast_inputs: DTypeLike | None = None) -> Any:
    """Decorate a ``Function.forward``. With ``cast_inputs``, autocast gives it that dtype, and is off inside."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **options: Any) -> Any:
        ctx._autocast = regions.get() if cast_inputs is None else ()
        if cast_inputs is None or not is_autocast_enabled(device_type):
            return fwd(ctx, *args, **options)
        return call_as(dtypes.as_dtype(cast_inputs, "custom_fwd"), fwd, ctx, *args, **options)

    return forward


def custom_bwd(bwd: _Function | None = None, *, device_type: str) -> Any:
    """Decorate a ``Function.backward``, so that it runs under the autocast of its ``custom_fwd``."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any) -> Any:
        half = dict(ctx._autocast).get(device_type)
        with autocast(device_type, half, half is not None):
            return bwd(ctx, *args)

    return backward
