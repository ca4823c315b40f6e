"""What programs ask about PyTorch's optional libraries. None is used here, so their flags choose nothing."""

from ndtensor.torch._backends import _Absent as _Absent
from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.backends import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]

_offer(globals())
