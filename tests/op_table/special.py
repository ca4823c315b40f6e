"""``xp.special``, against ``scipy.special``. Counts and orders are held fixed."""

import scipy.special

from tests.op_table.case import B, Case

POSITIVE, UNIT = (0.4, 3.0), (0.1, 0.9)


def case(name, *fixed, arity=1, between=POSITIVE, complex=False, label="", shape=(2,), narrow=True, **options):
    def call(xp, *arrays):
        return getattr(getattr(xp, "special", scipy.special), name)(*fixed, *arrays, **options)

    return Case(
        f"special.{name}", call, (shape, *[(2,)] * (arity - 1)), label, between, complex, narrow=narrow, torch=False
    )


def each(names, *fixed, **traits):
    return [case(name, *fixed, **traits) for name in names.split()]


CASES = [
    *each("erf erfc erfcx ndtr log_ndtr", between=(-1.5, 1.5), complex=True),
    *each("gamma loggamma exp1 expi spence", between=(1.2, 3.0), complex=True),
    *each("rgamma sinc", between=(-2.0, 2.0), complex=True),
    *each("expit log_expit exprel exp2 exp10 cosm1 cbrt i0 i1 i0e i1e j0 j1", between=(-2.0, 2.0)),
    *each("exprel i1 i1e j1 ellipk ellipe", between=(0.005, 0.045), label="series"),
    *each("erfinv erfcinv ndtri logit entr ellipk ellipkm1 ellipe", between=UNIT),
    *each("sindg cosdg tandg cotdg", between=(20, 70)),
    *each("gammaln gammasgn psi digamma y0 y1 k0 k1 k0e k1e"),
    case("psi", between=(-0.8, -0.2), complex=True, label="left"),
    case("erfcx", between=(51, 90), label="far"),
    case("multigammaln", d=3, between=(1.5, 4)),
    *each("logsumexp softmax log_softmax", axis=1, between=(-3, 3), shape=(B, 3)),
    *each("xlogy xlog1py", arity=2, complex=True),
    *each("rel_entr kl_div huber pseudo_huber boxcox boxcox1p inv_boxcox inv_boxcox1p betaln beta poch", arity=2),
    case("binom", arity=2, between=(1.0, 1.4)),
    case("binom", 1.3, between=(2.0, 5.0), label="beyond"),
    *each("gammainc gammaincc chdtr chdtrc stdtr", arity=2),
    *each("gammaincinv gammainccinv chdtri stdtrit", arity=2, between=(0.55, 0.8)),
    *each("radian gdtr gdtrc fdtr fdtrc", arity=3),
    *each("betainc betaincc betaincinv", arity=3, between=(0.35, 0.6)),
    case("fdtri", arity=3, between=(0.35, 0.6), narrow=False),
    *each("polygamma zeta yn expn pdtr pdtrc", 2, between=(1.0, 3.0)),
    case("erf", label="batch", shape=(B, 2)),
    *each("xlogy gammainc", arity=2, label="batch", shape=(B, 1)),
    *each("jv yv iv kv", 1.5, between=(1.0, 3.0)),
    case("expn", 0, label="0"),
    case("pdtri", 2, between=UNIT),
    *each("bdtr bdtrc bdtri nbdtr nbdtrc nbdtri lpmv", 2, 5, between=(0.2, 0.7)),
    case("hyp1f1", 0.5, 1.7),
    *each("dawsn wofz fresnel sici factorial"),
    case("owens_t", arity=2),
    case("comb", 5.5),
    case("hyp2f1", 0.5, 1.2, 1.7, between=(0.1, 0.7)),
    case("sph_harm_y", 2, 1, arity=2),
]
