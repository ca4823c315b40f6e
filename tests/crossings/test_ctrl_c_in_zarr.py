"""Zarr writes on a thread of its own, which Ctrl-C does not stop."""

import signal

import pytest

from tests.support import run_python

PROGRAM = """
import asyncio, os, signal, threading
import zarr
import ndtensor as xp

signal.signal(signal.SIGINT, signal.default_int_handler)
xp.save({"x": xp.zeros(3)}, "state.zarr")
write, written = zarr.storage.LocalStore.set, threading.Event()

async def slowly(store, key, value):
    if key != "x/c/0":
        return await write(store, key, value)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    await asyncio.sleep(0.2)
    await write(store, key, value)
    written.set()

zarr.storage.LocalStore.set = slowly
try:
    xp.save({"x": xp.ones(3)}, "state.zarr")
except KeyboardInterrupt:
    print(written.wait(30), os.listdir(), xp.load("state.zarr")["x"].tolist())
"""


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals between threads")
def test_the_old_store_stays_and_nothing_else(tmp_path):
    pytest.importorskip("zarr")
    assert run_python(PROGRAM, cwd=tmp_path) == "True ['state.zarr'] [0.0, 0.0, 0.0]"
