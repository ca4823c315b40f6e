import tracemalloc

import numpy as np
import pytest

import ndtensor as xp
from ndtensor.autograd import checkpoint
from tests.support import close, differences, leaf

POINT = np.random.default_rng(0).normal(size=(3, 3))


def writes(m, x):
    y = m.exp(x)
    kept = y * y
    y[0] = m.sin(x[1])
    y *= y
    return m.sin(y) + kept


def reshape_after_a_write(m, x):
    y = m.exp(x.T)
    y *= x
    return m.sin(m.reshape(y.T, (-1,)))


BLOCKS = {
    "layers": lambda m, x: m.tanh(m.tanh(x @ x) @ x.T),
    "selections": lambda m, x: m.sin(m.where(x > 0, m.exp(x), 2.0)[[0, 0, 2]]) * m.max(m.cos(x), axis=0),
    "joins": lambda m, x: m.sin(m.concat([m.exp(x)[::-1], m.stack([m.cos(x[0])])])),
    "decompositions": lambda m, x: m.linalg.svdvals(m.sin(x)) * m.linalg.slogdet(m.cos(x))[1],
    "complex": lambda m, x: m.abs(m.fft.rfft(m.sin(x))),
    "reshape of a transpose": lambda m, x: m.sin(m.reshape(m.exp(x.T).T, (-1,))),
    "reshape after a write": reshape_after_a_write,
    "writes": writes,
    "nested": lambda m, x: m.sin(writes(m, m.cos(x)) if m is np else checkpoint(writes, m, m.cos(x))),
}


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_derivatives_are_right_although_the_input_is_overwritten(block, device):
    def loss(x):
        y = checkpoint(block, xp, x=x)
        x.zero_()
        return xp.sum(y)

    x = xp.asarray(POINT, device=device)
    close(xp.grad(loss)(x), differences(lambda x: np.sum(block(np, x)), POINT), 1e-6)
    close(xp.hessian(loss)(x), np.array(xp.hessian(lambda x: xp.sum(block(xp, x)))(x).tolist()))


def test_side_effects_and_random_draws_happen_once():
    draws, generator, x, w = [], np.random.default_rng(0), leaf([1.0, 2.0]), leaf(3.0)

    def noisy():
        draws.append(generator.normal(size=2))
        return {"y": xp.sin(x * w * xp.asarray(draws[-1]))}

    y = xp.sum(checkpoint(noisy)["y"])
    w.data.zero_()
    y.backward(retain_graph=True)
    y.backward()
    (noise,) = draws
    close(x.grad, 2 * 3 * noise * np.cos(3 * noise * [1, 2]))
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_intermediate_values_are_dropped():
    def block(y):
        for _ in range(10):
            y = xp.sin(y)
        return xp.sum(y)

    def arrays_held(call):
        tracemalloc.start()
        try:
            y = call(x)
            return y.requires_grad and tracemalloc.get_traced_memory()[0] / (8 * x.size)
        finally:
            tracemalloc.stop()

    x = xp.ones(20_000, requires_grad=True)
    assert arrays_held(block) > 8
    assert 0 < arrays_held(lambda x: checkpoint(block, x)) < 0.5


def test_a_block_that_raises_leaves_later_graphs_alone():
    with pytest.raises(ZeroDivisionError):
        checkpoint(lambda: 1 / 0)
    source = xp.ones(20_000, requires_grad=True)
    tracemalloc.start()
    try:
        xp.sin(source)
        assert tracemalloc.get_traced_memory()[0] < source.size
    finally:
        tracemalloc.stop()
