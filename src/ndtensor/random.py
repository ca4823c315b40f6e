"""Random numbers on every device."""

from ndtensor._ops.sampling import Generator

__all__ = ["Generator"]
