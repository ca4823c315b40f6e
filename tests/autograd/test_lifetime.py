"""How long graphs and their saved values live, and graphs on several threads."""

import gc
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, leaf


class Exp(xp.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = xp.exp(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


def watched(y):
    y.retain_grad()
    y.register_hook(lambda g: g)
    return y


STEPS = {
    "saved result": xp.exp,
    "in place on a view": lambda y: y[:1].exp_(),
    "several results": lambda y: xp.linalg.eigh(y).eigenvalues,
    "function": Exp.apply,
    "checkpoint": lambda y: xp.autograd.checkpoint(lambda y: xp.sin(xp.exp(y)), y),
    "transform": xp.grad(lambda y: xp.sum(xp.exp(y))),
    "hooks": watched,
}


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def scaled(y):
    """``y`` times an operand that only the graph holds, and a weak reference to that operand's memory."""
    source = np.full(y.shape, 0.5)
    return y * xp.asarray(source), weakref.ref(source)


@pytest.mark.parametrize("differentiate", [False, True])
@pytest.mark.parametrize("step", [lambda y, x: y * x, lambda y, x: (y * x)[...]], ids=["ops", "views"])
def test_a_very_deep_graph_runs_and_is_freed(step, differentiate):
    x = y = leaf(1.0)
    y, source = scaled(y)
    for _ in range(10_000):
        y = step(y, x)
    if differentiate:
        y.backward(retain_graph=True)
        close(x.grad, 10_001 / 2)
    del y
    assert source() is None


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("differentiate", [False, True])
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_reference_counts_alone_free_a_graph(step, differentiate):
    y, source = scaled(leaf([[1.0, 0.0], [0.0, 2.0]]))
    y = xp.sum(step(y))
    if differentiate:
        y.backward(retain_graph=True)
    assert source() is not None
    del y
    assert source() is None


@pytest.mark.parametrize("size", [2, 100_000], ids=["small", "large"])
def test_saved_values_are_freed_as_backward_passes_them(size):
    middle, early = scaled(leaf(np.ones(size)))
    y, late = scaled(middle)
    alive = []
    middle.register_hook(lambda g: alive.append((early() is not None, late() is not None)))
    xp.sum(y).backward()
    assert alive == [(True, False)]
    assert early() is None


def test_an_operand_that_no_gradient_needs_is_not_saved():
    source = np.ones(2)
    y, reference = xp.asarray(source, requires_grad=True, copy=False) * xp.ones(2), weakref.ref(source)
    del source
    assert y.requires_grad and reference() is None


@pytest.mark.usefixtures("no_collector")
def test_memory_stays_flat_in_training():
    data, w = xp.asarray(np.eye(4)), leaf(np.ones(4))

    def train(steps):
        for _ in range(steps):
            xp.mean(xp.tanh(data @ w)[1:] ** 2).backward()
            with xp.no_grad():
                w.sub_(0.01 * w.grad)
            w.grad = None
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = train(200), train(400)
    finally:
        tracemalloc.stop()
    assert after - before < 8_000


def test_eight_threads_with_a_shared_leaf_give_the_exact_sum(device):
    x, start = xp.ones(2000, device=device, requires_grad=True), threading.Barrier(8)

    def work(factor):
        start.wait(30)
        for _ in range(50):
            (xp.sum(x * x * factor) + x[factor]).backward()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert x.grad.tolist() == [50 * (2 * sum(range(8)) + (at < 8)) for at in range(2000)]
