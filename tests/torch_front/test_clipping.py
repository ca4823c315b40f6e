"""Gradient clipping at the ends of each dtype's range."""

import math

import numpy as np
import pytest

import ndtensor as xp
from ndtensor.torch.nn import utils
from tests.support import host

pytestmark = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)


def with_gradients(gradients):
    parameters = [xp.zeros_like(gradient).requires_grad_() for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = gradient
    return parameters


@pytest.mark.parametrize("order", [2, 1, 8, math.inf])
@pytest.mark.parametrize(
    ("dtype", "power", "limit"),
    [
        ("float16", 15, 0.001),
        ("float16", -12, 1.0),
        ("bfloat16", 127, 1.0),
        ("float32", 0, 1.0),
        ("float32", 80, 1.0),
        ("float32", 127, 1e-10),
        ("float32", -100, 1.0),
        ("complex64", 100, 1.0),
        ("float64", 1023, 1e-30),
    ],
)
def test_the_norm_is_clipped(dtype, power, limit, order, device):
    parts, dtype, unit = [np.array([1.5, -1.25, 1.75]), np.array([1.875])], getattr(xp, dtype), 2.0**power
    parameters = with_gradients([xp.asarray((part * unit).astype(dtype), device=device) for part in parts])
    norm, limits = float(np.linalg.norm(np.concatenate(parts), order)), xp.finfo(dtype)
    total = utils.clip_grad_norm_(parameters, limit, order, error_if_nonfinite=True)
    assert total.dtype == limits.dtype
    assert total.item() == pytest.approx(norm * unit if norm * unit < limits.max else math.inf, 4 * limits.eps, 0)
    for parameter, part in zip(parameters, parts):
        want = part * min(limit / (norm + 1e-6 / unit), unit)
        np.testing.assert_allclose(host(parameter.grad).astype(complex), want, rtol=4 * limits.eps)


def test_a_clip_that_raises_changes_nothing(device):
    first = xp.full(2, 5.0, device=device)
    for second, error, clip in [
        (first[:1].clone().expand(2), ValueError, utils.clip_grad_norm_),
        (first[:1].clone().expand(2), ValueError, utils.clip_grad_value_),
        (first * 1j, TypeError, utils.clip_grad_value_),
        (first * math.inf, RuntimeError, lambda *given: utils.clip_grad_norm_(*given, error_if_nonfinite=True)),
    ]:
        parameters = with_gradients([first, second])
        with pytest.raises(error):
            clip(parameters, 1.0)
        assert parameters[0].grad.tolist() == [5, 5]


def test_a_norm_of_low_order_that_overflows(device):
    (p,) = with_gradients([xp.full(4, 3e38, dtype=xp.float32, device=device)])
    assert utils.clip_grad_norm_([p], 1.0, 0.5).isinf()
    assert p.grad.tolist() == pytest.approx([1 / 16] * 4)
