"""``_pair`` and its kin, which programs import from this path."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.utils import *  # noqa: F403
from ndtensor.torch.nn._layers.utils import __all__ as __all__
from ndtensor.torch.nn._layers.utils import _ntuple as _ntuple
from ndtensor.torch.nn._layers.utils import _pair as _pair
from ndtensor.torch.nn._layers.utils import _quadruple as _quadruple
from ndtensor.torch.nn._layers.utils import _single as _single
from ndtensor.torch.nn._layers.utils import _triple as _triple

_offer(globals())
