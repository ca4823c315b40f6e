"""Nothing depends on fork, or on calls and habits that only some systems have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import run_python

HERE = Path(__file__).parent
WITHOUT_POSIX = {"PYTHONPATH": str(HERE / "without_posix"), "PYTHONWARNDEFAULTENCODING": "1"}


def test_a_users_program_runs_without_posix(tmp_path):
    suffixes = [".h5", ".npy", ".npz", ".pt", ".safetensors", ".zarr"]
    command = [sys.executable, HERE / "user_program.py", *suffixes]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | WITHOUT_POSIX, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    assert done.stdout.decode().split() == suffixes


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="needs to know which files are in use")
def test_a_refused_save_over_a_mapped_file_loses_nothing(tmp_path):
    code = """
        import multiprocessing, os, ndtensor as xp
        print(hasattr(os, "fork"), multiprocessing.get_start_method())
        xp.save(xp.ones(2), "a.pt")
        x = xp.load("a.pt", mmap=True)
        try:
            xp.save(x + 1, "a.pt")
        except PermissionError as error:
            print("mmap=True" in str(error), xp.load("a.pt").tolist(), os.listdir())
    """
    assert run_python(code, cwd=tmp_path, **WITHOUT_POSIX).splitlines() == ["False spawn", "True [1.0, 1.0] ['a.pt']"]
