"""All the parameters of a model as one vector."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn.utils._convert_parameters import *  # noqa: F403
from ndtensor.torch.nn.utils._convert_parameters import __all__ as __all__

_offer(globals())
