"""``scipy.interpolate`` with gradients in the values, the knots and the query points."""

from ndtensor.scipy._interpolate.bsplines import BSpline, make_interp_spline, make_lsq_spline
from ndtensor.scipy._interpolate.grids import RegularGridInterpolator, interp1d, interpn
from ndtensor.scipy._interpolate.piecewise import (
    CubicHermiteSpline,
    CubicSpline,
    PchipInterpolator,
    PPoly,
    pchip_interpolate,
)
from ndtensor.scipy._namesakes import offer as _offer

__all__ = [
    "BSpline", "CubicHermiteSpline", "CubicSpline", "PPoly", "PchipInterpolator", "RegularGridInterpolator", "interp1d",
    "interpn", "make_interp_spline", "make_lsq_spline", "pchip_interpolate",
]  # fmt: skip

__getattr__ = _offer(__name__)
