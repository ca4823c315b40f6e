"""Every op and layer under ``jit``, replayed on new input, against eager code."""

import copy
import warnings

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as ours
from ndtensor._transforms.containers import leaves, tree_map
from tests import op_table
from tests.jit.support import agree, replays
from tests.op_table.case import B
from tests.ops.test_op_table import as_leaf, generator, inner, like
from tests.torch_front.nn_table import ROWS, Run

pytestmark = [pytest.mark.jit_tables, pytest.mark.filterwarnings("ignore:.*size_average and reduce")]

LAYOUTS = [(2, "dense"), (2, "strided"), (37, "dense"), (37, "strided"), (0, "dense")]
VARIANTS = [
    pytest.param(case, is_complex, *layout, id=f"{case}-{'complex' if is_complex else 'real'}-{layout[0]}-{layout[1]}")
    for number, case in enumerate(op_table.CASES)
    for is_complex in (False, True)[: 1 + case.complex]
    for layout in (LAYOUTS[(number + is_complex) % 2], LAYOUTS[2 + (number + is_complex) % 3])
    if layout[0] == 2 or any(B in shape for shape in case.shapes)
]

# Their results depend on values that they read, such as the bounds of `arange`.
RECORDS_AGAIN = ("arange", "histogram", "linspace", "logspace")


def nearby(arrays, rng):
    return [np.asarray(x * (1 + 1e-7 * rng.uniform(size=x.shape))) for x in arrays]


@pytest.mark.parametrize(("case", "is_complex", "batch", "layout"), VARIANTS)
def test_values_and_gradients_inside(case, is_complex, batch, layout, engine):
    rng = generator(case)
    arrays = case.inputs(batch, is_complex, rng)

    def function(*given):
        results = case.results(xp, given)
        weights = [xp.asarray(like(np.empty(y.shape, y.dtype), generator(case))) for y in results]
        return [y.detach() for y in results], xp.autograd.grad(inner(xp, weights, results), given)

    jitted = xp.jit(function)
    for point in (arrays, nearby(arrays, rng), case.inputs(batch, is_complex, rng)):
        got, want = (each(*[as_leaf(x, "cpu", layout) for x in point]) for each in (jitted, function))
        agree(got, want)
        assert all(a.is_contiguous() or not b.is_contiguous() for a, b in zip(got[0], want[0]))
    assert replays(jitted) or case.op in RECORDS_AGAIN, jitted.explain()


@pytest.mark.parametrize("case", op_table.CASES, ids=str)
def test_two_derivatives_from_outside(case, native):
    rng = generator(case)
    arrays = case.inputs(2, False, rng)
    weights = [xp.asarray(like(y, rng)) for y in case.results(xp, map(xp.asarray, arrays))]

    def function(*given):
        return case.results(xp, given)

    def derivatives(function, arrays):
        given = [as_leaf(x, "cpu") for x in arrays]
        first = xp.autograd.grad(inner(xp, weights, function(*given)), given, create_graph=True)
        second = xp.autograd.grad(sum(xp.sum(xp.sin(g)) for g in first), given, materialize_grads=True)
        return [g.detach() for g in (*first, *second)]

    jitted = xp.jit(function)
    jitted(*[as_leaf(x, "cpu") for x in arrays])
    point = nearby(arrays, rng)
    agree(derivatives(jitted, point), derivatives(function, point), 1e-9)
    assert replays(jitted) or case.op in RECORDS_AGAIN, jitted.explain()


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        (case, ("float32", "float16", "float32", "bfloat16")[at % 4])
        for at, case in enumerate(op_table.CASES)
        if case.narrow
    ],
    ids=str,
)
def test_narrow_dtypes(case, dtype, native):
    rng = generator(case)

    def function(*given):
        results = case.results(xp, given)
        loss = sum(xp.sum(xp.cos(xp.abs(y).to(xp.float64) / 8)) for y in results)
        return [y.detach() for y in results], xp.autograd.grad(loss, given)

    jitted = xp.jit(function)
    for _ in range(2):
        given = [xp.asarray(x).to(dtype).requires_grad_() for x in case.inputs(19, False, rng)]
        with np.errstate(all="ignore"):
            agree(jitted(*given), function(*given), (1000 if dtype == "float32" else 16) * xp.finfo(dtype).eps)


@pytest.mark.parametrize("case", op_table.CASES, ids=str)
def test_on_a_gpu(case, gpu):
    def function(*given):
        results = case.results(xp, given)
        loss = sum(xp.sum(xp.abs(y + 0.5) ** 2) for y in results)  # the shift makes a phase count
        return [y.detach() for y in results], xp.autograd.grad(loss, given)

    jitted, rng = xp.jit(function), generator(case)
    arrays = case.inputs(2, False, rng)
    for point in (arrays, nearby(arrays, rng)):
        agree(*(each(*[as_leaf(x, gpu, "strided") for x in point]) for each in (jitted, function)))
    assert replays(jitted) or case.op in RECORDS_AGAIN, jitted.explain()


@pytest.mark.parametrize("row", {row.name: row for row in ROWS if row.name[0].isupper()}.values(), ids=str)
def test_layers(row, native):
    run = Run(ours, row)
    module, inputs, keywords = run.layer(), run.make(row.inputs), run.make(row.keywords)
    twin = copy.deepcopy(module)

    def step(module):
        copies = tree_map(lambda x: x.detach().clone() if isinstance(x, xp.Tensor) else x, (inputs, keywords))
        tracked = [x.requires_grad_() for x in leaves(copies) if isinstance(x, xp.Tensor) and x.is_floating_point()]
        args, options = tree_map(lambda x: x.clone() if isinstance(x, xp.Tensor) else x, copies)
        results = [y for y in leaves(module(*args, **options)) if y.requires_grad]
        module.zero_grad()
        sum(y.sin().sum() for y in results).backward()
        return [y.detach() for y in results], [x.grad for x in tracked]

    jitted = xp.jit(step)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for seed in range(4):
            found = []
            for function, each in ((jitted, module), (step, twin)):
                ours.manual_seed(seed)
                found.append([function(each), [x.grad for x in each.parameters()], list(each.state_dict().values())])
            agree(*found, 1e-9)
    assert replays(jitted), jitted.explain()
