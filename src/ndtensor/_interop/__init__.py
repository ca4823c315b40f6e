"""How other libraries find their way to ndtensor: the protocols of NumPy and Dask, and some registries."""

from ndtensor._core.tensor import Tensor
from ndtensor._interop import dask_protocols, einops_backend, numpy_protocols, scipy_fft, xarray_workarounds
from ndtensor._interop.after_import import after_import
from ndtensor._methods import Methods
from ndtensor._ops.chunking import chunks

for _name, _method in {
    "__array_function__": numpy_protocols.array_function,
    "__array_ufunc__": numpy_protocols.array_ufunc,
    "__deepcopy__": xarray_workarounds.wrap_deepcopy(Methods.__deepcopy__),
    "chunks": xarray_workarounds.chunks_property(chunks),
    **dask_protocols.METHODS,
}.items():
    setattr(Tensor, _name, _method)

after_import(
    {"scipy.fft": scipy_fft.register, "einops": einops_backend.register, "dask.sizeof": dask_protocols.register_sizeof}
)
