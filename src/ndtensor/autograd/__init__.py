"""Backward passes, ops with a derivative of your own, and tools to check and debug them."""

from ndtensor._core.autograd.backward import backward, grad
from ndtensor._transforms.checkpoint import checkpoint
from ndtensor.autograd._debug import detect_anomaly, to_dot
from ndtensor.autograd._function import Function, FunctionCtx
from ndtensor.autograd._gradcheck import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "backward",
    "checkpoint",
    "detect_anomaly",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "to_dot",
]
