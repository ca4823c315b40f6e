"""The layers and losses as functions."""

# ruff: noqa: F403, F405
import functools as _functools

from ndtensor.torch import _front
from ndtensor.torch.nn.functional._dense import *

__all__ = [
    "bilinear", "embedding", "linear", "one_hot",
]  # fmt: skip

__getattr__ = _functools.partial(_front.not_offered, __name__)
