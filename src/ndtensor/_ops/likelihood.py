"""The two cross-entropies, each as one node."""

from __future__ import annotations

import numpy as np

from ndtensor._core.dtypes import int64
from ndtensor._core.grad_mode import enabled
from ndtensor._core.op import Rule, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.activations import exponentials, softmax
from ndtensor._ops.composite import Composite
from ndtensor._ops.creation import create
from ndtensor._ops.regions import read, write
from ndtensor._ops.transcendental import log, log1p

_LOG_FLOOR = -100.0
_LEAST_VARIANCE = 1e-12


def _key(classes: Tensor) -> tuple[Tensor, Tensor]:
    return create("arange", classes._kind.place, int64, classes._data.shape[0]), classes


def pick(scores: Tensor, classes: Tensor) -> Tensor:
    """One element from each row."""
    return read(scores, _key(classes), True)


def _categorical(scores: Tensor, classes: Tensor, kept: list[Tensor]) -> Tensor:
    powers, peaks, totals = exponentials(scores, (1,))
    kept[:] = powers, totals
    return log(totals[:, 0]) + (peaks[:, 0] - pick(scores, classes))


def _categorical_rule(g: Tensor, x1: Tensor, x2: Tensor, kept: list[Tensor]) -> Tensor:
    powers, totals = kept
    out = softmax(x1, 1) * g[:, None] if enabled.get() else powers * (g[:, None] / totals)
    write(out, _key(x2), True, -g, accumulate=True)
    return out


_CATEGORICAL = Composite("cross_entropy", _categorical, Rule(_categorical_rule, reach=lambda mask: mask[:, None]), None)


def categorical_cross_entropy(scores: Tensor, classes: Tensor) -> Tensor:
    """``-pick(log_softmax(scores), classes)``, for a matrix and a vector in one place."""
    return _CATEGORICAL(scores, classes, kept=[])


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
