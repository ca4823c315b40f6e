"""The classes of what functions and methods return, for annotations and for ``serialization.safe_globals``."""

from ndtensor._methods.algebra import OldSVDResult
from ndtensor._methods.numpy_attributes import Flat
from ndtensor._methods.reductions import ValuesAndIndices
from ndtensor._methods.statistics import Histogram, MinAndMax
from ndtensor._ops.data_types import FloatInfo, IntegerInfo
from ndtensor._ops.info import Info
from ndtensor._ops.linalg.results import EigResult, LstsqResult, QRResult, SlogdetResult, SVDResult
from ndtensor._ops.sorting.sets import UniqueAllResult, UniqueCountsResult, UniqueInverseResult

__all__ = [
    "EigResult",
    "Flat",
    "FloatInfo",
    "Histogram",
    "Info",
    "IntegerInfo",
    "LstsqResult",
    "MinAndMax",
    "OldSVDResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "UniqueAllResult",
    "UniqueCountsResult",
    "UniqueInverseResult",
    "ValuesAndIndices",
]
