"""Every namesake against SciPy, and its derivatives against finite differences of SciPy's values."""

import importlib
import inspect
import warnings

import numpy as np
import pytest
import scipy

import ndtensor as xp
import ndtensor.scipy
from ndtensor.scipy._install import MODULES
from tests.scipy_front.table import CASES
from tests.support import host

importlib.import_module("scipy.optimize.elementwise")


def every(cases):
    return pytest.mark.parametrize("case", cases, ids=[f"{case}-{at}" for at, case in enumerate(cases)])


def one_of_each(cases):
    return list({case.name: case for case in cases[::-1]}.values())[::-1]


DIFFERENTIABLE = [case for case in CASES if case.has_gradient]
FORMULAS = one_of_each([case for case in DIFFERENTIABLE if not case.is_solver])


def expected(case, inputs):
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(x) for x in case(scipy, [x.copy() if x.ndim else x[()] for x in inputs])]


def check_values(case, got, rtol=None):
    want = expected(case, case.inputs())
    assert len(got) == len(want)
    for x, y in zip(got, want):
        assert isinstance(x, xp.Tensor) or y.dtype.kind not in "fc"
        x, rtol = host(x) if isinstance(x, xp.Tensor) else np.asarray(x), rtol or case.rtol
        assert x.shape == y.shape and (x.dtype == y.dtype or y.dtype.kind not in "fc" or rtol > 1e-4)
        np.testing.assert_allclose(
            x,
            y,
            rtol,
            rtol * np.abs(y[np.isfinite(y)], dtype=None if y.dtype.kind in "fc" else float).max(initial=1e-3) / 10,
        )


def like(arrays, seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0) for x in arrays]


class Loss:
    """A random weighted sum of the finite results."""

    def __init__(self, case):
        self.case, want = case, expected(case, case.inputs())
        self.parts = [
            (at, np.isfinite(y), w) for at, (y, w) in enumerate(zip(want, like(want, 1))) if y.dtype.kind in "fc"
        ]

    def of_scipy(self, inputs):
        found = expected(self.case, inputs)
        return sum((found[at] * w)[kept].real.sum() for at, kept, w in self.parts)

    def of_results(self, found):
        return sum(
            (x.where(xp.asarray(kept, device=x.device), 0.0) * xp.asarray(w, device=x.device)).real.sum().cpu()
            for at, kept, w in self.parts
            for x in [xp.asarray(found[at])]
        )

    def __call__(self, *inputs):
        return self.of_results(self.case(ndtensor.scipy, inputs))


def leaves(arrays, **options):
    return [xp.asarray(x, requires_grad=True, **options) for x in arrays]


def gradient(loss, inputs, **options):
    return xp.autograd.grad(loss, inputs, materialize_grads=True, **options)


def along(vectors, directions):
    return sum((x.conj() * d).real.sum() for x, d in zip(vectors, directions))


def difference(case, function, directions):
    ends = [[np.asarray(x + side * case.step * d) for x, d in zip(case.inputs(), directions)] for side in (1, -1)]
    return (function(ends[0]) - function(ends[1])) / (2 * case.step)


@every(CASES)
def test_values_without_a_gradient(case):
    inputs = [xp.asarray(x, copy=True) for x in case.inputs()]
    check_values(case, case(ndtensor.scipy, inputs))
    assert all(np.array_equal(host(x), y) for x, y in zip(inputs, case.inputs()))


@every(DIFFERENTIABLE)
def test_values_and_gradients(case):
    loss, inputs = Loss(case), leaves(case.inputs())
    check_values(case, found := case(ndtensor.scipy, inputs))
    gradients = list(map(host, gradient(loss.of_results(found), inputs)))
    size = max(np.abs(x).max(initial=0.01) for x in gradients)
    for at in range(len(inputs)):
        directions = [d * (at == other) for other, d in enumerate(like(gradients, 2))]
        want = difference(case, loss.of_scipy, directions)
        assert along(gradients, directions) == pytest.approx(want, rel=case.slack, abs=case.slack * size), f"input {at}"


SMOOTH = [case for case in DIFFERENTIABLE if case.is_smooth]


@every(SMOOTH)
@pytest.mark.sampled
def test_second_derivatives_and_forward_mode(case):
    loss, inputs, (first, second) = Loss(case), leaves(case.inputs()), (like(case.inputs(), seed) for seed in (3, 4))

    def slope(arrays):
        return along(gradient(loss(*(given := leaves(arrays))), given), first).item()

    once = along(gradient(loss(*inputs), inputs, create_graph=True), first)
    twice = along(gradient(once, inputs), second).item() if once.requires_grad else 0
    want = difference(case, slope, second)
    assert twice == pytest.approx(want, rel=30 * case.slack, abs=30 * case.slack * (abs(once.item()) + 0.1))
    tangent = xp.jvp(loss, tuple(x.detach() for x in inputs), tuple(map(xp.asarray, first)))[1]
    assert tangent.item() == pytest.approx(once.item(), rel=case.slack, abs=case.slack)


@every(FORMULAS)
@pytest.mark.parametrize("device", ["dask", "cuda"], indirect=True)
@pytest.mark.alternating
def test_other_devices(case, device):
    loss, here, there = Loss(case), leaves(case.inputs()), leaves(case.inputs(), device=device)
    found = case(ndtensor.scipy, there)
    assert {x.device for x in found if isinstance(x, xp.Tensor)} == {there[0].device}
    if case.name in ("linalg.eigh", "linalg.eigh_tridiagonal"):  # only the CPU copies SciPy's signs
        return np.testing.assert_allclose(np.abs(host(found[-1])), np.abs(expected(case, case.inputs())[-1]))
    check_values(case, found)
    for got, want in zip(gradient(loss.of_results(found), there), gradient(loss(*here), here)):
        np.testing.assert_allclose(host(got), host(want), 1e-7, 1e-9)


@every(FORMULAS)
def test_single_precision(case):
    inputs = [
        xp.asarray(x, dtype=xp.complex64 if x.dtype.kind == "c" else xp.float32, requires_grad=True)
        for x in case.inputs()
    ]
    check_values(case, found := case(ndtensor.scipy, inputs), 1e-2)
    assert [x.dtype for x in gradient(Loss(case).of_results(found), inputs)] == [x.dtype for x in inputs]


def nearby(case, seed):
    return [xp.asarray(x + 1e-4 * d) for x, d in zip(case.inputs(), like(case.inputs(), seed))]


@every(FORMULAS)
def test_vmap(case):
    function, points = xp.value_and_grad(Loss(case), range(len(case.inputs()))), [nearby(case, seed) for seed in (5, 6)]
    values, gradients = xp.vmap(function)(*map(xp.stack, zip(*points)))
    for at, point in enumerate(points):
        value, parts = function(*point)
        for got, want in zip([values, *gradients], [value, *parts]):
            np.testing.assert_allclose(host(got[at]), host(want), 1e-7, 1e-9)


@every([case for case in FORMULAS if case.name != "linalg.logm"])  # SciPy's draws from NumPy's generator
@pytest.mark.jit_tables
def test_jit(case):
    loss, calls = Loss(case), []
    function = xp.value_and_grad(lambda *inputs: calls.append(None) or loss(*inputs), range(len(case.inputs())))
    jitted = xp.jit(function)
    for seed in (5, 6, 7):
        before, (value, parts) = len(calls), jitted(*nearby(case, seed))
        has_run = len(calls) > before
        for got, want in zip([value, *parts], [(pair := function(*nearby(case, seed)))[0], *pair[1]]):
            np.testing.assert_allclose(host(got), host(want), 1e-7, 1e-9)
    assert not has_run


NAMESAKES = {
    f"{module}.{name}": (
        getattr(importlib.import_module(f"ndtensor.scipy.{module}"), name),
        getattr(importlib.import_module(f"scipy.{module}"), name),
    )
    for module in MODULES
    for name in importlib.import_module(f"ndtensor.scipy.{module}").__all__
}


def test_every_namesake_has_a_case():
    """The op table has those of ``ndtensor.special``."""
    missing = {name for name, (own, _) in NAMESAKES.items() if own is not getattr(xp.special, name[8:], None)}
    assert missing - {case.name for case in CASES} == set()


@pytest.mark.parametrize(
    "name", [name for name, pair in NAMESAKES.items() if not name.startswith("special") and all(map(callable, pair))]
)
def test_the_signature_is_scipys(name):
    """Less what SciPy has deprecated, and what only concerns printing."""
    own, theirs = (inspect.signature(each).parameters for each in NAMESAKES[name])
    if isinstance(NAMESAKES[name][0], ndtensor.scipy._stats.distribution.Distribution):
        return
    kept = [each for each in theirs.values() if each.name not in ("disp", "blocksize", "maxprint") or each.name in own]
    assert [(x.name, x.kind) for x in own.values()] == [(x.name, x.kind) for x in kept]
    for x in kept:
        assert (
            type(x.default) is object
            or own[x.name].default is x.default
            or np.array_equal(own[x.name].default, x.default)
            or np.isnan(x.default)
        )
