"""Calls of every namesake over its options, at random points and at zeros, ties and the identity."""

from tests.scipy_front.table import interpolate, linalg, ndimage, others, signal, solvers, sparse, stats  # noqa: F401
from tests.scipy_front.table.case import CASES

__all__ = ["CASES"]
