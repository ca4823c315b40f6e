"""Intel's GPUs, for which there is no backend."""

from ndtensor.torch._offer import offer as _offer

__all__ = ["device_count", "is_available"]


def is_available() -> bool:
    """Always false."""
    return False


def device_count() -> int:
    """Always 0."""
    return 0


_offer(globals())
