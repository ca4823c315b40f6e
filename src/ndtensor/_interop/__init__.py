"""How other libraries find their way to ndtensor: NumPy's protocols, and the registries of scipy.fft and einops."""

from ndtensor._core.tensor import Tensor
from ndtensor._interop import einops_backend, numpy_protocols, scipy_fft
from ndtensor._interop.after_import import after_import

for _name, _method in {
    "__array_function__": numpy_protocols.array_function,
    "__array_ufunc__": numpy_protocols.array_ufunc,
    "to_numpy": numpy_protocols.to_numpy,
}.items():
    setattr(Tensor, _name, _method)

after_import({"scipy.fft": scipy_fft.register, "einops": einops_backend.register})
