"""Tools for the parameters of a model as a whole, and for batches of sequences."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn.utils import clip_grad, rnn
from ndtensor.torch.nn.utils._clip_grad import clip_grads_with_norm_, get_total_norm
from ndtensor.torch.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from ndtensor.torch.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm",
    "parameters_to_vector", "rnn", "vector_to_parameters",
]  # fmt: skip

_offer(globals())
