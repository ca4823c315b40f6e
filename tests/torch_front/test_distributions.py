"""Distributions: against PyTorch, SciPy and their own draws."""

import copy
import functools
import math
import pickle

import numpy as np
import pytest
import scipy.stats

import ndtensor as xp
import ndtensor.torch as T
from ndtensor.torch import distributions as D
from tests.support import run_python

LOC, SCALE, SHAPE = [[-1.0, 0.0, 2.0], [0.5, 0.0, -3.0]], [0.5, 1.0, 3.0], [[0.4], [4.5]]
CHANCES, WEIGHTS = [0.1, 0.5, 0.97], [[0.2, 3.0, 1.0], [1.0, 1.0, 0.5]]
MATRIX = [[2.0, 0.3, -0.4], [0.3, 1.0, 0.2], [-0.4, 0.2, 0.7]]

# Each makes a distribution from a module of distributions, and a function that turns numbers into its tensors.
CASES = {
    **{
        name: lambda D, t, name=name: getattr(D, name)(t(LOC), t(SCALE))
        for name in ("Normal", "Laplace", "Cauchy", "Gumbel", "LogNormal")
    },
    **{
        name: lambda D, t, name=name: getattr(D, name)(t(SCALE))
        for name in ("HalfNormal", "HalfCauchy", "Exponential", "Chi2", "Poisson")
    },
    **{
        name: lambda D, t, name=name: getattr(D, name)(t(SHAPE), t(SCALE)) for name in ("Gamma", "InverseGamma", "Beta")
    },
    "Weibull": lambda D, t: D.Weibull(t(SHAPE), t([1.0, 1.5, 3.0])),
    "Pareto": lambda D, t: D.Pareto(t(SHAPE), t([0.5, 1.5, 6.0])),
    "Uniform": lambda D, t: D.Uniform(t(LOC), t([4.0, 5.0, 6.0])),
    "StudentT": lambda D, t: D.StudentT(t([0.7, 1.5, 9.0]), t(LOC), t(SCALE)),
    **{
        f"{name}-{key}": lambda D, t, name=name, key=key, first=first, values=values: getattr(D, name)(
            *first(t), **{key: t(values)}
        )
        for name, first, probs in [
            ("Bernoulli", lambda t: (), CHANCES),
            ("Geometric", lambda t: (), CHANCES),
            ("Binomial", lambda t: (7,), CHANCES),
            ("NegativeBinomial", lambda t: (t(SHAPE),), CHANCES),
            ("RelaxedBernoulli", lambda t: (t(1.5),), CHANCES),
            ("Categorical", lambda t: (), WEIGHTS),
            ("OneHotCategorical", lambda t: (), WEIGHTS),
            ("OneHotCategoricalStraightThrough", lambda t: (), WEIGHTS),
            ("Multinomial", lambda t: (5,), WEIGHTS),
            ("RelaxedOneHotCategorical", lambda t: (t(1.5),), WEIGHTS),
        ]
        for key, values in [("probs", probs), ("logits", LOC)]
    },
    "Dirichlet": lambda D, t: D.Dirichlet(t(WEIGHTS)),
    "MultivariateNormal-covariance": lambda D, t: D.MultivariateNormal(t(LOC), t(MATRIX)),
    "MultivariateNormal-precision": lambda D, t: D.MultivariateNormal(t(LOC), precision_matrix=t(MATRIX)),
    "MultivariateNormal-factors": lambda D, t: D.MultivariateNormal(t(SCALE), scale_tril=t([MATRIX, np.eye(3)]).tril()),
    "Independent": lambda D, t: D.Independent(D.Normal(t(LOC), t(SCALE)), 1),
    "MixtureSameFamily": lambda D, t: D.MixtureSameFamily(D.Categorical(t(WEIGHTS)), D.Normal(t(LOC), t(SCALE))),
    "MixtureSameFamily-vectors": lambda D, t: D.MixtureSameFamily(
        D.Categorical(t([1.0, 3.0])), D.Independent(D.Normal(t(LOC), t(SCALE)), 1)
    ),
    "Transformed-falling": lambda D, t: D.TransformedDistribution(
        D.Normal(t(0.3), t(0.5)), [D.ExpTransform(), D.AffineTransform(t(LOC), -t(SCALE))]
    ),
    "Transformed-tanh": lambda D, t: D.TransformedDistribution(D.Normal(t(LOC) / 4, t(SCALE) / 4), D.TanhTransform()),
    "Transformed-simplex": lambda D, t: D.TransformedDistribution(
        D.Normal(t(LOC), t(SCALE)), D.StickBreakingTransform()
    ),
}
EACH = pytest.mark.parametrize("name", CASES)


def made(library, name, change=lambda x: x):
    leaves = []

    def leaf(values):
        leaves.append(library.tensor(np.array(values), dtype=library.float64, requires_grad=True))
        return change(leaves[-1])

    return CASES[name](library.distributions, leaf), leaves


def outcome(library, function, leaves, differentiates=True):
    """The value and the gradients, or ``None`` if there is no formula."""
    try:
        y = function()
    except NotImplementedError:
        return None
    if not differentiates:
        return [y.detach().numpy()]
    finite = y[y.isfinite()]
    weights = library.arange(1, finite.numel() + 1)
    found = (
        library.autograd.grad((finite * weights).sum(), leaves, allow_unused=True, retain_graph=True)
        if y.requires_grad
        else []
    )
    found = [library.zeros_like(x) if g is None else g for x, g in zip(leaves, found or [None] * len(leaves))]
    return [each.detach().numpy() for each in (y, *found)]


def assert_alike(ours, theirs, what, rtol=1e-8):
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == b.shape, what
        np.testing.assert_allclose(a, b, rtol=rtol, atol=1e-9, err_msg=what)


@pytest.mark.torch
@EACH
def test_formulas_and_their_gradients_are_pytorchs(name):
    import torch

    (ours, our_leaves), (theirs, their_leaves) = made(T, name), made(torch, name)
    assert (ours.batch_shape, ours.event_shape, ours.has_rsample) == (
        theirs.batch_shape,
        theirs.event_shape,
        theirs.has_rsample,
    )
    torch.manual_seed(0)
    draws = theirs.sample((4,)).numpy()
    assert ours.sample((4,)).numpy().dtype == draws.dtype and ours.sample((4,)).shape == draws.shape
    calls = {
        **{key: lambda d, _, key=key: getattr(d, key) for key in ("mean", "variance", "stddev", "mode")},
        "entropy": lambda d, _: d.entropy(),
        "log_prob": lambda d, library: d.log_prob(library.tensor(draws)),
        "expanded": lambda d, library: d.expand((4, *d.batch_shape)).log_prob(library.tensor(draws)),
        "cdf": lambda d, library: d.cdf(library.tensor(draws)),
        "icdf": lambda d, library: d.icdf(library.tensor([0.01, 0.5, 0.8], dtype=library.float64)),
    }
    for key, call in calls.items():
        if (name, key) == ("Beta", "mode"):  # where both ends are poles, PyTorch picks the lower peak
            continue
        has_gradient = key != "mode" and (key != "cdf" or name not in ("Chi2", "Gamma", "InverseGamma"))
        if (wanted := outcome(torch, functools.partial(call, theirs, torch), their_leaves, has_gradient)) is not None:
            found = outcome(T, functools.partial(call, ours, T), our_leaves, has_gradient)
            count = 1 if any(np.isnan(each).any() for each in wanted[1:]) else None
            assert_alike(found[:count], wanted[:count], key, 1e-5 if "Multinomial" in name else 1e-8)
    if theirs.has_enumerate_support:
        for expand in (True, False):
            assert_alike(
                [ours.enumerate_support(expand).numpy()], [theirs.enumerate_support(expand).numpy()], "support"
            )


@pytest.mark.torch
def test_divergences_are_pytorchs():
    import torch

    names, compared = [name for name in CASES if "Transformed" not in name], 0
    for first in names:
        for second in names:
            found = []
            for library in (T, torch):
                (p, mine), (q, yours) = made(library, first), made(library, second, lambda x: x * 1.02)
                if library is T and not any(
                    (a, b) in D._kl._formulas for a in type(p).__mro__ for b in type(q).__mro__
                ):
                    break
                if library is torch and not p.event_shape:  # some of its formulas do not broadcast
                    p, q = (each.expand(torch.broadcast_shapes(p.batch_shape, q.batch_shape)) for each in (p, q))
                divergence = library.distributions.kl_divergence
                found.append(outcome(library, functools.partial(divergence, p, q), mine + yours))
            if found and found[1] is not None:
                compared += 1
                assert_alike(*found, f"{first} and {second}", 1e-7)
    assert compared > 50


@EACH
def test_draws_follow_the_density(name):
    """Under its own distribution, the mean gradient of a log-density is zero. Wrong draws would bias it."""
    T.manual_seed(0)
    distribution, leaves = made(T, name)
    draws, means = distribution.sample((8, 400)), []
    assert not draws.requires_grad and distribution.support.check(draws).all()
    if name in ("Uniform", "Pareto") or "falling" in name:  # the support moves, so the rule does not hold
        assert scipy.stats.kstest(distribution.cdf(draws).detach().flatten().numpy(), "uniform").pvalue > 1e-3
        return
    for batch in draws:
        gradients = T.autograd.grad(distribution.log_prob(batch).mean(0).sum(), leaves, retain_graph=True)
        means.append(T.cat([each.flatten() for each in gradients]).numpy())
    assert (abs(np.mean(means, 0)) <= 7 * scipy.stats.sem(means) + 1e-12).all()


@pytest.mark.parametrize("name", [name for name in CASES if made(T, name)[0].has_rsample and "Straight" not in name])
def test_rsample_has_the_derivative_of_the_draws_for_one_seed(name):
    def draws(factor):
        T.manual_seed(1)
        return made(T, name, lambda x: x * factor)[0].rsample((2,)).atan()

    factor = T.tensor(0.99, dtype=T.float64, requires_grad=True)
    assert T.autograd.gradcheck(draws, factor, atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: D.Normal(1, 2), scipy.stats.norm(1, 2)),
        (lambda: D.Gamma(0.3, 2), scipy.stats.gamma(0.3, scale=0.5)),
        (lambda: D.Beta(0.5, 3), scipy.stats.beta(0.5, 3)),
        (lambda: D.StudentT(3, 1, 2), scipy.stats.t(3, 1, 2)),
        (lambda: D.Weibull(2, 0.7), scipy.stats.weibull_min(0.7, scale=2)),
    ],
)
def test_against_scipy_on_each_device(ours, theirs, device):
    with xp.device(device):
        distribution, x = ours(), T.tensor([0.01, 0.4, 0.9])
        assert distribution.sample((2,)).dtype == T.float32 and distribution.sample().device == x.device
    for key, other in [("log_prob", "logpdf"), ("cdf", "cdf"), ("icdf", "ppf")]:
        np.testing.assert_allclose(getattr(distribution, key)(x).tolist(), getattr(theirs, other)(x.tolist()), 2e-5)
    np.testing.assert_allclose(distribution.entropy().item(), theirs.entropy(), 1e-5)


def test_masked_classes_are_never_drawn_and_spoil_no_gradient():
    logits = T.tensor([0.3, 0.0, -0.2], requires_grad=True)
    masked = D.Categorical(logits=logits.masked_fill(T.tensor([False, True, False]), -math.inf))
    assert set(masked.sample((500,)).tolist()) == {0, 2}
    kept = D.Categorical(logits=logits[::2])
    for function in (lambda d: d.entropy(), lambda d: D.kl_divergence(d, d) + d.log_prob(T.tensor(0))):
        ours, wanted = (T.autograd.grad(function(each), logits, retain_graph=True)[0] for each in (masked, kept))
        np.testing.assert_allclose(ours.numpy(), wanted.numpy(), atol=1e-6)
    assert D.kl_divergence(D.Categorical(T.ones(2)), D.Categorical(T.tensor([1.0, 0.0]))) == math.inf


@pytest.mark.parametrize(
    "make", [lambda a: D.Gamma(a, 1.0), lambda a: D.Beta(a, a), lambda a: D.Dirichlet(a.expand(3))]
)
def test_draws_of_a_tiny_concentration_have_finite_densities_and_gradients(make):
    T.manual_seed(0)
    a = T.tensor(1e-3, requires_grad=True)
    draws = make(a).rsample((200,))
    assert make(a).log_prob(draws).isfinite().all() and T.autograd.grad(draws.square().sum(), a)[0].isfinite()


def test_the_commonest_need_no_scipy():
    code = """
        import sys
        sys.modules["scipy"] = None
        import ndtensor.torch as T
        D, x = T.distributions, T.full((2,), 0.5)
        squashed = D.TransformedDistribution(D.Normal(x, x), D.TanhTransform())
        for each in (squashed, D.Bernoulli(x), D.Categorical(x), D.MultivariateNormal(x, x.diag())):
            print(each.log_prob(each.sample()).isfinite().all().item())
    """
    assert run_python(code).split() == ["True"] * 4


def test_a_cached_tanh_survives_saturation():
    squashed = D.TransformedDistribution(D.Normal(T.full((3,), 30.0), 1.0), D.TanhTransform(cache_size=1))
    assert squashed.log_prob(squashed.rsample()).isfinite().all()


TRANSFORMS = [
    D.ExpTransform(), D.SigmoidTransform(), D.SoftplusTransform(), D.TanhTransform(), D.PowerTransform(-1.5),
    D.AffineTransform(1.0, -2.0, event_dim=1), D.StickBreakingTransform(), D.ExpTransform().inv,
    D.ComposeTransform([D.SoftplusTransform(), D.StickBreakingTransform()]),
    D.biject_to(D.constraints.independent(D.constraints.interval(-1.0, 3.0), 1)),
    D.biject_to(D.constraints.less_than(2.0)),
]  # fmt: skip


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
def test_a_transform_inverts_and_knows_its_jacobian(transform):
    x = T.tensor([0.2, 0.9, 1.7], dtype=T.float64)
    y = transform(x)
    assert transform.codomain.check(y).all() and y.shape == transform.forward_shape(x.shape)
    np.testing.assert_allclose(transform.inv(y).numpy(), x.numpy(), 1e-6)
    wanted = T.func.jacrev(transform)(x)[:3].slogdet()[1]
    np.testing.assert_allclose(transform.log_abs_det_jacobian(x, y).sum().item(), wanted.item(), 1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0.0, -1.0), "parameter scale .* greater_than"),
        (lambda: D.Normal(math.nan, 1.0), "parameter loc"),
        (lambda: D.Normal([0.0], 1.0), "use torch.tensor"),
        (lambda: D.Uniform(1.0, 1.0), "below high"),
        (lambda: D.Categorical(T.zeros(3)), "simplex"),
        (lambda: D.Bernoulli(0.5, 0.0), "not both"),
        (lambda: D.Categorical(T.ones(3)).log_prob(T.tensor(3)), "outside the support"),
        (lambda: D.Gamma(1.0, 1.0).log_prob(1.0), "must be a tensor"),
        (lambda: D.Dirichlet(T.ones(3)).log_prob(T.ones(2)), "event shape"),
        (lambda: D.MultivariateNormal(T.zeros(2), T.ones(2, 2)), "positive_definite"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_unchecked_values_outside_the_support_are_impossible():
    assert D.Uniform(0.0, 1.0, validate_args=False).log_prob(T.tensor([-1.0, 0.0, 1.0])).tolist() == [
        -math.inf,
        0,
        -math.inf,
    ]
    assert D.HalfNormal(1.0, validate_args=False).log_prob(T.tensor(-1.0)) == -math.inf


def test_a_subclass_registers_its_own_divergence():
    class Point(D.Distribution):
        def __init__(self, at):
            self.at = at
            super().__init__(validate_args=False)

    with pytest.raises(NotImplementedError, match="Point and Normal; add one with register_kl"):
        D.kl_divergence(Point(T.zeros(())), D.Normal(0.0, 1.0))
    D.register_kl(Point, D.Distribution)(lambda p, q: -q.log_prob(p.at))
    assert D.kl_divergence(Point(T.zeros(())), D.Exponential(math.e)).item() == pytest.approx(-1)


@pytest.mark.parametrize("name", ["Normal", "Categorical-probs", "Transformed-falling", "MultivariateNormal-precision"])
def test_a_distribution_pickles(name):
    distribution = made(T, name, T.Tensor.detach)[0]
    x = distribution.sample()
    for twin in (pickle.loads(pickle.dumps(distribution)), copy.deepcopy(distribution)):
        assert twin.log_prob(x).equal(distribution.log_prob(x))


def test_a_jitted_loss_draws_anew_and_still_checks():
    loss = xp.jit(lambda scale: D.Normal(0.0, scale).rsample() + D.Categorical(logits=scale.expand(4)).sample())
    assert len({loss(T.tensor(1.0)).item() for _ in range(4)}) == 4
    with pytest.raises(ValueError, match="parameter scale"):
        loss(T.tensor(-1.0))
