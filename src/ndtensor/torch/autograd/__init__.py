"""``ndtensor.autograd``, with the rest of what PyTorch programs ask of ``torch.autograd``."""

from ndtensor._core.autograd.grad_mode import enable_grad, no_grad, set_grad_enabled
from ndtensor.autograd import Function, backward, detect_anomaly, gradcheck, gradgradcheck
from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.autograd import function, functional
from ndtensor.torch.autograd._anomalies import set_detect_anomaly
from ndtensor.torch.autograd._calls import Variable, grad

__all__ = [
    "Function", "Variable", "backward", "detect_anomaly", "enable_grad", "function", "functional", "grad", "gradcheck",
    "gradgradcheck", "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip


_offer(globals())
