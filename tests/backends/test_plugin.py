"""The example plugin and those written for 0.1, each found through its entry point as any third party's would be."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PLUGIN = Path(__file__).parents[2] / "examples" / "strict_backend"
FROZEN = Path(__file__).parent / "plugins_0_1"


def run_tests(source, site):
    tests = site / "test_it.py"  # away from the plugin's source, so that only the copy in `site` can be imported
    tests.write_text(source.read_text(encoding="utf-8"), encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:cacheprovider", tests]
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(command, cwd=site, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def register(module, device, entry_point, site):
    info = site / f"{module.stem}-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module.stem}\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text(f"[ndtensor.backends]\n{device} = {entry_point}\n")
    (site / module.name).write_text(module.read_text(encoding="utf-8"), encoding="utf-8")


def test_it_passes_the_contract(tmp_path):
    points = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]
    register(PLUGIN / "ndtensor_strict.py", "strict", points["ndtensor.backends"]["strict"], tmp_path)
    run_tests(PLUGIN / "test_strict.py", tmp_path)


@pytest.mark.parametrize("device", ["strict", "tuned"])
def test_a_plugin_written_for_the_first_release_passes_its_tests(device, tmp_path):
    register(FROZEN / f"ndtensor_{device}.py", device, f"ndtensor_{device}:{device.title()}Backend", tmp_path)
    run_tests(FROZEN / f"check_{device}.py", tmp_path)


@pytest.mark.install
def test_it_installs_with_pip(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path, PLUGIN], check=True
    )
    run_tests(PLUGIN / "test_strict.py", tmp_path)
