"""Random stacks of ``grad``, ``jvp``, ``vmap`` and ``jit``, against the same derivatives by reverse mode and loops."""

import numpy as np
import pytest

import ndtensor as xp
from tests.jit.support import agree, normal
from tests.transforms.test_vmap import loop

W, V = normal(3, 3, seed=1) / 2, normal(3, seed=2)


def written(x):
    y = xp.zeros(3)
    y[1:] = x[:2] * x[2]
    y[0] += y[2] * x[0]
    return y


STEPS = [
    lambda x: xp.tanh(W @ x),
    lambda x: xp.where(x > 0, xp.sin(x), x * x),
    lambda x: x.softmax(0),
    lambda x: xp.linalg.solve(3 * xp.eye(3) + xp.sin(xp.outer(x, V)), x),
    lambda x: xp.sort(x) * x[xp.argmax(x)[None]],
    lambda x: xp.scan(lambda c, each: (xp.sin(c + each), c * each), x[0], x)[1],
    lambda x: xp.cond(x[0] > 0, xp.cos, lambda x: x * V, x),
    lambda x: xp.while_loop(lambda y: xp.sum(y * y) > 0.5, lambda y: xp.sin(y) * 0.6, x),
    lambda x: xp.fft.irfft(xp.fft.rfft(x) ** 2, n=3) / 3,
    written,
]


def transforms(are_plain):
    """Each takes a function of three numbers to another."""
    mapped = loop if are_plain else xp.vmap

    def pushed(f):
        if are_plain:
            return lambda x: xp.stack([xp.grad(lambda y, at=at: f(y)[at])(x) @ xp.cos(x) for at in range(3)])
        return lambda x: xp.jvp(f, x, xp.cos(x))[1]

    def diagonal(f):
        if are_plain:
            return lambda x: xp.stack([xp.grad(lambda y, at=at: f(y)[at])(x)[at] for at in range(3)])
        return lambda x: xp.jacobian(f, mode="forward", chunk_size=2)(x).diagonal()

    return [
        lambda f: xp.grad(lambda x: xp.sin(f(x)) @ V),
        pushed,
        diagonal,
        lambda f: lambda x: mapped(f)(xp.stack([x, V - x])).prod(0),
        lambda f: lambda x: mapped(lambda scale: f(x * scale))(V[:2]).sum(0),
        lambda f: f if are_plain else xp.jit(f),
    ]


def compare(seed):
    rng = np.random.default_rng(seed)
    steps, stack = rng.choice(STEPS, 2), [*rng.integers(6, size=rng.integers(2, 4)), *[5] * (seed % 2)]

    def function(x):
        return steps[1](steps[0](x)) + x / 2

    def built(are_plain):
        f = function
        for at in stack:
            f = transforms(are_plain)[at](f)
        return f

    ours, plain = built(False), built(True)
    for point in (normal(3, seed=seed), normal(3, seed=seed + 1)):
        agree(ours(point), plain(point), 1e-8)


@pytest.mark.parametrize("seed", range(16))
def test_a_few(seed):
    compare(seed)


@pytest.mark.jit_tables
@pytest.mark.parametrize("seed", range(16, 80))
def test_many(seed):
    compare(seed)
