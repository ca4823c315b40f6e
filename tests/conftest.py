import contextlib
import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it on import

import pytest
from hypothesis import HealthCheck, settings

import ndtensor as xp
from conformance.uneven_blocks import uneven_blocks

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "dask"])
def device(request):
    """Each device that the device-independent tests run on. On Dask, even tiny tensors have uneven blocks."""
    with uneven_blocks() if request.param == "dask" else contextlib.nullcontext():
        yield request.param


@pytest.fixture
def threads():
    """Sets the thread count, and puts it back afterwards."""
    before = xp.get_num_threads()
    yield xp.set_num_threads
    xp.set_num_threads(before)
