"""Ctrl-C at many points of each long task, in a child process. ``interrupted.py`` says what must hold afterwards."""

import importlib.util
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.crossings.network import Network, all_close, optimizer_for, train, trained_by_hand
from tests.support import run_python

SUFFIXES = ["pt", "safetensors", "npz", *["h5"] * bool(importlib.util.find_spec("h5py"))]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    program = str(Path(__file__).with_name("interrupted.py"))
    code = f"import runpy; runpy.run_path({program!r})['main']({SUFFIXES})"
    return json.loads(run_python(code, cwd=tmp_path_factory.mktemp("interrupted"), OPENBLAS_THREAD_TIMEOUT="4"))


def test_ctrl_c_comes_out_and_leaves_nothing_half_done(outcomes):
    tasks = ["threaded_op", "fused_op", "convolution", "backward", "optimizer_step", "grad_modes", *SUFFIXES]
    assert outcomes == dict.fromkeys(tasks, "sound") | {"presses survived": 1}


def test_a_handler_of_the_program_stays():
    before = signal.signal(signal.SIGINT, handler := lambda *_: None)
    try:
        train(model := Network(), optimizer_for(model), 1)
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_training_works_where_no_handler_can_be_set():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(train, model := Network(), optimizer_for(model), 2).result()
    all_close(model.state_dict(), trained_by_hand(2))
