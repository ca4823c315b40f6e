"""Special functions, under PyTorch's names. Those beyond the elementary ones need the ``special`` extra."""

from __future__ import annotations

import functools

from ndtensor._ops.special import normal
from ndtensor.torch import _pointwise, _reductions
from ndtensor.torch._front import not_offered, publish, unary

__all__ = [
    "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "log1p", "log_ndtr", "log_softmax", "logsumexp", "ndtr",
    "ndtri", "round", "sinc", "softmax",
]  # fmt: skip

erf, erfc, erfinv, expit = _pointwise.erf, _pointwise.erfc, _pointwise.erfinv, _pointwise.sigmoid
exp2, expm1, log1p, round, sinc = _pointwise.exp2, _pointwise.expm1, _pointwise.log1p, _pointwise.round, _pointwise.sinc
log_softmax, softmax, logsumexp = _pointwise.log_softmax, _pointwise.softmax, _reductions.logsumexp
erfcx = unary(normal.erfcx, floats=True)
log_ndtr = unary(normal.log_ndtr, floats=True)
ndtr = unary(normal.ndtr, floats=True)
ndtri = unary(normal.ndtri, floats=True)

publish(globals())
__getattr__ = functools.partial(not_offered, __name__)
