"""The generator against SciPy's distributions."""

import copy
import pickle

import dask
import numpy as np
import pytest
from scipy import stats

import ndtensor as xp
from ndtensor.random import Generator
from tests.support import close, host, leaf

SIZE = 4_000
CONTINUOUS = {
    "random": ((), stats.uniform()),
    "uniform": ((-2, 3), stats.uniform(-2, 5)),
    "standard_normal": ((), stats.norm()),
    "normal": ((1, 2), stats.norm(1, 2)),
    "lognormal": ((0.5, 2), stats.lognorm(2, scale=np.exp(0.5))),
    "laplace": ((1, 2), stats.laplace(1, 2)),
    "logistic": ((1, 2), stats.logistic(1, 2)),
    "gumbel": ((1, 2), stats.gumbel_r(1, 2)),
    "exponential": ((3,), stats.expon(scale=3)),
    "gamma": ((0.7, 2), stats.gamma(0.7, scale=2)),
    "beta": ((2, 5), stats.beta(2, 5)),
    "chisquare": ((3,), stats.chi2(3)),
    "standard_t": ((2,), stats.t(2)),
    "standard_cauchy": ((), stats.cauchy()),
    "weibull": ((1.5,), stats.weibull_min(1.5)),
}
DISCRETE = {
    "integers": ((-3, 9), stats.randint(-3, 9)),
    "binomial": ((12, 0.3), stats.binom(12, 0.3)),
    "negative_binomial": ((4, 0.6), stats.nbinom(4, 0.6)),
    "geometric": ((0.25,), stats.geom(0.25)),
    "poisson": ((3.5,), stats.poisson(3.5)),
}
EVERY = CONTINUOUS | DISCRETE
OTHERS = {"choice", "dirichlet", "multinomial", "multivariate_normal", "permutation", "shuffle", "spawn"}


def test_every_method_is_covered():
    assert {name for name in dir(Generator) if not name.startswith("_")} == EVERY.keys() | OTHERS


@pytest.mark.parametrize("as_tensors", [False, True])
@pytest.mark.parametrize("name", EVERY)
def test_the_distribution(name, as_tensors, device):
    parameters, law = EVERY[name]
    given = [xp.asarray([each, each], device=device) if as_tensors else each for each in parameters]
    drawn = getattr(Generator(0), name)(*given, size=(SIZE // 2, 2), device=device)
    assert (drawn.device, drawn.dtype) == (xp.device(device), xp.int64 if name in DISCRETE else xp.float64)
    values = host(drawn).ravel()
    points = np.unique(values)
    gap = np.abs(np.searchsorted(np.sort(values), points, "right") / SIZE - law.cdf(points)).max()
    assert gap < 2.2 / SIZE**0.5  # Kolmogorov's bound at about 1 in 10,000


@pytest.mark.parametrize("name", EVERY)
def test_draws_do_not_depend_on_threads_or_chunks_and_stay_the_same(name, threads):
    def draw(device):
        return getattr(Generator(5), name)(*EVERY[name][0], size=(300, 1001), device=device)

    threads(1)
    want = draw("cpu").numpy()
    threads(3)
    with dask.config.set({"ndtensor.chunk-size": "600 KiB"}):
        lazy = draw("dask")
    assert len(lazy.chunks[0]) > 1
    for got in (draw("cpu"), lazy.cpu(), lazy.cpu()):
        np.testing.assert_array_equal(got.numpy(), want)


def test_streams():
    rng = Generator(1)
    first, twin, pickled = rng.random(4), copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))
    second = rng.random(4)
    for same in (twin, pickled):
        close(same.random(4), host(second))
    close(Generator(1).random(4), host(first))
    others = [first, second, Generator(2).random(4), Generator().random(4), *(g.random(4) for g in rng.spawn(2))]
    assert len({value for x in others for value in x.tolist()}) == 24


@pytest.mark.parametrize("dtype", [xp.float16, xp.bfloat16, xp.float32])
def test_narrow_floats_stay_below_one(dtype, device):
    drawn = Generator(0).random(20_000, dtype=dtype, device=device)
    assert drawn.dtype == dtype
    assert 0.99 < xp.max(drawn).item() < 1


@pytest.mark.parametrize(("dtype", "bound"), [(xp.int8, 100), (xp.int64, 2**62 + 2**61), (xp.float16, 60_000)])
def test_bounds_whose_distance_does_not_fit_their_dtype(dtype, bound, device):
    high = xp.asarray(bound, dtype=dtype, device=device)
    drawn = host(Generator(0).uniform(-high, high, 2_000)).astype(float)
    assert stats.kstest(drawn / bound, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_integer_bounds():
    rng = Generator(0)
    assert set(rng.integers(254, 255, 50, endpoint=True, dtype=xp.uint8).tolist()) == {254, 255}
    assert set(rng.integers(2, size=50, dtype=xp.bool).tolist()) == {False, True}
    assert max(rng.integers(2**64, size=50, dtype=xp.uint64).tolist()) > 2**63
    assert rng.integers(3, size=(0, 2)).shape == (0, 2)


def test_permutations_and_choices(device):
    rng, table = Generator(0), xp.reshape(xp.arange(40, device=device), (2, 20))
    order = rng.permutation(20, device=device).tolist()
    assert sorted(order) == list(range(20)) != order
    rng.shuffle(table, axis=1)
    top, bottom = table.tolist()
    assert (sorted(top), bottom) == (list(range(20)), [each + 20 for each in top]) != (top, bottom)
    assert len(set(rng.choice(1000, 900, replace=False, device=device).tolist())) == 900
    p = [0.1, 0.0, 0.6, 0.3]
    drawn = host(rng.choice(xp.arange(4, device=device), SIZE, p=p))
    close(np.bincount(drawn) / SIZE, p, 0.025)
    assert 1 not in drawn
    assert sorted(rng.choice(4, 3, replace=False, p=p, device=device).tolist()) == [0, 2, 3]


def test_weighted_choice_without_replacement_starts_with_the_weights():
    rng = Generator(0)
    firsts = [rng.choice(3, 2, replace=False, p=[0.1, 0.6, 0.3])[0].item() for _ in range(1000)]
    close(np.bincount(firsts) / 1000, [0.1, 0.6, 0.3], 0.04)


def test_vectors(device):
    rng, cov = Generator(0), np.array([[2.0, -0.8], [-0.8, 1.0]])
    points = host(rng.multivariate_normal([1.0, -3.0], cov, SIZE, device=device))
    close(points.mean(0), [1, -3], 0.05)
    close(np.cov(points.T), cov, 0.06)
    shares = host(rng.dirichlet([0.5, 1.5, 3.0], SIZE, device=device))
    assert stats.kstest(shares[:, 0], stats.beta(0.5, 4.5).cdf).pvalue > 1e-4
    close(rng.dirichlet([1e-4] * 3, 100, device=device).sum(axis=1), np.ones(100))


def test_gradients_reach_location_and_scale_and_no_other_parameter(device):
    loc, scale = leaf(1.0), leaf([2.0, 3.0])
    drawn = Generator(0).normal(loc, scale, (5, 2), device=device)
    xp.sum(drawn).backward()
    close(loc.grad, 10)
    close(scale.grad, ((host(drawn.detach()) - 1) / [2, 3]).sum(0))
    with pytest.raises(NotImplementedError, match="detach"):
        Generator(0).gamma(scale, device=device)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda rng: Generator(-1), ValueError, "seed"),
        (lambda rng: Generator(1.5), TypeError, "seed"),
        (lambda rng: rng.normal(scale=-1), ValueError, "normal: scale must be at least 0"),
        (lambda rng: rng.normal(xp.ones(3), size=2), ValueError, "does not broadcast"),
        (lambda rng: rng.normal(dtype=xp.int32), TypeError, "floating-point"),
        (lambda rng: rng.normal(shape=3), TypeError, "shape"),
        (lambda rng: rng.uniform(2, 1), ValueError, "low"),
        (lambda rng: rng.uniform(-1e308, 1e308), ValueError, "too large for float64"),
        (lambda rng: rng.uniform(-3e38, 3e38, dtype=xp.float32), ValueError, "too large for float32"),
        (lambda rng: rng.integers(xp.asarray([2**63 + 5], dtype=xp.uint64), 9), ValueError, "below 2"),
        (lambda rng: rng.integers(xp.asarray([2**63 - 1]), endpoint=True), ValueError, "below 2"),
        (lambda rng: rng.integers(3, 3), ValueError, "low must be below high"),
        (lambda rng: rng.integers(300, dtype=xp.uint8), ValueError, "do not fit"),
        (lambda rng: rng.poisson(1e4, dtype=xp.int8), ValueError, "does not fit"),
        (lambda rng: rng.binomial(2.5, 0.5), ValueError, "whole number"),
        (lambda rng: rng.choice(3, 4, replace=False), ValueError, "without replacement"),
        (lambda rng: rng.choice(2, p=[0.5, 0.6]), ValueError, "add up to 1"),
        (lambda rng: rng.multivariate_normal([0, 0], [[1, 0], [1, 1]]), ValueError, "symmetric"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(Generator(0))


def test_multinomial(device):
    p = np.array([0.1, 0.0, 0.45, 0.25, 0.2])
    drawn = Generator(0).multinomial(20, p, SIZE, device=device)
    assert (drawn.shape, drawn.dtype, drawn.device) == ((SIZE, 5), xp.int64, xp.device(device))
    counts, law = host(drawn), stats.multinomial(20, p)
    assert (counts.sum(1) == 20).all() and not counts[:, 1].any()
    np.testing.assert_allclose(counts.mean(0), law.mean(), atol=0.15)
    np.testing.assert_allclose(np.cov(counts.T), law.cov(), atol=0.4)


def test_multinomial_broadcasts_as_numpy_does():
    for n, p, size in [
        ([[2], [7]], np.eye(3), None),
        (4, [1.0], None),
        (3, [0.0, 1.0], (2, 0)),
        ([1, 2], [0, 1], (3, 2)),
    ]:
        close(Generator(0).multinomial(n, p, size), np.random.default_rng(0).multinomial(n, p, size))
    for n, p, problem in [(-1, [1.0], "n must"), (1, [0.5, 0.4], "add up"), (1, [2, -1], "negative"), (1, [], "axis")]:
        with pytest.raises(ValueError, match=f"multinomial: .*{problem}"):
            Generator(0).multinomial(n, p)
    with pytest.raises(ValueError, match="does not fit in int8"):
        Generator(0).multinomial(200, [1.0], dtype=xp.int8)
