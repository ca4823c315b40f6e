"""Fourier transforms."""

from __future__ import annotations

import functools

from ndtensor.backend import Kernel
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native


def _transform(name: str, x: Native, s: tuple[int, ...], axes: tuple[int, ...], norm: str) -> Native:
    result = getattr(cupy.fft, name)(x, s=s, axes=axes, norm=norm)
    return result.copy() if cupy.may_share_memory(result, x) else result


def _irfftn(x: Native, s: tuple[int, ...], axes: tuple[int, ...], norm: str) -> Native:
    """cuFFT's result is undefined unless the first and the Nyquist bin are real. The CPU ignores what else is there."""
    x = _transform("ifftn", x, s[:-1], axes[:-1], norm) if len(axes) > 1 else x.copy()
    for bin in {0, 0 if s[-1] % 2 else s[-1] // 2}:
        x.imag[(slice(None),) * axes[-1] + (slice(bin, bin + 1),)].fill(0)
    return cupy.fft.irfft(x, n=s[-1], axis=axes[-1], norm=norm)


BY_NAME: dict[str, Kernel] = {
    **{f"fft.{name}": functools.partial(_transform, name) for name in ("fftn", "ifftn", "rfftn")},
    "fft.irfftn": _irfftn,
}
