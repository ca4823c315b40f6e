"""Threads that share tensors and locks."""

import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, leaf, run_python


@pytest.fixture
def pool():
    """Four threads, which take turns as often as Python lets them."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("exposed", [False, True])
@pytest.mark.parametrize("width", [3, 100_000])
def test_saved_and_lazy_values_survive_threads_that_write_other_rows(pool, exposed, width):
    for _ in range(20):
        memory, w = np.ones((4, width)), leaf(1.0)
        x = xp.asarray(memory, copy=not exposed)
        rows = [xp.asarray(row) for row in memory] if exposed else list(x)
        loss, lazy = xp.sum(x * w), x.to("dask")
        list(pool.map(lambda row: row.fill_(100.0), rows))
        assert xp.autograd.grad(loss, w)[0].item() == xp.sum(lazy).item() == 4 * width


@pytest.mark.parametrize("exposed", [False, True])
def test_threads_save_write_and_differentiate_their_own_rows(pool, exposed):
    def work(row):
        rng, w, losses = np.random.default_rng(row), leaf(1.0), []
        for value in range(300):
            part = x[row, rng.integers(2) :]
            losses.append((xp.sum(part * w), value * len(part)))
            if rng.integers(2):
                x[row] += 1
            else:
                x[row] = value + 1.0
            while losses and rng.integers(3):
                loss, want = losses.pop(rng.integers(len(losses)))
                assert xp.autograd.grad(loss, w)[0].item() == want

    x = xp.asarray(np.zeros((4, 5)), copy=not exposed)
    list(pool.map(work, range(4)))


def test_recorded_writes_to_separate_rows_keep_every_gradient(pool, device):
    w, out = leaf(np.ones(120)), xp.zeros((120, 2), device=device)
    list(pool.map(lambda at: out.__setitem__(at, (w[at] * at).to(device)), range(120)))
    close(xp.autograd.grad(xp.sum(out), w)[0], 2.0 * np.arange(120))


WRITES = [
    lambda out, at, index, row: out[at].fill_(1.0),
    lambda out, at, index, row: out[at].add_(1.0),
    lambda out, at, index, row: out.index_fill_(0, index, 1.0),
    lambda out, at, index, row: out.index_add_(0, index, row),
    lambda out, at, index, row: out.index_add_(0, index, row.float()),
    lambda out, at, index, row: out.index_reduce_(0, index, row, "amax"),
    lambda out, at, index, row: out.put_(3 * index + xp.arange(3, device=out.device), row),
    lambda out, at, index, row: out.__setitem__(xp.arange(len(out), device=out.device) == at, 1.0),
]


@pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)
def test_no_masked_fill_of_a_separate_part_is_lost(pool, device):
    out, rows = xp.zeros((40, 3), device=device), xp.arange(40, device=device)[:, None]
    list(pool.map(lambda at: out.masked_fill_(rows == at, 1.0), range(40)))
    assert xp.all(out == 1)


@pytest.mark.parametrize("dtype", [xp.float64, xp.float16])
@pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)
def test_no_write_to_a_separate_part_is_lost(pool, device, dtype):
    def write(at):
        index, row = xp.asarray([at], device=device), xp.ones((1, 3), dtype=dtype, device=device)
        WRITES[at % len(WRITES)](out, at, index, row)

    out = xp.zeros((3, 120), dtype=dtype, device=device).T
    list(pool.map(write, range(120)))
    assert xp.all(out == 1)


LOSSES = {
    "small elementwise": ((100_000,), lambda x, w: xp.sum(x * w + 1), 1),
    "large elementwise": ((1_500_000,), lambda x, w: xp.sum(x * w), 1),
    "product": ((400, 400), lambda x, w: xp.sum(x @ w), 400),
    "fused": ((1_500_000,), xp.fuse(lambda x, w: xp.sum(x * w + 1)), 1),
    "checkpoint": ((1_500_000,), lambda x, w: xp.autograd.checkpoint(lambda: xp.sum(x * w * w)), 2),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_write_waits_for_a_backward_step_that_has_the_old_array(name):
    """At one step after another, backward stops until a write on another thread has finished or is seen to wait."""

    def attempt(point):
        x, w = xp.ones(shape, dtype=xp.float32), xp.ones(shape, dtype=xp.float32, requires_grad=True)
        loss, passed, waits = function(x, w), itertools.count(), threading.Event()

        def write():
            sys.setprofile(lambda _, event, called: event == "c_call" and called.__name__ == "sleep" and waits.set())
            x.fill_(100.0)
            waits.set()

        def watch(frame, event, _):
            has_array = any(value is memory for value in frame.f_locals.values())
            if event in ("call", "c_return") and has_array and next(passed) == point:
                writer.start()
                waits.wait()

        memory, writer = x._data, threading.Thread(target=write)
        sys.setprofile(watch)
        loss.backward()
        sys.setprofile(None)
        if writer.ident:
            writer.join()
        assert xp.all(w.grad == slope)
        return next(passed)

    shape, function, slope = LOSSES[name]
    count = attempt(None)
    assert count
    for point in range(0, count, -(-count // 6)):
        attempt(point)


def test_the_users_code_in_backward_may_await_a_write(pool):
    class Scale(xp.autograd.Function):
        @staticmethod
        def forward(ctx, w, x):
            ctx.save_for_backward(x)
            return w * x

        @staticmethod
        def backward(ctx, g):
            pool.submit(x.fill_, 100.0).result(timeout=30)
            return g * ctx.saved_tensors[0], None

    x, z, w = xp.full(3, 2.0), xp.full(3, 3.0), leaf(np.ones(3))
    y = Scale.apply(w, x) * z
    y.register_hook(lambda g: pool.submit(z.zero_).result(timeout=30) is None or None)
    xp.sum(y).backward()
    close(w.grad, [6.0] * 3)


@pytest.mark.parametrize("read", [lambda x: x.numpy(), lambda x: x.persist().numpy(), lambda x: xp.sum(x).item()])
def test_a_lazy_tensor_is_computed_again_if_its_source_is_written_meanwhile(read):
    def write_once(block):
        if next(calls) == 0:
            x.fill_(100.0)
        return block

    x, calls = xp.ones(200_000), itertools.count()
    zero = xp.asarray(da.zeros(1).map_blocks(write_once, meta=np.empty(0)))
    assert np.sum(read(x.to("dask") + zero)) == 200_000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_holds_every_lock_does_not_hang():
    code = """
        import gc, os, signal, threading, numpy as np, threadpoolctl, ndtensor as xp
        from ndtensor.backend import _locks, _registry, one_blas_thread

        def work():
            w.grad = None
            loss = xp.sum(x * w) + xp.sum(shared * w)
            x[0], shared[0], lazy[0] = 1.0, 1.0, 1.0
            loss.backward()
            xp.random.Generator(0).normal(size=3), xp.ones((100, 100)) @ xp.ones((100, 100)), (lazy + 1).data_ptr()
            print(w.grad.item(), xp.sum(lazy).item(), threadpoolctl.threadpool_info()[0]["num_threads"], flush=True)

        def hold():
            for lock in [reference() for reference in _locks._live.copy()]:
                lock.acquire()
            _registry._loading.release()  # a fork waits for this one
            one_blas_thread.run(lambda: (held.set(), threading.Event().wait()))

        xp.set_num_threads(2)
        w, x, shared = xp.ones((), requires_grad=True), xp.ones(2), xp.asarray(np.ones(3))
        lazy, held = xp.zeros(4, device="dask"), threading.Event()
        work()
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(20)
            work()
            os._exit(0)
        os._exit(os.wait()[1] != 0)
    """
    assert run_python(code).splitlines() == ["5.0 1.0 2"] * 2
