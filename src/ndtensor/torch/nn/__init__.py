"""Layers, losses and the modules that hold them."""

# ruff: noqa: F403
from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn import functional, init, modules, parallel, parameter, utils
from ndtensor.torch.nn.modules import *
from ndtensor.torch.nn.parallel import DataParallel
from ndtensor.torch.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "DataParallel", "Parameter", "functional", "init", "modules", "parallel", "parameter", "utils"]
__all__ += modules.__all__

_offer(globals())
