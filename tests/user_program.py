"""A tour of all that meets the operating system, checked against NumPy. It needs no extra and no pytest.

Its arguments are the suffixes of the formats to try. It writes into the current folder.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor.torch.utils.data import DataLoader, TensorDataset

KEY = "größe_重み"


def threads(values):
    x = xp.asarray(values, requires_grad=True)
    xp.sum(xp.fuse(lambda x: xp.sin(x) * x)(x)).backward()
    assert_allclose(x.grad.numpy(), np.cos(values) * values + np.sin(values), atol=1e-12)


def dask(values):
    weights = xp.ones(values.shape[1], requires_grad=True)
    xp.sum(xp.asarray(values, device="dask") @ weights).backward()
    assert_allclose(weights.grad.numpy(), values.sum(axis=0))


def files(values, suffix):
    path = Path(KEY + suffix)

    def save(x, target=path):
        xp.save(x if suffix == ".npy" else {KEY: x}, target)

    def load(**options):
        found = xp.load(path, **options)
        return found if suffix == ".npy" else found[KEY]

    save(xp.asarray(values))
    if suffix != ".zarr":
        assert_array_equal(load(mmap=True).numpy(), values)
    eager = load()
    assert_array_equal(eager.numpy(), values)
    save(load(map_location="dask")[:9] + eager[:9])  # onto its own source
    assert_array_equal(load().numpy(), 2 * values[:9])
    if suffix != ".zarr":
        with path.open("wb") as stream:
            save(eager[:2], stream)
        assert_array_equal(load().numpy(), values[:2])


def training(values):
    inputs, model = torch.tensor(values[:8, :3], dtype=torch.float32), torch.nn.Linear(3, 1)
    for (batch,) in DataLoader(TensorDataset(inputs), batch_size=2, num_workers=2):
        model(batch).sum().backward()
    assert_allclose(model.weight.grad.numpy()[0], values[:8, :3].sum(axis=0), rtol=1e-5)
    torch.save(model.to(torch.bfloat16).state_dict(), "model.pt")
    assert torch.equal(torch.load("model.pt")["weight"], model.weight)


def command(values):
    def run(*arguments):
        narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}  # that of a pipe on many Windows machines
        return subprocess.check_output([sys.executable, "-m", "ndtensor", *arguments], env=narrow, encoding="cp1252")

    xp.save({KEY: xp.asarray(values[:2]), "epoch": 3}, "state.pt")
    assert "größe_" in run("inspect", "state.pt")
    run("convert", "state.pt", "state.pt", "--tensors-only")
    assert list(xp.load("state.pt")) == [KEY]
    assert xp.__version__ in run("info")


if __name__ == "__main__":
    assert xp.get_num_threads() >= 1
    xp.set_num_threads(2)
    values = np.random.default_rng(0).random((2100, 1024))  # enough for ops and reads to use threads
    for step in (threads, dask, training, command):
        step(values)
    for suffix in sys.argv[1:]:
        files(values, suffix)
    print(*sorted(path.suffix for path in Path().glob(f"*{KEY[-2:]}*")))
