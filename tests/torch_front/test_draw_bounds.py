"""Random draws and ranges at the limits of their dtypes."""

import math
from fractions import Fraction

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as T
from ndtensor._ops.random.streams import Stream
from tests.support import close, host

N = 3000
everywhere = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)
INTERVALS = [
    (T.bfloat16, 0, 1),
    (T.bfloat16, 1, 2),
    (T.bfloat16, -3e38, 3e38),
    (T.bfloat16, 1.001, 1.03),
    (T.float16, 3, 5),
    (T.float16, -60000, 60000),
    (T.float16, -1e-7, 1e-7),
    (T.float16, 1, 1.0001),
    (T.float16, 0.6999, 0.703),
    (T.float32, 50_000, 50_001),
    (T.float32, -1.0000004, -0.7 - 0.3),
    (T.float32, -3e38, 3e38),
    (T.float32, 0, 1e-44),
    (T.float64, 2**52, 2**52 + 4),
    (T.float64, -1.7e308, 1.7e308),
]


@pytest.fixture(autouse=True)
def seeded():
    T.manual_seed(0)


def values(x):
    return host(x.double())


def check_inside(x, low, high):
    found = values(x)
    assert low <= found.min() and found.max() < high
    spacing = max(T.finfo(x.dtype).eps * max(-low, high, T.finfo(x.dtype).tiny), (high / 2 - low / 2) / 50)
    assert found.min() <= low + spacing and found.max() >= high - 2 * spacing


@pytest.mark.parametrize(("dtype", "low", "high"), INTERVALS, ids=str)
def test_uniform_draws_fill_their_interval_and_no_more(dtype, low, high):
    bounds = [T.tensor(bound, dtype=T.float64) for bound in (low, high)]
    check_inside(T.empty(N, dtype=dtype).uniform_(low, high), low, high)
    check_inside(T.nn.init.uniform_(T.empty(N, dtype=dtype), *bounds), low, high)
    if high < 1e38:
        check_inside(xp.random.Generator(0).uniform(low, high, N, dtype=dtype), low, high)
        check_inside(xp.random.Generator(0).uniform(bounds[0].expand(N), high, dtype=dtype), low, high)


@everywhere
@pytest.mark.parametrize("dtype", [T.float16, T.bfloat16, T.float32], ids=str)
def test_bounds_hold_on_each_device(dtype, device):
    high, rng = 1 + 4 * T.finfo(dtype).eps, xp.random.Generator(0)
    x = T.empty(60, dtype=dtype, device=device)
    for drawn in (x.clone().uniform_(1, high), rng.uniform(T.ones_like(x), high)):
        assert set(values(drawn)) == {1 + k * T.finfo(dtype).eps for k in range(4)}
    top = round(8 / T.finfo(dtype).eps)
    for drawn in (x.random_(top - 9, top), rng.integers(top - 9, T.full((60,), top, device=device), dtype=dtype)):
        assert set(values(drawn)) == {top - 8, top - 4}


def test_each_part_of_a_complex_draw_stays_below_its_bound():
    drawn = T.empty(N, dtype=T.complex64).uniform_(50_000, 50_001)
    check_inside(T.cat([drawn.real, drawn.imag]), 50_000, 50_001)


def test_an_empty_interval_gives_its_bound():
    assert T.empty(2).uniform_(0.7, 0.7).tolist() == T.full((2,), 0.7).tolist()


def test_rounding_has_no_part_in_the_gradient_of_a_uniform_draw():
    low, high = (T.tensor(bound, requires_grad=True) for bound in (50_000.0, 50_000.0078125))
    xp.random.Generator(0).uniform(low, high, N).sum().backward()
    share = xp.random.Generator(0).random(N, dtype=T.float32).sum().item()
    close([low.grad.item(), high.grad.item()], [N - share, share], 1e-5)


def test_ordinary_draws_are_the_plain_formula():
    state = T.get_rng_state()
    got = [
        T.empty(N).uniform_(-0.3, 0.9),
        T.empty(N).normal_(2, 3),
        T.empty(N).bernoulli_(0.3),
        T.full((N,), 0.6).bernoulli(),
    ]
    T.set_rng_state(state)
    want = [T.rand(N) * 1.2 - 0.3, T.randn(N) * 3 + 2, T.rand(N) < 0.3, T.rand(N) < 0.6]
    assert [x.tolist() for x in got] == [x.tolist() for x in want]


def test_random_with_an_open_end_starts_at_its_bound():
    for drawn in (T.empty(N, dtype=T.uint8).random_(250, None), T.empty(N, dtype=T.uint8).random_(250, to=None)):
        assert set(drawn.tolist()) == set(range(250, 256))
    assert T.empty(N, dtype=T.bfloat16).random_().max() == 256


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: T.empty(2, dtype=T.half).uniform_(0, 1e6), "do not fit in float16"),
        (lambda: T.empty(2, dtype=T.half).uniform_(1.0001, 1.0002), "no float16 lies between"),
        (lambda: T.empty(2, dtype=T.long).uniform_(), "floating-point"),
        (lambda: T.randint(10**6, (2,), dtype=T.half), "do not fit in float16"),
        (lambda: T.randint(4097, 4100, (2,), dtype=T.half), "no float16 lies between"),
        (lambda: T.randint(300, (2,), dtype=T.uint8), "do not fit in uint8"),
        (lambda: T.rand(2, dtype=T.float32, out=T.empty(2, dtype=T.half)), "narrower"),
        (lambda: T.randperm(4097, dtype=T.half), "does not fit"),
        (lambda: T.randperm(257, dtype=T.uint8), "does not fit"),
        (lambda: T.empty(2, dtype=T.long).geometric_(1e-30), "does not fit in int64"),
        (lambda: T.linspace(0, 300, 3, dtype=T.uint8), "does not fit in uint8"),
        (lambda: T.logspace(0, 3, 4, dtype=T.uint8), "does not fit in uint8"),
    ],
)
def test_what_a_dtype_cannot_hold_is_refused(call, words):
    with pytest.raises((ValueError, TypeError, OverflowError), match=words):
        call()


def test_half_draws_are_scaled_before_they_are_rounded():
    assert T.empty(N, dtype=T.half).exponential_(1e6).min() > 0
    assert T.empty(400_000, dtype=T.half).cauchy_(0, 1e-3).isfinite().all()
    for dtype, mean, std in [(T.half, -6e4, 4e4), (T.float32, -3e38, 2e38)]:
        state = T.get_rng_state()
        with np.errstate(over="ignore"):
            got = values(T.empty(N, dtype=dtype).normal_(mean, std))
        T.set_rng_state(state)
        want = values(T.randn(N)) * std + mean
        fits = abs(want) < T.finfo(dtype).max
        np.testing.assert_allclose(got[fits], want[fits], rtol=T.finfo(dtype).eps, atol=std * 1e-6)


def test_a_geometric_count_may_pass_int64():
    close(values(T.empty(N).geometric_(1e-30)).mean() / 1e30, 1, 0.05)
    drawn = xp.random.Generator(0).geometric(xp.asarray([1e-30, 0.5, 1]), (N, 3), dtype=xp.float64)
    close(values(drawn).mean(0) / [1e30, 2, 1], [1, 1, 1], 0.05)


@pytest.mark.parametrize("as_tensor", [False, True])
@pytest.mark.parametrize(("draw", "p", "chance"), [(0, 2**-26, 0.25), (0, 1e-12, 0), (0, 0, 0), (1 - 2**-24, 1, 1)])
def test_a_draw_that_ties_with_its_probability_decides_in_proportion(monkeypatch, draw, p, chance, as_tensor):
    def constant(generator, shape, *, dtype, device):
        Stream.next_key(T.default_generator._source._stream)
        return T.full(shape, draw, dtype=dtype)

    monkeypatch.setattr(xp.random.Generator, "random", constant)
    found = np.mean([T.empty(()).bernoulli_(T.tensor(float(p)) if as_tensor else p).item() for _ in range(400)])
    assert abs(found - chance) <= 3 * math.sqrt(chance * (1 - chance) / 400)


@pytest.mark.parametrize(
    ("dtype", "unit"), [(T.float16, 2e4), (T.float32, 1e38), (T.float64, 5e307), (T.float64, 5e-324)]
)
def test_weights_of_any_size_keep_their_proportions(dtype, unit):
    weights = T.tensor([0, unit, 0, 3 * unit, 0], dtype=dtype)
    for drawn in (T.multinomial(weights, N, True), T.multinomial(weights.expand(N, 5), 1)):
        assert set(drawn.flatten().tolist()) == {1, 3}
        close((drawn == 3).double().mean(), 0.75, 0.02)


@pytest.mark.parametrize(
    ("dtype", "std", "a", "b"),
    [
        (T.bfloat16, 1, -0.02, 0.02),
        (T.float16, 1, 0.6999, 0.703),
        (T.float32, 1e-9, 0.7, 1),
        (T.float16, 1, -math.inf, 1e9),
        (T.float64, 1e-300, -3, -2),
    ],
)
def test_a_truncated_normal_stays_within_its_bounds(dtype, std, a, b):
    found = values(T.nn.init.trunc_normal_(T.empty(N, dtype=dtype), 0, std, a, b))
    assert a <= found.min() <= found.max() <= b and np.isfinite(found).all()


@everywhere
def test_ranges_whose_width_overflows(device):
    steps = [float(Fraction(1.6e308) * k / 2) for k in range(-2, 3)]
    np.testing.assert_allclose(values(xp.linspace(-1.6e308, 1.6e308, 5, device=device)), steps, atol=1e293)
    np.testing.assert_allclose(values(xp.arange(-1.6e308, 1.5e308, 0.8e308, device=device)), steps[:4], atol=1e293)
    for dtype in (T.float16, T.bfloat16, T.float32):
        top, options = T.finfo(dtype).max, {"dtype": dtype, "device": device}
        assert T.linspace(-top, top, 5, **options).tolist() == [-top, -top / 2, 0, top / 2, top]
        assert T.arange(-top, top, top / 2, **options).tolist() == [-top, -top / 2, 0, top / 2]
        assert T.logspace(-14, 15, 30, 2, **options).tolist() == [2.0**k for k in range(-14, 16)]


@pytest.mark.parametrize("dtype", [T.float16, T.bfloat16], ids=str)
def test_long_ranges_in_half_are_rounded_once(dtype):
    for got, want in [
        (T.linspace(0, 1, 70_000, dtype=dtype), np.linspace(0, 1, 70_000)),
        (T.arange(0, 70, 1e-3, dtype=dtype), np.arange(0, 70, 1e-3)),
    ]:
        np.testing.assert_array_equal(host(got), want.astype(dtype))
