"""The ``cpu`` device: NumPy, with large ops split over a thread pool."""

from ndtensor_numpy._backend import NumPyBackend

__all__ = ["NumPyBackend"]
