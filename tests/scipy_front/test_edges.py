"""Options that are refused, the ends of a distribution's support, and sparse tensors in files."""

import pickle

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.stats

import ndtensor as xp
from ndtensor.scipy import linalg, ndimage, special, stats
from tests.scipy_front.table.stats import COUNTED, SHAPES
from tests.support import close, host, leaf, slope


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("gelsy", lambda sp, x: sp.linalg.lstsq(x, x[0], lapack_driver="gelsy")[0]),
        ("gesvd", lambda sp, x: sp.linalg.svd(x, lapack_driver="gesvd")[1]),
        ("diff_n", lambda sp, x: sp.special.sph_harm_y(1, 1, x, 0.3, diff_n=1)[0]),
    ],
)
def test_an_option_without_a_gradient_is_refused_by_name_or_left_to_scipy(words, call):
    x = np.array([[2.0, 1.0], [0.5, 3.0]])
    close(call(xp.scipy, xp.asarray(x, device="dask")), call(scipy, x))
    with pytest.raises(NotImplementedError, match=words):
        call(xp.scipy, leaf(x))


def test_a_name_without_a_namesake_is_scipys():
    assert linalg.qz is scipy.linalg.qz and stats.ttest_ind is scipy.stats.ttest_ind
    assert special.airy is scipy.special.airy
    with pytest.raises(AttributeError, match="no_such"):
        _ = ndimage.no_such


def test_scipy_does_not_overwrite_a_tensor():
    x = xp.asarray(np.asfortranarray([[2.0, 1.0], [1.0, 3.0]]))
    linalg.cholesky(x, overwrite_a=True)
    assert x.tolist() == [[2, 1], [1, 3]]


@pytest.mark.parametrize("name", [*SHAPES, *COUNTED])
@pytest.mark.filterwarnings("ignore")
def test_a_distribution_at_and_beyond_its_ends(name):
    own, theirs, density = getattr(stats, name), getattr(scipy.stats, name), "pdf" if name in SHAPES else "pmf"
    for shapes in (SHAPES | COUNTED)[name]:
        low, high = theirs.support(*shapes)
        points, levels = np.array([low, high, low - 1, high + 1, np.nan]), np.array([0, 1, -0.1, 1.1, np.nan])
        points = points if name != "vonmises" else points[-1:]
        for method in (density, f"log{density}", "cdf", "logcdf", "sf", "logsf", "ppf", "isf"):
            x = levels if method in ("ppf", "isf") else points[~np.isinf(points)] if density in method else points
            got, want = getattr(own, method)(leaf(x), *shapes), getattr(theirs, method)(x, *shapes)
            np.testing.assert_allclose(host(got), want, 1e-9, 1e-15, err_msg=f"{method} for {shapes}")


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "vonmises"])
def test_a_point_outside_the_support_does_not_spoil_the_gradient(name):
    shapes, own = SHAPES[name][0], getattr(stats, name)
    low, high = getattr(scipy.stats, name).support(*shapes)
    inside, outside = getattr(scipy.stats, name).median(*shapes), [x for x in (low - 1, high + 1) if np.isfinite(x)]
    for method in (own.pdf, own.cdf, own.sf):
        got, want = (
            slope(lambda *given, x=x, f=method: f(x, *given), *shapes, 0.0, 1.0) for x in ([inside, *outside], [inside])
        )
        close(xp.stack(got), host(xp.stack(want)))


def test_invalid_parameters_give_nan():
    assert stats.gamma.logpdf(1.0, leaf([-1.0, 2.0]), scale=[1.0, 0.0]).isnan().all()


@pytest.mark.parametrize(
    ("call", "exact", "x"),
    [
        (stats.norm.logsf, lambda x: mpmath.log(mpmath.ncdf(-x)), 60.0),
        (stats.logistic.logcdf, lambda x: -mpmath.log1p(mpmath.exp(-x)), -900.0),
        (lambda x: stats.weibull_min.logsf(x, 2.0), lambda x: -x * x, 100.0),
        (lambda x: stats.lognorm.logcdf(x, 0.1), lambda x: mpmath.log(mpmath.ncdf(10 * mpmath.log(x))), 0.001),
        (
            lambda c: stats.genextreme.logpdf(1.0, c),
            lambda c: (1 / c - 1) * mpmath.log1p(-c) - (1 - c) ** (1 / c),
            1e-9,
        ),
    ],
)
def test_far_tails(call, exact, x):
    with mpmath.workdps(60):
        close(call(leaf(x)), float(exact(mpmath.mpf(x))))
        close(slope(call, x), float(mpmath.diff(exact, x)), 1e-8)


def test_scaling_a_sparse_tensor_is_in_place():
    matrix = other = xp.sparse.eye_array(2)
    matrix *= 6
    matrix /= xp.asarray(2.0)
    assert other.diagonal().tolist() == [3, 3]


@pytest.mark.parametrize("build", [xp.sparse.csr_array, xp.sparse.coo_array])
def test_a_sparse_tensor_is_saved_pickled_and_computed_with(build, tmp_path):
    dense = np.array([[0.0, 2.0, 0.0], [3.0, 0.0, 4.0]])
    xp.save({"a": (matrix := build(xp.asarray(dense)))}, path := tmp_path / "a.ndt")
    for again in (xp.load(path)["a"], pickle.loads(pickle.dumps(matrix))):
        assert again.format == matrix.format
        close((again @ again.T).toarray(), dense @ dense.T)
