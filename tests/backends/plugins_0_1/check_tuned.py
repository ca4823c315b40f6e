import numpy as np
import pytest

import ndtensor as xp
from ndtensor.backend import get_backend
from ndtensor.testing import assert_close

USES = {
    "clip": lambda x: xp.clip(x, 1.5, 3.5),
    "convolve": lambda x: xp.convolve(x[0], x[1]),
    "count_nonzero": xp.count_nonzero,
    "create": xp.ones_like,
    "det": xp.linalg.det,
    "from_host": lambda x: x.cpu().to(x.device),
    "fused": xp.fuse(lambda x: xp.sum(x * x + 1)),
    "linalg_inv": xp.linalg.inv,
    "linalg_trace": xp.linalg.trace,
    "repeat": lambda x: xp.repeat(x, 2, axis=1),
    "tile": lambda x: xp.tile(x, (2, 1)),
    "update add": lambda x: x.add_(1.0),
    "draw standard_normal": lambda x: xp.random.Generator(0).normal(size=3, device=x.device),
}


@pytest.mark.parametrize("override", USES)
def test_the_override_is_used(override):
    there, here = (xp.asarray([[1.0, 2.0], [3.0, 5.0]], device=device) for device in ("tuned", "cpu"))
    calls = get_backend("tuned").calls
    calls.clear()
    found = USES[override](there)
    assert calls[override]
    assert_close(found, USES[override](here), check_device=False)


def test_a_dtype_that_convolve_declines_is_composed():
    x = xp.asarray([1, 2, 3], device="tuned")
    assert xp.convolve(x, x).tolist() == np.convolve([1, 2, 3], [1, 2, 3]).tolist()


def test_kernel_is_not_asked_for_methods_or_for_absent_optional_kernels():
    x = xp.asarray([[1.0, 2.0], [3.0, 5.0]], device="tuned", requires_grad=True)
    y = x * xp.random.Generator(0).random((2, 2), device="tuned") + xp.zeros(2, device="tuned")
    y[0] = 1.0
    xp.std(y[[0, 1, 1]].as_strided((2, 2), (0, 1)).softmax(0) + xp.mean(y)).backward()
    x.grad.tolist()
    asked = get_backend("tuned").asked
    assert {"multiply", "gather"} <= asked
    never = {"write", "scatter_add", "update", "strided", "read_only", "fused", "from_host", "to_host", "move"}
    never |= {"zeros", "ones", "random", "random.random", "mean", "exponentials", "softmax_vjp", "scaled_variance"}
    assert not asked & never
