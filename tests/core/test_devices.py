"""Devices, with a second backend that is found through its entry point as a third party's would be."""

import pickle

import pytest

import ndtensor as xp
from tests.support import run_python

PLUGIN = """
from ndtensor_numpy import NumPyBackend

class Shelves(NumPyBackend):
    def device_indices(self):
        return (0, 1)

    def owns(self, obj):
        return False

    def to_host(self, array):
        return array.copy()
"""


@pytest.fixture
def with_plugin(tmp_path):
    (tmp_path / "shelves.py").write_text(PLUGIN)
    info = tmp_path / "shelves-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shelves\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ndtensor.backends]\nshelf = shelves:Shelves\n")
    return lambda code, **environment: run_python(code, PYTHONPATH=str(tmp_path), **environment)


def test_device_and_layout_objects():
    x = xp.ones(1)
    assert x.device == "cpu" == xp.device("cpu") == pickle.loads(pickle.dumps(x.device))
    assert (x.device.type, x.device.index, {"cpu": 1}[x.device]) == ("cpu", None, 1)
    assert x.layout is xp.strided is pickle.loads(pickle.dumps(x.layout))
    assert isinstance(x.layout, xp.layout)
    assert x.to("cpu") is x.cpu() is x.to_device(x.device) is x


@pytest.mark.parametrize("spelling", ["gpu0", "cpu:", "cpu:-1", "CPU", " cpu", ""])
def test_bad_spellings_are_refused(spelling):
    with pytest.raises(ValueError, match="installed types are cpu"):
        xp.device(spelling)


def test_the_default_comes_from_the_block_then_the_setting_then_the_environment(with_plugin):
    code = """
        import numpy as np, ndtensor as xp
        print(xp.ones(1).device, xp.asarray(np.ones(1)).device)
        xp.set_default_device("shelf")
        with xp.device("cpu"):
            kept = xp.ones(1)
        print(kept.device, xp.ones(1).device, xp.asarray(kept).device, xp.ones_like(kept).device)
    """
    assert with_plugin(code, NDTENSOR_DEFAULT_DEVICE="shelf:1") == "shelf:1 shelf:1\ncpu shelf:0 cpu cpu"


def test_gradients_cross_transfers_and_mixed_devices_are_refused(with_plugin):
    code = """
        import pytest, ndtensor as xp
        x = xp.asarray([1.0, 2.0], requires_grad=True)
        far = x.to("shelf:1")
        xp.sum(far * far * x[0]).backward()
        print(x.grad.tolist(), x.grad.device)
        for call in ("far + x", "xp.concat([x, far])", "x.detach().add_(far)", "xp.where(far > 0, x, 0)"):
            with pytest.raises(RuntimeError, match="on shelf:1 and on cpu.*[.]to"):
                eval(call)
        with pytest.raises(RuntimeError, match="index 2"):
            x.to("shelf:2")
        with pytest.raises(TypeError, match="cpu"):
            far.detach().numpy()
        print(far.numpy(force=True))
    """
    assert with_plugin(code) == "[7.0, 4.0] cpu\n[1. 2.]"
