"""The thread count of BLAS, which other libraries share, and the default of ours."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

import ndtensor as xp
from ndtensor.backend import _cores, one_blas_thread


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def blas_counts():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads(threads):
    threads(2)
    if blas_counts() != {2}:
        pytest.skip("needs a BLAS whose threads can be set")


@pytest.mark.parametrize("work", [lambda: xp.ones((100, 100)) @ xp.ones((100, 100)), lambda: xp.set_num_threads(2)])
def test_other_threads_can_still_limit_blas(pool, two_blas_threads, work):
    pool.submit(work).result()
    with threadpoolctl.threadpool_limits(1):
        assert blas_counts() == {1}
    assert blas_counts() == {2}
    xp.set_num_threads(1)
    assert blas_counts() == {1}


@pytest.mark.skipif(not hasattr(threadpoolctl, "CONTROLLING_THREAD_OWNERSHIP"), reason="the count has no owner")
@pytest.mark.parametrize("limit", [1, 3])
def test_a_limit_that_is_set_during_ours_outlasts_it(pool, two_blas_threads, limit):
    inside, leave = threading.Event(), threading.Event()
    running = pool.submit(one_blas_thread.run, lambda: (inside.set(), leave.wait(30)))
    inside.wait(30)
    with threadpoolctl.threadpool_limits(limit, user_api="blas"):
        leave.set()
        running.result()
        assert limit in blas_counts() <= {1, limit}
    xp.ones((100, 100)) @ xp.ones((100, 100))
    assert 2 in blas_counts()


def test_a_count_that_is_set_during_our_limit_stays(two_blas_threads):
    with one_blas_thread, one_blas_thread:
        xp.set_num_threads(1)
    assert blas_counts() == {1}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/jobs/one", {"jobs/cpu.max": "250000 100000\n", "jobs/one/cpu.max": "max 100000\n"}, 3),
        ("0::/jobs/one", {"jobs/two/cpu.max": "100000 100000\n"}, 64),
        ("4:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ("4:cpu:/job\n0::/", {"cpu/job/cpu.cfs_quota_us": "50000\n", "cpu/job/cpu.cfs_period_us": "10000\n"}, 5),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        (None, {}, 64),
    ],
)
def test_the_default_thread_count_respects_a_cpu_quota(tmp_path, monkeypatch, membership, files, cores):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(_cores, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert _cores.default_num_threads() == cores
