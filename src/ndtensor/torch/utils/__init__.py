"""Data loading, and trading computation for memory."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.utils import checkpoint, data

__all__ = ["checkpoint", "data"]

_offer(globals())
