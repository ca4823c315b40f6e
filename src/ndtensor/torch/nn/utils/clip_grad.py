"""Limits on gradients. ``foreach`` only picks among PyTorch's implementations, whose results are the same."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn.utils._clip_grad import *  # noqa: F403
from ndtensor.torch.nn.utils._clip_grad import __all__ as __all__

_offer(globals())
