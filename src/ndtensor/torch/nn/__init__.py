"""Layers, losses and the modules that hold them."""

# ruff: noqa: F403
import functools as _functools

from ndtensor.torch import _front
from ndtensor.torch.nn import functional, init, modules, parameter
from ndtensor.torch.nn.modules import *
from ndtensor.torch.nn.parameter import Buffer, Parameter

__all__ = ["Buffer", "Parameter", "functional", "init", "modules", "parameter"]
__all__ += modules.__all__

__getattr__ = _functools.partial(_front.not_offered, __name__)
