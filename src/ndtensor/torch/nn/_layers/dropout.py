"""Dropout layers, which act only in training."""

from __future__ import annotations

from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.layer import Layer
from ndtensor.torch.nn.functional._dropout import probability

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d"]


class _DropoutNd(Layer, shows="p={p}, inplace={inplace}"):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(p=probability(type(self).__name__, p), inplace=inplace)


class Dropout(_DropoutNd, function=F.dropout):
    """Zeroes each element with probability ``p``, and scales the rest to keep the mean."""


class AlphaDropout(_DropoutNd, function=F.alpha_dropout):
    """The dropout that keeps mean 0 and variance 1, for use with ``SELU``."""


class Dropout1d(_DropoutNd, function=F.dropout1d):
    """Drops whole channels of input with one spatial axis."""


class Dropout2d(_DropoutNd, function=F.dropout2d):
    """Drops whole channels of input with two spatial axes."""


class Dropout3d(_DropoutNd, function=F.dropout3d):
    """Drops whole channels of input with three spatial axes."""
