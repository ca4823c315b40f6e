"""PyTorch's own CUDA code, which is not used. ``torch.cuda.is_available`` tells whether there is a GPU."""

from ndtensor.torch import _backends
from ndtensor.torch._offer import offer as _offer

__all__ = ["is_available", "is_built", "matmul"]

matmul = _backends._Absent("cuda.matmul", allow_tf32=False)

is_available = is_built = _backends.is_available

_offer(globals())
