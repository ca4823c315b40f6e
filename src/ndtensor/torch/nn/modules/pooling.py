"""Pooling layers."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.pooling import *  # noqa: F403
from ndtensor.torch.nn._layers.pooling import __all__ as __all__
from ndtensor.torch.nn._layers.pooling import _AdaptiveAvgPoolNd as _AdaptiveAvgPoolNd
from ndtensor.torch.nn._layers.pooling import _AdaptiveMaxPoolNd as _AdaptiveMaxPoolNd
from ndtensor.torch.nn._layers.pooling import _AvgPoolNd as _AvgPoolNd
from ndtensor.torch.nn._layers.pooling import _MaxPoolNd as _MaxPoolNd

_offer(globals())
