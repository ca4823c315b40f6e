"""Convolution and correlation, and the filters that are made of them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.modes import current
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, constant, fixed, floats, namesake, refuse
from ndtensor.scipy._ndimage import filters, ranks
from ndtensor.scipy._ndimage.images import correlated, extended, per_axis

_offered = namesake(scipy.signal)


def _pair(name: str, in1: ArrayLike, in2: ArrayLike, mode: str) -> list[Tensor]:
    checks.choice(name, "mode", mode, ("full", "same", "valid"))
    if not any(xp.asarray(x)._kind.floating for x in (in1, in2)):
        refuse(name, "integers")
    a, b = floats(name, in1, in2)
    if a.ndim != b.ndim:
        raise ValueError(f"{name}: the inputs must have the same number of axes, got shapes {a.shape} and {b.shape}")
    if not (a.size and b.size):
        refuse(name, "an empty input")
    return [a, b]


def _longer_first(name: str, a: Tensor, b: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    for first, second in ((a, b), (b, a)):
        if all(first.shape[axis] >= second.shape[axis] for axis in axes):
            return first, second
    raise ValueError(f"{name}: for mode='valid' one input must be as large as the other along every axis")


def _full_by_fft(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    lengths = [scipy.fft.next_fast_len(a.shape[at] + b.shape[at] - 1, not a.is_complex()) for at in axes]
    forth, back = (xp.fft.fftn, xp.fft.ifftn) if a.is_complex() else (xp.fft.rfftn, xp.fft.irfftn)
    return back(forth(a, s=lengths, axes=axes) * forth(b, s=lengths, axes=axes), s=lengths, axes=axes)


def _leading_part(window: Tensor, axes: Sequence[int], block: Tensor) -> Tensor:
    return _full_by_fft(block, window, axes)[*map(slice, block.shape)]


def _full(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    """The convolution, followed by some padding. A small window goes over chunks by the overlap-save method."""
    x, window = (a, b) if a.size >= b.size else (b, a)
    chunks, reaches = getattr(x, "chunks", None), {axis: window.shape[axis] - 1 for axis in axes}
    if chunks is None or current() or window.size != math.prod([window.shape[axis] for axis in axes]):
        return _full_by_fft(a, b, axes)
    if all(len(chunks[axis]) == 1 for axis in axes) or any(2 * reaches[axis] > max(chunks[axis]) for axis in axes):
        return _full_by_fft(a, b, axes)
    padded = xp.pad(x, {axis: (0, reach) for axis, reach in reaches.items()})
    depth = {axis: (reach, 0) for axis, reach in reaches.items()}
    return xp.map_overlap(functools.partial(_leading_part, window.cpu(), axes), padded, depth=depth)


def _by_fft(name: str, a: Tensor, b: Tensor, mode: str, axes: Sequence[int]) -> Tensor:
    """Other axes broadcast, and so do those of length 1."""
    given, axes = a.shape, [axis for axis in axes if 1 not in (a.shape[axis], b.shape[axis])]
    a, b = _longer_first(name, a, b, axes) if mode == "valid" else (a, b)
    out = _full(a, b, axes) if axes else a * b
    key = []
    for axis, (n, k) in enumerate(zip(a.shape, b.shape)):
        full = n + k - 1 if axis in axes else out.shape[axis]
        length = given[axis] if mode == "same" else n - k + 1 if mode == "valid" and axis in axes else full
        key.append(slice((full - length) // 2, (full - length) // 2 + length))
    return out[*key].clone()


def _directly(
    name: str, a: Tensor, b: Tensor, mode: str, boundary: str = "constant", fill: Any = 0.0, late: int = 0
) -> Tensor:
    """``late`` moves the middle of an even window by one."""
    if mode == "valid":
        a, b = _longer_first(name, a, b, range(a.ndim))
    elif mode == "full" and boundary == "constant" and type(fill) in (int, float) and not fill and a.size < b.size:
        a, b = b, a
    reaches = {"full": lambda k: (k - 1, k - 1), "same": lambda k: ((k - late) // 2, (k - 1 + late) // 2)}
    widths = {} if mode == "valid" else {axis: reaches[mode](k) for axis, k in enumerate(b.shape)}
    return correlated(extended(name, a, widths, boundary, fill), xp.flip(b))


def _convolved(name: str, a: Tensor, b: Tensor, mode: str, method: str) -> Tensor:
    checks.choice(name, "method", method, ("auto", "direct", "fft"))
    if not a.ndim:
        return a * b
    if mode == "valid":
        a, b = _longer_first(name, a, b, range(a.ndim))
    if method == "auto":
        method = scipy.signal.choose_conv_method(*[np.broadcast_to(0.0, x.shape) for x in (a, b)], mode)
    return _by_fft(name, a, b, mode, range(a.ndim)) if method == "fft" else _directly(name, a, b, mode)


@_offered
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Tensor:
    """The convolution of two arrays."""
    a, b = _pair("convolve", in1, in2, mode)
    return _convolved("convolve", a, b, mode, method)


@_offered
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Tensor:
    """``convolve`` with the second array reversed and conjugated."""
    a, b = _pair("correlate", in1, in2, mode)
    return _convolved("correlate", a, xp.flip(b).conj(), mode, method)


@_offered
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> Tensor:
    """``convolve`` by FFT along some axes. The others broadcast."""
    a, b = _pair("fftconvolve", in1, in2, mode)
    return _by_fft("fftconvolve", a, b, mode, checks.axes_of("fftconvolve", axes, a.ndim))


@_offered
def oaconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Any = None) -> Tensor:
    """The same values as ``fftconvolve``."""
    return fftconvolve(in1, in2, mode, axes)


_BOUNDARIES = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "reflect",
    "symmetric": "reflect",
}


def _in_the_plane(name: str, in1: ArrayLike, in2: ArrayLike, mode: str, boundary: str, fillvalue: Any) -> Tensor:
    checks.choice(name, "boundary", boundary, tuple(_BOUNDARIES))
    (a, b), correlates = _pair(name, in1, in2, mode), name == "correlate2d"
    if a.ndim != 2:
        raise ValueError(f"{name}: needs two matrices, got shapes {a.shape} and {b.shape}")
    if correlates and mode == "valid" and a.size < b.size:  # SciPy swaps them, and so conjugates the first
        a, b = a.conj(), b.conj()
    return _directly(
        name, a, xp.flip(b).conj() if correlates else b, mode, _BOUNDARIES[boundary], fillvalue, correlates
    )


@_offered
def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Tensor:
    """The convolution of two matrices, the first of which is filled, wrapped or mirrored beyond its edges."""
    return _in_the_plane("convolve2d", in1, in2, mode, boundary, fillvalue)


@_offered
def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Tensor:
    """``convolve2d`` with the second matrix reversed and conjugated."""
    return _in_the_plane("correlate2d", in1, in2, mode, boundary, fillvalue)


@_offered
def wiener(im: ArrayLike, mysize: Any = None, noise: ArrayLike = None) -> Tensor:
    """Shrinks each element towards the mean of its window, the more the nearer the variance there is to ``noise``."""
    (x,) = floats("wiener", im, least=xp.float64)
    if x.is_complex():
        refuse("wiener", "complex input")
    box = x.new_ones(sizes := per_axis("wiener", "mysize", 3 if mysize is None else mysize, x.ndim)) / math.prod(sizes)
    mean = _directly("wiener", x, box, "same")
    variance = _directly("wiener", x * x, box, "same") - mean * mean
    noise = variance.mean() if noise is None else noise
    is_noise = variance < noise
    return xp.where(is_noise, mean, (x - mean) * (1 - noise / xp.where(is_noise, 1.0, variance)) + mean)


@_offered
def medfilt(volume: ArrayLike, kernel_size: Any = None) -> Tensor:
    """The median of each window, with zeros beyond the edges."""
    x = xp.atleast_1d(xp.asarray(volume))
    sizes = per_axis("medfilt", "kernel_size", 3 if kernel_size is None else kernel_size, x.ndim)
    if not all(size % 2 for size in sizes):
        raise ValueError(f"medfilt: each size must be odd, got {kernel_size}")
    return ranks.median_filter(x, sizes, mode="constant")


@_offered
def savgol_filter(
    x: ArrayLike,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: ArrayLike = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: ArrayLike = 0.0,
) -> Tensor:
    """The value or a derivative of a polynomial that is fitted to each window."""
    checks.choice("savgol_filter", "mode", mode, ("mirror", "constant", "nearest", "interp", "wrap"))
    x = floats("savgol_filter", x)[0].movedim(axis, -1)
    weights, half = scipy.signal.savgol_coeffs(window_length, polyorder, deriv), window_length // 2
    out = filters.convolve1d(x, weights, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and half:
        if window_length > x.shape[-1]:
            raise ValueError(f"savgol_filter: for mode='interp' the window must fit the {x.shape[-1]} samples")
        fit = constant(scipy.signal.savgol_filter(np.eye(window_length), window_length, polyorder, deriv), x)
        head, tail = x[..., :window_length] @ fit[:, :half], x[..., -window_length:] @ fit[:, -half:]
        out = xp.concat([head, out[..., half:-half], tail], axis=-1)
    return (out / delta**deriv if deriv else out).movedim(-1, axis).contiguous()


def _without_line(x: Tensor) -> Tensor:
    ramp, centred = np.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2, x - x.mean(axis=-1, keepdims=True)
    unit = constant(ramp / (np.linalg.norm(ramp) or 1), x)
    return centred - (centred @ unit)[..., None] * unit


@_offered
def detrend(
    data: ArrayLike, axis: int = -1, type: str = "linear", bp: ArrayLike = 0, overwrite_data: bool = False
) -> Tensor:
    """The data less their mean, or less a line that is fitted between each pair of breakpoints."""
    checks.choice("detrend", "type", type, ("linear", "l", "constant", "c"))
    (x,) = floats("detrend", data)
    if type.startswith("c"):
        return x - x.mean(axis=axis, keepdims=True)
    x = x.movedim(axis, -1)
    ends = np.unique([0, *np.ravel(fixed("detrend", "bp", bp)), x.shape[-1]]).astype(int).tolist()
    if ends[0] < 0 or ends[-1] > x.shape[-1]:
        raise ValueError(f"detrend: the breakpoints must lie within the {x.shape[-1]} samples, got {bp}")
    pieces = [_without_line(x[..., start:stop]) for start, stop in itertools.pairwise(ends)]
    return (pieces[0] if len(pieces) == 1 else xp.concat(pieces, axis=-1)).movedim(-1, axis).contiguous()
