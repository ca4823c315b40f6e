import collections
import contextlib
import gc
import os
import re
import signal
import threading
from unittest import mock

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it on import

import pytest
from hypothesis import HealthCheck, settings

import ndtensor as xp
from conformance.uneven_blocks import uneven_blocks

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# The modules whose device-independent tests also run on the stand-in for CuPy.
ALSO_ON_CUDA = {
    "test_creation",
    "test_errors",
    "test_fuse",
    "test_op_table",
    "test_sliding",
    "test_special_values",
    "test_view_machine",
}
ONLY_ON_HARDWARE = {"test_against_strict"}  # it checks arithmetic, which on the stand-in is NumPy's


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests of the cuda device alone, on a real GPU")
    parser.addoption("--exhaustive", action="store_true", help="run every variant of `alternating` and `sampled` tests")
    parser.addoption("--device", help="run every device-independent test on this device alone")


def pytest_configure(config):
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, which tests send
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that the results are the same on every machine
        return
    try:
        xp.cuda.current_device()
    except RuntimeError as error:
        raise pytest.UsageError(f"--gpu needs real hardware. {error}") from None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A machine with a GPU may lack the packages that only other tests need. ``-rs`` lists what was skipped."""
    report = yield
    if report.failed and collector.config.getoption("--gpu"):
        if missing := re.search(r"ModuleNotFoundError: (No module named '(?!ndtensor|tests)\w+')", report.longreprtext):
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, missing[1])
    return report


def pytest_generate_tests(metafunc):
    chosen = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "device" in metafunc.fixturenames and not any("device" in re.findall(r"\w+", str(names)) for names in chosen):
        modules = ALSO_ON_CUDA | ONLY_ON_HARDWARE if metafunc.config.getoption("--gpu") else ALSO_ON_CUDA
        devices = ["cpu", "dask", "cuda"][: 2 + (metafunc.definition.path.stem in modules)]
        only = metafunc.config.getoption("--device")
        metafunc.parametrize("device", [only] if only else devices, indirect=True)


def turns_of_the_other_device(items):
    """Dask and the stand-in for CuPy are slow, so they take turns at the variants of an ``alternating`` test."""
    counts = collections.Counter()
    for item in items:
        if item.get_closest_marker("alternating") and (device := item.callspec.params["device"]) != "cpu":
            counts[item.function, device] += 1
            if counts[item.function, device] % 2 == (device == "cuda"):
                yield item


def left_to_exhaustive_runs(items):
    """Two in three of the variants of a ``sampled`` test. The first for each function always runs."""
    counts = collections.Counter()
    for item in items:
        if item.get_closest_marker("sampled"):
            key = item.function, item.callspec.params["case"].name
            counts[key] += 1
            if counts[key] % 3 != 1:
                yield item


def pytest_collection_modifyitems(config, items):
    def needs_a_gpu(item):
        return "gpu" in item.fixturenames or (
            hasattr(item, "callspec") and item.callspec.params.get("device") == "cuda"
        )

    if config.getoption("--gpu"):
        config.hook.pytest_deselected(items=[item for item in items if not needs_a_gpu(item)])
        items[:] = filter(needs_a_gpu, items)
    elif not (config.getoption("--exhaustive") or config.getoption("--device")):
        left_out = dict.fromkeys([*turns_of_the_other_device(items), *left_to_exhaustive_runs(items)])
        config.hook.pytest_deselected(items=[*left_out])
        items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Otherwise every full garbage collection, then and later, walks the tens of thousands of test items."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def environment():
    """A Dask cluster leaves ``OMP_NUM_THREADS=1`` and more behind, which later tests' subprocesses would inherit."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def two_gpus():
    """Makes ``cuda:0`` and ``cuda:1`` usable, with separate memory, on the stand-in. Gives the pretend machine."""
    pytest.importorskip("cupy")
    from tests import cupy_stand_in

    with cupy_stand_in.two_gpus() as machine:
        yield machine


@pytest.fixture
def gpu(request):
    """The last GPU, which is not the current one if there are two. It is real only under ``--gpu``."""
    if not request.config.getoption("--gpu"):
        request.getfixturevalue("two_gpus")
    return f"cuda:{xp.cuda.device_count() - 1}"


@pytest.fixture
def device(request):
    """Each device that the device-independent tests run on. On Dask, even tiny tensors have uneven blocks."""
    with uneven_blocks() if request.param == "dask" else contextlib.nullcontext():
        yield request.getfixturevalue("gpu") if request.param == "cuda" else request.param


@pytest.fixture
def threads():
    """Sets the thread count, and puts it back afterwards."""
    before = xp.get_num_threads()
    yield xp.set_num_threads
    xp.set_num_threads(before)
