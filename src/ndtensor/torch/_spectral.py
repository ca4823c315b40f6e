"""Windows, and the short-time Fourier transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import asarray
from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._ops.shape.padding import pad
from ndtensor._ops.signal import stft as stft_ops
from ndtensor.torch._creation import Options, make
from ndtensor.torch._pointwise import view_as_real

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "istft", "kaiser_window", "stft"]

_PAD_MODES: dict[str, Any] = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}


def _window(name: str, symmetric: Callable[[int], Any], length: int, periodic: bool, options: Options) -> Tensor:
    count = checks.count(name, "window_length", length)
    values = symmetric(count + bool(periodic))[:count] if count > 1 else np.ones(count)

    def placed(dtype: DType, device: Any) -> Tensor:
        if dtypes.category(dtype) != dtypes.REAL:
            raise TypeError(f"{name}: needs a real floating-point dtype, got {dtype}")
        return asarray(values, dtype=dtype, device=device, copy=True)

    return make(name, placed, get_default_dtype(), options)


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine that starts at 0. A periodic window leaves out the last point of a symmetric one."""
    return _window("hann_window", np.hanning, window_length, periodic, options)


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]
) -> Tensor:
    """One period of ``alpha - beta * cos``."""
    return _window(
        "hamming_window", lambda n: alpha - beta + 2 * beta * np.hanning(n), window_length, periodic, options
    )


def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """The Blackman window, a sum of three cosines."""
    return _window("blackman_window", np.blackman, window_length, periodic, options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle."""
    return _window("bartlett_window", np.bartlett, window_length, periodic, options)


def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    """The Kaiser window, which narrows as ``beta`` grows."""
    return _window("kaiser_window", lambda n: np.kaiser(n, beta), window_length, periodic, options)


def _framing(name: str, x: Tensor, n_fft: int, hop: Any, width: Any, window: Tensor | None) -> tuple[int, Tensor]:
    """The step between frames, and the window centred in a frame."""
    n_fft = checks.count(name, "n_fft", n_fft, 1)
    width = n_fft if width is None else checks.count(name, "win_length", width, 1)
    window = x.real.new_ones(width) if window is None else window
    if window.shape != (width,) or width > n_fft:
        raise ValueError(f"{name}: needs a 1-D window of win_length {width}, at most n_fft {n_fft}; got {window.shape}")
    left = (n_fft - width) // 2
    return checks.count(name, "hop_length", n_fft // 4 if hop is None else hop, 1), pad(
        window, (left, n_fft - width - left)
    )


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The transforms of overlapping frames of a signal or a batch, as frequencies by frames."""
    checks.choice("stft", "pad_mode", pad_mode, tuple(_PAD_MODES))
    if input.ndim not in (1, 2):
        raise ValueError(f"stft: needs 1 or 2 dimensions, got shape {input.shape}")
    hop, window = _framing("stft", input, n_fft, hop_length, win_length, window)
    is_complex = input._kind.is_complex or window._kind.is_complex
    if return_complex is None and not is_complex:
        raise TypeError("stft: real input needs return_complex=True, or False for a last axis of two parts")
    onesided = not is_complex if onesided is None else onesided
    out = stft_ops.stft(
        input, window, hop, _PAD_MODES[pad_mode] if center else None, onesided, "ortho" if normalized else "backward"
    )
    return view_as_real(out) if return_complex is False else out


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose ``stft`` is closest to ``input``."""
    if input.ndim not in (2, 3) or not input._kind.is_complex:
        raise ValueError(f"istft: needs a complex tensor of 2 or 3 dimensions, got {input.dtype} {input.shape}")
    hop, window = _framing("istft", input, n_fft, hop_length, win_length, window)
    bins = input.shape[-2]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if onesided else n_fft) or (onesided and return_complex):
        raise ValueError(f"istft: {bins} frequencies do not fit n_fft={n_fft}, {onesided=} and {return_complex=}")
    return stft_ops.istft(input, window, hop, center, length, return_complex, "ortho" if normalized else "backward")
