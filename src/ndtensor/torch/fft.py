"""Fourier transforms, with ``dim`` for the axes."""

from ndtensor.torch._fft import *  # noqa: F403
from ndtensor.torch._fft import __all__ as __all__
from ndtensor.torch._offer import offer as _offer

_offer(globals())
