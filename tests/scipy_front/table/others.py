"""``special``, ``spatial.distance`` and Simpson's rule."""

import numpy as np

from tests.scipy_front.table.case import Constant, a, between, case, complex_normal, normal, positive_definite

X = normal(3, 4)
case(
    "special.logsumexp", X, each={"axis": [None, 1, (0, 1)], "b": [None, between(0.5, 2, 4)], "keepdims": [False, True]}
)
case("special.logsumexp", X, b=normal(3, 4), axis=0, return_sign=True)
case("special.logsumexp", complex_normal(5) / 3, each={"return_sign": [False, True]})
for tied in (np.zeros(3), a(1, 1, -2), a(800, 800, 799)):
    case("special.logsumexp", tied, each={"b": [None, a(0.1, 0.2, 0.7), a(1, 0, 0)]})
case("special.softmax", np.zeros((2, 3)), axis=1)
case("special.log_softmax", X)
for x in (a(-20, -1.2, 0, 0.4, 11, 13, 300), complex_normal(4), a(15, -14) + 2j):
    case("special.dawsn", x)
    case("special.wofz", x)
case("special.fresnel", a(-2, 0, 0.3, 4))
case("special.fresnel", complex_normal(3))
case("special.sici", a(0.01, 0.3, 4))
case("special.sici", a(-2, 0), f=lambda s, x: s.special.sici(x)[0])
case("special.owens_t", a(-1, 0, 0.5, 2), a([0], [0.7], [-3]))
case("special.hyp2f1", 0.5, 1.2, 2.3, a(-3, 0, 0.6))
case("special.hyp2f1", -2, 1.2, 2.3, complex_normal(3))
case("special.sph_harm_y", np.array([[0], [2], [3]]), np.array([-2, 0, 1]), between(0.2, 3, 3), normal(3))
case("special.sph_harm_y", 2, 1, a(1e-3), a(0))
case("special.factorial", a(-2.5, 0.5, 4), each={"extend": ["zero", "complex"]})
case("special.comb", a(5.5, 7, 2), a(2.2, 3, 4), each={"repetition": [False, True]})
case("special.bernoulli", 6, _has_gradient=False)

A, B, W = normal(4, 3), normal(5, 3), between(0.5, 2, 3)
for metric in ("braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine", "euclidean", "sqeuclidean"):
    case("spatial.distance.cdist", A, B, metric=metric, each={"w": [None, W]})
    case("spatial.distance.pdist", A, metric=metric)
for metric in ("seuclidean", "mahalanobis", "jensenshannon"):
    case("spatial.distance.cdist", abs(A), abs(B), metric=metric)
    case("spatial.distance.pdist", abs(B), metric=metric)
case("spatial.distance.cdist", A, B, metric="minkowski", w=W, each={"p": [1, 1.5, 2, np.inf]})
case("spatial.distance.cdist", A, B, metric="seuclidean", V=W)
case("spatial.distance.cdist", A, B, metric="mahalanobis", VI=positive_definite(3))
case(
    "spatial.distance.cdist",
    A,
    f=lambda s, x, **k: s.spatial.distance.cdist(x, x, **k),
    each={"metric": ["euclidean", "cosine", "minkowski"]},
    _is_smooth=False,
)
case("spatial.distance.cdist", A + 1e6, Constant(B + 1e6), _step=1e-4, _slack=1e-4)
case("spatial.distance.pdist", A[[0, 0, 1]], each={"metric": ["euclidean", "sqeuclidean"]}, _is_smooth=False)
case("spatial.distance.squareform", normal(6))
case("spatial.distance.squareform", normal(4, 4), checks=False)

for n in (1, 2, 3, 6, 7):
    case("integrate.simpson", normal(2, n), each={"x": [None, np.cumsum(between(0.2, 1, n))]})
case("integrate.simpson", normal(6, 2), dx=a(0.3), axis=0)
case("integrate.simpson", complex_normal(6, 2), np.cumsum(between(0.2, 1, 6, 2), axis=0), axis=0)
