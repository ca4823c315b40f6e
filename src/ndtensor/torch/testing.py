"""Assertions on tensors."""

import functools

from ndtensor.testing import assert_close
from ndtensor.torch._front import not_offered

__all__ = ["assert_close"]

__getattr__ = functools.partial(not_offered, __name__)
