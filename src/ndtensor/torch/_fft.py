"""Fourier transforms, with ``dim`` for the axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Unpack

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._ops.signal import fft as fft_ops
from ndtensor.torch._creation import Options, make
from ndtensor.torch._front import plain, unary

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_Transform = Callable[..., Tensor]
_OPPOSITE: dict[str, Any] = {"backward": "forward", "forward": "backward"}


class _AlongOne(Protocol):
    def __call__(self, x: Tensor, /, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        """A transform of length ``n`` along one axis."""


class _AlongSeveral(Protocol):
    def __call__(
        self, x: Tensor, /, s: Sequence[int] | None = None, dim: Axes | None = ..., norm: Any = None
    ) -> Tensor:
        """A transform of lengths ``s`` along several axes."""


def _along_one(transform: _Transform) -> _AlongOne:
    def function(x: Tensor, /, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return transform(x, n=n, axis=dim, norm=norm or "backward")

    function.__doc__ = transform.__doc__
    return unary(function, floats=True)


def _along_several(transform: _Transform, default: Axes | None = None) -> _AlongSeveral:
    def function(x: Tensor, /, s: Sequence[int] | None = None, dim: Axes | None = default, norm: Any = None) -> Tensor:
        if dim is None:
            axes = None if s is None else tuple(range(-len(s), 0))
        else:
            axes = checks.integers(transform.__name__, "dim", dim)
        return transform(x, s=s, axes=axes, norm=norm or "backward")

    function.__doc__ = transform.__doc__ if default is None else f"``{transform.__name__.lstrip('_')}`` along two axes."
    return unary(function, floats=True)


def _hfftn(x: Tensor, norm: str, **options: Any) -> Tensor:
    """The real spectrum of a signal that is Hermitian along several axes, given half of the last."""
    return fft_ops.irfftn(x.conj(), norm=_OPPOSITE.get(norm, norm), **options)


def _ihfftn(x: Tensor, norm: str, **options: Any) -> Tensor:
    """The inverse of ``hfftn``."""
    return fft_ops.rfftn(x, norm=_OPPOSITE.get(norm, norm), **options).conj()


_TWO = (-2, -1)
fft, ifft = _along_one(fft_ops.fft), _along_one(fft_ops.ifft)
rfft, irfft = _along_one(fft_ops.rfft), _along_one(fft_ops.irfft)
hfft, ihfft = _along_one(fft_ops.hfft), _along_one(fft_ops.ihfft)
fft2, ifft2 = _along_several(fft_ops.fftn, _TWO), _along_several(fft_ops.ifftn, _TWO)
rfft2, irfft2 = _along_several(fft_ops.rfftn, _TWO), _along_several(fft_ops.irfftn, _TWO)
hfft2, ihfft2 = _along_several(_hfftn, _TWO), _along_several(_ihfftn, _TWO)
fftn, ifftn = _along_several(fft_ops.fftn), _along_several(fft_ops.ifftn)
rfftn, irfftn = _along_several(fft_ops.rfftn), _along_several(fft_ops.irfftn)
hfftn, ihfftn = _along_several(_hfftn), _along_several(_ihfftn)


@plain
def fftshift(x: Tensor, /, dim: Axes | None = None) -> Tensor:
    """Move the zero frequency to the middle of the given axes, or of all."""
    return fft_ops.fftshift(x, axes=dim)


@plain
def ifftshift(x: Tensor, /, dim: Axes | None = None) -> Tensor:
    """The inverse of ``fftshift``."""
    return fft_ops.ifftshift(x, axes=dim)


def _frequencies(bins: _Transform, n: int, d: float, options: Options) -> Tensor:
    return make(bins.__name__, lambda dtype, at: bins(n, d=d, dtype=dtype, device=at), get_default_dtype(), options)


def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each result of ``fft``, for ``n`` samples that are ``d`` apart."""
    return _frequencies(fft_ops.fftfreq, n, d, options)


def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each result of ``rfft``, for ``n`` samples that are ``d`` apart."""
    return _frequencies(fft_ops.rfftfreq, n, d, options)
