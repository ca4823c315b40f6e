"""The loader: its options, its iterator and its pickled state."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.utils.data._dataloader import *  # noqa: F403
from ndtensor.torch.utils.data._dataloader import __all__ as __all__
from ndtensor.torch.utils.data._dataloader import _Endless as _Endless
from ndtensor.torch.utils.data._worker import WorkerInfo as _WorkerInfo  # noqa: F401

_offer(globals())
