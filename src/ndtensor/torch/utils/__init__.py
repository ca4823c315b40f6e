"""Data loading, and trading computation for memory."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.utils import checkpoint, data, dlpack

__all__ = ["checkpoint", "data", "dlpack"]

_offer(globals())
