"""NumPy's names: their options and awkward input against NumPy, their refusals, and their slopes at awkward points."""

import warnings

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, differences, leaf, slope

nan, inf = np.nan, np.inf
RNG = np.random.default_rng(0)
CUBE, V, W = RNG.normal(size=(3, 4, 5)), RNG.normal(size=7), RNG.uniform(0.5, 2, size=7)
M, Z = CUBE[0], CUBE[1] + 1j * CUBE[2]
WHOLE = RNG.integers(0, 9, size=(3, 4))
GAPS = np.array([[1.0, nan, 3.0, 3.0], [nan, nan, nan, nan], [-inf, 0.0, 2.0, nan]])
ODD = np.array([nan, inf, -inf, 0.0, -0.0, 1.5, -2.5])
METHODS = [
    "linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf", "closest_observation",
    "hazen", "weibull", "interpolated_inverted_cdf", "median_unbiased", "normal_unbiased",
]  # fmt: skip
MODES = ["constant", "edge", "reflect", "symmetric", "wrap", "linear_ramp", "maximum", "mean", "median", "minimum"]
SUBSCRIPTS = {
    "ii": (M[:, :4],), "ij->ji": (M,), "Ba": (M,), "i,i": (V, W), "i,j": (V, W), "...j,j": (CUBE, M[0]),
    ",i": (V[0, ...], V), "ji,i": (M, M[0]),
    "ijk,jk->i": (CUBE, M[:1]), "i...k,...k->k...i": (CUBE, M), "iji->j": (CUBE[:, :, :3],), "ij,ij->": (WHOLE, WHOLE),
    "ij,kj": (WHOLE > 4, WHOLE > 6), "ij,kj,kl,ml": (M, Z, M, M), "ij,jk": (M[:, :0], M[:0]),
}  # fmt: skip


def call(name, *args, **options):
    return pytest.param(name, args, options, id=name)


CALLS = [
    *(call("quantile", M[:2, :4], [0, 0.125, 0.3125, 0.5, 0.8, 1], method=method) for method in METHODS),
    *(call("nanquantile", GAPS[:2], [0, 0.5, 0.7], axis=1, method=method) for method in METHODS),
    call("quantile", CUBE, [[0.2], [0.9]], axis=(2, 0), keepdims=True),
    call("quantile", WHOLE, 0.4, axis=0, method="lower"),
    call("percentile", WHOLE, 35),
    call("median", GAPS, axis=0),
    call("median", np.array([[1, inf, inf], [-inf, 1, inf], [1e308, 1e308, -1e308]]), axis=1),
    call("median", np.array([1, inf])),
    call("median", M[:0], axis=0),
    call("nanmedian", GAPS, axis=1, keepdims=True),
    *(call("pad", x, ((2, 9), (0, 3)), mode) for mode in MODES for x in (M, WHOLE)),
    *(call("pad", M, (11, 2), mode, reflect_type="odd") for mode in ("reflect", "symmetric")),
    call("pad", M, 1, constant_values=((1, 2), (3, 4))),
    call("pad", M, [[1], [2]], "linear_ramp", end_values=(5, -4)),
    call("pad", M, 2, "mean", stat_length=((1, 2), (3, 9))),
    call("pad", M[:1], 2, "reflect"),
    *(call("einsum", text, *operands) for text, operands in SUBSCRIPTS.items()),
    call("einsum", CUBE, [0, ..., 30], M, [..., 30], [..., 0]),
    call("einsum", "ij,kj,kl", M, M, M, optimize=["einsum_path", (1, 2), (0, 1)]),
    *(
        call(f"nan{name}", x, axis=axis)
        for name in ("sum", "prod", "mean", "var", "std", "max", "min", "cumsum", "cumprod")
        for x, axis in ((GAPS[:2], 1), (GAPS, None), (WHOLE, 0))
    ),
    call("nanvar", np.where(M > 0, nan, Z), axis=0, ddof=1, keepdims=True),
    call("nanargmax", GAPS, axis=0),
    call("nanargmin", GAPS),
    call("nan_to_num", ODD),
    call("nan_to_num", np.array([complex(nan, inf), 1j]), nan=2, posinf=7),
    call("std", M, axis=0, ddof=1),
    call("average", CUBE, (2, 0), W[:5, None] * W[:3], keepdims=True),
    call("cov", V),
    call("cov", Z, M, bias=True),
    call("cov", M, rowvar=False, fweights=np.array([1, 3, 0, 2]), aweights=W[:4], ddof=2),
    call("corrcoef", V, W),
    call("bincount", WHOLE[0], minlength=12),
    call("bincount", WHOLE[0, :0]),
    call("histogram", WHOLE),
    call("histogram", np.ones(3), 2),
    call("histogram", ODD, [-3, 0, 1.5], weights=W),
    call("histogram", M, 3, (-1, 1), density=True),
    *(call("digitize", WHOLE, bins, right) for bins in ([1, 4, 6], [6, 4, 1]) for right in (False, True)),
    *(call(name, ODD[:, None], ODD) for name in ("fmax", "fmin", "heaviside", "isclose")),
    *(call(name, ODD) for name in ("cbrt", "exp2", "isposinf", "isneginf", "angle", "around", "argwhere")),
    call("fmod", WHOLE - 4, -3),
    call("around", WHOLE * 15, -1),
    call("sinc", np.array([0, 1e-9, 0.079, 0.08, -3.5])),
    call("isclose", ODD, ODD + 1e-3, atol=1e-2, equal_nan=True),
    call("allclose", V, V + 1e-9),
    call("array_equal", ODD, ODD, equal_nan=True),
    call("array_equal", V, V[None]),
    *(call("rot90", CUBE, k, (2, 0)) for k in (-1, 0, 2)),
    call("diagonal", CUBE, 1, 2, 0),
    call("atleast_3d", V, M, V[0, ...]),
    call("array_split", V, 9),
    call("flatnonzero", WHOLE),
    call("dot", CUBE, CUBE.mT),
    call("dot", V, 2.0),
    call("inner", V, W),
    call("kron", WHOLE, CUBE),
    *(call("linalg.norm", M, order) for order in (None, "nuc", -1, 2, inf)),
    call("linalg.norm", CUBE, 1, (2, 0), True),
    call("linalg.lstsq", Z.T, M.T),
    call("linalg.lstsq", M.T[:, [0, 1, 1]], V[:5]),
    call("linalg.lstsq", M, V[:4], rcond=0.5),
    call("logspace", 0, 3, 4, endpoint=False),
    call("interp", ODD, [-2.5, 0, 0, 1.5], [1, 2, 5, 3], -7, 7),
    call("interp", np.arange(5) / 2, [0, 1, 2], [1, inf, 3]),
    call("interp", V * 9, W, Z.ravel()[:7], period=2.5),
    call("interp", V, [0.0], [3.0]),
    call("trapezoid", CUBE, W[:4], axis=1),
    call("trapezoid", M, dx=0.3, axis=0),
    call("gradient", M, 0.5, np.cumsum(W[:5])),
    call("gradient", WHOLE, 2),
    *(
        call(name, Z.ravel()[:n], Z.ravel()[-m:], mode)
        for name in ("convolve", "correlate")
        for mode in ("full", "same", "valid")
        for n, m in ((6, 4), (4, 6), (3, 4), (4, 4))
    ),
    call("convolve", WHOLE[0], WHOLE[1]),
    call("polyval", [2, 0, 1], WHOLE),
    call("vander", V, 3, True),
]


def find(namespace, name):
    return getattr(namespace.linalg, name[7:]) if name.startswith("linalg.") else getattr(namespace, name)


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_values_are_numpys(name, args, options, device):
    tensors = [xp.asarray(x, device=device) if isinstance(x, np.ndarray) else x for x in args]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        want = find(np, name)(*args, **options)
    with np.errstate(all="ignore" if caught else "warn"):
        got = find(xp, name)(*tensors, **options)
        for one, other in zip(*([got, want] if isinstance(want, tuple | list) else [[got], [want]]), strict=True):
            close(one, other)
            assert np.asarray(one).dtype.kind == np.asarray(other).dtype.kind


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: xp.pad(M, -1), "at least 0"),
        (lambda: xp.pad(M, 1.5), "must be an integer"),
        (lambda: xp.pad(M, (1, 2, 3)), "pad_width must be"),
        (lambda: xp.pad(M, 1, "edge", constant_values=1), "does not take constant_values"),
        (lambda: xp.pad(M[:0], 1, "wrap"), "empty"),
        (lambda: xp.einsum("ij,jk", M, M), "'j' has length 5 and also 4"),
        (lambda: xp.einsum("ij->jj", M), "given once"),
        (lambda: xp.einsum("i.j", M), "holds '.'"),
        (lambda: xp.einsum("ij->i->j", M), "holds '-'"),
        (lambda: xp.einsum("...j->j", M), "needs '...'"),
        (lambda: xp.einsum("ii", M), "differ in length"),
        (lambda: xp.quantile(M, 1.2), "from 0 to 1"),
        (lambda: xp.quantile(M, nan), "from 0 to 1"),
        (lambda: xp.nanargmax(GAPS, axis=1), "All-NaN"),
        (lambda: xp.var(M, correction=1, ddof=1), "only one"),
        (lambda: xp.bincount([1, -1]), "negative"),
        (lambda: xp.histogram(ODD), "finite"),
        (lambda: xp.cov(M, fweights=W[:5]), "whole"),
        (lambda: xp.interp(V, [2, 1], [0, 1]), "must ascend"),
        (lambda: xp.trapezoid(V, W, dx=2), "not both"),
        (lambda: xp.split(V, 2), "array_split"),
        (lambda: xp.outer("a", V), "^outer: "),
        (lambda: xp.vdot(V, "a"), "^vdot: "),
        (lambda: xp.vdot(V, M), "^vdot: .* number of elements"),
        (lambda: xp.trace(V), "^trace: "),
        (lambda: xp.trace(M, 0.5), "^trace: "),
        (lambda: xp.trace(M, axis2=2), "^trace: "),
        (lambda: xp.trace(M, dtype="text"), "^trace: "),
        (lambda: xp.isclose(V, M), "^isclose: .* do not broadcast"),
        (lambda: xp.allclose(V, M), "^allclose: .* do not broadcast"),
        (lambda: xp.allclose(V, V, rtol="a"), "^allclose: "),
        (lambda: xp.full_like(WHOLE, nan), "^full_like: "),
        (lambda: xp.sliding_window_view(V, 8), "does not fit"),
    ],
)
def test_bad_arguments_are_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


@pytest.mark.parametrize("name", ["nansum", "nanprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin", "nanmedian"])
def test_nan_gets_no_gradient_and_spoils_none(name):
    row = np.array([1.0, nan, 4.0, 2.5])
    x = leaf([row, [nan] * 4])
    getattr(xp, name)(x, axis=1).sum().backward()
    close(x.grad, [differences(getattr(np, name), row), [0] * 4], 1e-6)


@pytest.mark.parametrize(
    ("function", "point", "want"),
    [
        (xp.median, [3.0, 1.0, inf], [1, 0, 0]),
        (xp.median, [2.0, 2.0, -inf, inf], [0.5, 0.5, 0, 0]),
        (xp.nanmax, [2.0, nan, 2.0], [0.5, 0, 0.5]),
        (xp.nanstd, [2.0, nan, 2.0], [0, 0, 0]),
        (xp.nan_to_num, [nan, inf, 1.0], [0, 0, 1]),
        (xp.sinc, [0.0], [0]),
        (xp.cbrt, [0.0, -8.0], [inf, 1 / 12]),
        (xp.linalg.norm, [0.0, 0.0], [0, 0]),
        (lambda x: xp.fmax(x, xp.asarray([1.0, nan, 1.0])), [nan, 0.0, 1.0], [0, 1, 0.5]),
        (lambda q: xp.quantile([1.0, 2.0, 6.0], q), [0.0, 0.5, 1.0], [2, 8, 8]),
        (lambda x: xp.interp(x, [0, 1, 2], [0, 3, 1]), [-inf, 0.0, 1.0, 2.0, inf], [0, 3, -2, 0, 0]),
        (lambda x: xp.convolve(xp.sqrt(x), [1.0, 2.0])[:2], [1.0, 4.0, 0.0], [1.5, 0.25, 0]),
        (lambda x: xp.convolve([1.0, 2.0, inf], x)[:2], [1.0, 4.0], [3, 1]),
    ],
)
def test_slopes_at_awkward_points(function, point, want):
    close(slope(function, point), want)


def test_the_curvature_of_sinc_at_zero():
    close(xp.hessian(xp.sinc)(0.0), -(np.pi**2) / 3)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_sinc_is_one_at_subnormal_complex_numbers(dtype):
    close(xp.sinc(np.array([0, 1, 1j], dtype) * np.finfo(dtype).smallest_subnormal), [1, 1, 1])


def test_lstsq_keeps_the_digits_of_an_ill_conditioned_fit():
    a = np.vander(np.linspace(0, 1, 40), 14)
    b = a @ np.ones(14)
    assert np.abs(a @ xp.linalg.lstsq(a, b).solution.numpy() - b).max() < 1e-12
