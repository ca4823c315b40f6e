"""Computations hold a few chunks at a time, whatever the formula."""

import dask
import numpy as np
import pytest
from dask.callbacks import Callback

import ndtensor as xp
from ndtensor.torch.nn import functional
from tests.backends.on_dask.watching import Source, Watch
from tests.support import close, host, leaf

CHUNKS, ROWS, COLUMNS = 48, 256, 32
RNG = np.random.default_rng(0)
DATA, LABELS = RNG.normal(size=(CHUNKS * ROWS, COLUMNS)), RNG.integers(2, size=CHUNKS * ROWS)
WEIGHTS, BATCH = RNG.normal(size=(COLUMNS, COLUMNS)) / 4, RNG.integers(len(DATA), size=200)


def lazily(array):
    return Source(array, ROWS).tensor()


def curvature(X, y, w):
    (slope,) = xp.autograd.grad(xp.mean(xp.logaddexp(0.0, X @ w)), w, create_graph=True)
    return xp.sum(slope**2)


FORMULAS = {
    "cross entropy": lambda X, y, w: functional.cross_entropy(X @ w, y),
    "narrow scores, picked": lambda X, y, w: xp.mean(xp.take_along_axis(X @ w[:, :1], 0 * y[:, None], axis=1) ** 2),
    "rows by index": lambda X, y, w: xp.mean((X @ w)[xp.asarray(BATCH)] ** 2),
    "scaled by the largest": lambda X, y, w: xp.mean((h := X @ w) / xp.max(h, axis=0)),
    "standardised": lambda X, y, w: xp.mean((((h := X @ w) - xp.mean(h, axis=0)) / xp.std(h, axis=0)) ** 3),
    "differences": lambda X, y, w: xp.mean(xp.diff(X @ w, axis=0) ** 2),
    "centres": lambda X, y, w: xp.sqrt(xp.mean((X - w[y]) ** 2)),
    "curvature": curvature,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_few_chunks_wait(name):
    here, there, size = leaf(WEIGHTS), leaf(WEIGHTS), DATA[:ROWS].nbytes
    FORMULAS[name](xp.asarray(DATA), xp.asarray(LABELS), here).backward()
    with dask.config.set({"scheduler": "synchronous", "ndtensor.chunk-size": size}), Watch() as watch:
        FORMULAS[name](lazily(DATA), lazily(LABELS), there).backward()
    close(there.grad, host(here.grad))
    assert size <= watch.held < 20 * size


ALL_TO_ALL = {
    "shuffle": lambda m, X: X[m.asarray(np.random.default_rng(0).permutation(len(DATA)))],
    "sort": lambda m, X: m.sort(X, axis=0),
    "flatten": lambda m, X: m.reshape(X.T, (-1,)),
}


@pytest.mark.parametrize("name", ALL_TO_ALL)
def test_what_must_wait_is_spilled(name, tmp_path):
    size, seen = DATA[: 4 * ROWS].nbytes, set()
    settings = {"ndtensor.chunk-size": size, "ndtensor.memory-limit": 2 * size, "temporary-directory": tmp_path}
    with dask.config.set(settings), Watch() as watch, Callback(posttask=lambda *_: seen.update(tmp_path.glob("*"))):
        got = ALL_TO_ALL[name](xp, Source(DATA, 4 * ROWS).tensor()).cpu()
    np.testing.assert_array_equal(got.numpy(), ALL_TO_ALL[name](np, DATA))
    assert watch.held < DATA.nbytes / 2 and seen and not list(tmp_path.iterdir())


def test_with_no_room_on_disk_the_chunks_stay_in_memory(tmp_path):
    settings = {"ndtensor.memory-limit": 1000, "temporary-directory": tmp_path / "absent"}
    with dask.config.set(settings), pytest.warns(RuntimeWarning, match="could not be spilled.*temporary-directory"):
        close(lazily(DATA)[::-1] + lazily(DATA).rechunk((-1, 8)), DATA[::-1] + DATA)


def test_from_rows_to_columns_is_not_quadratic():
    data = np.arange(200.0 * 400).reshape(200, 400)
    with dask.config.set(scheduler="synchronous"), Watch() as watch:
        x = (xp.asarray(data).to("dask", chunks=(2, -1)) + 1).rechunk((-1, 4))
        close(x, data + 1)
    assert x.chunks == ((200,), (4,) * 100) and watch.steps < 30 * 100


COLUMNS_TO_RANK = np.stack(
    [
        RNG.normal(size=6000),
        RNG.integers(3, size=6000),
        np.arange(6000.0),
        np.zeros(6000),
        RNG.choice([-np.inf, np.inf, 1.0, 2.0], 6000),
        np.where(RNG.random(6000) < 0.3, np.nan, RNG.normal(size=6000)),
        np.full(6000, np.nan),
    ],
    axis=1,
)


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("name", ["quantile", "nanquantile"])
@pytest.mark.parametrize("axis", [0, None])
def test_quantiles_are_exact_in_a_few_passes(name, axis):
    source, levels = Source(COLUMNS_TO_RANK, 300), [0, 0.2501, 0.5, 0.99, 1]
    with dask.config.set({"ndtensor.chunk-size": source.chunk_bytes, "ndtensor.gather-limit": 40_000}):
        lazy = getattr(xp, name)(source.tensor(), levels, axis=axis, method="lower")
        assert not source.reads
        got = lazy.cpu().numpy()
    np.testing.assert_array_equal(got, getattr(np, name)(COLUMNS_TO_RANK, levels, axis=axis, method="lower"))
    assert source.passes() == 3


@pytest.mark.parametrize(
    "call",
    [
        lambda x: xp.nanquantile(x, [0.3, 0.5], axis=0),
        lambda x: xp.median(x[:, :4], axis=0),
        lambda x: x.kthvalue(4000, 0).values,
        lambda x: x.median(0).values,
    ],
)
def test_the_gradient_of_a_rank_goes_to_the_same_ties_as_on_the_cpu(call):
    here, there = leaf(COLUMNS_TO_RANK), leaf(COLUMNS_TO_RANK)
    (want := call(here)).backward(xp.ones_like(want))
    with dask.config.set({"ndtensor.chunk-size": 60_000}):
        (got := call(there.to("dask", chunks=(1000, -1)))).backward(xp.ones_like(got))
    np.testing.assert_array_equal(host(got), host(want))
    np.testing.assert_array_equal(host(there.grad), host(here.grad))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("call", [lambda x, axis: xp.sort(x, axis=axis), lambda x, axis: x.cummax(axis).values])
@pytest.mark.parametrize("setting", [ROWS * 4 * 8, "32 MiB"])
def test_gradients_through_indices_are_not_quadratic(call, axis, setting):
    def steps(chunks):
        here, there = leaf(data := DATA[: chunks * ROWS, :4]), leaf(data)
        (call(here, axis) * data).sum().backward()
        with dask.config.set({"scheduler": "synchronous", "ndtensor.chunk-size": setting}), Watch() as watch:
            (call(there.to("dask", chunks=(ROWS, -1)) * 1, axis) * data).sum().backward()
        close(there.grad, host(here.grad))
        return watch.steps

    assert steps(48) < 5 * steps(12)
