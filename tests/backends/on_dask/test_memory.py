"""Gradients hold a few chunks at a time, whatever the formula."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback

import ndtensor as xp
from ndtensor.torch.nn import functional
from tests.support import close, host, leaf

CHUNKS, ROWS, COLUMNS = 48, 256, 32
RNG = np.random.default_rng(0)
DATA, LABELS = RNG.normal(size=(CHUNKS * ROWS, COLUMNS)), RNG.integers(2, size=CHUNKS * ROWS)
WEIGHTS, BATCH = RNG.normal(size=(COLUMNS, COLUMNS)) / 4, RNG.integers(len(DATA), size=200)


class Held(Callback):
    """The most bytes in results that waited at once."""

    most = 0

    def _posttask(self, key, result, graph, state, worker):
        blocks = [x for x in state["cache"].values() if type(x) is np.ndarray]
        owners = {id(x): x for x in [x if x.base is None else x.base for x in blocks] if x is not DATA}
        self.most = max(self.most, sum(x.nbytes for x in owners.values()))


def lazily(array):
    return xp.asarray(da.from_array(array, chunks=(ROWS, -1)[: array.ndim], name=False).map_blocks(np.copy))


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
    with dask.config.set({"scheduler": "synchronous", "ndtensor.chunk-size": size}), Held() as held:
        FORMULAS[name](lazily(DATA), lazily(LABELS), there).backward()
    close(there.grad, host(here.grad))
    assert size <= held.most < 20 * size
