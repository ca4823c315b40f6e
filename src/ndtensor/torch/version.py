"""The toolkits that PyTorch was built with. Nothing here is built, so each is ``None``."""

from ndtensor.torch._offer import offer as _offer

__all__ = ["cuda", "hip"]

cuda = hip = None

_offer(globals())
