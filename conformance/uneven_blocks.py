"""Cuts even the smallest Dask tensors into several uneven blocks, so that tests exercise the chunked code.

As a pytest plugin it also sets a scheduler, which sends the smallest computations through Dask too.
"""

import contextlib
from unittest import mock

import dask
import pytest

from ndtensor_dask import _chunks

_AXES_CUT = 3


def _cut(length, axis):
    """Neighbouring axes are cut differently, so that a transpose does not line up with its source."""
    cuts = [length // 3, length - 1] if axis % 2 else [1, length // 2 + 1]
    return _chunks.between([cut for cut in cuts if 0 < cut < length], length)


def _filled(shape, chunks, itemsize, nbytes=None):
    chosen = [axis for axis, length in enumerate(shape) if length > 1][:_AXES_CUT]
    return tuple(
        lengths or (_cut(length, axis) if axis in chosen else (length,))
        for axis, (length, lengths) in enumerate(zip(shape, chunks))
    )


@contextlib.contextmanager
def uneven_blocks():
    with mock.patch.object(_chunks, "filled", _filled):
        yield


@pytest.fixture(autouse=True, scope="session")
def _whole_session():
    with uneven_blocks(), dask.config.set(scheduler="synchronous"):
        yield
