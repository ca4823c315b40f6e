"""Layers, losses and the modules that hold them."""

# ruff: noqa: F403
import functools as _functools

from ndtensor.torch import _front
from ndtensor.torch.nn import functional, init, modules, parallel, parameter, utils
from ndtensor.torch.nn.modules import *
from ndtensor.torch.nn.parallel import DataParallel
from ndtensor.torch.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "DataParallel", "Parameter", "functional", "init", "modules", "parallel", "parameter", "utils"]
__all__ += modules.__all__

__getattr__ = _functools.partial(_front.not_offered, __name__)
