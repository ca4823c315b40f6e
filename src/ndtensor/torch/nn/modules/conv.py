"""Convolution layers."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.conv import *  # noqa: F403
from ndtensor.torch.nn._layers.conv import __all__ as __all__
from ndtensor.torch.nn._layers.conv import _ConvNd as _ConvNd
from ndtensor.torch.nn._layers.conv import _ConvTransposeNd as _ConvTransposeNd

_offer(globals())
