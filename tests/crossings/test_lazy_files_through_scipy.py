"""Data that stays in a file, on Dask, through SciPy and back to gradients. The oracle is SciPy on NumPy arrays."""

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, differences, leaf

dask = pytest.importorskip("dask")
scipy = pytest.importorskip("scipy")

DATA = np.random.default_rng(0).normal(size=(40, 3))
WEIGHTS = np.array([0.5, -1.0, 0.25])
FORMULAS = {
    "logsumexp": lambda z: scipy.special.logsumexp(z, axis=0),
    "softmax": lambda z: scipy.special.softmax(z, axis=0)[:7],
    "log_ndtr": lambda z: scipy.special.log_ndtr(z),
    "gammaln": lambda z: scipy.special.gammaln(1 + z**2),
    "skew": lambda z: scipy.stats.skew(z),
    "zscore": lambda z: scipy.stats.zscore(z)[:9],
    "ttest": lambda z: scipy.stats.ttest_ind(z[:17], z[17:], equal_var=False).pvalue,
    "pearsonr": lambda z: scipy.stats.pearsonr(z[:, 0], z[:, 1]).statistic,
    "rfft": lambda z: abs(scipy.fft.rfft(z, axis=0)),
    "dct": lambda z: scipy.fft.dct(z, axis=0),
    "variation": lambda z: scipy.stats.variation(z, axis=0),
}


@pytest.fixture(autouse=True)
def small_chunks():
    with dask.config.set({"ndtensor.chunk-size": "400 B"}):
        yield


def lazily(path, x):
    needs = {".h5": "h5py", ".zarr": "zarr"}.get(path.suffix, "numpy")
    pytest.importorskip(needs)
    xp.save({"x": x}, path)
    return xp.load(path, map_location="dask")["x"]


def total(name, x, w):
    return (FORMULAS[name](x * w + w**2) ** 2).sum()


@pytest.mark.parametrize("name", FORMULAS)
def test_gradients_of_weights_and_of_the_data(name, tmp_path):
    x, w = lazily(tmp_path / "data.pt", leaf(DATA)), leaf(WEIGHTS)
    assert len(x.chunks[0]) > 1
    loss = total(name, x, w)
    loss.backward()
    assert (loss.device, x.grad.device, w.grad.device) == ("dask", "dask", "cpu")
    close(loss, total(name, DATA, WEIGHTS))
    close(w.grad, differences(lambda w: total(name, DATA, w), WEIGHTS), 1e-5)
    close(x.grad[0], differences(lambda row: total(name, np.vstack([row, DATA[1:]]), WEIGHTS), DATA[0]), 1e-5)


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".h5", ".npz", ".zarr"])
def test_a_fit_by_scipy_and_its_curvature(suffix, tmp_path):
    x = lazily(tmp_path / f"data{suffix}", xp.asarray(DATA))

    def loss(w):
        return -scipy.special.log_expit(x @ w).sum()

    fit = scipy.optimize.minimize(xp.value_and_grad(loss), WEIGHTS, jac=True, tol=1e-4)
    p = scipy.special.expit(DATA @ fit.x)
    close(DATA.T @ (1 - p), np.zeros(3), 1e-3)
    close(xp.hessian(loss)(fit.x), DATA.T * (p * (1 - p)) @ DATA)


def test_a_file_that_is_replaced_before_backward_gives_an_error_and_no_gradient(tmp_path):
    x, w = lazily(tmp_path / "data.pt", xp.asarray(DATA)), leaf(WEIGHTS)
    loss = total("log_ndtr", x, w)
    xp.save({"x": xp.asarray(DATA + 1)}, tmp_path / "data.pt")
    with pytest.raises(xp.serialization.LoadError, match=r"data\.pt"):
        loss.backward()
    assert w.grad is None


def test_a_lazy_gradient_is_saved_over_the_file_that_it_reads(tmp_path):
    x = lazily(tmp_path / "data.pt", leaf(DATA))
    scipy.special.logsumexp(x).backward()
    xp.save({"x": x.grad}, tmp_path / "data.pt")
    close(xp.load(tmp_path / "data.pt")["x"], scipy.special.softmax(DATA))
