"""Random numbers: their distributions against SciPy, their dtypes against PyTorch, and their state."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import ndtensor as xp
import ndtensor.torch as T

N = 4000
CONTINUOUS = {
    "T.rand(N)": stats.uniform(),
    "T.rand_like(x)": stats.uniform(),
    "T.rand(N, dtype=T.cfloat).imag": stats.uniform(),
    "T.randn(N)": stats.norm(),
    "T.randn_like(x, dtype=T.half)": stats.norm(),
    "T.randn(size=(N,), dtype=T.cdouble).real": stats.norm(0, 0.5**0.5),
    "T.normal(2, 3, (N,))": stats.norm(2, 3),
    "T.normal(x + 2, 3)": stats.norm(2, 3),
    "T.normal(mean=-1.0, std=x.float() + 2)": stats.norm(-1, 2),
    "x.uniform_(-2, 3)": stats.uniform(-2, 5),
    "x.normal_(1, std=0.1)": stats.norm(1, 0.1),
    "x.log_normal_(0.5, 0.25)": stats.lognorm(0.25, scale=np.exp(0.5)),
    "x.exponential_(4)": stats.expon(scale=0.25),
    "x.cauchy_(1, 2)": stats.cauchy(1, 2),
}
WEIGHTED = stats.rv_discrete(values=([0, 2, 3], [0.125, 0.375, 0.5]))
DISCRETE = {
    "T.randint(5, (N,))": stats.randint(0, 5),
    "T.randint(-2, 3, size=[N], dtype=T.int8)": stats.randint(-2, 3),
    "T.randint(low=1, high=3, size=(N,))": stats.randint(1, 3),
    "T.randint_like(x, 4)": stats.randint(0, 4),
    "T.randint_like(x, 2, 4)": stats.randint(2, 4),
    "x.random_(3)": stats.randint(0, 3),
    "x.long().random_(2, 5)": stats.randint(2, 5),
    "x.bool().random_()": stats.randint(0, 2),
    "x.char().random_()": stats.randint(0, 128),
    "T.bernoulli(x + 0.3)": stats.bernoulli(0.3),
    "x.bernoulli(0.9)": stats.bernoulli(0.9),
    "x.bool().bernoulli_(x + 0.2)": stats.bernoulli(0.2),
    "x.geometric_(0.4)": stats.geom(0.4),
    "T.poisson(x + 2)": stats.poisson(2),
    "T.binomial(x + 6, x + 0.3)": stats.binom(6, 0.3),
    "T.multinomial(w, N, True)": WEIGHTED,
    "T.multinomial(T.stack([w.flip(0), w]), N, replacement=True)[1]": WEIGHTED,
    "w.expand(N, 4).multinomial(1)[:, 0]": WEIGHTED,
    "T.multinomial(w.expand(N, 4), 3)[:, 0]": WEIGHTED,
    "T.randperm(N) % 5": stats.randint(0, 5),
}


def draw(code, library=T):
    library.manual_seed(11)
    x, w = library.zeros(N, dtype=library.double), library.tensor([1.0, 0, 3, 4])
    return eval(code, {"T": library, "N": N, "x": x, "w": w})


@pytest.mark.parametrize("code", CONTINUOUS)
def test_continuous_distributions(code):
    assert stats.kstest(draw(code).double().numpy(), CONTINUOUS[code].cdf).pvalue > 1e-3


@pytest.mark.parametrize("code", DISCRETE)
def test_discrete_distributions(code):
    found, counts = np.unique(draw(code).long().numpy(), return_counts=True)
    expected = DISCRETE[code].pmf(found) * N
    assert expected.min() > 0
    assert expected.sum() > 0.99 * N
    assert (abs(counts - expected) < 4.5 * np.sqrt(expected) + 1).all()


@pytest.mark.torch
@pytest.mark.parametrize("code", [*CONTINUOUS, *DISCRETE])
def test_dtypes_and_shapes_are_pytorchs(code):
    import torch

    got, want = draw(code), draw(code, torch)
    assert (f"torch.{got.dtype}", got.shape) == (str(want.dtype), want.shape)


@pytest.mark.parametrize("code", ["T.randn(N)", "x.uniform_()", "T.multinomial(w, 3)", "T.randperm(N)"])
def test_a_seed_gives_the_same_on_each_device(code, device):
    with T.device(device):
        first, second = draw(code), draw(code)
    assert first.device == device
    assert T.equal(first, second)


def test_sampling_without_replacement_takes_each_once():
    assert sorted(draw("T.multinomial(w, 3)").tolist()) == [0, 2, 3]
    assert sorted(draw("T.randperm(N)").tolist()) == list(range(N))


def test_the_state_goes_on_exactly():
    generator = T.manual_seed(-1)
    assert (generator, T.initial_seed()) == (T.default_generator, 2**64 - 1)
    T.rand(3)
    state, twins = (
        T.get_rng_state(),
        [generator.clone_state(), copy.copy(generator), pickle.loads(pickle.dumps(generator))],
    )
    with T.random.fork_rng():
        want = T.randn(5)
    assert T.equal(T.randn(5), want)
    assert not T.equal(T.randn(5), want)
    assert all(T.equal(T.randn(5, generator=twin), want) for twin in twins)
    assert T.seed() == T.initial_seed() != 2**64 - 1
    T.set_rng_state(state)
    assert T.equal(T.randn(5), want)


def test_an_own_generator_leaves_the_default_one_alone():
    state, own = T.get_rng_state(), T.Generator().manual_seed(3)
    T.empty(2).normal_(generator=own)
    T.randint(3, (2,), generator=own)
    assert T.equal(T.get_rng_state(), state)


def test_a_checkpoint_replays_the_draws():
    x = T.ones(50, requires_grad=True)
    y = xp.autograd.checkpoint(lambda x: (x * T.rand_like(x) * T.empty(50).bernoulli_()).square(), x)
    y.sum().backward()
    assert T.allclose(x.grad, 2 * y)


def test_seeding_a_gpu(gpu):
    T.cuda.manual_seed(4)
    first = T.rand(3, device=gpu)
    T.cuda.manual_seed_all(4)
    assert T.equal(T.rand(3, device=gpu), first)


def test_seeding_no_gpu_leaves_the_cpu_alone():
    state = T.get_rng_state()
    T.cuda.manual_seed_all(4)
    assert T.equal(T.get_rng_state(), state) != T.cuda.is_available()
