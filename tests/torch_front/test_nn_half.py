"""Half-precision functions and layers round once: they give what float64 gives for the same numbers."""

import copy

import numpy as np
import pytest

import ndtensor.torch as torch
import ndtensor.torch.nn.functional as F
from ndtensor.torch import nn

pytestmark = pytest.mark.parametrize(
    ("device", "dtype"),
    [("cpu", "float16"), ("dask", "bfloat16"), ("cuda", "float16")],
    indirect=["device"],
)
MANY = 70_000  # more than the largest float16


def uniform(low, high, *shape):
    return np.random.default_rng(len(shape) + int(high)).uniform(low, high, shape)


def full(shape, value, like, dtype=torch.float32):
    return torch.full(shape, value, dtype=dtype, device=like.device)


def classes(x):
    return torch.arange(len(x), device=x.device) % 2


def mostly_counted(x):
    return classes(x).where(torch.arange(len(x), device=x.device) > 5, -100)


def wide(value, like):
    """A 0-d float32 tensor, which leaves the result in the half type."""
    return full((), value, like)


SCORES, VALUES = uniform(-3, 3, MANY, 2), uniform(0.1, 0.9, MANY)
OUTLIER = [400.0] + [1.0] * 99
CASES = {
    "mse with an outlier": (lambda x: F.mse_loss(x, torch.zeros_like(x)), OUTLIER),
    "mse with weights": (lambda x: F.mse_loss(x, torch.zeros_like(x), weight=torch.ones_like(x)), VALUES),
    "mse with wide weights": (lambda x: F.mse_loss(x, x.detach() * 0, weight=full((100,), 1e-9, x)), OUTLIER),
    "l1 across the range": (lambda x: F.l1_loss(x[:2], x[2:]), [6e4, 1, -6e4, 0]),
    "l1 of whole numbers": (lambda x: F.l1_loss(x, full((1,), 70_001, x, torch.int64)), [6e4]),
    "huber": (lambda x: F.huber_loss(x, torch.zeros_like(x), delta=500), OUTLIER),
    "smooth_l1": (lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), beta=500), OUTLIER),
    "kl_div": (lambda x: F.kl_div(-x, torch.ones_like(x), reduction="batchmean"), VALUES * 4),
    "poisson": (lambda x: F.poisson_nll_loss(x, torch.ones_like(x)), [12.0] + [1.0] * 9),
    "poisson at zero": (lambda x: F.poisson_nll_loss(x, torch.full_like(x, 2**-14), False), [0.0, 1.0]),
    "poisson in full": (lambda x: F.poisson_nll_loss(x, torch.full_like(x, 16384), False, True), [12288.0]),
    "gaussian": (lambda x: F.gaussian_nll_loss(x, torch.zeros_like(x), 1e5), OUTLIER),
    "gaussian of a wide variance": (lambda x: F.gaussian_nll_loss(x, x.detach() * 0, wide(1e5, x)), OUTLIER),
    "cross_entropy": (lambda x: F.cross_entropy(x, mostly_counted(x), label_smoothing=0.1), SCORES),
    "class weights": (lambda x: F.cross_entropy(x, mostly_counted(x), full((2,), 1e5, x)), SCORES),
    "nll_loss": (lambda x: F.nll_loss(x - 4, classes(x), full((2,), 1e-9, x)), np.round(SCORES)),
    "probabilities": (lambda x: F.cross_entropy(x, torch.ones_like(x) / 2, full((2,), 1e-3, x)), [[6e4, -6e4]]),
    "multi_margin": (lambda x: F.multi_margin_loss(x, classes(x), 2, weight=full((2,), 1e-8, x)), [[0, 6e4]]),
    "bce": (lambda x: F.binary_cross_entropy(x, full((1,), 1 - 1e-4, x)), [1.0 - 2**-8]),
    "logits": (lambda x: F.binary_cross_entropy_with_logits(x, full((1,), 1 - 1e-4, x)), [20.0]),
    "pos_weight": (
        lambda x: F.binary_cross_entropy_with_logits(x, torch.ones_like(x), pos_weight=wide(1e5, x)),
        [4.0, 9.0],
    ),
    "soft_margin": (lambda x: F.soft_margin_loss(x, full((100,), -300, x)), OUTLIER),
    "multilabel": (lambda x: F.multilabel_soft_margin_loss(x[None], x[None].detach() * 0, wide(300, x)), OUTLIER),
    "hinge": (lambda x: F.hinge_embedding_loss(x, -torch.ones_like(x), 7e4), [6e4, 1e3]),
    "ranking": (lambda x: F.margin_ranking_loss(x[:2], x[2:], -torch.ones_like(x[:2])), [6e4, 1, -6e4, 0]),
    "triplet": (lambda x: F.triplet_margin_loss(x[0], x[1], x[2]), [[6e4, 0], [-6e4, 9e3], [-5e4, -2e4]]),
    "pairwise_distance": (lambda x: F.pairwise_distance(x[0], x[1], eps=0.3), [[2048, 1], [0, 0]]),
    "cosine_similarity": (lambda x: F.cosine_similarity(x[0], x[1], 0), uniform(-1, 1, 2, 500)),
    "glu": (F.glu, [6e4, -18]),
    "prelu": (lambda x, w: F.prelu(x, w), [-2e4, -3e4, 3.0], [2**-10]),
    "threshold": (lambda x: F.threshold(x, 2047.9, 0), [2048.0]),
    "hardshrink": (lambda x: F.hardshrink(x, 2047.9), [2048.0]),
    "linear": (F.linear, [[300.0, 1.0]], [[300.0, 1.0]], [-6e4]),
    "linear of a vector": (F.linear, [[300.0, 1.0]], [300.0, 1.0], -6e4),
    "linear of wide input": (lambda w: F.linear(full((1, 1), 1e5, w), w), [[0.25]]),
    "bias of linear": (lambda b: F.linear(b.new_ones(5000, 1), b.new_ones(2, 1), b), [1.0, 2.0]),
    "bilinear": (F.bilinear, [[300.0]], [[400.0]], [[[2**-10]]]),
    "conv": (F.conv1d, [[[300.0]]], [[[300.0]]], [-6e4]),
    "conv_transpose": (F.conv_transpose1d, [[[300.0]]], [[[300.0]]], [-6e4]),
    "weight of conv": (lambda w: F.conv1d(w.new_tensor([[[6e4] * 4], [[-6e4] * 3 + [0]]]), w), [[[0.5]]]),
    "embedding": (lambda w: F.embedding(torch.arange(9000, device=w.device) % 2, w), [[1.0], [2.0]]),
    "embedding by frequency": (
        lambda w: F.embedding(full((MANY,), 0, w, torch.int64), w, scale_grad_by_freq=True),
        [[1.0]],
    ),
    "avg_pool": (lambda x: F.avg_pool2d(x, 8), uniform(3e4, 6e4, 1, 8, 16)),
    "adaptive_avg_pool": (lambda x: F.adaptive_avg_pool1d(x[None], 1), VALUES * 4),
    "max_pool": (lambda x: F.max_pool2d(x, 17, 1, 8), np.pad([[[9.0]]], ((0, 0), (8, 8), (8, 8)))),
    "adaptive_max_pool": (lambda x: F.adaptive_max_pool1d(x, 6001), [[1.0, 2.0]]),
    "nearest": (lambda x: F.interpolate(x, 6000), [[[1.0, 2.0]]]),
    "linear interpolation": (lambda x: F.interpolate(x, 6000, mode="linear"), [[[1.0, 2.0]]]),
    "replicate": (lambda x: F.pad(x, (3000, 0), "replicate"), [[1.0, 2.0]]),
    "fold": (lambda x: F.fold(x, (1, 3), (1, 3), padding=(0, 1)), [[0, 0, 6e4], [0, 6e4, 0], [-6e4, 0, 0]]),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, full((1, 2), -1e5, q)),
        [[256.0]],
        [[512.0], [256.0]],
        [[1.0], [2.0]],
    ),
    "wide statistics": (
        lambda x, w: F.batch_norm(x, full((1,), 1e5, x), full((1,), 1e10, x), w),
        [[1.0], [3e4]],
        [2.0],
    ),
}


def assert_rounded(got, want, dtype):
    limits = torch.finfo(getattr(torch, dtype))
    for at, (found, exact) in enumerate(zip(got, want, strict=True)):
        assert found.dtype == getattr(torch, dtype), f"result {at}"
        found, exact = found.detach().cpu().double().numpy(), exact.detach().cpu().numpy()
        fits, floor = abs(exact) < limits.max, max(float(limits.tiny * limits.eps), 1e-6 * abs(exact).max())
        np.testing.assert_allclose(found[fits], exact[fits], 0.6 * float(limits.eps), floor, err_msg=f"result {at}")


def with_gradients(out, leaves):
    return [out, *torch.autograd.grad(out, leaves, torch.ones_like(out))]


@pytest.mark.parametrize("name", CASES)
def test_functions(name, dtype, device):
    function, *given = CASES[name]
    halves = [torch.tensor(x, dtype=getattr(torch, dtype), device=device, requires_grad=True) for x in given]
    doubles = [x.detach().cpu().double().requires_grad_() for x in halves]
    assert_rounded(with_gradients(function(*halves), halves), with_gradients(function(*doubles), doubles), dtype)


def counter():
    """Its cell grows by a small step each time, which a half type would soon drop."""
    layer = nn.LSTM(1, 1)
    layer.bias_ih_l0.data[:] = torch.tensor([9, 9, 0.01, 9])
    return layer, lambda layer, x: layer(x * 0, (x[:1] * 0, x[:1] * 0 + 64))[1][1], np.ones((12, 1))


def attention():
    """Its queries and keys are beyond float16."""
    layer = nn.MultiheadAttention(1, 1)
    layer.in_proj_weight.data[:] = torch.tensor([[400], [400], [0.5]])
    return layer, lambda layer, x: layer(x, x, x)[0], [[400.0], [200.0]]


@pytest.mark.parametrize("make", [counter, attention])
def test_layers(make, dtype, device):
    torch.manual_seed(0)
    layer, call, data = make()
    layer.to(getattr(torch, dtype))
    double, x = copy.deepcopy(layer).double(), torch.tensor(data, dtype=getattr(torch, dtype))
    assert_rounded([call(layer.to(device), x.to(device))], [call(double, x.double())], dtype)


def test_running_statistics_of_a_batch_whose_variance_does_not_fit(dtype, device):
    layer, x = nn.BatchNorm1d(1).to(device, getattr(torch, dtype)), np.tile([[-256.0], [768.0]], (MANY // 2, 1))
    layer(torch.tensor(x, dtype=getattr(torch, dtype), device=device))
    want = torch.tensor([[0.1 * x.mean()], [0.9 + 0.1 * x.var(ddof=1)]], dtype=torch.float64)
    assert_rounded([layer.running_mean, layer.running_var], want, dtype)


@pytest.mark.parametrize("p", [0.1, 0.3, 0.99999])
def test_dropout_does_not_round_its_scale(p, dtype, device):
    torch.manual_seed(0)
    x = torch.tensor(uniform(0.1, 0.5, 300_000 if p > 0.9 else 500), device=device).to(getattr(torch, dtype))
    out = F.dropout(x, p)
    assert out.any()
    assert_rounded([out], [x.double() * (out != 0) / (1 - p)], dtype)
