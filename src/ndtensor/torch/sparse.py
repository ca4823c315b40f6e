"""Functions of sparse tensors."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch._sparse import FloatTensor, addmm, mm, sum

__all__ = ["FloatTensor", "addmm", "mm", "sum"]

_offer(globals())
