"""Mixed precision."""

from ndtensor.torch._autocast import autocast, custom_bwd, custom_fwd
from ndtensor.torch._grad_scaler import GradScaler
from ndtensor.torch._offer import offer as _offer

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

_offer(globals())
