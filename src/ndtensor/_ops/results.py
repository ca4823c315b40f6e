"""Where the pickles of release 0.1 look for these classes."""

from ndtensor._ops.linalg.results import EigResult as EigResult
from ndtensor._ops.linalg.results import QRResult as QRResult
from ndtensor._ops.linalg.results import SlogdetResult as SlogdetResult
from ndtensor._ops.linalg.results import SVDResult as SVDResult
