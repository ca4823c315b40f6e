"""The plugin contract and its registry: all that a backend may import from ndtensor.

A backend serves one device type. It is an Array API namespace plus the primitives that the standard
lacks, and it is found through the entry-point group ``ndtensor.backends``, under the device type's name.
"""

from ndtensor.backend._blas import one_blas_thread
from ndtensor.backend._contract import Array, Backend, Event, Kernel, Key
from ndtensor.backend._draws import SEGMENT, Seed, draw_on_host
from ndtensor.backend._formulas import Formula, Output, Step
from ndtensor.backend._host_call import HostCall
from ndtensor.backend._registry import backend_names, get_backend, get_num_threads, one_thread
from ndtensor.backend._scalars import with_scalars
from ndtensor.backend._selection import Selection, select
from ndtensor.backend._sliding import Slide
from ndtensor.backend._standard import StandardBackend
from ndtensor.backend._windows import Buffer, Window, WindowBackend

__all__ = [
    "SEGMENT",
    "Array",
    "Backend",
    "Buffer",
    "Event",
    "Formula",
    "HostCall",
    "Kernel",
    "Key",
    "Output",
    "Seed",
    "Selection",
    "Slide",
    "StandardBackend",
    "Step",
    "Window",
    "WindowBackend",
    "backend_names",
    "draw_on_host",
    "get_backend",
    "get_num_threads",
    "one_blas_thread",
    "one_thread",
    "select",
    "with_scalars",
]
