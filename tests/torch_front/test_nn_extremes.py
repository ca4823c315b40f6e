"""Values and gradients of ``nn`` that fit their dtype although a step on the way does not, against mpmath."""

import functools
import math

import mpmath as mp
import numpy as np
import pytest

import ndtensor.torch as torch
import ndtensor.torch.nn.functional as F
from ndtensor.autograd import gradgradcheck
from tests.support import host

everywhere = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)
RELATIVE = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 2e-5, "float64": 1e-12}
INF = math.inf

exp, log, sqrt, erfc, tanh = (np.frompyfunc(f, 1, 1) for f in (mp.exp, mp.log, mp.sqrt, mp.erfc, mp.tanh))
exact = np.frompyfunc(mp.mpf, 1, 1)


def softplus(x):
    return log(1 + exp(x))


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - log(exp(x).sum(-1, keepdims=True))


def standardized(x, eps):
    x = x - x.mean(-1, keepdims=True)
    return x / sqrt((x * x).mean(-1, keepdims=True) + eps)


def direction(x, eps=0):
    return x / sqrt((x * x).sum(-1, keepdims=True) + eps)


def local_response(x):
    squares = np.concatenate([[0], x * x, [0]])
    return x / (1 + (squares[:-2] + squares[1:-1] + squares[2:]) / 6) ** 0.75


def huber(x, delta):
    return np.where(abs(x) < delta, x * x / 2, delta * (abs(x) - delta / 2))


def cotangent(shape):
    return np.resize([0.5, 0.75, 1.25], shape)


def by_mpmath(formula, arrays, elementwise, digits):
    """The value, and the gradient for each argument by differences, with enough digits for the furthest tail."""
    with mp.workdps(digits):
        points = [exact(x) for x in arrays]
        value = np.asarray(formula(*points))
        found, weights = [value], cotangent(value.shape)
        for at, x in enumerate(points):
            steps, slopes = np.where(x == 0, 1, abs(x).clip(max=1)) * mp.mpf("1e-30"), np.empty_like(x)
            for key in [...] if elementwise else np.ndindex(x.shape):
                moved = x.copy()
                moved[key] += steps[key]
                change = (formula(*points[:at], moved, *points[at + 1 :]) - value) * weights
                slopes[key] = (change if elementwise else np.sum(change)) / steps[key]
            found.append(slopes)
        return [x.astype(float) for x in found]


def tails(big, small):
    sizes = [small, 1e-3, 0.3, 0.6, 2.5, 5, 9, 12, 18, 30, 80, 600, big**0.6, big]
    return [sizes + [-x for x in sizes]]


def rows(big, small):
    return [[[x, 3 * x, -2 * x, x / 2] for x in (big / 4, big**0.6, 1, small**0.6, small)]]


def large_rows(big, small):
    return [[*rows(big, small)[0][:3], [big, -big, big / 2, big], [30001, 30000, 30130, 30580], [big / 3] * 4]]


def logits(big, small):
    return [[[0, 9, -1], [30, 0, 2], [-5, 1, 70], [1, 2, 3], [-big / 2, 0, -12], [-big / 2] * 3, [1000, 1001, 1012]]]


def labelled(big, small):
    (x,) = tails(big / 8, 0.1)
    return [x * 3, [0] * len(x) + [1] * len(x) + [0.25] * len(x)]


def ints(values, like):
    return torch.tensor(values, device=like.device)


BEST = [1, 0, 2, 2, 1, 0, 2]
NONE = {"reduction": "none"}

ELEMENTWISE = {
    "silu": (F.silu, lambda x: x / (1 + exp(-x)), tails),
    "gelu": (F.gelu, lambda x: x * erfc(-x.clip(-60, 60) / mp.sqrt(2)) / 2, tails),
    "gelu by tanh": (
        lambda x: F.gelu(x, "tanh"),
        lambda x: x / (1 + exp(-mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3).clip(-2e3, 2e3))),
        tails,
    ),
    "mish": (F.mish, lambda x: x * tanh(softplus(x).clip(0, 2e3)), tails),
    "logsigmoid": (F.logsigmoid, lambda x: -softplus(-x), tails),
    "softplus": (lambda x: F.softplus(x, 4, INF), lambda x: softplus(4 * x) / 4, tails),
    "softsign": (F.softsign, lambda x: x / (1 + abs(x)), tails),
    "tanhshrink": (F.tanhshrink, lambda x: x - tanh(x), lambda big, small: tails(big, small**0.3)),
    "elu": (F.elu, lambda x: np.where(x > 0, x, exp(x) - 1), tails),
    "celu": (lambda x: F.celu(x, 0.25), lambda x: np.where(x > 0, x, (exp(4 * x) - 1) / 4), tails),
    "selu": (
        F.selu,
        lambda x: np.where(x > 0, x, (exp(x) - 1) * 1.6732632423543772) * 1.0507009873554805,
        lambda big, small: tails(big / 2, small),
    ),
    "hardswish": (F.hardswish, lambda x: x * (x + 3).clip(0, 6) / 6, tails),
    "logits": (
        functools.partial(F.binary_cross_entropy_with_logits, **NONE),
        lambda x, y: y * softplus(-x) + (1 - y) * softplus(x),
        labelled,
    ),
    "logits with pos_weight": (
        lambda x, y, w: F.binary_cross_entropy_with_logits(x, y, pos_weight=w, **NONE),
        lambda x, y, w: w * y * softplus(-x) + (1 - y) * softplus(x),
        lambda big, small: [*labelled(big, small), [4] * 84],
    ),
    "soft margin": (lambda x: F.soft_margin_loss(x, -torch.ones_like(x), **NONE), softplus, tails),
    "huber": (lambda x: F.huber_loss(x, torch.zeros_like(x), "none", 0.75), lambda x: huber(x, 0.75), tails),
    "wide smooth l1": (
        lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), beta=1e30, **NONE),
        lambda x: huber(x, 1e30) / 1e30,
        tails,
    ),
    "narrow smooth l1": (
        lambda x: F.smooth_l1_loss(x, torch.zeros_like(x), beta=1e-25, **NONE),
        lambda x: huber(x, 1e-25) / 1e-25,
        lambda big, small: tails(big, max(small, 1e-26)),
    ),
    "gaussian": (
        lambda x, var: F.gaussian_nll_loss(x, torch.zeros_like(x), var, eps=0, **NONE),
        lambda x, var: (log(var) + x * x / var) / 2,
        lambda big, small: [[big**0.6, small**0.6, 3], [big / 2, small**0.8, 2]],
    ),
    "kl_div": (
        functools.partial(F.kl_div, **NONE),
        lambda x, y: y * (log(y) - x),
        lambda big, small: [[-1, -3, math.log(big / 4) - 2], [small, 0.5, big / 4]],
    ),
}

BY_LANES = {
    "softmax": (lambda x: F.softmax(x, 1), lambda x: exp(log_softmax(x)), logits),
    "softmax down columns": (lambda x: F.softmax(x.T, 0).T, lambda x: exp(log_softmax(x)), logits),
    "softmax of a wide range": (
        lambda x: F.softmax(x, 0),
        lambda x: exp(log_softmax(x)),
        lambda big, _: [[big, -big]],
    ),
    "logsumexp": (lambda x: x.logsumexp(1), lambda x: x.max(1) - log_softmax(x).max(1), logits),
    "log_softmax": (
        lambda x: F.nll_loss(F.log_softmax(x, 1), ints(BEST, x), **NONE),
        lambda x: -log_softmax(x)[range(7), BEST],
        logits,
    ),
    "cross_entropy": (
        lambda x: F.cross_entropy(x, ints(BEST, x), **NONE),
        lambda x: -log_softmax(x)[range(7), BEST],
        logits,
    ),
    "cross_entropy of probabilities": (
        lambda x: F.cross_entropy(x, F.one_hot(ints(BEST, x)).to(x.dtype), **NONE),
        lambda x: -log_softmax(x)[range(7), BEST],
        logits,
    ),
    "multilabel": (
        lambda x: F.multilabel_soft_margin_loss(x, (x > 0).to(x.dtype), **NONE),
        lambda x: softplus(-abs(x)).mean(1),
        lambda *_: [[[8, -9], [-30, 40]]],
    ),
    "multi_margin": (
        lambda x: F.multi_margin_loss(x, ints([0], x)),
        lambda x: (1 + x[0, 1] - x[0, 0]) / 2,
        lambda big, _: [[[big, big]]],
    ),
    "layer_norm": (lambda x: F.layer_norm(x, 4), lambda x: standardized(x, 1e-5), large_rows),
    "layer_norm without eps": (lambda x: F.layer_norm(x, 4, eps=0), lambda x: standardized(x, 0), rows),
    "layer_norm of a large offset": (
        lambda x: F.layer_norm(x, 3),
        lambda x: standardized(x, 1e-5),
        lambda big, _: [[min(big / 2, 1e7) + x for x in (1, 2, 7)]],
    ),
    "layer_norm of a constant": (
        lambda x: F.layer_norm(x, 7),
        lambda x: standardized(x, 1e-5),
        lambda big, _: [[big**0.4 / 3] * 7],
    ),
    "batch_norm": (
        lambda x: F.batch_norm(x.T, None, None, training=True).T,
        lambda x: standardized(x, 1e-5),
        large_rows,
    ),
    "batch_norm by statistics": (
        lambda x: F.batch_norm(x[:, None], x.detach()[:1], x.new_full((1,), 0.0625), eps=0)[1],
        lambda x: (x[1:] - float(x[0])) * 4,
        lambda big, _: [[big * 0.75, big * 0.875]],
    ),
    "group_norm": (lambda x: F.group_norm(x, 1), lambda x: standardized(x, 1e-5), large_rows),
    "instance_norm": (lambda x: F.instance_norm(x[None], eps=0)[0], lambda x: standardized(x, 0), rows),
    "rms_norm": (lambda x: F.rms_norm(x, 4, eps=1e-5), lambda x: 2 * direction(x, 4e-5), large_rows),
    "rms_norm without eps": (lambda x: F.rms_norm(x, 4, eps=0), lambda x: 2 * direction(x), rows),
    "normalize": (F.normalize, direction, large_rows),
    "normalize without eps": (lambda x: F.normalize(x, eps=0), direction, rows),
    "normalize by the 1-norm": (lambda x: F.normalize(x, 1), lambda x: x / abs(x).sum(1, keepdims=True), large_rows),
    "cosine_similarity": (
        lambda x: F.cosine_similarity(x, x.flip(1), eps=0),
        lambda x: (direction(x) * direction(x[:, ::-1])).sum(1),
        rows,
    ),
    "cosine_embedding": (
        lambda x: F.cosine_embedding_loss(x, x.flip(1), ints([1] * 3, x), **NONE),
        lambda x: 1 - (direction(x, 1e-12) * direction(x[:, ::-1], 1e-12)).sum(1),
        lambda big, small: [rows(big, small)[0][:3]],
    ),
    "pairwise_distance": (
        lambda x: F.pairwise_distance(x, torch.zeros_like(x), eps=0),
        lambda x: sqrt((x * x).sum(1)),
        rows,
    ),
    "local_response_norm": (
        lambda x: F.local_response_norm(x[None, :, None], 3, 0.5)[0, :, 0],
        local_response,
        lambda big, small: [[big**0.55, -(big**0.54), 0, 0, 5, 1, 0, small]],
    ),
    "avg_pool": (
        lambda x: F.avg_pool1d(x[None], 2)[0],
        lambda x: x.reshape(-1, 2).mean(1),
        lambda big, _: [[big, big / 2, 1, 2]],
    ),
    "adaptive_avg_pool": (
        lambda x: F.adaptive_avg_pool1d(x[None], 2)[0],
        lambda x: (x[1:] + x[:2]) / 2,
        lambda big, _: [[big, big / 2, big]],
    ),
    "mean of squares": (
        lambda x: F.mse_loss(x, torch.zeros_like(x)),
        lambda x: (x * x).mean(),
        lambda big, _: [[2 * big**0.5, 1, 1, 1, 1, 1]],
    ),
    "mean of large losses": (
        lambda x: F.l1_loss(x, torch.zeros_like(x)),
        lambda x: x.mean(),
        lambda big, _: [[big, big / 2, big]],
    ),
    "weighted mean of large losses": (
        lambda x: F.nll_loss(x, ints([0, 0, 0], x), x.new_full((1,), 8.0)),
        lambda x: -x.mean(),
        lambda big, _: [[[big], [big / 2], [big]]],
    ),
    "mean cross_entropy": (
        lambda x: F.cross_entropy(x, ints([0, 0, -100], x)),
        lambda x: -log_softmax(x)[:2, 0].mean(),
        lambda big, _: [[[1, big]] * 3],
    ),
    "batchmean": (
        lambda x: F.kl_div(x, torch.ones_like(x), reduction="batchmean"),
        lambda x: -x.mean(),
        lambda big, _: [[-big, -big]],
    ),
}
CASES = ELEMENTWISE | BY_LANES


@functools.cache
def reference(name, dtype):
    _, formula, points = CASES[name]
    limits = torch.finfo(getattr(torch, dtype))
    given = points(float(limits.max) * 0.9, float(limits.tiny) * 16)
    arrays = [host(torch.tensor(x, dtype=getattr(torch, dtype)).double()) for x in given]
    return arrays, by_mpmath(formula, arrays, name in ELEMENTWISE, 400 if dtype == "float64" else 120)


@pytest.mark.parametrize(
    ("device", "dtype"),
    [*[("cpu", dtype) for dtype in RELATIVE], ("dask", "float32"), ("cuda", "float16"), ("cuda", "float64")],
    indirect=["device"],
)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_accurate_relative_to_their_own_size(name, dtype, device):
    (arrays, wanted), kind = reference(name, dtype), getattr(torch, dtype)
    leaves = [torch.tensor(x, dtype=kind, device=device, requires_grad=True) for x in arrays]
    out = CASES[name][0](*leaves)
    slopes = torch.autograd.grad(out, leaves, torch.tensor(cotangent(out.shape), dtype=kind, device=device))
    limits = torch.finfo(kind)
    for at, (got, want) in enumerate(zip((out, *slopes), wanted)):
        assert got.dtype == kind
        fits = abs(want) < limits.max
        got, floor = host(got.double())[fits], float(limits.tiny) * (limits.eps if dtype == "float16" else 1)
        np.testing.assert_allclose(got, want[fits], RELATIVE[dtype], floor, err_msg=f"result {at}")


@everywhere
@pytest.mark.parametrize(
    ("function", "values", "slopes"),
    [
        *[
            (function, [0, INF], [0, 1])
            for function in (F.silu, F.gelu, lambda x: F.gelu(x, "tanh"), F.mish, F.softplus, F.hardswish)
        ],
        (lambda x: F.leaky_relu(x, 0.0), [0, INF], [0, 1]),
        (F.logsigmoid, [-INF, 0], [1, 0]),
        (F.elu, [-1, INF], [0, 1]),
        (F.softsign, [-1, 1], [0, 0]),
        (F.tanhshrink, [-INF, INF], [1, 1]),
        (lambda x: F.binary_cross_entropy_with_logits(x, (x > 0).float(), **NONE), [0, 0], [0, 0]),
        (lambda x: F.binary_cross_entropy_with_logits(x, (x < 0).float(), **NONE), [INF, INF], [-1, 1]),
        (lambda x: F.kl_div(x, torch.zeros_like(x), **NONE), [0, 0], [0, 0]),
        (lambda x: F.kl_div(x[:1], x[:1], log_target=True), 0, [0, 0]),
        (lambda x: F.poisson_nll_loss(x[:1], x.new_zeros(1)), 0, [0, 0]),
        (lambda x: F.cross_entropy(x.clip(max=1.0), (x > 0).float()), 0, [0, 0]),
    ],
)
def test_limits_at_the_infinities(function, values, slopes, device):
    x = torch.tensor([-INF, INF], device=device, requires_grad=True)
    out = function(x)
    assert (out.tolist(), torch.autograd.grad(out, x, torch.ones_like(out))[0].tolist()) == (values, slopes)


@pytest.mark.parametrize("name", ["logsumexp", "cross_entropy", "layer_norm", "rms_norm", "normalize"])
def test_second_derivatives_of_the_careful_formulas(name):
    x = torch.tensor(np.random.default_rng(0).normal(size=(2, 4)) * 3, requires_grad=True)
    function = {
        "logsumexp": lambda x: (x + 1e4).logsumexp(1),
        "cross_entropy": lambda x: F.cross_entropy(x, ints([1, 3], x)),
    }.get(name, lambda x: CASES[name][0](x * 1e200))
    assert gradgradcheck(function, [x])


@everywhere
@pytest.mark.parametrize("function", [F.softmax, F.log_softmax, F.cross_entropy])
def test_confident_rows_among_many(function, device):
    """Large enough for the CPU to cut it into tiles."""
    data = np.random.default_rng(0).normal(size=(600, 256)).astype("float32")
    data[::7, 5] = 30
    others = np.delete(np.exp(data.astype(float) - data[:, 5:6]), 5, axis=1).sum(1)
    share, x = 1 / (1 + others), torch.tensor(data, device=device, requires_grad=True)
    out = -function(x, ints([5] * 600, x), **NONE) if function is F.cross_entropy else function(x, 1)[:, 5]
    want = (share, others * share**2) if function is F.softmax else (-np.log1p(others), others * share)
    np.testing.assert_allclose([host(out), host(torch.autograd.grad(out.sum(), x)[0][:, 5])], want, 2e-5)


@everywhere
def test_the_left_tail_of_gelu_on_many_values(device):
    data = np.linspace(-12, 8, 5001, dtype="float32")
    want = [x * math.erfc(-x / math.sqrt(2)) / 2 for x in data.tolist()]
    got = host(F.gelu(torch.tensor(data, device=device)))
    assert (abs(got - want) <= 2e-7 * (2 + data**2) * np.abs(want)).all()


@everywhere
def test_a_class_weight_that_no_target_uses_does_not_matter(device):
    x = torch.tensor([[1.0, 2.0], [0.5, 3.0]], device=device, requires_grad=True)
    out = F.nll_loss(x, ints([1, 1], x), torch.tensor([1e30, 1e-30], device=device))
    assert (out.item(), torch.autograd.grad(out, x)[0].tolist()) == (-2.5, [[0, -0.5]] * 2)


@everywhere
@pytest.mark.parametrize("ignored", [-100, -1, 0, 1, 2, 255])
def test_ignore_index_below_among_and_above_the_classes(ignored, device):
    data = np.arange(9.0).reshape(3, 3) ** 2
    x = torch.tensor(data, device=device)
    for classes in ([0, 1, 2], [1, 2, 1], [0, 0, 1], [ignored, 0, 2]):
        want = np.mean([-row[at] for row, at in zip(data, classes) if at != ignored])
        assert F.nll_loss(x, ints(classes, x), ignore_index=ignored).item() == pytest.approx(want)
    with pytest.raises(IndexError):
        F.nll_loss(x, ints([0, -2, 1], x), ignore_index=ignored).item()


@everywhere
def test_batch_norm_by_statistics_far_from_the_input(device):
    x, mean, variance = (torch.tensor([value], device=device) for value in (3e38, -3e38, 1e4))
    assert F.batch_norm(x[None], mean, variance).item() == pytest.approx(6e36)


@everywhere
def test_losses_of_complex_distances_are_real(device):
    x = torch.tensor([[3 + 4j]], device=device)
    for out, want in (F.l1_loss(x, x * 0), 5), (F.triplet_margin_loss(x, x * 0, x, eps=0), 6):
        assert (out.dtype, out.item()) == (torch.float32, want)


@pytest.mark.parametrize("length", [0.0, 0.25, 0.5, 2.0])
def test_normalize_on_both_sides_of_eps(length):
    x = torch.tensor([[length, 0.0], [0.0, 4.0]])
    assert F.normalize(x, eps=0.5).tolist() == [[min(length / 0.5, 1), 0], [0, 1]]
