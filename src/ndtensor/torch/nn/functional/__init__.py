"""The layers and losses as functions."""

# ruff: noqa: F403, F405
from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn.functional._activations import *
from ndtensor.torch.nn.functional._attention import *
from ndtensor.torch.nn.functional._classification_losses import *
from ndtensor.torch.nn.functional._convolution import *
from ndtensor.torch.nn.functional._dense import *
from ndtensor.torch.nn.functional._dropout import *
from ndtensor.torch.nn.functional._grids import *
from ndtensor.torch.nn.functional._normalization import *
from ndtensor.torch.nn.functional._pooling import *
from ndtensor.torch.nn.functional._ranking_losses import *
from ndtensor.torch.nn.functional._regression_losses import *
from ndtensor.torch.nn.functional._resizing import *

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "affine_grid", "alpha_dropout",
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "bilinear",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu", "celu_", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cosine_embedding_loss", "cosine_similarity",
    "cross_entropy", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "elu_", "embedding", "fold",
    "gaussian_nll_loss", "gelu", "glu", "grid_sample",
    "group_norm", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "hinge_embedding_loss", "huber_loss", "instance_norm", "interpolate", "kl_div", "l1_loss",
    "layer_norm", "leaky_relu", "leaky_relu_", "linear", "local_response_norm", "log_softmax", "logsigmoid",
    "margin_ranking_loss", "max_pool1d", "max_pool2d", "max_pool3d", "mish", "mse_loss", "multi_margin_loss",
    "multilabel_soft_margin_loss", "nll_loss", "normalize", "one_hot", "pad", "pairwise_distance", "pixel_shuffle",
    "pixel_unshuffle", "poisson_nll_loss", "prelu", "relu", "relu6", "relu_", "rms_norm", "rrelu",
    "scaled_dot_product_attention", "selu", "selu_", "sigmoid", "silu", "smooth_l1_loss", "soft_margin_loss", "softmax",
    "softmin", "softplus", "softshrink", "softsign", "tanh", "tanhshrink", "threshold", "threshold_",
    "triplet_margin_loss", "unfold",
]  # fmt: skip

_offer(globals())
