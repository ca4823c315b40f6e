"""Saving and loading: PyTorch's checkpoints, safetensors, HDF5, NumPy's files and Zarr."""

from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.serialization._api import load, save
from ndtensor.serialization._errors import LoadError
from ndtensor.serialization._locations import register_package
from ndtensor.serialization._names import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals

__all__ = [
    "LoadError",
    "SparseTensor",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "register_package",
    "safe_globals",
    "save",
]
