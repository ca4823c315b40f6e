"""The modules, in files named as PyTorch's are, because pickles and imports name those."""

# ruff: noqa: F403, F405
import functools as _functools

from ndtensor.torch import _front
from ndtensor.torch.nn.modules.container import *
from ndtensor.torch.nn.modules.linear import *
from ndtensor.torch.nn.modules.module import *

__all__ = [
    "Bilinear", "Identity", "Linear", "Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList",
    "Sequential",
]  # fmt: skip

__getattr__ = _functools.partial(_front.not_offered, __name__)
