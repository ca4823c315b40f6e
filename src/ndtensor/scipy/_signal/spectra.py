"""Spectra from the Fourier transforms of overlapping segments."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.signal

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.tensor import Tensor
from ndtensor._ops.reductions.standard import squared_modulus
from ndtensor.scipy._namesakes import ArrayLike, constant, floats, namesake, refuse
from ndtensor.scipy._signal import convolution
from ndtensor.scipy._signal.recursive import extended_signal

_offered = namesake(scipy.signal)


def _signal(name: str, x: Tensor, axis: int, detrend: Any = None) -> Tensor:
    if callable(detrend) and axis != -1:
        refuse(name, "a function as detrend, along another axis than -1", "move that axis to the end")
    if not x.size:
        refuse(name, "an empty signal")
    return x.movedim(axis, -1)


def _window(name: str, window: Any, length: int | None, like: Tensor) -> Tensor:
    if isinstance(window, str | tuple):
        return constant(scipy.signal.get_window(window, checks.count(name, "nperseg", int(length or 0), 1)), like)
    found = xp.asarray(window, device=like.device)
    if found.ndim != 1 or length not in (None, len(found)):
        raise ValueError(f"{name}: the window must be a vector of length nperseg={length}, got shape {found.shape}")
    if found.is_complex():
        refuse(name, "a complex window")
    return found.to(like.real.dtype)


class _Segments:
    """How a signal like ``x``, along its last axis, is cut up and transformed."""

    def __init__(
        self,
        name: str,
        x: Tensor,
        window: Any,
        nperseg: Any,
        noverlap: Any,
        nfft: Any,
        is_onesided: bool,
        share: int = 2,
    ) -> None:
        n = x.shape[-1]
        if isinstance(window, str | tuple) and (nperseg := 256 if nperseg is None else nperseg) > n:
            warnings.warn(f"{name}: nperseg={nperseg} is more than the {n} samples, so it is {n}", stacklevel=4)
            nperseg = n
        self.name, self.window = name, _window(name, window, nperseg, x)
        self.length = length = len(self.window)
        self.step = length - (length // share if noverlap is None else int(noverlap))
        self.nfft, self.is_onesided = length if nfft is None else int(nfft), is_onesided and not x.is_complex()
        if length > n or self.step < 1 or self.nfft < length:
            raise ValueError(
                f"{name}: nperseg={length} must be more than noverlap={length - self.step}, and at most "
                f"nfft={self.nfft} and the {n} samples"
            )

    def transforms(self, x: Tensor, detrend: Any) -> Tensor:
        """With an axis for the segments, and then one for the frequencies."""
        length, step = self.length, self.step
        count, pieces = (x.shape[-1] - length) // step + 1, -(-length // step)
        if pieces > 16:
            segments = xp.sliding_window_view(x, length, axis=-1)[..., ::step, :]
        else:  # whose gradient needs no scatter
            total = (count + pieces - 1) * step
            rows = xp.pad(x[..., :total], {-1: (0, max(total - x.shape[-1], 0))}).reshape(*x.shape[:-1], -1, step)
            parts = [rows[..., at : at + count, : length - at * step] for at in range(pieces)]
            segments = xp.concat(parts, axis=-1)
        if detrend:
            segments = detrend(segments) if callable(detrend) else convolution.detrend(segments, type=detrend)
        return (xp.fft.rfft if self.is_onesided else xp.fft.fft)(segments * self.window, n=self.nfft)

    def scale(self, scaling: str, fs: Any) -> Tensor:
        """Of a product of two transforms."""
        checks.choice(self.name, "scaling", scaling, ("density", "spectrum"))
        return 1 / (self.window.square().sum() * fs if scaling == "density" else self.window.sum() ** 2)

    def power_weights(self, scaling: str, fs: Any) -> Tensor:
        """The scale, doubled for a frequency that stands for its negative too."""
        weights = np.ones(self.nfft // 2 + 1 if self.is_onesided else self.nfft)
        weights[1 : (self.nfft + 1) // 2] += self.is_onesided
        return constant(weights, self.window) * self.scale(scaling, fs)

    def frequencies(self, fs: Any) -> Tensor:
        found = (np.fft.rfftfreq if self.is_onesided else np.fft.fftfreq)(self.nfft)
        return xp.asarray(found, device=self.window.device) * fs

    def times(self, count: int, start: float, fs: Any) -> Tensor:
        return xp.asarray(start + self.step * np.arange(float(count)), device=self.window.device) / fs


def _median(x: Tensor) -> Tensor:
    """Over the segments, without the bias that it has for a chi-squared distribution."""
    bias = float(np.sum((-1.0) ** np.arange(n := x.shape[-2] - 1 + x.shape[-2] % 2) / np.arange(1, n + 1)))
    return (
        xp.median(x.real, axis=-2) + 1j * xp.median(x.imag, axis=-2) if x.is_complex() else xp.median(x, axis=-2)
    ) / bias


@_offered
def csd(
    x: ArrayLike,
    y: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Tensor, Tensor]:
    """The frequencies, and the cross spectrum by Welch's method."""
    name = "welch" if x is y else "csd"
    checks.choice(name, "average", average, ("mean", "median"))
    signals = [_signal(name, each, axis) for each in floats(name, *([x] if x is y else [x, y]))]
    n = max(each.shape[-1] for each in signals)
    signals = [each if each.shape[-1] == n else xp.pad(each, {-1: (0, n - each.shape[-1])}) for each in signals]
    segments = _Segments(name, signals[0], window, nperseg, noverlap, nfft, return_onesided)
    first, *second = [segments.transforms(each, detrend) for each in signals]
    products = first.conj() * second[0] if second else squared_modulus(first)
    spectrum = (products.mean(axis=-2) if average == "mean" else _median(products)) * segments.power_weights(
        scaling, fs
    )
    return segments.frequencies(fs), spectrum.movedim(-1, axis)


@_offered
def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Tensor, Tensor]:
    """The frequencies, and the power spectrum averaged over overlapping segments."""
    return csd(x, x, fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average)


@_offered
def periodogram(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    """``welch`` with a single segment."""
    x = xp.asarray(x).movedim(axis, -1)[..., :nfft].movedim(-1, axis)
    return welch(
        x, fs, "boxcar" if window is None else window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis
    )


@_offered
def coherence(
    x: ArrayLike,
    y: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    """The frequencies, and the squared cross spectrum over the product of the power spectra."""
    x, y = floats("coherence", x, y)
    spectra = [csd(a, b, fs, window, nperseg, noverlap, nfft, detrend, axis=axis) for a, b in ((x, y), (x, x), (y, y))]
    return spectra[0][0], squared_modulus(spectra[0][1]) / spectra[1][1] / spectra[2][1]


def _by_frequency_and_time(x: Tensor, axis: int) -> Tensor:
    """The frequencies take the place of the signal's axis, and the segments come last."""
    return x.movedim(-1, axis - (axis < 0)).contiguous()


@_offered
def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> tuple[Tensor, Tensor, Tensor]:
    """The frequencies, the times, and the transform of the segment at each time."""
    checks.choice("stft", "scaling", scaling, ("spectrum", "psd"))
    checks.choice("stft", "boundary", boundary, ("even", "odd", "constant", "zeros", None))
    x = _signal("stft", floats("stft", x)[0], axis, detrend)
    segments = _Segments("stft", x, window, nperseg, noverlap, nfft, return_onesided)
    x = extended_signal(x, segments.length // 2, boundary)
    if padded:
        x = xp.pad(x, {-1: (0, -(x.shape[-1] - segments.length) % segments.step % segments.length)})
    out = segments.transforms(x, detrend) * segments.scale("density" if scaling == "psd" else scaling, fs).sqrt()
    times = segments.times(out.shape[-2], 0 if boundary else segments.length / 2, fs)
    return segments.frequencies(fs), times, _by_frequency_and_time(out, axis)


@_offered
def spectrogram(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = ("tukey_periodic", 0.25),
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    mode: str = "psd",
) -> tuple[Tensor, Tensor, Tensor]:
    """The frequencies, the times, and the spectrum of the segment at each time."""
    checks.choice("spectrogram", "mode", mode, ("psd", "complex", "magnitude", "angle", "phase"))
    if mode == "phase":
        refuse("spectrogram", "mode='phase'", "use mode='angle'")
    x = _signal("spectrogram", floats("spectrogram", x)[0], axis, detrend)
    segments = _Segments("spectrogram", x, window, nperseg, noverlap, nfft, return_onesided, share=8)
    out = segments.transforms(x, detrend)
    if mode == "psd":
        out = squared_modulus(out) * segments.power_weights(scaling, fs)
    else:
        out = out * segments.scale(scaling, fs).sqrt()
        out = out.abs() if mode == "magnitude" else xp.angle(out) if mode == "angle" else out
    return (
        segments.frequencies(fs),
        segments.times(out.shape[-2], segments.length / 2, fs),
        _by_frequency_and_time(out, axis),
    )


def _overlap_add(segments: Tensor, step: int) -> Tensor:
    *batch, count, length = segments.shape
    pieces = -(-length // step)
    rows = segments.new_zeros((*batch, count + pieces - 1, step))
    for at in range(pieces):
        part = segments[..., at * step : (at + 1) * step]
        rows[..., at : at + count, : part.shape[-1]] += part
    return rows.flatten(-2)[..., : (count - 1) * step + length]


@_offered
def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
) -> tuple[Tensor, Tensor]:
    """The times, and the signal whose ``stft`` is closest to ``Zxx``."""
    checks.choice("istft", "scaling", scaling, ("spectrum", "psd"))
    spectra = floats("istft", Zxx)[0] + 0j
    time_axis, freq_axis = checks.axes_of("istft", (time_axis, freq_axis), spectra.ndim)
    spectra = spectra.movedim((time_axis, freq_axis), (-2, -1))
    usual = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    weights = _window("istft", window, length := usual if nperseg is None else int(nperseg), spectra)
    nfft = (length if input_onesided and length == usual + 1 else usual) if nfft is None else int(nfft)
    step = length - (length // 2 if noverlap is None else int(noverlap))
    if step < 1 or nfft < length:
        raise ValueError(f"istft: nperseg={length} must be more than noverlap={length - step}, and at most nfft={nfft}")
    segments = (xp.fft.irfft if input_onesided else xp.fft.ifft)(spectra, n=nfft)[..., :length]
    scale = weights.sum() if scaling == "spectrum" else (weights.square().sum() * fs).sqrt()
    kept = slice(length // 2, -(length // 2)) if boundary else slice(None)
    norm = _overlap_add(weights.square().expand(spectra.shape[-2], length), step)[kept]
    if anywhere(norm <= 1e-10):
        warnings.warn("istft: NOLA condition failed, so the STFT may not be invertible", stacklevel=3)
    x = _overlap_add(segments * (weights * scale), step)[..., kept] / norm.where(norm > 1e-10, 1.0)
    x = x.movedim(-1, time_axis - (freq_axis < time_axis))
    return xp.arange(len(x), dtype=xp.float64, device=x.device) / fs, x
