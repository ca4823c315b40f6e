"""Tensors in Dask's own functions."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.sizeof import sizeof
from dask.tokenize import tokenize

import ndtensor as xp
from tests.backends.on_dask.watching import Source
from tests.support import close, leaf, peak_of

DATA = np.arange(24.0).reshape(6, 4)


def test_compute_and_persist():
    source = Source(DATA, 2)
    x, here = source.tensor().T[1:] * 2, xp.ones(2)
    done, array, same = dask.compute({"x": x, "total": x.sum()}, da.ones(2), here)
    assert (done["x"].device, done["total"].item(), same is here, source.passes()) == (
        "cpu",
        2 * DATA[:, 1:].sum(),
        1,
        1,
    )
    close(done["x"], DATA.T[1:] * 2)
    (kept,) = dask.persist(x)
    source.reads.clear()
    dask.compute(kept[:, :2])[0][...] = 0
    close(kept + array[0], DATA.T[1:] * 2 + 1)
    assert kept.chunks == x.chunks and not source.reads
    assert dask.delayed(lambda given: given.device)(x).compute() == "cpu"


@pytest.mark.parametrize("function", [dask.compute, dask.persist, dask.optimize])
def test_the_result_stays_in_the_graph(function):
    w = leaf(2.0)
    (found,) = function(Source(DATA, 2).tensor() * w)
    xp.sum(found**2).backward()
    close(w.grad, 4 * np.sum(DATA**2))


def test_dask_array_takes_a_tensor_as_an_index():
    array, x = da.arange(10.0, 18.0, chunks=2), xp.arange(8).to("dask", chunks=3)
    close(array[x > 2].compute(), range(13, 18))
    array[x[:2]] = 0
    close(array.compute(), [0, 0, *range(12, 18)])


def test_asking_computes_nothing():
    source = Source(DATA, 2)
    x = source.tensor() + 1
    assert dask.is_dask_collection(x) and not dask.is_dask_collection(xp.ones(2))
    assert sizeof(x) < 1000 and tokenize(x[1:]) == tokenize(x[1:]) != tokenize(x[:-1])
    assert not source.reads
    borrowed = xp.ones(1 << 20).to("dask", chunks=1 << 18)
    assert peak_of(lambda: dask.is_dask_collection(borrowed)) < 1 << 20


@pytest.mark.parametrize("shared", [False, True])
def test_a_token_follows_the_values(device, shared):
    x = xp.asarray(DATA, device=device, copy=True)
    target = np.from_dlpack(x, copy=False) if shared else x
    before = tokenize(x)
    assert tokenize(x) == before != tokenize(x.to(xp.float32))
    target[0, 0] = 5.0
    assert tokenize(x) != before and dask.compute(x)[0][0, 0] == 5


def test_sizeof_counts_what_is_stored():
    assert 8000 <= sizeof(xp.zeros(1000)) < 9000 and sizeof(xp.zeros(()).expand(1000)) < 1000


def test_a_chunk_of_another_dtype_is_not_cast():
    x = xp.asarray(da.ones(4, chunks=2, dtype=int).map_blocks(lambda block: block / 2, dtype=int))
    for compute in (xp.compute, dask.compute):
        with pytest.raises(TypeError, match="has dtype float64, but the array promises int64"):
            compute(x)
    close(xp.asarray(da.from_array(DATA.astype(">f8"), 2)), DATA)
