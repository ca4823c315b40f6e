"""Every op against NumPy's values, and against finite differences of NumPy's values to second order."""

import inspect
import zlib

import array_api_compat.numpy as reference
import numpy as np
import pytest

import ndtensor as xp
from tests import op_table
from tests.op_table.case import B
from tests.support import close, host

VARIANTS = [
    pytest.param(case, is_complex, layout, id=f"{case}-{'complex' if is_complex else 'real'}-{layout}")
    for case in op_table.CASES
    for is_complex in (False, True)[: 1 + case.complex]
    for layout in ("dense", "strided", "empty")
    if layout != "empty" or any(B in shape for shape in case.shapes)
]
BATCHED = [case for case in op_table.CASES if case.rows and any(B in shape for shape in case.shapes)]


def generator(case):
    return np.random.default_rng(zlib.crc32(str(case).encode()))


def like(x, rng):
    x = np.asarray(x)
    return np.asarray(rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0))


def as_leaf(array, device, layout="dense"):
    x = xp.asarray(array, device=device, copy=True)
    if layout == "strided":  # axes in reverse order, running backwards, with gaps
        room = xp.zeros([2 * length + 1 for length in array.shape[::-1]], dtype=x.dtype, device=device)
        x = room[(slice(-2, 0, -2),) * x.ndim].permute(list(range(x.ndim))[::-1]).copy_(x)
    return x.requires_grad_()


def inner(namespace, weights, values):
    """A scalar that is not linear in the values, so that second derivatives see the incoming gradient vary."""
    return sum(namespace.sum(namespace.sin(namespace.real(namespace.conj(w) * y) / 4)) for w, y in zip(weights, values))


def along(gradients, directions):
    return sum(xp.sum(xp.real(xp.conj(g) * xp.asarray(d, device=g.device))) for g, d in zip(gradients, directions))


@pytest.mark.parametrize(("case", "is_complex", "layout"), VARIANTS)
@pytest.mark.alternating
def test_values_and_two_derivatives(case, is_complex, layout, device):
    rng = generator(case)
    arrays = case.inputs(0 if layout == "empty" else 2, is_complex, rng)
    wanted = case.results(reference, arrays)
    leaves = [as_leaf(array, device, layout) for array in arrays]
    with xp.no_grad():
        untracked = case.results(xp, leaves)
    results = case.results(xp, leaves)
    for found in (untracked, results):
        for got, want in zip(found, wanted, strict=True):
            assert (got.dtype, got.device) == (want.dtype, device)
            close(got, want)

    weights = [like(y, rng) for y in wanted]
    first, second = ([like(x, rng) for x in arrays] for _ in range(2))

    def moved(a, b):
        point = [np.asarray(x + a * u + b * v) for x, u, v in zip(arrays, first, second)]
        return inner(reference, weights, case.results(reference, point))

    loss = inner(xp, [xp.asarray(w, device=device) for w in weights], results)
    for create_graph in (False, True):  # some rules take another route when they will be differentiated
        gradients = xp.autograd.grad(loss, leaves, retain_graph=True, create_graph=create_graph)
        assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in leaves]
        close(along(gradients, first), (moved(1e-6, 0) - moved(-1e-6, 0)) / 2e-6, tol=2e-6)

    h = 2e-5
    curvature = (moved(h, h) - moved(h, -h) - moved(-h, h) + moved(-h, -h)) / (4 * h * h)
    close(along(xp.autograd.grad(along(gradients, first), leaves, materialize_grads=True), second), curvature, tol=3e-4)
    for x, array in zip(leaves, arrays):
        close(x, array, tol=0)


@pytest.mark.parametrize("case", BATCHED, ids=str)
def test_an_unused_row_adds_nothing(case, device):
    """Row 1 comes from a step with an infinite slope, and only row 0 is used."""
    arrays = case.inputs(2, False, generator(case))

    def gradients(steep):
        leaves = [as_leaf(array, device) for array in arrays]
        inputs = [x * 1.0 for x in leaves]
        for x, shape, source in zip(inputs, case.shapes, leaves):
            if B in shape and steep:
                x += xp.sqrt(
                    source - source.detach() + xp.asarray([1.0, 0.0], device=device)[:, *[None] * (x.ndim - 1)]
                )
                x[0] = source[0]
        loss = sum(xp.sum(xp.abs(y[0]) ** 2) for y in case.results(xp, inputs))
        return xp.autograd.grad(loss, leaves)

    for got, want in zip(gradients(True), gradients(False)):
        close(got, host(want))


@pytest.mark.parametrize("case", op_table.CASES, ids=str)
def test_gradients_survive_writes_to_inputs_and_results(case, device):
    arrays = case.inputs(2, False, generator(case))

    def gradients(overwrite):
        leaves = [as_leaf(array, device) for array in arrays]
        results = case.results(xp, leaves)
        loss = sum(xp.sum(xp.abs(y) ** 2) for y in results)
        for x in [*leaves, *results] * overwrite:
            x.storage().fill_(77)
        return xp.autograd.grad(loss, leaves)

    for got, want in zip(gradients(True), gradients(False)):
        close(got, host(want))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("case", [case for case in op_table.CASES if case.narrow], ids=str)
@pytest.mark.alternating
def test_narrow_dtypes_stay_narrow_and_close(case, dtype, device):
    narrow = [as_leaf(array, device).to(dtype).detach() for array in case.inputs(2, False, generator(case))]
    wide = [x.to(xp.float64).requires_grad_() for x in narrow]
    found = []
    for leaves in ([x.requires_grad_() for x in narrow], wide):
        results = case.results(xp, leaves)
        loss = sum(xp.sum(xp.cos(xp.abs(y).to(xp.float64) / 8)) for y in results)
        found.append([*results, *xp.autograd.grad(loss, leaves)])
    for got, want in zip(*found):
        if case.op not in ("astype", "arange"):
            assert got.dtype in (xp.finfo(dtype).dtype, xp.float32, xp.complex64)
        scale = np.abs(host(want)).max(initial=1.0)
        assert np.abs(host(got.to(want.dtype)) - host(want)).max(initial=0.0) <= 60 * xp.finfo(dtype).eps * scale


@pytest.mark.torch
@pytest.mark.parametrize(
    ("case", "is_complex"),
    [(case, each) for case in op_table.CASES if case.torch for each in (False, True)[: 1 + case.complex]],
    ids=str,
)
def test_gradients_match_pytorch(case, is_complex):
    import array_api_compat.torch as torch

    arrays = case.inputs(2, is_complex, generator(case))
    weights = [like(y, generator(case)) for y in case.results(reference, arrays)]
    found = []
    for namespace in (xp, torch):
        leaves = [namespace.asarray(array.copy()).requires_grad_() for array in arrays]
        inner(namespace, map(namespace.asarray, weights), case.results(namespace, leaves)).backward()
        found.append([np.array(x.grad.tolist()) for x in leaves])
    for got, want in zip(*found):
        close(got, want)


def test_every_public_function_has_an_entry():
    public = {
        prefix + name
        for prefix, module in {"": xp, "linalg.": xp.linalg, "fft.": xp.fft, "special.": xp.special}.items()
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    listed = {case.op for case in op_table.CASES} - {"getitem", "setitem"}
    assert public == listed | {*op_table.INTEGER_OR_BOOLEAN, *op_table.CONSTANT, *op_table.NOT_OPS}
