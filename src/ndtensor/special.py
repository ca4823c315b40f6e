"""Special functions under SciPy's names, differentiable and on every device."""

from ndtensor._ops.special.normal import erf, erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri
from ndtensor._ops.transcendental import expit

__all__ = ["erf", "erfc", "erfcinv", "erfcx", "erfinv", "expit", "log_ndtr", "ndtr", "ndtri"]
