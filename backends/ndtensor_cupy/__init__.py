"""The ``cuda`` devices: CuPy."""

from ndtensor_cupy._backend import CuPyBackend

__all__ = ["CuPyBackend"]
