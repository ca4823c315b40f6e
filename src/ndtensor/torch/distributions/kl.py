"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.distributions._kl import *  # noqa: F403
from ndtensor.torch.distributions._kl import __all__ as __all__

_offer(globals())
