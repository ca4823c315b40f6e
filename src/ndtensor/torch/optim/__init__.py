"""Optimizers. Their arguments, results and state dicts are PyTorch's."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.optim import lr_scheduler
from ndtensor.torch.optim._adam import Adam, Adamax, AdamW, NAdam, RAdam
from ndtensor.torch.optim._descent import SGD, Adadelta, Adagrad, RMSprop
from ndtensor.torch.optim.optimizer import Optimizer

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
]

_offer(globals())
