"""When chunks are computed, how often, and what the user sees of it."""

import functools
import io
import pickle
import threading

import dask
import dask.array as da
import numpy as np
import pytest
import threadpoolctl

import ndtensor as xp
from ndtensor_dask import _schedulers
from tests.backends.on_dask import watching
from tests.support import close, host, leaf

DATA = np.random.default_rng(0).normal(size=(24_000, 8))
ROWS = 2_000


Source = functools.partial(watching.Source, DATA, ROWS)


def test_ops_views_writes_and_repr_compute_nothing():
    source = Source()
    x = xp.exp(source.tensor()).T
    x[2, 5:] = 1.0
    y = xp.sum(x * leaf(2.0), axis=0)
    assert "shape=(24000,), chunks=(12 x 2000)" in repr(y)
    assert "device='dask'" in str(y)
    assert "<svg" in y._repr_html_()
    assert y.chunks == ((ROWS,) * 12,)
    assert not source.reads


def test_a_slice_reads_only_its_chunks():
    source = Source()
    close(source.tensor()[2500:4500:7, 1] * 2, DATA[2500:4500:7, 1] * 2)
    assert source.reads == {1: 1, 2: 1}


def test_several_results_share_one_pass():
    source = Source()
    x = source.tensor()
    mean, top, same = xp.compute(xp.mean(x, axis=0), xp.max(x), weights := xp.ones(2))
    assert (source.passes(), mean.device, same is weights) == (1, xp.device("cpu"), True)
    close(mean, DATA.mean(0))
    close(top, DATA.max())


def test_a_small_result_is_computed_once():
    source = Source()
    total = xp.sum(source.tensor())
    assert [bool(total > 0), total.item()] == [DATA.sum() > 0, pytest.approx(DATA.sum())]
    assert source.passes() == 1


def test_the_loss_and_every_gradient_come_from_one_pass():
    source, w, b = Source(), leaf(np.full(8, 0.1)), leaf(0.5)
    loss = xp.mean(xp.logaddexp(0.0, source.tensor() @ w + b))
    loss.backward()
    scores = DATA @ np.full(8, 0.1) + 0.5
    assert loss.item() == pytest.approx(np.logaddexp(0, scores).mean())
    close(w.grad, DATA.T @ (1 / (1 + np.exp(-scores))) / len(DATA))
    assert (source.passes(), w.grad.device, b.grad.device) == (1, xp.device("cpu"), xp.device("cpu"))


def test_a_reduction_that_feeds_every_chunk_does_not_hold_them_all():
    def loss(X, w):
        return xp.sqrt(xp.mean(((X - xp.mean(X, axis=0)) @ w) ** 2))

    source, w = Source(), np.arange(8.0)
    with dask.config.set(scheduler="synchronous"), watching.Watch() as watch:
        got = xp.grad(loss, argnums=1)(source.tensor(), xp.asarray(w))
    close(got, host(xp.grad(loss, argnums=1)(xp.asarray(DATA), xp.asarray(w))))
    assert source.passes() == 3
    assert watch.held < DATA.nbytes / 3


def test_a_leaf_on_dask_gets_a_lazy_gradient():
    source = Source()
    x = source.tensor().requires_grad_()
    xp.sum(x * x).backward()
    assert (x.grad.device, source.reads) == (xp.device("dask"), {})
    close(x.grad, 2 * DATA)


def test_training_steps_do_not_grow():
    x, w, counts = Source().tensor(), leaf(np.ones(8)), []
    for _ in range(6):
        with watching.Watch() as watch:
            xp.mean((x @ w) ** 2).backward()
        w.data -= 0.1 * w.grad
        w.grad = None
        counts.append(watch.tasks)
    assert len(set(counts)) == 1


def test_a_write_replaces_only_the_chunks_that_it_touches():
    x, want = Source().tensor(), DATA.copy()
    for row in range(0, len(DATA), 120):
        x[row, 3] = want[row, 3] = row
    with watching.Watch() as watch:
        close(xp.sum(x, axis=0), want.sum(0))
    assert watch.tasks < 50


def test_constant_chunks_are_not_written_out_for_a_cluster():
    x = xp.zeros((4_000, 500), device="dask").rechunk((500, -1))
    x[7, 7] = 1.0
    assert len(pickle.dumps(dict(x.unwrap().dask))) < x.nbytes / 100


def test_persist_reads_once_and_keeps_the_gradient():
    source, w = Source(), leaf(3.0)
    kept = (source.tensor() * w).persist()
    close(kept.detach()[::-1], DATA[::-1] * 3)
    xp.sum(kept[:5]).backward()
    close(w.grad, DATA[:5].sum())
    assert kept.chunks == ((ROWS,) * 12, (8,))
    assert set(source.reads.values()) <= {1, 2}  # backward needs the data again


@pytest.mark.parametrize("size", [8, 300_000])
@pytest.mark.parametrize("from_numpy", [False, True])
def test_a_cpu_operand_counts_as_it_was_at_the_call(size, from_numpy):
    array = np.ones(size)
    w = xp.asarray(array) if from_numpy else xp.ones(size)
    y = xp.ones(size, device="dask") * w
    if from_numpy:
        array += 1
    w += 1
    assert xp.sum(y).item() == size


def test_a_result_on_the_cpu_is_the_callers_own():
    x = xp.arange(4.0, device="dask").persist()
    x.cpu()[0] = x.compute()[1] = 9.0
    close(x, [0, 1, 2, 3])


def test_exchange_with_dask_array():
    original = da.arange(10, chunks=4)
    x = xp.asarray(original)
    original[0] = 99
    x[1] = -1
    back = (x * 2).unwrap()
    x[2] = 50
    assert isinstance(back, da.Array)
    assert back.chunks == x.chunks == ((4, 4, 2),)
    close(back.compute(), [0, -2, *range(4, 20, 2)])
    assert original[1].compute() == 1
    assert xp.asarray(original[original > 5]).shape == (5,)


def test_dlpack_computes_and_shares_on_request():
    x = xp.arange(6.0).to("dask", chunks=2)
    close(np.from_dlpack(x), range(6))
    np.from_dlpack(x, copy=False)[0] = 7.0
    close(x, [7, 1, 2, 3, 4, 5])
    assert xp.from_dlpack(x).device == x.device


@pytest.mark.parametrize(
    ("given", "want"),
    [
        (4, ((4, 2), (4,))),
        ((-1, 3), ((6,), (3, 1))),
        (((1, 5), "auto"), ((1, 5), (4,))),
        ({-1: 2}, ((6,), (2, 2))),
        ("1 MiB", ((6,), (4,))),
    ],
)
def test_spellings_of_chunks(given, want):
    assert xp.ones((6, 4)).to("dask", chunks=given).chunks == want
    assert xp.ones((6, 4), device="dask").rechunk(given).chunks == want


@pytest.mark.parametrize(
    "given", [0, -2, 2.5, (1, 2, 3), ((1, 2), 4), {2: 1}, {0: 2, -2: 3}, "large", "0 B", "-5 MB", True]
)
def test_bad_chunks(given):
    with pytest.raises((TypeError, ValueError), match="rechunk"):
        xp.ones((6, 4), device="dask").rechunk(given)


def test_only_dask_takes_chunks():
    with pytest.raises(ValueError, match="dask"):
        xp.ones(3).to("cpu", chunks=2)
    assert not hasattr(xp.ones(3), "chunks")


def test_an_op_that_would_gather_too_much_refuses_before_it_starts():
    source = Source()
    with dask.config.set({"ndtensor.gather-limit": "1 MiB"}):
        with pytest.raises(ValueError, match=r"sort: this would gather 1\.46 MiB .*ndtensor\.gather-limit"):
            xp.sort(xp.reshape(source.tensor(), -1))
        assert not source.reads
        close(xp.sort(source.tensor().rechunk({1: 2}), axis=0), np.sort(DATA, axis=0))


def test_an_error_in_a_chunk_is_the_original_exception():
    class DiskError(OSError):
        pass

    def fail():
        raise DiskError("bad sector")

    w = leaf(np.ones(8))
    with pytest.raises(DiskError, match="bad sector"):
        xp.sum(Source(fail).tensor() @ w).backward()
    assert w.grad is None
    with pytest.raises(np.linalg.LinAlgError):
        xp.linalg.inv(xp.zeros((2, 2), device="dask")).cpu()


def test_floating_point_errors_follow_the_errstate_of_the_call():
    with np.errstate(invalid="raise"):
        strict = xp.log(Source().tensor())
    with np.errstate(invalid="ignore"):
        quiet = xp.log(Source().tensor())
    assert xp.any(xp.isnan(quiet))
    with pytest.raises(FloatingPointError):
        strict.cpu()


@pytest.mark.parametrize("count", [1, 3])
def test_the_thread_count_governs_dask_and_each_thread_has_one_blas_thread(count, threads):
    seen, blas, together = set(), set(), threading.Barrier(count, timeout=60)
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers[:1]

    def watch():
        seen.add(threading.get_ident())
        blas.update(library.num_threads for library in libraries)
        together.wait()

    threads(count)
    before = [library.num_threads for library in libraries]
    xp.sum(Source(watch).tensor()).item()
    assert (len(seen), blas - {1}) == (count, set())
    assert [library.num_threads for library in libraries] == before


def test_the_users_scheduler_is_used():
    graphs = []

    def scheduler(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=scheduler):
        assert xp.sum(xp.arange(5, device="dask")).item() == 10
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("terminal", "wanted", "shown"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_the_progress_bar(terminal, wanted, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(_schedulers, "_QUIET_SECONDS", 0.0)
    monkeypatch.setattr("sys.stderr", stream)
    with dask.config.set({"ndtensor.progress": wanted}):
        xp.sum(Source().tensor()).item()
    assert ("computing [" in stream.getvalue()) == shown
    assert stream.getvalue().endswith(" \r") == shown
