"""The backend against the installed CuPy, which imports without a driver."""

import ast
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import ndtensor as xp
import ndtensor_cupy
from ndtensor_cupy import _devices, _library
from tests.support import run_python

cupy = pytest.importorskip("cupy")

from tests.cupy_stand_in import forget_devices, real  # noqa: E402

ROOTS = {"cupy": "cupy", "cupyx": "cupyx", "special": "cupyx.scipy.special"}


def path_of(node):
    root, _, rest = ast.unparse(node).partition(".")
    return f"{ROOTS[root]}.{rest}" if root in ROOTS and re.fullmatch(r"[\w.]+", rest) else None


def test_every_name_and_call_in_the_source_binds():
    """The stand-in binds what runs, names chosen at run time included. This covers what does not."""
    bound = set()
    for source in Path(ndtensor_cupy.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Attribute) and (path := path_of(node)) and path != "cupy.cuda.cublas":
                real.find(path)
            if isinstance(node, ast.Call) and (path := path_of(node.func)):
                real.bind(path, len(node.args), tuple(keyword.arg for keyword in node.keywords))
                bound.add(path)
    assert {"cupy.ndarray", "cupy.linalg.svd", "cupy.add.at", "cupyx.errstate", "cupy.cuda.Device"} < bound


@pytest.mark.parametrize(
    ("path", "count", "keyword"),
    [("cupy.linalg.cholesky", 1, "upper"), ("cupy.linalg.pinv", 1, "rtol"), ("cupy.add", 2, "where"),
     ("cupy.ndarray", 1, "offset"), ("cupy.ndarray.get", 1, "copy")],
)  # fmt: skip
def test_binding_refuses_what_cupy_lacks(path, count, keyword):
    real.bind(path, count, ())
    with pytest.raises(AssertionError, match=keyword):
        real.bind(path, count, (keyword,))


@pytest.fixture
def afresh():
    forget_devices()
    _library.load.cache_clear()
    yield
    forget_devices()
    _library.load.cache_clear()


def refused(message):
    assert (xp.cuda.is_available(), xp.cuda.device_count(), xp.cuda.memory_allocated()) == (False, 0, 0)
    x = xp.ones(1, device="cpu")
    assert not x.is_pinned()
    xp.cuda.empty_cache()
    for call in (
        x.cuda,
        x.pin_memory,
        xp.cuda.current_device,
        xp.cuda.synchronize,
        lambda: xp.ones(1, device="cuda:0"),
    ):
        with pytest.raises(RuntimeError, match=message):
            call()


@pytest.mark.parametrize(
    ("installed", "message"),
    [
        (None, r"CuPy is needed.*ndtensor\[cuda12\].*cuda13"),
        (SimpleNamespace(__version__="13.6.0"), "14.2 or later.*13.6"),
        (SimpleNamespace(__version__="14.1.1"), "14.2 or later.*14.1.1"),
    ],
)
def test_no_cupy(installed, message, afresh, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", installed)
    refused(message)


@pytest.mark.parametrize(
    ("status", "message"), [(35, "no usable NVIDIA driver.*nvidia-smi"), (100, "sees no GPU.*CUDA_VISIBLE_DEVICES")]
)
def test_no_driver_or_no_gpu(status, message, afresh, monkeypatch):
    def count():
        raise cupy.cuda.runtime.CUDARuntimeError(status)

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", count)
    refused(message)


def test_with_every_gpu_hidden(afresh):
    refused("driver")
    assert not _devices.used


def test_no_such_index(two_gpus):
    with pytest.raises(RuntimeError, match="no GPU with index 2; use one of cuda:0 to cuda:1"):
        xp.ones(1, device="cuda:2")


def test_naming_the_device_does_not_import_cupy():
    code = """
        import sys, ndtensor as xp
        x = xp.asarray(memoryview(b"ab"))
        print(xp.device("cuda:1"), x.is_pinned(), x.is_cuda, xp.empty_cache(), "cupy" in sys.modules)
    """
    assert run_python(code) == "cuda:1 False False None False"
