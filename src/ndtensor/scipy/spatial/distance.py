"""``scipy.spatial.distance`` with gradients."""

from ndtensor.scipy._distance import cdist, pdist, squareform
from ndtensor.scipy._namesakes import offer as _offer

__all__ = [
    "cdist", "pdist", "squareform",
]  # fmt: skip

__getattr__ = _offer(__name__)
