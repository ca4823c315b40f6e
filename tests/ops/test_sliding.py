"""Convolution and pooling against their definitions, written as loops."""

import itertools

import numpy as np
import pytest

import ndtensor as xp
from ndtensor._ops.nn.convolution import convolution, transposed_convolution
from ndtensor._ops.nn.pooling import max_pool, max_pool_indices, sum_pool
from ndtensor_numpy import NumPyBackend
from tests.support import close, host, leaf

SEEDS = range(24)


@pytest.fixture
def composed(monkeypatch):
    """The CPU as a backend that has no kernels for these ops."""
    for name in ("convolution", "convolution_weight", "max_pool", "max_pool_indices", "sum_pool", "unpool"):
        monkeypatch.delattr(NumPyBackend, name)


def windows(x, window, stride, padding, dilation, fill):
    """Shape (batch, channels, taps, *positions)."""
    x = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    counts = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(x.shape[2:], window, stride, dilation)]
    keys = [
        [slice(t * d, t * d + (c - 1) * s + 1, s) for t, d, c, s in zip(tap, dilation, counts, stride)]
        for tap in np.ndindex(*window)
    ]
    return np.stack([x[:, :, *key] for key in keys], axis=2)


def convolve(x, weight, bias, stride, padding, dilation, groups):
    taps = windows(x, weight.shape[2:], stride, padding, dilation, 0)
    flat = weight.reshape(*weight.shape[:2], -1)
    pairs = zip(np.split(taps, groups, 1), np.split(flat, groups))
    out = np.concatenate([np.einsum("nct...,oct->no...", a, b, optimize=True) for a, b in pairs], 1)
    return out + bias.reshape(-1, *[1] * len(stride))


def problem(seed):
    rng = np.random.default_rng(seed)
    ndim, groups = seed % 3 + 1, int(rng.integers(1, 3))
    window, stride, dilation = (rng.integers(1, 4 if ndim < 3 else 3, ndim).tolist() for _ in range(3))
    padding = [tuple(rng.integers(0, k, 2).tolist()) for k in window]
    sizes = [(k - 1) * d + int(rng.integers(1, 4)) for k, d in zip(window, dilation)]
    x = rng.normal(size=(2, groups * int(rng.integers(1, 3)), *sizes))
    weight = rng.normal(size=(groups * int(rng.integers(1, 3)), x.shape[1] // groups, *window))
    return x, weight, rng.normal(size=len(weight)), (stride, padding, dilation, groups)


def check_slopes(function, reference, arrays, device):
    """First and second derivatives of ``sum(sin(function))`` in a random direction, against differences."""
    rng, step = np.random.default_rng(0), 1e-4
    directions = [rng.normal(size=a.shape) / a.size**0.5 for a in arrays]
    low, middle, high = (
        np.sin(reference(*[a + t * d for a, d in zip(arrays, directions)])).sum() for t in (-step, 0, step)
    )
    leaves = [leaf(a) for a in arrays]
    value = function(*[x.to(device) for x in leaves])
    close(value.detach(), reference(*arrays))
    value = xp.sum(xp.sin(value))
    for want in ((high - low) / (2 * step), (high - 2 * middle + low) / step**2):
        found = xp.autograd.grad(value, leaves, create_graph=True)
        value = sum(xp.sum(g * xp.asarray(d)) for g, d in zip(found, directions))
        close(value.detach(), want, 2e-4)


def check_all(seed, device):
    x, weight, bias, settings = problem(seed)
    stride, padding, dilation, _ = settings
    window, ones = weight.shape[2:], [1] * len(stride)
    check_slopes(lambda *a: convolution(*a, *settings), lambda *a: convolve(*a, *settings), (x, weight, bias), device)
    check_slopes(
        lambda x: sum_pool(x, window, stride, padding),
        lambda x: windows(x, window, stride, padding, ones, 0).sum(2),
        [x],
        device,
    )
    geometry = window, stride, padding, dilation
    check_slopes(lambda x: max_pool(x, *geometry), lambda x: windows(x, *geometry, -np.inf).max(2), [x], device)
    tied = np.round(x)
    places = windows(np.broadcast_to(np.arange(x[0, 0].size).reshape(x.shape[2:]), x.shape), *geometry, -1)
    first = np.take_along_axis(places, windows(tied, *geometry, -np.inf).argmax(2, keepdims=True), 2)[:, :, 0]
    close(max_pool_indices(xp.asarray(tied, device=device), *geometry), first)


@pytest.mark.parametrize("seed", SEEDS[:9])
def test_values_and_two_derivatives_on_each_device(seed, device):
    check_all(seed, device)


@pytest.mark.parametrize("seed", SEEDS[9:])
def test_values_and_two_derivatives(seed):
    check_all(seed, "cpu")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_backend_needs_no_kernels(seed, composed):
    check_all(seed, "cpu")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_transposed_convolution_is_the_adjoint(seed):
    x, weight, bias, (stride, padding, dilation, groups) = problem(seed)
    even = [(before, before) for before, _ in padding]
    y = convolve(x, weight, 0 * bias, stride, even, dilation, groups)
    g = np.random.default_rng(1).normal(size=y.shape)
    extra = [
        (n + 2 * p - (k - 1) * d - 1) % s
        for n, (p, _), k, d, s in zip(x.shape[2:], even, weight.shape[2:], dilation, stride)
    ]
    back = transposed_convolution(
        xp.asarray(g), xp.asarray(weight), None, stride, [p for p, _ in even], extra, dilation, groups
    )
    assert back.shape == x.shape
    close(np.sum(host(back) * x), np.sum(g * y))


@pytest.mark.parametrize(
    ("shape", "filters", "stride", "padding", "groups"),
    [
        ((3, 16, 61, 47), (24, 16, 3, 3), 1, 1, 1),
        ((1, 64, 24, 25), (64, 64, 3, 3), 1, 1, 1),
        ((1, 256, 7, 7), (256, 256, 3, 3), 1, 1, 1),
        ((37, 96, 6, 5), (33, 96, 3, 3), 1, 1, 1),
        ((2, 3, 150, 131), (16, 3, 7, 7), 2, 3, 1),
        ((2, 48, 56, 56), (96, 1, 3, 3), 1, 2, 48),
        ((2, 130, 50, 50), (70, 130, 1, 1), 1, 0, 1),
    ],
)
def test_large_input_has_the_same_bits_for_any_thread_count(shape, filters, stride, padding, groups, threads):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=shape), rng.normal(size=filters) / np.prod(filters[1:]) ** 0.5, rng.normal(size=filters[0])
    settings = [stride] * 2, [(padding, padding)] * 2, [1, 1], groups
    check_slopes(lambda *a: convolution(*a, *settings), lambda *a: convolve(*a, *settings), arrays, "cpu")
    runs = []
    for count in (1, 3):
        threads(count)
        leaves = [leaf(a, xp.float32) for a in arrays]
        y = max_pool(convolution(*leaves, *settings), (3, 3), (2, 2), [(1, 1)] * 2, (1, 1))
        runs.append([y.detach(), *xp.autograd.grad(xp.sum(y * y), leaves)])
    for first, second in zip(*runs):
        np.testing.assert_array_equal(first.numpy(), second.numpy())


@pytest.mark.parametrize("dtype", [xp.float16, xp.complex128, xp.int64])
def test_other_dtypes(dtype, device):
    x, weight, bias, settings = problem(1)
    x, weight, bias = (np.round(a * 2).astype(dtype) for a in (x, weight, bias))
    got = convolution(*[xp.asarray(a, device=device) for a in (x, weight, bias)], *settings)
    np.testing.assert_array_equal(host(got), convolve(x, weight, bias, *settings), strict=True)


def test_complex_gradients():
    x, weight, bias, settings = problem(3)
    leaves = [leaf(a + 1j * a[::-1]) for a in (x, weight, bias)]
    assert xp.autograd.gradgradcheck(lambda *a: convolution(*a, *settings), leaves)
    assert xp.autograd.gradcheck(lambda *a: convolution(*a, *settings), leaves)


@pytest.mark.parametrize(("batch", "inputs", "outputs"), list(itertools.product((0, 2), repeat=3))[:-1])
def test_empty_axes(batch, inputs, outputs):
    x, weight, bias = leaf(np.ones((batch, inputs, 4))), leaf(np.ones((outputs, inputs, 2))), leaf(np.ones(outputs))
    y = max_pool(convolution(x, weight, bias, [1], [(0, 0)], [1], 1), [3], [1], [(0, 0)], [1])
    close(y.detach(), np.ones((batch, outputs, 1)))
    xp.sum(y).backward()
    close(bias.grad, np.full(outputs, batch))
    close(x.grad, np.zeros(x.shape))
    close(weight.grad, np.zeros(weight.shape))


def test_a_maximum_passes_nan_on_and_never_picks_padding(device):
    x = xp.asarray([[[-np.inf, 1.0, np.nan, -np.inf, -np.inf]]], device=device)
    close(max_pool(x, [2], [2], [(1, 1)], [1]), [[[-np.inf, np.nan, -np.inf]]])
    close(max_pool_indices(x, [2], [2], [(1, 1)], [1]), [[[0, 2, 3]]])


def test_what_a_maximum_did_not_pick_gets_zero(device):
    x = leaf([[[0.0, 4.0, 0.0, 0.0]]])
    max_pool(xp.sqrt(x.to(device)), [2], [2], [(0, 0)], [1])[0, 0, 0].backward()
    close(x.grad, [[[0, 0.25, 0, 0]]])


def test_they_replay_under_checkpoint(composed):
    x, weight, bias, settings = problem(0)
    leaves = [leaf(a) for a in (x, weight, bias)]

    def layers(*a):
        return xp.sum(xp.sin(max_pool(xp.sin(convolution(*a, *settings)), [1], [1], [(0, 0)], [1])))

    plain = xp.autograd.grad(layers(*leaves), leaves)
    for got, want in zip(xp.autograd.grad(xp.autograd.checkpoint(layers, *leaves), leaves), plain):
        close(got, host(want))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: convolution(x, xp.ones((2, 2, 2)), None, [1], [(0, 0)], [1], 1), "3 axes and 2 channels"),
        (lambda x: convolution(x, xp.ones((2, 1, 2)), None, [1], [(0, 0)], [1], 3), "multiple of groups"),
        (lambda x: convolution(x, xp.ones((2, 3, 2)), xp.ones(3), [1], [(0, 0)], [1], 1), "bias must have shape"),
        (lambda x: convolution(x, xp.ones((2, 3, 2)), None, [0], [(0, 0)], [1], 1), "stride must be"),
        (lambda x: transposed_convolution(x, xp.ones((3, 1, 2)), None, [1], [0], [1], [1], 1), "output_padding"),
        (lambda x: sum_pool(x, [5], [1], [(0, 0)]), "does not fit"),
        (lambda x: sum_pool(x, [2], [1], [(-1, 0)]), "negative"),
        (lambda x: max_pool(x, [2], [1], [(1, 1)], [5]), "holds no element"),
    ],
)
def test_bad_settings(call, words):
    with pytest.raises(ValueError, match=words):
        call(xp.ones((1, 3, 4)))
