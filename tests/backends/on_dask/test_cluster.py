"""A real cluster of worker processes on this machine."""

import os
import runpy
import signal
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, futures_of, wait

import ndtensor as xp
from tests.support import close, host, leaf

DATA = np.random.default_rng(0).normal(size=(24_000, 8))


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def loss(X, w):
    return xp.sqrt(xp.mean(((X - xp.mean(X, axis=0)) @ w) ** 2))


def expected_gradient():
    centred = DATA - DATA.mean(0)
    scores = centred @ np.arange(8.0)
    return centred.T @ scores / len(DATA) / np.sqrt(np.mean(scores**2))


def test_chunks_are_computed_on_the_workers(client):
    pids = xp.asarray(da.zeros(8, chunks=1, dtype=int).map_blocks(lambda block: block + os.getpid(), dtype=int))
    assert set(pids.tolist()) <= set(client.run(os.getpid).values())


def test_views_writes_and_gradients(client):
    X, w = xp.asarray(DATA).to("dask", chunks=(2_000, -1)), leaf(np.arange(8.0))
    loss(X, w).backward()
    close(w.grad, expected_gradient())
    want = DATA.copy()
    X.T[1, ::-3] = want.T[1, ::-3] = 4.0
    X[xp.asarray([5, 9_000])] *= 2
    want[[5, 9_000]] *= 2
    close(X, want)
    close(xp.linalg.svdvals(X), np.linalg.svd(want, compute_uv=False))


def test_half_types_and_random_numbers(client):
    with dask.config.set({"ndtensor.chunk-size": "256 KiB"}):
        drawn = xp.random.Generator(1).normal(size=200_000, dtype=xp.bfloat16, device="dask")
        got = (drawn * 2).cpu()
    assert xp.all(got == xp.random.Generator(1).normal(size=200_000, dtype=xp.bfloat16) * 2)


def test_persisted_chunks_stay_on_the_workers(cluster):
    with Client(cluster) as client:
        kept = (xp.asarray(DATA).to("dask", chunks=(2_000, -1)) * 2).persist()
        assert sum(size >= DATA[:2_000].nbytes for size in client.nbytes(summary=False).values()) >= 12
        kept[0] = 0.0
        close(xp.sum(kept, axis=0), DATA[1:].sum(0) * 2)
    with pytest.raises(RuntimeError, match="client has been closed"):
        kept.cpu()


def test_the_cluster_is_told_what_to_run_first(client):
    kept = (xp.arange(8.0, device="dask").rechunk(2) * 2).persist()
    given = client.run_on_scheduler(lambda dask_scheduler: [x.priority[0] for x in dask_scheduler.tasks.values()])
    assert len(set(given)) >= len(kept.chunks[0])


def test_an_error_in_a_chunk_is_the_original_exception(client):
    singular = xp.linalg.inv(xp.zeros((4, 2, 2), device="dask").rechunk((1, 2, 2)))
    for finish in (singular.cpu, singular.persist):
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            finish()


def test_the_example_learns_the_same_on_threads_and_on_a_cluster(cluster, tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "classify_on_disk.py"))
    with dask.config.set({"ndtensor.chunk-size": "512 KiB"}):
        example["write_clusters"](tmp_path / "data.h5", 20_000)
        on_threads = example["train"](tmp_path / "data.h5", 4)
        with Client(cluster):
            assert example["train"](tmp_path / "data.h5", 4) == pytest.approx(on_threads, abs=1e-3)
    assert on_threads > 0.85


def test_a_worker_is_killed_during_backward(client, tmp_path):
    workers, reads = set(client.run(os.getpid).values()), str(tmp_path / "reads")

    def read(start):
        """In the last of three passes, one read waits to be killed."""
        with open(reads, "a") as log:
            print(os.getpid(), file=log)
        with open(reads) as log:
            late = len(log.readlines()) > 30
        if late:
            try:
                os.mkdir(f"{reads}-claimed")
                os.mkdir(f"{reads}-victim-{os.getpid()}")
                time.sleep(100)
            except FileExistsError:
                pass
        return np.random.default_rng(0).normal(size=(24_000, 8))[start : start + 2_000]

    killed, done = [], threading.Event()

    def kill():
        while not (killed or done.wait(0.01)):
            for pid in workers:
                if os.path.exists(f"{reads}-victim-{pid}"):
                    os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
                    killed.append(pid)

    parts = [da.from_delayed(dask.delayed(read)(start), (2_000, 8), float) for start in range(0, 24_000, 2_000)]
    w, killer = leaf(np.arange(8.0)), threading.Thread(target=kill)
    value = loss(xp.asarray(da.concatenate(parts)), w)
    killer.start()
    try:
        value.backward()
    finally:
        done.set()
        killer.join()
    assert len(killed) == 1
    np.testing.assert_allclose(host(w.grad), expected_gradient())
    client.wait_for_workers(2)


def test_a_persisted_dask_array_can_be_wrapped(client, cluster):
    kept = (da.from_array(DATA, chunks=(6000, -1)) + 1).persist()
    close(xp.sum(xp.asarray(kept), axis=0), (DATA + 1).sum(0))
    close(xp.asarray(kept[5000:7000] * 2), (DATA[5000:7000] + 1) * 2)
    with Client(cluster, set_as_default=False) as other, dask.config.set(scheduler="threads"):
        assert xp.sum(xp.asarray(other.persist(da.ones(10, chunks=3) + 1))).item() == 20


def test_the_clients_functions_take_tensors(client):
    x = xp.asarray(DATA.copy()).clone().to("dask", chunks=(6000, -1))[::2] * 2
    done = client.compute(x).result()
    assert done.device == "cpu"
    close(done, DATA[::2] * 2)
    for kept in (client.persist(x), dask.persist(x)[0], x.persist()):
        assert len(wait(kept).done) == len(futures_of(kept)) == 4 and kept.device == "dask"
        close(kept + 1, DATA[::2] * 2 + 1)
    future = client.submit(xp.ones, 100_000)
    wait(future)
    assert client.nbytes([future.key], summary=False)[future.key] >= 800_000


def test_map_overlap_and_its_gradient_run_on_the_workers(client):
    k, x = leaf(0.5), xp.asarray(DATA).to("dask", chunks=(6000, -1))
    out = xp.map_overlap(lambda block: k * xp.roll(block, 1, axis=0), x, depth={0: 1}, boundary="periodic")
    xp.sum(out * x).backward()
    close(k.grad, np.sum(np.roll(DATA, 1, 0) * DATA))


def test_a_tensor_that_requires_grad_is_persisted_but_not_computed_elsewhere(client):
    y = xp.arange(6.0).to("dask", chunks=2) * (w := leaf(2.0))
    client.persist(y).sum().backward()
    close(w.grad, 15)
    with pytest.raises(RuntimeError, match=r"ndtensor\.compute"):
        dask.compute(y)
