"""Datasets. Their attributes have PyTorch's names, so that its pickles open as these classes."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.utils.data._dataset import *  # noqa: F403
from ndtensor.torch.utils.data._dataset import __all__ as __all__

_offer(globals())
