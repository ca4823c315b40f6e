"""The threaded path of the CPU backend."""

import contextvars
import gc
import itertools
import multiprocessing
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import ndtensor as xp
from ndtensor_numpy import _buffers, _threads
from tests.support import run_python

RNG = np.random.default_rng(0)
CUBE = RNG.normal(size=(67, 131, 71)).astype(np.float32)
LAYOUTS = {
    "contiguous": CUBE,
    "transposed": CUBE.transpose(2, 0, 1),
    "reversed with gaps": CUBE[::-1, ::2],
    "tall": CUBE.reshape(-1)[:600_003].reshape(-1, 3),
    "short rows": CUBE.reshape(-1)[:600_000].reshape(200, 150, 20),
    "rows of a few vectors": CUBE.reshape(-1)[:600_000].reshape(-1, 100),
    "wide": CUBE.reshape(-1)[:600_003].reshape(3, 1, -1),
    "broadcast": np.broadcast_to(CUBE[0, :, :1], (40, 131, 71)),
}
layouts = pytest.mark.parametrize("array", LAYOUTS.values(), ids=LAYOUTS)


@layouts
def test_elementwise_ops_and_copies_match_numpy(array):
    x, row = xp.asarray(array), array[(0,) * (array.ndim - 1)]
    for got, want in [
        (x * 2 + xp.asarray(row), array * 2 + row),
        (1 - xp.abs(x), 1 - np.abs(array)),
        (xp.where(x > 0, x, 0.5), np.where(array > 0, array, 0.5)),
        (x.clone(), array),
        (x[..., :1].clone() - x[:1].clone(), array[..., :1] - array[:1]),
        (x.clone().add_(xp.asarray(row)), array + row),
        (x.half() * 3, array.astype(np.float16) * 3),
        (xp.concat([x, x], axis=-1), np.concatenate([array, array], axis=-1)),
        (x.clone().mul_(x), array * array),
        (xp.full_like(x, 3), np.full_like(array, 3)),
    ]:
        np.testing.assert_array_equal(got.numpy(), want, strict=True)


@layouts
def test_reductions_are_accurate_and_the_same_for_any_thread_count(array, threads):
    x = xp.asarray(array)
    for axes in (c for n in range(1, array.ndim + 1) for c in itertools.combinations(range(array.ndim), n)):
        found = set()
        for count in (1, 2, 5):
            threads(count)
            found.add(xp.sum(xp.exp(x), axis=axes).numpy().tobytes())
        assert len(found) == 1
        np.testing.assert_allclose(xp.sum(xp.abs(x), axis=axes), np.abs(array).sum(axes, np.float64), rtol=4e-6)
        np.testing.assert_array_equal(xp.max(x, axis=axes, keepdims=True), array.max(axes, keepdims=True), strict=True)
        np.testing.assert_array_equal(xp.sum(x > 0, axis=axes), (array > 0).sum(axes), strict=True)


@pytest.mark.parametrize("dtype", [xp.float32, xp.complex64])
def test_elementwise_ops_have_the_same_bits_however_they_are_shared_out(dtype, threads):
    x = xp.asarray((CUBE + 1j * CUBE[::-1] if dtype == xp.complex64 else CUBE).astype(dtype))
    y, found = xp.flip(x).contiguous(), set()
    for count in (1, 2, 3, 5):
        threads(count)
        results = x * y, x / y, xp.exp(x), xp.abs(x), x.clone().mul_(y), x * y[0], x[..., :1].clone() / y
        found.add(tuple(each.numpy().tobytes() for each in results))
    assert len(found) == 1


def test_an_optimizer_on_shared_out_parts_keeps_saved_values_and_matches_the_formula(threads):
    from ndtensor.torch.optim import SGD

    threads(3)
    weight = xp.asarray(CUBE[:30], requires_grad=True)
    later = xp.sum(weight * weight)
    weight.grad = xp.asarray(CUBE[30:60])
    SGD([weight], lr=0.25).step()
    np.testing.assert_array_equal(weight.detach().numpy(), CUBE[:30] - CUBE[30:60] * 0.25)
    np.testing.assert_array_equal(xp.autograd.grad(later, weight)[0].numpy(), 2 * CUBE[:30])


def test_errstate_reaches_the_workers_and_a_failed_update_changes_nothing(threads):
    threads(4)
    x, divisor = xp.ones(2_000_000), xp.ones(2_000_000)
    divisor[::100_000] = 0
    with np.errstate(divide="ignore"):
        assert xp.isinf(x / divisor).sum() == 20
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        x /= divisor
    with pytest.raises(RuntimeWarning):  # the tests turn warnings into errors
        x /= divisor
    assert xp.all(x == 1)


def test_large_updates_in_place_read_old_values():
    array = np.arange(900.0 * 900).reshape(900, 900)
    x = xp.asarray(array, copy=True)
    with warnings.catch_warnings():
        warnings.resetwarnings()  # with no filter that could raise, the update needs no temporary
        x += x.T
        x.T[1:] -= x[0]
    array += array.T
    array.T[1:] -= array[0].copy()
    np.testing.assert_array_equal(x, array)


def test_the_pool_uses_its_threads_and_allows_nested_and_concurrent_calls(threads):
    threads(3)
    together = threading.Barrier(3, timeout=30)
    _threads.run(lambda _: together.wait(), range(3))
    done = []
    with ThreadPoolExecutor(4) as outside:
        list(outside.map(lambda _: _threads.run(lambda _: _threads.run(done.append, range(5)), range(5)), range(4)))
    assert sorted(done) == sorted(list(range(5)) * 20)


def test_ctrl_c_stops_the_work_and_leaves_the_pool_usable(threads):
    threads(2)
    running, started = set(), []

    def task(item):
        if threading.current_thread() is threading.main_thread() and item > 3:
            raise KeyboardInterrupt
        running.add(item)
        started.append(item)
        time.sleep(0.005)
        running.remove(item)

    with pytest.raises(KeyboardInterrupt):
        _threads.run(task, range(5000))
    assert not running
    assert len(started) < 5000
    assert xp.sum(xp.ones(1 << 20)) == 1 << 20


@pytest.mark.parametrize("task", [lambda x: xp.sinc(x[0, 0]), lambda x: x + x[0]], ids=["composite", "broadcast"])
def test_ctrl_c_at_any_point_leaves_the_grad_mode_and_numpys_buffer_size(task, threads):
    def interrupted_at(point):
        def watch(frame, event, _):  # an exception is lost in a generator that is being closed
            if event in ("call", "c_return") and frame.f_code.co_name != "<genexpr>" and next(passed) == point:
                raise KeyboardInterrupt

        passed, was_interrupted = itertools.count(), False
        try:
            sys.setprofile(watch)
            task(x)
            sys.setprofile(None)
        except KeyboardInterrupt:
            was_interrupted = True
        assert (xp.is_grad_enabled(), np.getbufsize()) == (True, size)
        return was_interrupted

    threads(1)
    gc.collect()  # a finalizer would swallow the exception; this result is too small to have one
    x, size = xp.ones((600, 500), dtype=xp.int16), np.getbufsize()
    task(x)
    assert next(point for point in itertools.count() if not contextvars.copy_context().run(interrupted_at, point)) > 20


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_the_pool_survives_fork_and_interpreter_exit():
    code = """
        import atexit, os, threading, ndtensor as xp
        xp.set_num_threads(2)
        work = lambda: print(xp.sum(xp.ones(1 << 20) + 1).item(), threading.active_count(), flush=True)
        work()
        if os.fork() == 0:
            work()
            os._exit(0)
        os.wait()
        atexit.register(work)
    """
    assert run_python(code).splitlines() == ["2097152.0 2"] * 3


def test_the_thread_count_governs_blas_and_defaults_to_the_environment(threads):
    threads(1)
    assert xp.get_num_threads() == 1
    assert {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"} <= {1}
    with pytest.raises(ValueError, match="at least 1"):
        threads(0)
    assert run_python("import ndtensor; print(ndtensor.get_num_threads())", OMP_NUM_THREADS="1") == "1"


def test_a_buffer_is_reused_only_when_nothing_refers_to_it():
    xp.empty_cache()
    x = xp.ones(1 << 20)
    result = x + 1
    address, survivor = result.data_ptr(), result.numpy()[5:9][::2]
    del result
    assert (x + 2).data_ptr() != address
    assert survivor.tolist() == [2, 2]
    del survivor
    assert (x + 3).data_ptr() == address


def test_the_cache_is_bounded():
    rng, held, fullest = np.random.default_rng(0), {}, 0
    for _ in range(300):
        held[rng.integers(6)] = xp.empty(int(rng.choice([2, 3, 17, 150, 301, 700])) << 19, dtype=xp.uint8)
        fullest = max(fullest, sum(len(buffer.memory) for buffer in _buffers._idle if buffer))
    assert 400 << 20 < fullest <= 512 << 20
    xp.empty_cache()
    assert not _buffers._idle
