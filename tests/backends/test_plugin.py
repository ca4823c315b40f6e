"""The example plugin, found through its entry point as any third party's would be."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parents[2] / "examples" / "strict_backend"


def run_its_tests(site):
    tests = site / "test_strict.py"  # away from the source, so that only what is in `site` can be imported
    tests.write_text((PLUGIN / tests.name).read_text())
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:cacheprovider", tests]
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_it_passes_the_contract(tmp_path):
    points = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]
    info = tmp_path / "ndtensor_strict-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ndtensor-strict\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(f"[ndtensor.backends]\nstrict = {points['ndtensor.backends']['strict']}\n")
    (tmp_path / "ndtensor_strict.py").write_text((PLUGIN / "ndtensor_strict.py").read_text())
    run_its_tests(tmp_path)


@pytest.mark.install
def test_it_installs_with_pip(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path, PLUGIN], check=True
    )
    run_its_tests(tmp_path)
