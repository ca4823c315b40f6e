"""Data loading, and trading computation for memory."""

import functools

from ndtensor.torch._front import not_offered
from ndtensor.torch.utils import checkpoint, data

__all__ = ["checkpoint", "data"]

__getattr__ = functools.partial(not_offered, __name__)
