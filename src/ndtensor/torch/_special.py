"""Special functions, under PyTorch's names. Those beyond the elementary ones need the ``special`` extra."""

from __future__ import annotations

from ndtensor._ops.special import elementary, gamma, normal, physics
from ndtensor.torch import _pointwise, _reductions
from ndtensor.torch._front import binary, unary

__all__ = [
    "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2",
    "expit", "expm1", "gammainc", "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax",
    "logit", "logsumexp", "modified_bessel_i0", "modified_bessel_i1", "modified_bessel_k0", "modified_bessel_k1",
    "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1", "sinc", "softmax", "xlog1py", "xlogy", "zeta",
]  # fmt: skip

erf, erfc, erfinv, expit = _pointwise.erf, _pointwise.erfc, _pointwise.erfinv, _pointwise.sigmoid
exp2, expm1, log1p, round, sinc = _pointwise.exp2, _pointwise.expm1, _pointwise.log1p, _pointwise.round, _pointwise.sinc
log_softmax, softmax, logsumexp = _pointwise.log_softmax, _pointwise.softmax, _reductions.logsumexp
digamma = psi = _pointwise.digamma
gammainc, gammaincc, gammaln = _pointwise.igamma, _pointwise.igammac, _pointwise.lgamma
i0, logit, multigammaln = _pointwise.i0, _pointwise.logit, _pointwise.mvlgamma
polygamma, xlogy = _pointwise.polygamma, _pointwise.xlogy
xlog1py = binary(elementary.xlog1py, floats=True)
zeta = binary(gamma.zeta, floats=True)
entr = unary(elementary.entr, floats=True)
bessel_j0 = unary(physics.j0, floats=True)
bessel_j1 = unary(physics.j1, floats=True)
bessel_y0 = unary(physics.y0, floats=True)
bessel_y1 = unary(physics.y1, floats=True)
i0e = unary(physics.i0e, floats=True)
i1 = unary(physics.i1, floats=True)
i1e = unary(physics.i1e, floats=True)
modified_bessel_i0 = unary(physics.i0, floats=True)
modified_bessel_i1 = unary(physics.i1, floats=True)
modified_bessel_k0 = unary(physics.k0, floats=True)
modified_bessel_k1 = unary(physics.k1, floats=True)
scaled_modified_bessel_k0 = unary(physics.k0e, floats=True)
scaled_modified_bessel_k1 = unary(physics.k1e, floats=True)
erfcx = unary(normal.erfcx, floats=True)
log_ndtr = unary(normal.log_ndtr, floats=True)
ndtr = unary(normal.ndtr, floats=True)
ndtri = unary(normal.ndtri, floats=True)
