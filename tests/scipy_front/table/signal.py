import numpy as np
import scipy.signal

from tests.scipy_front.table.case import Constant, a, case, complex_normal, normal

X, Y, ROWS, Z, IMAGE, BOTH = normal(40), normal(40), normal(3, 30), complex_normal(40), normal(6, 5), [False, True]
MODES = {"mode": ["full", "same", "valid"]}
B, A, SOS = a(0.4, 0.3, -0.2), a(1.3, -0.5, 0.2, 0.1), scipy.signal.butter(3, 0.3, output="sos")

for name in ("convolve", "correlate"):
    for first, second in ((normal(9), normal(4)), (normal(3), normal(8)), (complex_normal(5, 4), complex_normal(2, 3))):
        case(f"signal.{name}", first, second, each={**MODES, "method": ["auto", "direct", "fft"]})
    case(f"signal.{name}", np.zeros(5), np.zeros(3))
    case(
        f"signal.{name}2d", IMAGE, normal(4, 3), fillvalue=a(0.6), each={**MODES, "boundary": ["fill", "wrap", "symm"]}
    )
    case(f"signal.{name}2d", complex_normal(2, 3), complex_normal(4, 4), each=MODES)
for name in ("fftconvolve", "oaconvolve"):
    case(f"signal.{name}", ROWS, normal(1, 4), each={**MODES, "axes": [None, 1]})
case("signal.wiener", IMAGE, each={"mysize": [None, (3, 5)], "noise": [None, a(0.5)]})
case("signal.medfilt", IMAGE, each={"kernel_size": [None, (1, 5)]})
case("signal.savgol_filter", X, 7, 3, cval=a(0.3), each={"mode": ["interp", "mirror", "constant", "nearest", "wrap"]})
case(
    "signal.savgol_filter",
    ROWS.T,
    polyorder=2,
    delta=a(0.4),
    axis=0,
    each={"window_length": [5, 6], "deriv": [1, 2, 3]},
)
case("signal.detrend", ROWS, each={"axis": [0, -1], "type": ["linear", "constant"]})
case("signal.detrend", Z, bp=[10, 11, 25])

case("signal.lfilter", B, A, X)
case("signal.lfilter", B, A, ROWS.T, axis=0, zi=normal(3, 3))
case("signal.lfilter", B, a([2]), ROWS, each={"zi": [None, normal(1, 2)]})
case("signal.lfilter", complex_normal(4), A[:2] + 0.1j, Z, zi=complex_normal(3))
case("signal.lfilter", B, A, normal(2), zi=normal(3))
case("signal.lfilter", a(1, 0, 0), a(1, 0, 0), X)
case("signal.lfilter", B, A, np.zeros(9))
case("signal.lfilter_zi", B, A)


def with_sections(name):
    """SciPy demands that the fourth coefficient be 1."""

    def call(s, sos, *args, **options):
        return getattr(s.signal, name)(
            np.concatenate([sos[:, :3], sos[:, 3:4] * 0 + 1, sos[:, 4:]], 1), *args, **options
        )

    return call


case("signal.sosfilt", Constant(SOS), ROWS, each={"axis": [0, 1]})
case("signal.sosfilt", SOS, ROWS, f=with_sections("sosfilt"), each={"zi": [None, normal(2, 3, 2)]})
case("signal.sosfilt_zi", SOS, f=with_sections("sosfilt_zi"))
case("signal.filtfilt", B, A, X, each={"padtype": ["odd", "even", "constant", None]})
case("signal.filtfilt", B, a([1]), ROWS.T, axis=0, padlen=4)
case("signal.sosfiltfilt", Constant(SOS), ROWS, each={"padtype": ["odd", "even", None]})
case("signal.sosfiltfilt", SOS, X, f=with_sections("sosfiltfilt"), padlen=9)

PADDINGS = ["constant", "symmetric", "reflect", "edge", "wrap", "smooth", "antisymmetric", "antireflect", "line"]
case("signal.upfirdn", normal(7), normal(12), each={"up": [1, 3], "down": [1, 2, 9]})
case("signal.upfirdn", normal(9), ROWS.T, 2, 3, axis=0, cval=a(0.4), each={"mode": PADDINGS})
case("signal.resample_poly", X, each={"up": [1, 2, 6], "down": [1, 3, 4]})
case("signal.resample_poly", ROWS, 3, 2, axis=1, each={"padtype": ["mean", "median", "maximum", "line", "reflect"]})
case("signal.resample_poly", Z, 2, 3, window=normal(8), cval=a(0.5))

case("signal.welch", X, a(2.5), nperseg=16, each={"average": ["mean", "median"], "scaling": ["density", "spectrum"]})
case("signal.welch", ROWS.T, nperseg=9, noverlap=6, axis=0, each={"nfft": [None, 12], "detrend": ["linear", False]})
case("signal.welch", Z, window=normal(8), return_onesided=False)
case("signal.welch", X, nperseg=20, noverlap=19, window=("tukey", 0.3), detrend=lambda x: x - x[..., :1])
case("signal.welch", np.zeros(16), nperseg=8)
case("signal.csd", X, Y[:33], nperseg=12, each={"average": ["mean", "median"], "return_onesided": BOTH})
case("signal.csd", ROWS, normal(30), nperseg=8)
case("signal.coherence", X, Y, nperseg=8)
case("signal.periodogram", ROWS, each={"nfft": [None, 20, 41], "window": ["boxcar", "hann"]})
case("signal.stft", X, a(3), nperseg=9, each={"boundary": ["zeros", "even", "odd", "constant", None], "padded": BOTH})
case("signal.stft", ROWS.T, nperseg=8, noverlap=5, nfft=11, detrend="linear", axis=0, scaling="psd")
case("signal.stft", Z, window=normal(8), nperseg=8, return_onesided=False)
case("signal.spectrogram", ROWS, nperseg=8, each={"mode": ["psd", "complex", "magnitude"]})
case("signal.spectrogram", Z, nperseg=8, mode="angle", return_onesided=False)
case(
    "signal.istft",
    complex_normal(5, 6),
    a(2),
    each={"noverlap": [None, 3], "scaling": ["spectrum", "psd"], "input_onesided": BOTH},
    window="hamming",
)
case("signal.istft", complex_normal(6, 2, 5), window=normal(7), nperseg=7, boundary=False, time_axis=0, freq_axis=2)
