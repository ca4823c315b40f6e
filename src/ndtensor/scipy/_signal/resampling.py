"""Polyphase resampling, as one strided convolution with a channel for each phase."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.signal

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor._ops.nn.convolution import convolution
from ndtensor.scipy._namesakes import ArrayLike, constant, floats, namesake, refuse

_offered = namesake(scipy.signal)
_MODES = ("constant", "symmetric", "reflect", "edge", "wrap", "smooth", "antisymmetric", "antireflect", "line")
_BACKGROUNDS: dict[str, Any] = {"mean": xp.mean, "median": xp.median, "minimum": xp.min, "maximum": xp.max}
_MOST_WEIGHTS = 1 << 24


def _extended(x: Tensor, before: int, after: int, mode: str, cval: Any) -> Tensor:
    n, widths = x.shape[-1], {-1: (before, after)}
    if mode == "antireflect":
        return xp.pad(x, widths, "reflect", reflect_type="odd")
    if mode == "antisymmetric":
        return xp.pad(x, widths, "symmetric") * constant((-1.0) ** (np.arange(-before, n + after) // n), x)
    if mode in ("smooth", "line"):
        span = 1 if mode == "smooth" else n - 1
        head = x[..., :1] + (x[..., span, None] - x[..., :1]) * constant(np.arange(-before, 0) / span, x)
        tail = x[..., -1:] + (x[..., -1:] - x[..., -1 - span, None]) * constant(np.arange(1, after + 1) / span, x)
        return xp.concat([head, x, tail], axis=-1)
    return xp.pad(x, widths, mode, constant_values=cval if mode == "constant" else None)


def _polyphase(name: str, h: Tensor, x: Tensor, up: int, down: int, outputs: range, mode: str, cval: Any) -> Tensor:
    """Output ``m`` is the sum over ``i`` of ``x[..., i] * h[outputs[m] - i * up]``; ``outputs`` steps by ``down``."""
    lead = max((len(h) - 1 - outputs.start) // up, 0)
    width = lead + (outputs.start + (up - 1) * down) // up + 1
    if up * width > _MOST_WEIGHTS:
        refuse(name, f"the factors {up} and {down}, whose filter bank is too large", "resample in several steps")
    taps = outputs.start + np.arange(up)[:, None] * down + (lead - np.arange(width)) * up
    bank = xp.take(xp.pad(h, (0, 1)), constant(np.where((taps >= 0) & (taps < len(h)), taps, len(h)), h))
    steps = -(-len(outputs) // up)
    padded = _extended(x, lead, max((steps - 1) * down + width - lead - x.shape[-1], 0), mode, cval)
    phases = convolution(padded.reshape(-1, 1, padded.shape[-1]), bank[:, None], None, (down,), ((0, 0),), (1,), 1)
    return phases.mT.reshape(*x.shape[:-1], -1)[..., : len(outputs)]


def _factors(name: str, up: Any, down: Any) -> list[int]:
    return [checks.count(name, what, int(x) if x == int(x) else x, 1) for what, x in (("up", up), ("down", down))]


@_offered
def upfirdn(
    h: ArrayLike, x: ArrayLike, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: ArrayLike = 0
) -> Tensor:
    """Insert ``up - 1`` zeros after each sample, convolve with ``h``, and keep every ``down``-th result."""
    checks.choice("upfirdn", "mode", mode, _MODES)
    (h, x), (up, down) = floats("upfirdn", h, x), _factors("upfirdn", up, down)
    if h.ndim != 1 or not (h.size and x.size):
        raise ValueError(f"upfirdn: needs a vector h and samples to filter, got shapes {h.shape} and {x.shape}")
    x = x.movedim(axis, -1)
    outputs = range(0, (x.shape[-1] - 1) * up + len(h), down)
    return _polyphase("upfirdn", h, x, up, down, outputs, mode, cval).movedim(-1, axis).contiguous()


@_offered
def resample_poly(
    x: ArrayLike,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: ArrayLike = None,
) -> Tensor:
    """The signal at ``up / down`` times its rate. ``window`` designs the low-pass filter, or is its coefficients."""
    name = "resample_poly"
    checks.choice(name, "padtype", padtype, (*_MODES, *_BACKGROUNDS))
    if cval is not None and padtype != "constant":
        raise ValueError(f"{name}: cval has no effect with padtype={padtype!r}")
    up, down = _factors(name, up, down)
    up, down = up // math.gcd(up, down), down // math.gcd(up, down)
    is_given = isinstance(window, list) or hasattr(window, "shape")
    x, *given = floats(name, x, *[window] * is_given)
    if up == down or not x.size:
        return x.clone()
    h = (
        given[0]
        if is_given
        else constant(scipy.signal.firwin(20 * max(up, down) + 1, 1 / max(up, down), window=window), x)
    )
    if h.ndim != 1:
        raise ValueError(f"{name}: the window must be a vector, got shape {h.shape}")
    x, delay = x.movedim(axis, -1), (len(h) - 1) // 2
    outputs = range(delay, delay + x.shape[-1] * up, down)
    if padtype in _BACKGROUNDS:
        level = _BACKGROUNDS[padtype](x, axis=-1, keepdims=True)
        out = _polyphase(name, h * up, x - level, up, down, outputs, "constant", 0) + level
    else:
        out = _polyphase(name, h * up, x, up, down, outputs, padtype, cval)
    return out.movedim(-1, axis).contiguous()
