"""The sdist, the wheel and the git URL, each in a new environment."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import ndtensor as xp
from tests.test_package import ROOT, blocks, promised_output

pytestmark = pytest.mark.install


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def installed(folder, *requirements):
    """Makes an environment, and gives the function that finds a program in it."""
    venv.create(folder)

    def program(name):
        return shutil.which(name, path=folder / ("Scripts" if os.name == "nt" else "bin"))

    run(sys.executable, "-m", "pip", "--python", program("python"), "install", "-q", "--no-compile", *requirements)
    return program


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "install", "-q", "--target", folder / "tools", "build")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder / "tools")
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def bare(dist, tmp_path_factory):
    """The wheel, with no extras."""
    return installed(tmp_path_factory.mktemp("bare"), dist[1])


def test_the_wheel_holds_the_packages_and_nothing_else(dist):
    sources = {
        path.relative_to(folder).as_posix()
        for folder in (ROOT / "src", ROOT / "backends")
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(dist[1]) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == sources
    assert "ndtensor/py.typed" in sources
    assert dist[1].name == f"ndtensor-{xp.__version__}-py3-none-any.whl"


def test_the_sdist_holds_what_the_tests_need_and_no_hidden_folder(dist):
    with tarfile.open(dist[0]) as sdist:
        tops = {Path(name).parts[1] for name in sdist.getnames()}
    assert tops >= {"Makefile", "README.md", "conformance", "docs", "examples", "tests"}
    assert {name for name in tops if name.startswith(".")} <= {".gitignore"}


def test_a_users_program_needs_no_extra(bare, tmp_path):
    suffixes = [".npy", ".npz", ".pt", ".safetensors"]
    assert run(bare("python"), "-I", ROOT / "tests" / "user_program.py", *suffixes, cwd=tmp_path).split() == suffixes
    assert run(bare("ndtensor"), "--version") == f"ndtensor {xp.__version__}"


@pytest.mark.parametrize(
    ("statement", "extra"),
    [
        ("xp.save(xp.ones(1), 'new.h5')", "hdf5"),
        ("xp.load('old.h5')", "hdf5"),
        ("xp.save(xp.ones(1), 'new.zarr')", "zarr"),
        ("xp.load('old.zarr')", "zarr"),
        ("xp.special.gammaln(xp.ones(1))", "scipy"),
        ("xp.special.gammaln(xp.ones(1, device='dask')).tolist()", "scipy"),
        ("import ndtensor.torch as torch; torch.digamma(torch.ones(1))", "scipy"),
        ("xp.ones(1, device='cuda')", "cuda12"),
    ],
)
def test_a_missing_extra_is_named(statement, extra, bare, tmp_path):
    for name in ("old.h5", "old.zarr"):
        xp.save(xp.ones(1), tmp_path / name)
    command = [bare("python"), "-I", "-c", f"import ndtensor as xp; {statement}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert f"the extra ndtensor[{extra}]" in done.stderr.splitlines()[-1]
    assert sorted(os.listdir(tmp_path)) == ["old.h5", "old.zarr"]


def test_the_git_url_runs_the_first_example(tmp_path):
    program = installed(tmp_path / "environment", f"git+{ROOT.as_uri()}", "scipy")
    code = blocks(ROOT / "README.md", "python")[0]
    assert run(program("python"), "-I", "-c", code, cwd=tmp_path) == promised_output(code)
