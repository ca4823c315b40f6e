import numpy as np
import scipy.stats

from tests.scipy_front.table.case import Constant, a, between, case, normal, positive_definite

SHAPES = {
    name: shapes
    for names, shapes in {
        "cauchy expon gumbel_l gumbel_r halfcauchy halfnorm laplace logistic norm rayleigh uniform": [()],
        "chi chi2 gamma invgauss lognorm weibull_max weibull_min": [(0.7,), (1.0,), (2.0,)],
        "fisk invgamma lomax pareto t": [(0.8,), (4.5,)],
        "beta": [(0.6, 2.5), (1.0, 1.0)],
        "f": [(3.0, 6.5)],
        "genextreme": [(-0.3,), (0.0,), (0.4,)],
        "gennorm": [(1.4,), (2.0,)],
        "genpareto": [(-0.3,), (0.0,), (0.3,)],
        "loguniform": [(0.5, 3.0)],
        "skewnorm": [(0.0,), (-2.0,), (6.0,)],
        "triang": [(0.3,)],
        "truncnorm": [(-0.5, 1.5), (6.0, 9.0), (-np.inf, 0.0)],
        "vonmises": [(0.6,), (30.0,)],
        "wrapcauchy": [(0.4,)],
    }.items()
    for name in names.split()
}
COUNTED = {
    "bernoulli": [(0.3,)], "betabinom": [(7, 1.5, 2.5)], "binom": [(7, 0.35)], "geom": [(0.3,)],
    "nbinom": [(2.5, 0.4)], "poisson": [(2.6,)],
}  # fmt: skip
LEVELS, LOC, SCALE = a(0.08, 0.21, 0.5, 0.93), a(0.4), a(1.3)


def methods(name, *chosen):
    return lambda s, x, *args: [getattr(getattr(s.stats, name), method)(x, *args) for method in chosen]


def frozen(name, *chosen):
    return lambda s, *args: [getattr(getattr(s.stats, name)(*args), method)() for method in chosen]


for name, choices in SHAPES.items():
    for shapes in choices:
        parameters = [*[a(x) if np.isfinite(x) else x for x in shapes], LOC, SCALE]
        points = getattr(scipy.stats, name).ppf(LEVELS + 0.003, *parameters)
        case(
            f"stats.{name}",
            points,
            *parameters,
            f=methods(name, "pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"),
            _slack=1e-5,
        )
        case(
            f"stats.{name}",
            LEVELS,
            *parameters,
            f=methods(name, "ppf", "isf"),
            _slack=1e-5,
            _rtol=1e-8,
            _is_smooth=name not in ("gennorm", "laplace"),
        )
    if name not in ("cauchy", "genextreme", "halfcauchy", "vonmises", "wrapcauchy"):
        case(f"stats.{name}", *parameters, f=frozen(name, "mean", "var", "std", "median"))
for name in ("cauchy", "gennorm", "laplace", "logistic", "norm", "t", "vonmises"):
    case(
        f"stats.{name}",
        a(0),
        *[a(2.0)] * (len(SHAPES[name][0])),
        a(0),
        a(1),
        f=methods(name, "logpdf", "cdf"),
        _is_smooth=name != "laplace",
    )
case(
    "stats.norm",
    a(0.9),
    normal(3),
    SCALE,
    f=lambda s, level, loc, scale: s.stats.norm(loc=loc, scale=scale).interval(level),
)
case("stats.uniform", LOC, SCALE, f=frozen("uniform", "support"))
case("stats.gamma", Constant(a(-1, 0, 2)), a(2.5), f=methods("gamma", "pdf", "cdf", "sf"))
for name, (shapes,) in COUNTED.items():
    parameters = [x if isinstance(x, int) else a(x) for x in shapes]
    counts = Constant({"bernoulli": a(0, 1), "geom": a(1, 2, 6)}.get(name, a(0, 1, 2, 6)))
    case(f"stats.{name}", counts, *parameters, f=methods(name, "pmf", "logpmf", "cdf", "logcdf", "sf"))
    case(f"stats.{name}", Constant(a(-1, 0.5, 3, 20)), *parameters, 1, f=methods(name, "pmf", "cdf", "sf"))
    case(f"stats.{name}", LEVELS, *parameters, f=methods(name, "ppf", "isf"))
    case(f"stats.{name}", *parameters, f=frozen(name, "mean", "var"))

POINTS, MEAN, COV = normal(4, 3), normal(3), positive_definite(3)
for cov in (COV, np.eye(3), between(1, 2, 3), a(1.5)):
    case("stats.multivariate_normal", POINTS, MEAN, cov, f=methods("multivariate_normal", "logpdf", "pdf"))
case("stats.multivariate_normal", normal(5), a(0.3), a(1.2), f=methods("multivariate_normal", "logpdf"))
case(
    "stats.multivariate_normal",
    MEAN,
    COV,
    f=lambda s, m, c: [(d := s.stats.multivariate_normal(m, c)).logpdf(m), d.entropy()],
)
case("stats.multivariate_t", POINTS, MEAN, COV, a(3.5), f=methods("multivariate_t", "logpdf", "pdf"))
case("stats.dirichlet", between(0.1, 0.4, 2, 4), between(0.5, 3, 3), f=methods("dirichlet", "logpdf", "pdf"))
case(
    "stats.dirichlet",
    np.ones(3),
    f=lambda s, alpha: [(d := s.stats.dirichlet(alpha)).logpdf([0.2, 0.3, 0.5]), d.mean()],
)
case(
    "stats.multinomial",
    between(1, 2, 3),
    f=lambda s, w: methods("multinomial", "logpmf", "pmf")(s, [[1, 0, 4], [2, 2, 1]], 5, w / w.sum()),
)


def estimate(s, data, at, **options):
    kde = s.stats.gaussian_kde(data, **options)
    other = s.stats.gaussian_kde(at, 0.7)
    return (
        kde(at),
        kde.logpdf(at),
        kde.covariance,
        kde.integrate_gaussian(at[..., 0], other.covariance),
        kde.integrate_kde(other),
    )


for data, at in ((normal(7), normal(3)), (normal(2, 7), normal(2, 4)), (a(0, 0, 1, 1, 2, 2, 2), a(0, 1, 2))):
    case(
        "stats.gaussian_kde",
        data,
        at,
        f=estimate,
        each={"bw_method": [None, "silverman"], "weights": [None, between(1, 2, 7)]},
    )
case(
    "stats.gaussian_kde",
    normal(7),
    a(0.5),
    a(-0.3),
    f=lambda s, x, h, low: s.stats.gaussian_kde(x, lambda _: h).integrate_box_1d(low, np.inf),
)
for power in (-1.3, 0.0, 0.4, 1.0, 2.0):
    case("stats.boxcox_llf", a(power), between(0.5, 4, 6), _step=1e-4)
    case("stats.yeojohnson_llf", a(power), np.r_[normal(5), 0], _step=1e-4, _slack=1e-4, _is_smooth=False)
    case("stats.boxcox", between(0.5, 4, 6), a(power), f=lambda s, x, power: s.stats.boxcox(x, power))
    case("stats.yeojohnson", normal(6), a(power), _step=1e-4)
case("stats.boxcox_llf", a(0.3), between(0.5, 4, 3, 5), each={"axis": [0, 1, None], "keepdims": [False, True]})
case("stats.yeojohnson_llf", a(0.3), normal(3, 5), axis=1, keepdims=True)
