import pytest

from ndtensor.backend import one_blas_thread


@pytest.fixture(autouse=True)
def blas_on_one_thread():
    """Between these small products its other threads only spin."""
    with one_blas_thread:
        yield
