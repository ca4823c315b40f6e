"""Downloading weights, and keeping them where PyTorch does."""

from ndtensor.torch._hub import *  # noqa: F403
from ndtensor.torch._hub import __all__ as __all__
from ndtensor.torch._hub import _get_torch_home as _get_torch_home
from ndtensor.torch._offer import offer as _offer

_offer(globals())
