"""Run with pytest, after installing this directory with pip."""

import array_api_strict
import numpy as np
import pytest

import ndtensor as xp
from ndtensor.testing import BackendContract, assert_close


class TestContract(BackendContract):
    device = "strict:1"
    missing_kernels = ()


def test_the_second_device_refuses_numpy():
    x = xp.asarray([1.0, 2.0], device="strict:1")
    with pytest.raises(RuntimeError, match="device1"):
        x.unwrap().__array__()
    for export in (x.numpy, lambda: np.asarray(x), lambda: np.array(x)):
        with pytest.raises(TypeError, match=r"strict:1.*cpu\(\)"):
            export()
    assert x.numpy(force=True).tolist() == x.cpu().numpy().tolist() == [1.0, 2.0]


def test_gradients_cross_both_devices():
    x = xp.asarray([1.0, 2.0], requires_grad=True)
    xp.sum((x.to("strict:0") ** 2).to("strict:1") * 3).backward()
    assert_close(x.grad, xp.asarray([6.0, 12.0]))


@pytest.mark.parametrize("other", ["cpu", "strict:0", "dask"])
def test_mixed_devices_are_refused(other):
    with pytest.raises(RuntimeError, match=rf"add: .*strict:1 and on {other}.*\.to\(.*with ndtensor\.device"):
        xp.ones(2, device="strict:1") + xp.ones(2, device=other)


def test_the_librarys_arrays_are_wrapped_without_a_copy():
    array = array_api_strict.zeros(3, device=array_api_strict.Device("device1"))
    x = xp.asarray(array)
    x[::2] = 5
    assert (x.device, float(array[2])) == ("strict:1", 5)


def test_what_the_library_lacks():
    x = xp.asarray([0.0, 1.0], device="strict:1")
    assert_close(xp.special.erf(x), [0.0, 0.8427007929497149])
    assert_close(xp.isin(x, 1.0, invert=True), [True, False])
    with pytest.raises(TypeError, match="no float16"):
        x.half()
