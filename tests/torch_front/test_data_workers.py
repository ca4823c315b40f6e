"""A loader's worker processes: results, errors, deaths and lifetime."""

import _thread
import gc
import multiprocessing
import operator
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._core.dispatch import streams
from ndtensor.torch.utils import data
from tests.support import run_python

METHODS = multiprocessing.get_all_start_methods()


class Calls(data.Dataset):
    def __init__(self, function, count=8):
        self.function, self.count = function, count

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.count


def at(index, action):
    return Calls(lambda i: action() if i == index else i)


def throw(error):
    raise error


def flat(loader):
    return [value for batch in loader for value in batch.tolist()]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    if multiprocessing.active_children():
        gc.collect()  # a caught error's traceback holds the iterator
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("method", METHODS)
def test_each_start_method_takes_local_code_after_the_thread_pool_has_run(method, threads):
    threads(2)
    big = xp.ones(1 << 21)
    assert (big + big).sum() == 1 << 22

    def sample(i):
        return {"big": (big * i)[: 1 << 18], "worker": data.get_worker_info().id, "half": torch.ones(1).bfloat16()}

    batches = list(data.DataLoader(Calls(sample, 5), 2, num_workers=2, multiprocessing_context=method, timeout=60))
    assert [batch["worker"].tolist() for batch in batches] == [[0, 0], [1, 1], [0]]
    assert [batch["big"].add_(1).mean(1).tolist() for batch in batches] == [[1, 2], [3, 4], [5]]
    assert batches[0]["half"].dtype == torch.bfloat16 and data.get_worker_info() is None


def test_workers_read_a_lazy_dataset_after_it_has_been_computed_here(threads):
    threads(1)
    x = xp.arange(1 << 18).to("dask", chunks=1 << 15).reshape(8, -1) + 1
    assert x.sum() > 0
    loader = data.DataLoader(Calls(lambda i: int(x.max()) + i), 4, num_workers=1, timeout=20)
    assert flat(loader) == [(1 << 18) + i for i in range(8)]


@pytest.mark.parametrize("options", [{"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}])
def test_workers_do_not_change_the_order(options):
    def epochs(**more):
        torch.manual_seed(0)
        loader = data.DataLoader(range(50), 4, shuffle=True, **more)
        return next(iter(loader)).tolist(), flat(loader), flat(loader), torch.rand(1).item()

    assert epochs(**options) == epochs()


def test_workers_draw_distinct_numbers_that_follow_the_seed():
    noise = Calls(lambda i: np.array([np.random.random(), random.random(), torch.rand(1).item()]), 4)

    def draws():
        torch.manual_seed(0)
        return np.ravel([flat(data.DataLoader(noise, num_workers=2)) for _ in range(2)]).tolist()

    assert draws() == draws() and len(set(draws())) == 24


@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_iterates_its_own_stream(persistent):
    class Shards(data.IterableDataset):
        def __iter__(self):
            return iter(self.share)

    def deal(id):
        info = data.get_worker_info()
        info.dataset.share = range(10 * id, 10 * id + [1, 6, 3][id])

    loader = data.DataLoader(Shards(), 2, num_workers=3, worker_init_fn=deal, persistent_workers=persistent)
    next(iter(loader))
    assert [batch.tolist() for batch in loader] == [[0], [10, 11], [20, 21], [12, 13], [22], [14, 15]]


def test_out_of_order_batches_pass_a_slow_one(tmp_path):
    def wait():
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return 0

    batches = iter(data.DataLoader(at(0, wait), None, num_workers=2, prefetch_factor=1, in_order=False, timeout=20))
    assert [next(batches) for _ in range(7)] == list(range(1, 8))
    (tmp_path / "go").touch()
    assert list(batches) == [0]


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Unreadable(Exception):
    def __init__(self, path):
        super().__init__(f"cannot read {path}")


@pytest.mark.parametrize(
    ("action", "kind", "words"),
    [
        (lambda: {}["label"], KeyError, "label"),
        (lambda: throw(Picky(1, 2)), Picky, "^1 and 2"),
        (lambda: throw(Unreadable("a.png")), Unreadable, "^cannot read a.png"),
        (lambda: os.stat("absent.png"), FileNotFoundError, "absent.png"),
        (lambda: throw(ValueError(threading.Lock())), RuntimeError, "ValueError"),
        (lambda: throw(StopIteration()), RuntimeError, "StopIteration"),
        (threading.Lock, TypeError, "pickle"),
    ],
)
def test_an_error_reaches_the_caller_in_its_turn(action, kind, words):
    batches = iter(data.DataLoader(at(3, action), None, num_workers=2))
    assert [next(batches) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(kind, match=words) as caught:
        next(batches)
    assert "worker process 1" in caught.value.__notes__[-1] and "Traceback" in caught.value.__notes__[-1]
    assert list(batches) == [4, 5, 6, 7]


def test_an_error_in_setting_up_reaches_the_caller():
    batches = iter(data.DataLoader(range(4), num_workers=1, worker_init_fn=lambda id: 1 / id))
    with pytest.raises(ZeroDivisionError):
        next(batches)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: os._exit(3), "worker 1 .* exit code 3"),
        (lambda: os.kill(os.getpid(), 9), "worker 1 .* (signal|code) 9"),
        (lambda: time.sleep(60), "timed out after 2 seconds"),
    ],
)
def test_a_death_or_a_hang_reaches_the_caller_and_ends_the_rest(action, words):
    batches = iter(data.DataLoader(at(3, action), num_workers=2, timeout=2 if "timed" in words else 0))
    with pytest.raises(RuntimeError, match=words):
        list(batches)
    assert not multiprocessing.active_children()
    with pytest.raises(RuntimeError, match="lost its workers"):
        next(batches)


def test_workers_end_with_the_epoch_the_iterator_or_the_loader():
    batches = iter(data.DataLoader(range(4), num_workers=2))
    assert len(multiprocessing.active_children()) == 2
    assert len(list(batches)) == 4 and not multiprocessing.active_children()
    for _ in data.DataLoader(range(100), num_workers=2):
        break
    assert not multiprocessing.active_children()
    loader = data.DataLoader(Calls(lambda i: os.getpid()), num_workers=2, persistent_workers=True)
    assert set(flat(loader)) == set(flat(loader)) == {child.pid for child in multiprocessing.active_children()}
    older = iter(loader)
    assert len(list(loader)) == 8
    with pytest.raises(RuntimeError, match="newer iterator"):
        next(older)
    del loader, older
    assert not multiprocessing.active_children()


def test_a_running_loader_pickles_and_two_run_side_by_side():
    loader = data.DataLoader(range(6), 2, num_workers=1, persistent_workers=True, multiprocessing_context=METHODS[0])
    batches = iter(loader)
    twin = pickle.loads(pickle.dumps(loader))
    assert twin.multiprocessing_context.get_start_method() == METHODS[0]
    assert [(a + b).tolist() for a, b in zip(batches, twin)] == [[0, 2], [4, 6], [8, 10]]


@pytest.mark.parametrize("ending", ["os._exit(0)", "pass"])
def test_busy_workers_end_with_their_parent(ending):
    code = f"""if True:
        import os, time, ndtensor.torch as torch
        loader = torch.utils.data.DataLoader([0, 0, 600, 600], None, collate_fn=time.sleep, num_workers=2)
        batches = iter(loader)
        print(next(batches), next(batches), flush=True)
        {ending}
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("None None\n", "")  # the pipes close only when the workers have ended


def test_spawned_workers_take_classes_from_an_interactive_session():
    code = """
        import collections, ndtensor.torch as torch
        Sample = collections.namedtuple("Sample", "value")
        class Squares:
            def __getitem__(self, i):
                return Sample(torch.ones(()) * i * i)
        torch.set_default_dtype(torch.float64)
        options = dict(sampler=[2, 3], num_workers=1, multiprocessing_context="spawn")
        (batch,) = torch.utils.data.DataLoader(Squares(), 2, **options)
        print(type(batch) is Sample, batch.value.tolist(), batch.value.dtype)
    """
    assert run_python(code) == "True [4.0, 9.0] float64"


def test_a_script_without_a_main_guard_fails_and_does_not_hang(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import ndtensor.torch as torch\n"
        "list(torch.utils.data.DataLoader(torch.ones(4, 1 << 20), num_workers=1, multiprocessing_context='spawn'))\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert "exited unexpectedly" in done.stderr.splitlines()[-1] and "__main__" in done.stderr.splitlines()[-1]


def test_a_spawned_worker_shares_multiprocessings_values():
    context = multiprocessing.get_context("spawn")
    shared = context.RawArray("i", [1, 2])
    loader = data.DataLoader(
        data.Subset(shared, [0, 1]), num_workers=1, multiprocessing_context=context, persistent_workers=True
    )
    assert flat(loader) == [1, 2]
    shared[1] = 7
    assert flat(loader) == [1, 7]


@pytest.mark.parametrize("moment", ["just before", "while waiting"])
def test_ctrl_c_is_raised_when_an_iterator_is_dropped(moment):
    holder = [iter(data.DataLoader([0, 0.3], None, collate_fn=time.sleep, num_workers=1))]
    next(holder[0])
    workers = [child.pid for child in multiprocessing.active_children()]
    with pytest.raises(KeyboardInterrupt):
        if moment == "just before":
            crew = [holder.pop()._epoch.crew]
            list(map(operator.call, [_thread.interrupt_main, crew.clear]))  # no bytecode runs between the two
        else:
            holder[0]._epoch.crew._processes.append(Interrupting())
            holder.clear()
        time.sleep(0)
    assert workers and not multiprocessing.active_children()


class Interrupting:
    """In place of a worker: Ctrl-C comes while it is waited for."""

    def join(self, timeout):
        signal.raise_signal(signal.SIGINT)

    def is_alive(self):
        return False


@pytest.mark.skipif("fork" not in METHODS, reason="needs fork")
def test_a_child_draws_although_another_thread_was_drawing_at_the_fork():
    held, done = threading.Event(), threading.Event()

    def hold():
        with streams._counting:
            held.set()
            done.wait()

    thread, fork = threading.Thread(target=hold), multiprocessing.get_context("fork")
    thread.start()
    assert held.wait(30)
    child = fork.Process(target=torch.rand, args=(2,), daemon=True)
    child.start()
    done.set()
    child.join(30)
    thread.join()
    assert child.exitcode == 0
