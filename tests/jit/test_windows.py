"""Generated convolution and pooling, against NumPy's kernels, which other tests hold to PyTorch."""

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._transforms import layers
from ndtensor._transforms.record import layers as recorded
from ndtensor.backend._ir import windows
from ndtensor.torch.nn import functional as F


def whole_numbers(rng, shape, dtype):
    """Their sums are exact in any order, and they tie."""
    return xp.asarray(rng.integers(-3, 4, shape).astype(dtype), requires_grad=True)


def convolution(rng, dtype):
    rank, groups, is_transposed = int(rng.choice([1, 2, 2, 3])), int(rng.choice([1, 1, 3])), rng.random() < 0.25
    inputs, outputs = int(rng.choice([1, 2, 7])), int(rng.choice([1, 3, 4, 21]))
    window, stride, dilation, padding = (rng.integers(low, 4, rank).tolist() for low in (1, 1, 1, 0))
    sizes = rng.integers(7, [60, 30, 10][rank - 1], rank)
    x = whole_numbers(rng, (rng.choice([1, 2, 6]), groups * inputs, *sizes), dtype)
    shape = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    leaves = [x, whole_numbers(rng, (*shape, *window), dtype), whole_numbers(rng, groups * outputs, dtype)]
    function = getattr(F, f"conv{'_transpose' * is_transposed}{rank}d")
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return lambda *leaves: function(*leaves, **options), leaves[: rng.integers(2, 4)]


def pooling(rng, dtype):
    rank, kind = int(rng.integers(1, 4)), rng.choice(["max", "max", "avg"])
    window, stride = rng.integers(1, 7 if rank < 3 else 4, rank), rng.integers(1, 4, rank).tolist()
    options = window.tolist(), stride, rng.integers(0, window // 2 + 1).tolist()
    x = whole_numbers(rng, (2, 3, *rng.integers(7, [60, 30, 10][rank - 1], rank)), dtype)
    if kind == "max":
        x.detach().reshape(-1)[::37], x.detach()[0, 1] = np.nan, -np.inf
    function, ceil_mode = getattr(F, f"{kind}_pool{rank}d"), bool(rng.integers(2))
    return lambda x: function(x, *options, ceil_mode=ceil_mode), [x]


@pytest.mark.parametrize(("make", "seed"), [(convolution, n) for n in range(30)] + [(pooling, n) for n in range(16)])
def test_random_geometry(make, seed, native, monkeypatch):
    function, leaves = make(np.random.default_rng(seed), ["float32", "float64"][seed % 2])

    def run():
        y = function(xp.flip(leaves[0], axis=-1) if seed % 3 == 0 else leaves[0], *leaves[1:])
        cotangent = whole_numbers(np.random.default_rng(0), y.shape, y.dtype).detach()
        return [each.numpy(force=True) for each in (y, *torch.autograd.grad(y, leaves, cotangent))]

    monkeypatch.setattr(layers, "SMALLEST", 1)
    monkeypatch.setattr(windows, "_LARGEST_RUN", 1000 if seed % 5 == 1 else windows._LARGEST_RUN)
    monkeypatch.setattr(recorded, "_library", library := recorded._Library())
    found = run()
    assert library._kept and not any(loops._executable.library_calls for loops in library._kept.values())
    monkeypatch.setenv("NDTENSOR_NATIVE", "0")
    for ours, plain in zip(found, run(), strict=True):
        np.testing.assert_allclose(ours, plain, 1e-6, 1e-6, strict=True)


@pytest.mark.jit_tables
@pytest.mark.parametrize("seed", range(30, 42))
def test_no_window_leaves_its_array(seed, guard_pages, monkeypatch):
    test_random_geometry(convolution if seed % 4 else pooling, seed, None, monkeypatch)


def test_a_value_that_is_not_finite_reaches_only_its_own_windows(native):
    x = torch.ones(2, 4, 40, 40)
    x[0, 0, 5, -1] = np.inf
    with np.errstate(invalid="ignore"):
        y = xp.jit(convolve := lambda x: F.conv2d(x, torch.ones(8, 4, 3, 3)))
        assert y(x).isinf().sum() == y(x).isinf().sum() == convolve(x).isinf().sum() == 8 * 3


@pytest.mark.parametrize("shape", [(1, 1, 100_005), (25_013, 1, 6)])
def test_the_gradient_of_a_weight_does_not_drift_over_a_prime_length(shape, native):
    weight = torch.ones(4, 1, 3, requires_grad=True)
    F.conv1d(torch.full(shape, 0.1), weight).mean().backward()
    np.testing.assert_allclose(weight.grad.numpy(), 0.025, 5e-5)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: F.conv2d(x, torch.ones(20, 1, 3, 100)), (8, 1, 60, 100)),
        (lambda x: F.avg_pool2d(x, 31, 1, 15), (2, 1, 100, 100)),
        (lambda x: F.max_pool3d(x, 7, 1, 3), (1, 1, 30, 30, 30)),
        (lambda x: F.avg_pool1d(x, 4001, 3), (2, 2, 8000)),
    ],
)
def test_large_windows_need_few_kernels_and_little_memory(function, shape, native, monkeypatch):
    monkeypatch.setattr(recorded, "_library", library := recorded._Library())
    function(x := torch.ones(shape, requires_grad=True)).sum().backward()
    programs = [loops._executable for loops in library._kept.values()]
    assert programs and all(len(each.kernels) < 30 and each._workspace_size < 64 * x.nbytes for each in programs)


@pytest.mark.parametrize("rows", [509, 1024])
def test_values_that_live_only_within_a_tile(rows, native, threads):
    def function(x):
        powers = xp.exp(x - xp.max(x, axis=1, keepdims=True))
        shares = xp.sin(powers / xp.sum(powers, axis=1, keepdims=True))
        return shares - xp.mean(shares, axis=1, keepdims=True), xp.sum(shares * powers, axis=0)

    x, compiled = xp.asarray(np.random.default_rng(0).normal(size=(rows, 301))), xp.jit(function)
    for count in (1, 1, 2, 5, 2):
        threads(count)
        for ours, plain in zip(compiled(x), function(x)):
            np.testing.assert_allclose(ours.numpy(), plain.numpy(), 1e-12, 1e-15)
