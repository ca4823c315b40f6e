"""Random numbers on every device."""

import typing as _typing

from ndtensor._ops.random.generator import Generator

__all__ = ["Generator"]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        raise AttributeError(
            f"module 'ndtensor.random' has no attribute {name!r}; draws are methods of a generator, as in "
            "ndtensor.random.Generator(seed).normal(size=3)"
        )
