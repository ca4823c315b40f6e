"""``scipy.optimize.elementwise``, with solutions that have gradients."""

from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.scipy._solvers.roots import find_minimum, find_root

__all__ = [
    "find_minimum", "find_root",
]  # fmt: skip

__getattr__ = _offer(__name__)
