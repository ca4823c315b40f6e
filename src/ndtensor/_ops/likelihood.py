"""The two cross-entropies, each as one node."""

from __future__ import annotations

import numpy as np

from ndtensor._core.dtypes import int64
from ndtensor._core.grad_mode import enabled
from ndtensor._core.op import Op, Rule, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.activations import exponentials, softmax
from ndtensor._ops.composite import Composite
from ndtensor._ops.creation import create
from ndtensor._ops.regions import read, write
from ndtensor._ops.statistical import mean
from ndtensor._ops.transcendental import log, log1p

_LOG_FLOOR = -100.0
_LEAST_VARIANCE = 1e-12


def _key(classes: Tensor) -> tuple[Tensor, Tensor]:
    return create("arange", classes._kind.place, int64, classes._data.shape[0]), classes


def pick(scores: Tensor, classes: Tensor) -> Tensor:
    """One element from each row."""
    return read(scores, _key(classes), True)


def _less_one_hot(x: Tensor, classes: Tensor, amounts: Tensor) -> Tensor:
    write(x, _key(classes), True, -amounts, accumulate=True)
    return x


_TERMS = Op("cross_entropy_terms")


def _terms(scores: Tensor, classes: Tensor) -> tuple[Tensor, ...]:
    """The losses, and their slopes as a matrix and a column to divide it by."""
    if hasattr(scores._kind.backend, _TERMS.name):
        return _TERMS.several(scores, classes=classes._data)
    powers, peaks, totals = exponentials(scores, (1,))
    losses = log(totals[:, 0]) + (peaks[:, 0] - pick(scores, classes))
    return losses, _less_one_hot(powers, classes, totals[:, 0]), totals


def _categorical(scores: Tensor, classes: Tensor, averaged: bool, kept: list[Tensor]) -> Tensor:
    losses, *kept[:] = _terms(scores, classes)
    return mean(losses) if averaged else losses


def _categorical_rule(g: Tensor, x1: Tensor, x2: Tensor, averaged: bool, kept: list[Tensor]) -> Tensor:
    g = g / max(x1._data.shape[0], 1) if averaged else g[:, None]
    if enabled.get():
        return _less_one_hot(softmax(x1, 1), x2, x1.new_ones(())) * g
    slopes, totals = kept
    return slopes * (g / totals)


_CATEGORICAL = Composite(
    "cross_entropy",
    _categorical,
    Rule(_categorical_rule, reach=lambda mask, averaged: mask if averaged else mask[:, None]),
    None,
)


def categorical_cross_entropy(scores: Tensor, classes: Tensor, averaged: bool = False) -> Tensor:
    """``-pick(log_softmax(scores), classes)`` or its mean, for a matrix and a vector in one place."""
    return _CATEGORICAL(scores, classes, averaged=averaged, kept=[])


def _logs(p: Tensor) -> tuple[Tensor, Tensor]:
    with np.errstate(divide="ignore"):
        return log(p).clip(min=_LOG_FLOOR), log1p(-p).clip(min=_LOG_FLOOR)


def _binary(p: Tensor, target: Tensor) -> Tensor:
    yes, no = _logs(p)
    return (target - 1) * no - target * yes


def _by_target(g: Tensor, x1: Tensor) -> Tensor:
    yes, no = _logs(x1)
    return g * (no - yes)


binary_cross_entropy = Composite(
    "binary_cross_entropy",
    _binary,
    Rule(lambda g, x1, x2: g * (x1 - x2) / ((1 - x1) * x1).clip(min=_LEAST_VARIANCE), reach=unchanged),
    Rule(_by_target, reach=unchanged),
)
"""Of probabilities and targets of one kind. The value and the slope stay finite at 0 and 1."""
