"""Apple's GPUs, which are not used."""

from ndtensor.torch import _backends
from ndtensor.torch._offer import offer as _offer

__all__ = ["is_available", "is_built"]


is_available = is_built = _backends.is_available

_offer(globals())
