"""How often the host waits for the GPU, and how many kernels it starts, counted on the stand-in."""

import ctypes
import sys

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._ops.nn import attention
from ndtensor.torch import nn
from ndtensor.torch.nn import functional as F
from tests import op_table


@pytest.fixture
def count(two_gpus):
    def launches_and_waits(function):
        two_gpus.launches.clear()
        two_gpus.waits.clear()
        function()
        return len(two_gpus.launches), len(two_gpus.waits)

    with xp.device("cuda:0"):
        yield launches_and_waits


def unknown(indices):
    """Indices of which the host knows nothing."""
    return xp.asarray(indices, dtype=xp.float32).long()


MODELS = {
    "MLP": (lambda: [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)], lambda: torch.randn(128, 784), 20),
    "CNN": (
        lambda: [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()],
        lambda: torch.randn(64, 3, 8, 8),
        60,
    ),
    "transformer": (
        lambda: [nn.Embedding(50, 32), nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True), nn.Flatten()],
        lambda: torch.randint(50, (64, 16)),
        90,
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("transform", [lambda step: step, xp.jit], ids=["eager", "jit"])
def test_a_training_step(name, transform, count):
    layers, batch, most = MODELS[name]
    model, x = nn.Sequential(*layers()), batch()
    optimizer, labels = torch.optim.Adam(model.parameters()), torch.arange(len(x), device="cpu").cuda() % 10

    @transform
    def step(x, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()

    launches, waits = [count(lambda: step(x, labels)) for _ in range(4)][-1]
    assert (launches <= most, waits) == (True, 0), launches


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "NAdam"])
def test_an_optimizer_takes_one_launch_for_many_parameters(name, count):
    leaves = [torch.ones(size, 3, requires_grad=True) for size in range(1, 60)]
    sum(x.sum() for x in leaves).backward()
    optimizer = getattr(torch.optim, name)(leaves, lr=0.1, weight_decay=0.1)
    assert [count(optimizer.step) for _ in range(2)][-1] == (1, 0)


def test_backward_waits_only_where_the_docs_say(count):
    found = set()
    for case in op_table.CASES:
        leaves = [xp.asarray(x, requires_grad=True) for x in case.inputs(2, False, np.random.default_rng(0))]
        loss = sum(xp.sum(xp.abs(y).reshape(-1)[1:]) for y in case.results(xp, leaves))
        if count(loss.backward)[1]:
            found.add(case.op.removeprefix("special."))
    solvers = {f"linalg.{name}" for name in ["cholesky", "det", "eig", "eigvals", "qr", "slogdet", "solve", "svd"]}
    assert found == {"hyp1f1", "iv", "jv", "kv", "yv", "dawsn", "hyp2f1", "sph_harm_y", "wofz", *solvers}


KNOWN = {
    "a list": lambda x: [0, -5, 4],
    "an upload": lambda x: xp.asarray([[0, 4], [1, 1]], device="cpu").cuda()[:, 1],
    "arange": lambda x: xp.arange(2) * 2 + 1,
    "argmax": lambda x: xp.argmax(x, axis=0),
    "argsort": lambda x: xp.argsort(x[:, 0], descending=True)[:2].to(xp.int32).clone(),
    "a permutation": lambda x: xp.random.Generator(0).permutation(5),
    "a remainder": lambda x: unknown([77, -1]) % 5,
    "clip": lambda x: xp.clip(unknown([77, -1]), 0, 4),
    "pooling": lambda x: F.max_pool1d(x.T[None], 2, return_indices=True)[1],
}


@pytest.mark.parametrize("name", KNOWN)
def test_indices_from_the_host_or_from_ops_are_not_read(name, count):
    x = xp.reshape(xp.arange(10.0), (5, 2)).requires_grad_()
    assert count(lambda: x[KNOWN[name](x.detach())].sum().backward())[1] == 0


def test_another_index_is_read_once(count):
    x, rows, columns = xp.ones((5, 2), requires_grad=True), unknown([0, 4]), unknown([1, -1])
    assert count(lambda: (x[rows, columns] + x[rows, 0]).sum().backward())[1] == 2
    assert count(lambda: x[x > 0].sum().backward())[1] == 1


@pytest.mark.parametrize(
    "write",
    [
        "index[0] = 9",
        "index += 9",
        "index.view(xp.uint8)[1] = 1",
        "index[index] = index + 9",
        "index.index_add_(0, index, index * 9)",
        "xp.asarray(index.unwrap())[0] = 9",
        "xp.from_dlpack(index.unwrap())[0] = 9",
        "ctypes.c_int64.from_address(index.data_ptr()).value = 9",
        "p = index.view(xp.float64).requires_grad_(); p.grad = xp.ones(2); torch.optim.SGD([p], 1.0).step()",
        "f = xp.jit(lambda i: i.mul_(2)); f(index.clone()); f(index); f(index)",
    ],
)
@pytest.mark.parametrize("make", [xp.asarray, unknown])
def test_a_write_ends_what_is_known_of_an_index(write, make, count):
    x, index = xp.ones(4), make([0, 1])
    x[index]
    exec(write, {"index": index, "xp": xp, "ctypes": ctypes, "torch": torch})
    with pytest.raises(IndexError):
        x[index] = 0.0
    assert x.tolist() == [1] * 4


def test_a_write_under_jit_ends_what_is_known_of_a_temporary(count):
    @xp.jit
    def function(x, first):
        index, mask, out = xp.argsort(x), x > 2, xp.zeros_like(x)
        index[0], mask[:2] = first, x[mask].sum() > 0
        out[index] = x
        return out, mask

    x = xp.arange(1.0, 5.0)
    for first in (0, 0, -1):
        out, mask = function(x, xp.asarray(first))
    assert (out.tolist(), x[mask].tolist()) == ([0, 2, 3, 4], [1, 2, 3, 4])
    with pytest.raises(IndexError):
        function(x, xp.asarray(7))


def test_nothing_follows_from_the_bounds_of_no_elements(count):
    ones, function = xp.ones(3, dtype=xp.int64), xp.jit(lambda flag, x: x + 1 if flag else x - 1)
    assert [function(xp.any(ones[:size]), xp.zeros(())).item() for size in (3, 2, 0)] == [1, 1, -1]


def test_bounds_that_wrap_round_are_not_trusted(count):
    with pytest.raises(IndexError):
        xp.ones(130)[(xp.asarray([129], dtype=xp.int16).to(xp.int8) - 1).to(xp.int64) * 2]


def test_a_changed_mask_is_read_again(count):
    x, mask = xp.arange(3.0), xp.asarray([True, False, False])
    assert x[mask].tolist() == [0]
    mask[2] = True
    assert x[mask].tolist() == [0, 2]


@pytest.mark.parametrize("side", [2, 7])
def test_launches_do_not_follow_the_size_of_a_window(side, count):
    x, weight = torch.ones(1, 1, 7, 7, requires_grad=True), torch.ones(2, 1, side, side, requires_grad=True)
    assert count(lambda: F.conv2d(x, weight, padding=1).sum().backward())[0] <= 18
    for pool in (F.max_pool2d, F.avg_pool2d):
        assert count(lambda pool=pool: pool(x, side, 1).sum().backward())[0] <= 14


def test_attention_holds_no_square_of_scores(count, two_gpus, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_SCORES", 1 << 14)
    x, two_gpus.largest = torch.ones(1, 512, 4, requires_grad=True), 0
    assert count(lambda: F.scaled_dot_product_attention(x, x, x).sum().backward())[0]
    assert two_gpus.largest == 64 * 512


def test_an_op_takes_three_calls_of_ours(count):
    a, b, calls = xp.ones(3), xp.ones(3), []
    a + b
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_globals["__name__"]))
    try:
        a + b
    finally:
        sys.setprofile(None)
    assert len([name for name in calls if name.startswith("ndtensor")]) == 3
