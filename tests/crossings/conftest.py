import pytest

from ndtensor.backend import one_blas_thread
from ndtensor_numpy import NumPyBackend
from tests.crossings.network import INPUTS


@pytest.fixture(autouse=True)
def small_layers_fuse(monkeypatch):
    monkeypatch.setattr(NumPyBackend, "fusing_size", INPUTS.size)


@pytest.fixture(autouse=True)
def blas_on_one_thread():
    """Between these small products its other threads only spin."""
    with one_blas_thread:
        yield
