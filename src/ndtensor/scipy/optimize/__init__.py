"""``scipy.optimize`` with exact derivatives for its solvers, and solutions that have gradients."""

from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.scipy._solvers.fitting import curve_fit, least_squares
from ndtensor.scipy._solvers.minimization import minimize, minimize_scalar
from ndtensor.scipy._solvers.roots import bisect, brenth, brentq, fsolve, ridder, root, root_scalar

__all__ = [
    "bisect", "brenth", "brentq", "curve_fit", "fsolve", "least_squares", "minimize", "minimize_scalar", "ridder",
    "root", "root_scalar",
]  # fmt: skip

__getattr__ = _offer(__name__)
