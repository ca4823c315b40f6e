"""The cross-entropies, each as one node."""

from __future__ import annotations

import numpy as np

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.composite import Composite, OptionalKernel
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.dtypes import int64
from ndtensor._core.memory.regions import read
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import minimum
from ndtensor._ops.elementwise.transcendental import exp, expit, expm1, log, log1p
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.nn.softmax import softmax
from ndtensor._ops.reductions import standard
from ndtensor._transforms.layers import Layer

_LOG_FLOOR = -100.0
_MIN_VARIANCE = 1e-12


def _key(classes: Tensor) -> tuple[Tensor, Tensor]:
    return create("arange", classes._kind.place.of(int64), classes.shape[0]), classes


def pick(scores: Tensor, classes: Tensor) -> Tensor:
    """One element from each row."""
    return read(scores, _key(classes), True)


def _balanced(exponentials: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Each row with minus the sum of its other elements at its class, and those sums. Nothing cancels."""
    is_class = create("arange", classes._kind, exponentials.shape[1]) == classes[:, None]
    others = standard.sum(where(is_class, 0.0, exponentials), axis=1)
    return where(is_class, -others[:, None], exponentials), others


def _terms(scores: Tensor, classes: Tensor) -> tuple[Tensor, ...]:
    """The losses, and their gradient as a matrix and a column to divide it by."""
    peaks = standard.max(scores, axis=1, keepdims=True)
    with np.errstate(over="ignore"):  # a difference that overflows still has the exponential 0
        exponentials = exp(scores - peaks)
    gaps, (gradient, others) = pick(scores, classes) - peaks[:, 0], _balanced(exponentials, classes)
    return log1p(others + expm1(gaps)) - gaps, gradient, (others + exp(gaps))[:, None]


_TERMS = OptionalKernel("cross_entropy_terms", _terms)


def _categorical(scores: Tensor, classes: Tensor, averaged: bool) -> tuple[Tensor, Tensor, Tensor]:
    losses, gradient, totals = _TERMS(scores, classes=classes)
    return standard.mean(losses) if averaged else losses, gradient, totals


def _categorical_rule(g: Tensor, x1: Tensor, x2: Tensor, averaged: bool, gradient: Tensor, totals: Tensor) -> Tensor:
    g = g / max(x1.shape[0], 1) if averaged else g[:, None]
    if enabled.get():
        return _balanced(softmax(x1, 1), x2)[0] * g
    return gradient * (g / totals)


_CATEGORICAL = Layer(
    "cross_entropy",
    _categorical,
    Rule(_categorical_rule, reach=lambda mask, averaged: mask if averaged else mask[:, None]),
    None,
    residuals=("gradient", "totals"),
)


def categorical_cross_entropy(scores: Tensor, classes: Tensor, averaged: bool = False) -> Tensor:
    """``-pick(log_softmax(scores), classes)`` or its mean, for a matrix and a vector in one place."""
    return _CATEGORICAL(scores, classes, averaged=averaged)


def _logs(p: Tensor) -> tuple[Tensor, Tensor]:
    with np.errstate(divide="ignore"):
        return log(p).clip(min=_LOG_FLOOR), log1p(-p).clip(min=_LOG_FLOOR)


def _binary(p: Tensor, target: Tensor) -> Tensor:
    yes, no = _logs(p)
    return (target - 1) * no - target * yes


def _binary_target_vjp(g: Tensor, x1: Tensor) -> Tensor:
    yes, no = _logs(x1)
    return g * (no - yes)


binary_cross_entropy = Composite(
    "binary_cross_entropy",
    _binary,
    Rule(lambda g, x1, x2: g * (x1 - x2) / ((1 - x1) * x1).clip(min=_MIN_VARIANCE), reach=unchanged),
    Rule(_binary_target_vjp, reach=unchanged),
)
"""Of probabilities and targets of one kind. The value and the gradient stay finite at 0 and 1."""


weighed = Composite(
    "multiply",
    lambda weights, values: weights * where((weights == 0) & values.isinf(), 0.0, values),
    Rule(lambda g, x2: g * x2, reach=unchanged),
    Rule(lambda g, x1: g * x1, reach=unchanged),
)
"""``weights * values``, where a weight of zero cancels even an infinite value, such as the logarithm of zero."""


def _log_expit(x: Tensor) -> Tensor:
    return x.clip(max=0.0) - log1p(exp(-x.abs()))


log_expit = Composite("logsigmoid", _log_expit, Rule(lambda g, x: g * expit(-x), reach=unchanged))
"""``log(expit(x))``, accurate in both tails."""


def _logistic(x: Tensor, target: Tensor, pos_weight: Tensor | None) -> Tensor:
    """The sum of two terms that are not negative, so that neither tail cancels."""
    yes, no = target if pos_weight is None else target * pos_weight, 1 - target
    sizes, weights = x.abs(), where(x > 0, no, yes)
    softplus = log1p(exp(-sizes))
    return weights * where(weights == 0, 0.0, sizes) + (softplus if pos_weight is None else softplus * (yes + no))


def _logit_vjp(g: Tensor, x1: Tensor, x2: Tensor, x3: Tensor | None) -> Tensor:
    return g * ((1 - x2) * expit(x1) - (x2 if x3 is None else x2 * x3) * expit(-x1))


def _quick_logit_vjp(g: Tensor, x1: Tensor, x2: Tensor, x3: Tensor | None) -> Tensor:
    """Two exponentials, of which one is 1, cost less than two logistic functions."""
    for_yes, for_no = exp(minimum(x1, 0.0)), exp(minimum(-x1, 0.0))
    return g * (((1 - x2) * for_yes - (x2 if x3 is None else x2 * x3) * for_no) / (for_yes + for_no))


logistic_cross_entropy = Composite(
    "binary_cross_entropy_with_logits",
    _logistic,
    Rule(_logit_vjp, reach=unchanged, quick=_quick_logit_vjp),
    Rule(lambda g, x1, x3: g * (-x1 if x3 is None else log_expit(-x1) - x3 * log_expit(x1)), reach=unchanged),
    Rule(lambda g, x1, x2: -g * weighed(x2, log_expit(x1)), reach=unchanged),
)
"""Of logits, targets, and the weight of the positive term or ``None``."""
