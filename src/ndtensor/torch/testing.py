"""Assertions on tensors."""

from ndtensor.testing import assert_close
from ndtensor.torch._offer import offer as _offer

__all__ = ["assert_close"]

_offer(globals())
