"""Fill a tensor with starting values, in place and outside the graph. Each function returns the tensor."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._init import *  # noqa: F403
from ndtensor.torch.nn._init import __all__ as __all__
from ndtensor.torch.nn._init import _calculate_correct_fan as _calculate_correct_fan
from ndtensor.torch.nn._init import _calculate_fan_in_and_fan_out as _calculate_fan_in_and_fan_out

_offer(globals())
