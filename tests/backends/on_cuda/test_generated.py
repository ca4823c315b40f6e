"""Generated CUDA kernels, against NumPy."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor.testing import assert_close
from ndtensor.torch.nn import functional as F
from tests.jit.support import replays, values


def on_gpu(function, gpu, *arrays):
    """The results of a replay. The arrays start one element into their memory if they are of odd size."""
    shifted = [np.concatenate([x.ravel()[: x.size % 2], x.ravel()]) for x in arrays]
    given = [xp.asarray(flat, device=gpu)[x.size % 2 :].reshape(x.shape) for flat, x in zip(shifted, arrays)]
    jitted = xp.jit(function)
    jitted(*given)
    found = jitted(*given)
    assert replays(jitted) == 1
    return [values(y) for y in found]


def whole_numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("shape", [(3, 5), (70, 37), (40, 1500), (1501, 41), (9001, 3), (3, 40_000), (6, 33, 35)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_reductions_along_rows_and_down_columns(shape, dtype, gpu):
    def function(x, m=xp):
        axes = [*range(x.ndim), None, (0, x.ndim - 1)]
        return [reduce(x * x - x, axis=axis) for axis in axes for reduce in (m.sum, m.max)]

    x = whole_numbers(*shape, dtype=dtype)
    for got, want in zip(on_gpu(function, gpu, x), function(x, np), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("shape", [(3, 5), (33, 131), (64, 1100), (128, 64), (5, 9001), (35, 3, 50)])
def test_what_follows_a_reduction(shape, gpu):
    def function(x, m=xp):
        powers = m.exp(x - m.max(x, axis=-1, keepdims=True))
        shares = powers / m.sum(powers, axis=-1, keepdims=True)
        return shares * 2, m.flip(shares, axis=0) + shares - m.mean(shares, axis=0)

    x = whole_numbers(*shape)
    for got, want in zip(on_gpu(function, gpu, x), function(x.astype(float), np)):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)


@pytest.mark.parametrize(("shape", "dtype"), [((64, 96), "float64"), ((3, 45, 71), "float16"), ((17, 16), "int8")])
def test_transposes(shape, dtype, gpu):
    def function(x):
        return [x.mT + x.reshape(x.mT.shape), x[..., ::-1, :].mT * x.mT]

    x = whole_numbers(*shape, dtype=dtype)
    for got, want in zip(on_gpu(function, gpu, x), function(x)):
        np.testing.assert_array_equal(got, want, strict=True)


def test_results_with_no_elements(gpu):
    def function(x):
        return [x * 2, x.sum(axis=1), x.sum(axis=0), x @ x.T, x.T @ x, x[:, [0, 1]], x]

    x = whole_numbers(0, 3)
    for got, want in zip(on_gpu(function, gpu, x), function(x)):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_long_float32_sum_keeps_its_digits(gpu):
    x = np.full((300_000, 3), 0.1, np.float32)
    down, everything = on_gpu(lambda x: [xp.sum(x, axis=0), xp.sum(x)], gpu, x)
    np.testing.assert_allclose([*down, everything], [30_000] * 3 + [90_000], 2e-6)


def test_half_types_are_added_in_float32(gpu):
    for dtype in (xp.float16, xp.bfloat16):
        (total,) = on_gpu(lambda x, dtype=dtype: [xp.sum(x.to(dtype) * 1, axis=0)], gpu, np.ones((4096, 2), np.float32))
        assert total.tolist() == [4096, 4096]


def test_wide_indices_give_the_same(gpu, monkeypatch):
    from ndtensor_cupy._native import nests

    monkeypatch.setattr(nests, "_LARGEST_NARROW", 0)
    test_what_follows_a_reduction((33, 131), gpu)
    test_transposes((64, 96), "float64", gpu)


@pytest.mark.parametrize(("step", "index_type"), [(2**29, "int"), (2**31, "i64")])
def test_an_array_that_spans_more_than_32_bits_gets_wide_indices(step, index_type, two_gpus):
    from ndtensor.backend import get_backend
    from ndtensor.backend._ir.builder import Builder
    from ndtensor.backend._ir.formulas import ArrayLayout, Device
    from ndtensor_cupy._native import executable, kernel

    builder, sources = Builder(), []
    memory, view = ArrayLayout(np.dtype("u1"), (2, 8), (step, 1)).as_input(Device(get_backend("cuda"), 0, False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "_compiled", sources.append)
        executable.Generated(builder.program([memory], [builder.view(memory, view)]), 0)
    assert [re.search(r"typedef (\w+) I;", source)[1] for source in sources] == [index_type]


def test_loads_and_stores_are_16_bytes_wide(two_gpus):
    from tests.cupy_stand_in.raw_kernels import optimized_ptx

    on_gpu(lambda x: [x * x + 1], "cuda:0", whole_numbers(1000))
    ptx = optimized_ptx([each for each in two_gpus.launches if hasattr(each, "code")][-1])
    assert re.search(r"ld\.global(\.nc)?\.v4\.", ptx) and "st.global.v4." in ptx
    assert ".local" not in ptx and "fma." not in ptx


def test_a_bad_index_under_jit_raises_and_writes_nothing(gpu):
    @xp.jit
    def function(x, index):
        x += x[index].sum()

    x = xp.ones(5, device=gpu)
    for _ in range(2):
        function(x, xp.asarray([0.0, -5.0], device=gpu).long())
    for bad in (xp.asarray([0.0, 5.0], device=gpu).long(), xp.asarray([0, -6], device=gpu)):
        with pytest.raises(IndexError):
            function(x, bad)
    assert x.tolist() == [9] * 5 and replays(function) == 1


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_rows_that_are_not_reached_cancel_in_a_product(dtype, gpu):
    found = []
    for device in (gpu, "cpu"):
        x, w = (xp.asarray(whole_numbers(*shape), device=device).to(dtype) for shape in ((2, 40, 20), (20, 30)))
        x[0, 3, 4], x[1, -1] = np.nan, np.inf
        with np.errstate(invalid="ignore"):
            found.append(xp.autograd.grad((x @ w.requires_grad_())[:, 3:-1, :7].sum(), w)[0].cpu())
    assert found[1].isnan().sum() == 7
    assert_close(*found, equal_nan=True)


LAYERS = {
    "softmax": lambda x: F.softmax(x, -1),
    "layer_norm": lambda x: F.layer_norm(x * 1e30 + 3e30, x.shape[-1:], x[0, 0, 0], x[0, 0, 1]),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0, :, 0, 0], training=True),
    "gelu": F.gelu,
    "cross_entropy": lambda x: F.cross_entropy(x.flatten(0, 2), torch.arange(216, device=x.device) % 21),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "convolution": lambda x: F.conv2d(x, x[:, :2, :3, :2], x[:, 0, 0, 0], (2, 1), 1, groups=2),
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "avg_pool": lambda x: F.avg_pool2d(x, (2, 7), 3),
    "LSTM": lambda x: (torch.manual_seed(0), torch.nn.LSTM(21, 8).to(x.device))[1](x.flatten(1, 2))[0],
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients(name, gpu):
    found = []
    for device in (gpu, "cpu"):
        x = xp.asarray(whole_numbers(6, 4, 9, 21) / 4, device=device, requires_grad=True)
        y = LAYERS[name](x)
        found.append([each.detach().cpu() for each in (y, *xp.autograd.grad(xp.sum(xp.sin(y)), x))])
    assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_optimizer_on_many_parameters(dtype, gpu):
    found = []
    for device in (gpu, "cpu"):
        shapes = [(4100,), (5, 7), (), *[(size,) for size in range(90)]]
        starts = [xp.asarray(whole_numbers(*shape, dtype=dtype), device=device) for shape in shapes]
        leaves = [x.requires_grad_() for x in (*starts, starts[1].T.clone().T, starts[0].clone()[1::2])]
        optimizer = torch.optim.AdamW(leaves, 0.1, amsgrad=True)
        for _ in range(2):
            for x in leaves:
                x.grad = xp.cos(x.detach())
            optimizer.step()
        found.append([x.detach().cpu() for x in leaves])
    assert_close(*found)


@pytest.mark.jit_tables
@pytest.mark.skipif(sys.platform != "linux", reason="it preloads the sanitizer")
def test_under_the_address_sanitizer(two_gpus):
    library = subprocess.check_output(["c++", "-print-file-name=libasan.so"], text=True).strip()
    settings = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0", "STAND_IN_SANITIZE": "1"}
    chosen = "not sanitizer and not wide and not 16_bytes and not int8 and not LSTM and not digits"
    command = [sys.executable, "-m", "pytest", "-qx", "--capture=sys", "-p", "no:cacheprovider", __file__, "-k", chosen]
    done = subprocess.run(command, env=os.environ | settings, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[:4000]
