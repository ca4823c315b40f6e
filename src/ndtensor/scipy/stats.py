"""The distributions of ``scipy.stats``, with gradients in their arguments and in every continuous parameter."""

from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.scipy._stats import continuous as _continuous
from ndtensor.scipy._stats import discrete as _discrete
from ndtensor.scipy._stats import extremes as _extremes
from ndtensor.scipy._stats import gammas as _gammas
from ndtensor.scipy._stats.distribution import univariate as _univariate
from ndtensor.scipy._stats.kde import gaussian_kde
from ndtensor.scipy._stats.multivariate import dirichlet, multinomial, multivariate_normal, multivariate_t
from ndtensor.scipy._stats.transforms import boxcox, boxcox_llf, yeojohnson, yeojohnson_llf

__all__ = [
    "bernoulli", "beta", "betabinom", "binom", "boxcox", "boxcox_llf", "cauchy", "chi", "chi2", "dirichlet", "expon",
    "f", "fisk", "gamma", "gaussian_kde", "genextreme", "gennorm", "genpareto", "geom", "gumbel_l", "gumbel_r",
    "halfcauchy", "halfnorm", "invgamma", "invgauss", "laplace", "logistic", "lognorm", "loguniform", "lomax",
    "multinomial", "multivariate_normal", "multivariate_t", "nbinom", "norm", "pareto", "poisson", "rayleigh",
    "skewnorm", "t", "triang", "truncnorm", "uniform", "vonmises", "weibull_max", "weibull_min", "wrapcauchy",
    "yeojohnson", "yeojohnson_llf",
]  # fmt: skip

cauchy = _univariate(_continuous.cauchy)
gennorm = _univariate(_continuous.gennorm)
halfcauchy = _univariate(_continuous.halfcauchy)
halfnorm = _univariate(_continuous.halfnorm)
laplace = _univariate(_continuous.laplace)
logistic = _univariate(_continuous.logistic)
lognorm = _univariate(_continuous.lognorm)
loguniform = _univariate(_continuous.loguniform)
norm = _univariate(_continuous.norm)
skewnorm = _univariate(_continuous.skewnorm)
t = _univariate(_continuous.t)
triang = _univariate(_continuous.triang)
truncnorm = _univariate(_continuous.truncnorm)
uniform = _univariate(_continuous.uniform)
vonmises = _univariate(_continuous.vonmises)
wrapcauchy = _univariate(_continuous.wrapcauchy)
beta = _univariate(_gammas.beta)
chi = _univariate(_gammas.chi)
chi2 = _univariate(_gammas.chi2)
f = _univariate(_gammas.f)
gamma = _univariate(_gammas.gamma)
invgamma = _univariate(_gammas.invgamma)
invgauss = _univariate(_gammas.invgauss)
expon = _univariate(_extremes.expon)
fisk = _univariate(_extremes.fisk)
genextreme = _univariate(_extremes.genextreme)
genpareto = _univariate(_extremes.genpareto)
gumbel_l = _univariate(_extremes.gumbel_l)
gumbel_r = _univariate(_extremes.gumbel_r)
lomax = _univariate(_extremes.lomax)
pareto = _univariate(_extremes.pareto)
rayleigh = _univariate(_extremes.rayleigh)
weibull_max = _univariate(_extremes.weibull_max)
weibull_min = _univariate(_extremes.weibull_min)
bernoulli = _univariate(_discrete.bernoulli)
betabinom = _univariate(_discrete.betabinom)
binom = _univariate(_discrete.binom)
geom = _univariate(_discrete.geom)
nbinom = _univariate(_discrete.nbinom)
poisson = _univariate(_discrete.poisson)

__getattr__ = _offer(__name__)
