"""``scipy.signal`` with gradients."""

from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.scipy._signal.convolution import (
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    detrend,
    fftconvolve,
    medfilt,
    oaconvolve,
    savgol_filter,
    wiener,
)
from ndtensor.scipy._signal.recursive import filtfilt, lfilter, lfilter_zi, sosfilt, sosfilt_zi, sosfiltfilt
from ndtensor.scipy._signal.resampling import resample_poly, upfirdn
from ndtensor.scipy._signal.spectra import coherence, csd, istft, periodogram, spectrogram, stft, welch

__all__ = [
    "coherence", "convolve", "convolve2d", "correlate", "correlate2d", "csd", "detrend", "fftconvolve", "filtfilt",
    "istft", "lfilter", "lfilter_zi", "medfilt", "oaconvolve", "periodogram", "resample_poly", "savgol_filter",
    "sosfilt", "sosfilt_zi", "sosfiltfilt", "spectrogram", "stft", "upfirdn", "welch", "wiener",
]  # fmt: skip

__getattr__ = _offer(__name__)
