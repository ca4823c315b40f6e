"""Worker processes that start after the thread pool, BLAS and Dask have run."""

import multiprocessing

import pytest

from tests.support import run_python

PROGRAM = """
import multiprocessing, sys
import h5py, numpy as np
import ndtensor as xp
from ndtensor.torch.nn.functional import conv2d
from ndtensor.torch.utils.data import DataLoader, Dataset

DATA = np.random.default_rng(0).normal(size=(4, 4, 128, 256))

def work(x):
    windows = conv2d(x, xp.ones((2, 4, 3, 3)))
    return xp.sum(xp.fuse(lambda x: xp.tanh(x) * 2)(x)).item() + xp.sum(windows).item()

def by_numpy(x):
    return 2 * np.tanh(x).sum() + 2 * np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(-2, -1)).sum()

class Worked(Dataset):
    def __init__(self, x):
        self.x = x
    def __len__(self):
        return len(self.x)
    def __getitem__(self, at):
        x = self.x[at : at + 1]
        return x[0], work(x)

if __name__ == "__main__":
    method = sys.argv[1]
    count = 2 if method == "fork" else 1  # a new interpreter imports everything again
    xp.set_num_threads(3)
    with h5py.File("data.h5", "w") as file:
        file["plain"] = DATA
        file.create_dataset("packed", data=DATA, chunks=(1, 4, 128, 128), compression="lzf")
    lazy, mapped = xp.load("data.h5", map_location="dask"), xp.load("data.h5", mmap=True)
    sources = [lazy["packed"], lazy["plain"], mapped["plain"]][: 3 if method == "fork" else 1]
    for x in sources:
        np.testing.assert_allclose([work(x), work(xp.asarray(DATA))], by_numpy(DATA))
        rows, sums = zip(*DataLoader(Worked(x), 2, num_workers=count, multiprocessing_context=method, timeout=60))
        np.testing.assert_array_equal(xp.concat(rows).cpu().numpy(), DATA)
        np.testing.assert_allclose(xp.concat(sums).numpy(), [by_numpy(row) for row in DATA])
    if method == "fork":
        with multiprocessing.get_context(method).Pool(1) as pool:
            np.testing.assert_allclose(pool.apply_async(work, [xp.asarray(DATA)]).get(60), by_numpy(DATA))
    print(len(sources))
"""


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_workers_read_hdf5_and_convolve(method, tmp_path):
    pytest.importorskip("h5py")
    (tmp_path / "program.py").write_text(PROGRAM)
    code = f"import runpy, sys; sys.argv[1:] = [{method!r}]; runpy.run_path('program.py', run_name='__main__')"
    assert run_python(code, cwd=tmp_path, OPENBLAS_THREAD_TIMEOUT="4") == ("3" if method == "fork" else "1")
