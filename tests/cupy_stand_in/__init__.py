"""Two pretend GPUs, on which the CuPy backend's own code runs without a driver.

NumPy does the arithmetic. Every name and every call is first bound against the installed CuPy, and the ways in
which CuPy differs from NumPy are imitated, so a backend that leans on NumPy's behaviour fails here.
It cannot show what CuPy's own kernels compute. Generated ones run from their source: see ``raw_kernels``.
"""

import contextlib
from unittest import mock

from ndtensor_cupy import _devices, _facts, _library, _views
from tests.cupy_stand_in.machine import machine
from tests.cupy_stand_in.modules import module


def forget_devices():
    _devices.count.cache_clear()
    _devices.indices.cache_clear()
    _devices.used.clear()


def _audited_bounds(x, plain=_facts.bounds):
    """What the backend believes of an array must be true of its memory."""
    found = plain(x)
    if found and hasattr(x, "buffer") and x.size and not machine.pending:
        held = _views.native(x)._host
        assert found[0] <= held.min() and held.max() <= found[1], f"the bounds {found} are wrong for {held}"
    return found


@contextlib.contextmanager
def two_gpus():
    """Make ``cuda:0`` and ``cuda:1`` usable. Gives the machine, which counts the traffic."""
    machine.reset()
    forget_devices()
    try:
        with mock.patch.object(_library, "load", module), mock.patch.object(_facts, "bounds", _audited_bounds):
            yield machine
    finally:
        forget_devices()
