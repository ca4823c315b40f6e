"""The short-time Fourier transform and its inverse. A frame is as long as the window."""

from __future__ import annotations

from typing import Any

from ndtensor._core import checks
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange
from ndtensor._ops.shape.padding import pad
from ndtensor._ops.signal import fft


def stft(x: Tensor, window: Tensor, hop: int, pad_mode: Any, onesided: bool, norm: Any) -> Tensor:
    """The transforms of windowed frames of the last axis, as frequencies by frames.

    With a ``pad_mode``, the signal is padded so that the first frame is centred on the first sample.
    """
    n_fft = len(window)
    if pad_mode is not None:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2, n_fft // 2)], pad_mode)
    return (fft.rfft if onesided else fft.fft)(x.unfold(-1, n_fft, hop) * window, norm=norm).mT


def istft(
    transforms: Tensor, window: Tensor, hop: int, center: bool, length: int | None, return_complex: bool, norm: Any
) -> Tensor:
    """The least-squares inverse of ``stft``, by weighted overlap-add."""
    n_fft, count = len(window), transforms.shape[-1]
    spectra = transforms.mT if return_complex else transforms.mT[..., : n_fft // 2 + 1]
    inverse = fft.ifft if return_complex else fft.irfft
    frames = inverse(spectra, n=n_fft, norm=norm) * window
    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    times = arange(total, device=transforms.device).unfold(0, n_fft, hop).flatten()
    kept = slice(start, total - start if length is None else start + checks.count("istft", "length", length))
    signal, weight = (
        x.new_zeros((*x.shape[:-2], total)).index_add_(-1, times, x.flatten(-2))[..., kept]
        for x in (frames, window.square().expand(count, n_fft))
    )
    if anywhere(weight.abs() < 1e-11):
        raise ValueError("istft: the windows leave samples uncovered; use a smaller hop_length, or center=True")
    missing = 0 if length is None else length - len(weight)
    return pad(signal / weight, [(0, 0)] * (signal.ndim - 1) + [(0, missing)])
