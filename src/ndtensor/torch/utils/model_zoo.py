"""The older home of ``hub.load_state_dict_from_url``."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.hub import load_state_dict_from_url as load_url

__all__ = ["load_url"]

_offer(globals())
