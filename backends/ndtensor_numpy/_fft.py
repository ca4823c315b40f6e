"""Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ndtensor.backend import Array, Kernel


def kernel(name: str) -> Kernel:
    along_one, along_many = getattr(np.fft, name[:-1]), getattr(np.fft, name)

    def transform(x: Array, s: Sequence[int], axes: Sequence[int], norm: str) -> Array:
        if not x.shape[last := axes[-1]]:  # NumPy's irfft would pad this with whatever is in memory
            x = np.zeros((*x.shape[:last], 1, *x.shape[last + 1 :]), x.dtype)
        return along_one(x, s[0], axes[0], norm) if len(axes) == 1 else along_many(x, s, axes, norm)

    return transform
