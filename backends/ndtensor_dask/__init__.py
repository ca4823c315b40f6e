"""The ``dask`` device: lazy, chunked tensors, with Dask as the scheduler of the CPU backend's kernels."""

from ndtensor_dask._backend import DaskBackend

__all__ = ["DaskBackend"]
