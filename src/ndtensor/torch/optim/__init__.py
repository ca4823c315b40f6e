"""Optimizers. Their arguments, results and state dicts are PyTorch's."""

from ndtensor.torch._offer import offer_in_parts as _offer_in_parts
from ndtensor.torch.optim import lr_scheduler
from ndtensor.torch.optim._adam import Adam, Adamax, AdamW, NAdam, RAdam
from ndtensor.torch.optim._descent import SGD, Adadelta, Adagrad, RMSprop
from ndtensor.torch.optim._lbfgs import LBFGS
from ndtensor.torch.optim.optimizer import Optimizer

__all__ = [
    "LBFGS",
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

_PARTS = {name.lower(): [globals()[name]] for name in __all__ if name not in ("Optimizer", "lr_scheduler")}

_offer_in_parts(globals(), _PARTS)
