"""Training on several processes, which is not offered. Programs ask, and then run on one."""

from ndtensor.torch._offer import offer as _offer

__all__ = ["is_available", "is_initialized"]


def is_available() -> bool:
    """Always false."""
    return False


def is_initialized() -> bool:
    """Always false."""
    return False


_offer(globals())
