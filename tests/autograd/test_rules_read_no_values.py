"""A backward pass runs the same kernels whatever the values, and reads none of them except to raise an error."""

import collections
import contextlib
from math import inf, nan
from unittest import mock

import numpy as np
import pytest
from dask.callbacks import Callback

import ndtensor as xp
import ndtensor.torch
from ndtensor._core.dispatch.modes import Mode, Read
from ndtensor.backend import get_backend
from ndtensor.backend._kernels import KernelClass
from tests.op_table import CASES
from tests.torch_front import nn_table

pytestmark = pytest.mark.filterwarnings("ignore")

POINTS = {
    "ordinary": lambda x: x,
    "zeros": np.zeros_like,
    "tiny ties": lambda x: np.full_like(x, 1e-170),  # as a matrix, it is singular
    "not finite": lambda x: x * np.resize([inf, 1, 0, 1, nan, 1, 1], x.shape),
}
INDEXING = (KernelClass.GATHER, KernelClass.SCATTER)
"""These read an index array to check its bounds, or to find the chunks that it touches."""


class Trace(Mode):
    """Lists the kernels, and refuses the reads that are not ``allowed``."""

    def __init__(self, *allowed):
        self.allowed, self.kernels, self.reads, self.has_index = allowed, [], [], False

    def apply(self, call):
        self.kernels.append((call.kernel.name, call.kind.dtype, *[x.shape for x in call.tensors()]))
        self.has_index |= call.kernel.kind in INDEXING and any(x.dtype == xp.int64 for x in call.tensors())
        if call.kernel.name == "zero_unreached":  # it may return its operand, which the engine would then copy
            return call.run().clone()
        return call.run()

    def on_read(self, x, reason):
        assert reason in self.allowed, f"{reason} after {self.kernels[-5:]}"
        self.reads.append(reason)


def backward(results, leaves, masked):
    """The first derivatives, unrecorded and recorded, and then the second. Leaving out an element sends a mask."""
    for create_graph in (False, True, False):
        if flat := [xp.real(y).flatten() for y in results if y is not None and y.requires_grad]:
            loss = sum(xp.sum(y[int(masked) :] ** 2) for y in flat)
            found = xp.autograd.grad(loss, leaves, create_graph=create_graph, retain_graph=True, allow_unused=True)
            results = found if create_graph else results


@contextlib.contextmanager
def waits_for(device):
    """A mock that is called when the device computes or synchronizes, even inside a kernel, where no mode sees it."""
    if device.startswith("cuda"):
        with mock.patch.object(backend := get_backend("cuda"), "to_host", wraps=backend.to_host) as waited:
            yield waited
    else:
        with Callback(start=(waited := mock.Mock())):
            yield waited


def check(forward, points, masked=True, device="cpu", dynamic=False):
    """A forward pass may branch. The points at which it ran the same kernels must agree in the backward pass too."""
    seen = {}
    for point in points[: 1 if dynamic else None]:
        before, after = Trace(*Read), Trace(Read.CHECK, *[Read.SHAPE] * dynamic)
        # At the other points the op may be undefined.
        with contextlib.suppress(*[ValueError, ArithmeticError] * (point != "ordinary")):
            results, leaves = before.run(forward, POINTS[point])
            try:
                with waits_for(device) as waited:
                    after.run(backward, results, leaves, masked)
            except RuntimeError as error:
                assert "arbitrary" in str(error) and after.reads[-1] is Read.CHECK
                continue
            assert seen.setdefault(tuple(before.kernels), after.kernels) == after.kernels, point
            assert not waited.called or after.reads or after.has_index or "host_call" in str(after.kernels)


def of_case(case, dtype="float64", device="cpu"):
    def forward(change):
        arrays = case.inputs(2, dtype == "complex128", np.random.default_rng(0))
        leaves = [xp.asarray(change(x), dtype=dtype, device=device, requires_grad=True) for x in arrays]
        return case.results(xp, leaves), leaves

    return forward


def flattened(value):
    return [y for x in value for y in flattened(x)] if isinstance(value, tuple) else [value]


def of_row(row, dtype="float64", device="cpu"):
    def forward(change):
        run = nn_table.Run(ndtensor.torch, row, dtype, device)
        make = run.tensor
        run.tensor = lambda values: make(change(values) if np.asarray(values).dtype.kind == "f" else values)
        run.note = lambda name, value: flattened(value)
        return run.outputs(), [x for x in run.leaves.values() if x.requires_grad]

    return forward


OPS, LAYERS = collections.defaultdict(list), collections.defaultdict(list)
for case in CASES:
    OPS[case.op].append(case)
for row in nn_table.ROWS:
    LAYERS[row.name].append(row)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_op_table(case):
    dynamic = case.label == "mask"  # the shape of a boolean index depends on values, forward and backward
    points = [*POINTS][: -1 if case.op == "special.hyp1f1" else None]  # SciPy's does not return from infinity
    check(of_case(case), points, dynamic=dynamic)
    for dtype in ["float16" if case.narrow else "float64"] + ["complex128"] * case.complex:
        check(of_case(case, dtype), ["ordinary"], masked=dtype == "complex128", dynamic=dynamic)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("device", ["dask", "cuda"], indirect=True)
@pytest.mark.alternating
def test_the_op_table_on_other_devices(name, device):
    check(of_case(OPS[name][0], device=device), ["ordinary"], device=device)


@pytest.mark.parametrize("name", LAYERS)
def test_the_nn_table(name):
    check(of_row(LAYERS[name][-1]), [*POINTS])
    check(of_row(LAYERS[name][0], "float16"), ["ordinary"], masked=False)


@pytest.mark.parametrize("name", [name for name in LAYERS if name.islower()])
@pytest.mark.parametrize("device", ["dask", "cuda"], indirect=True)
@pytest.mark.alternating
def test_the_nn_functions_on_other_devices(name, device):
    check(of_row(LAYERS[name][-1], device=device), ["ordinary"], device=device)


def test_a_rule_that_branches_is_caught():
    class Branching(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, g):
            return g * 2 if g.any() else g

    x = xp.ones(3, requires_grad=True)
    with pytest.raises(AssertionError, match="VALUES"):
        check(lambda change: ([Branching.apply(x)], [x]), ["ordinary"])


def test_an_undefined_gradient_is_refused_by_a_check(device):
    x, trace = xp.asarray([[2, 1j], [-1j, 3]], device=device, requires_grad=True), Trace(Read.CHECK)
    with pytest.raises(RuntimeError, match="phase of an eigenvector"):
        trace.run(xp.linalg.eigh(x).eigenvectors.imag.sum().backward)
    assert trace.reads == [Read.CHECK]
