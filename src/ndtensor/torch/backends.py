"""What programs ask about PyTorch's optional libraries. None of them is used here."""

from ndtensor.torch._backends import *  # noqa: F403
from ndtensor.torch._backends import __all__ as __all__
from ndtensor.torch._backends import _Absent as _Absent
from ndtensor.torch._offer import offer as _offer

_offer(globals())
