"""Every op and layer under ``vmap`` against a loop, and in forward mode against reverse."""

import re

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as ours
from ndtensor._transforms.containers import leaves, tree_map, unflatten
from tests import op_table
from tests.jit.support import agree
from tests.op_table.case import B
from tests.ops.test_op_table import BATCHED, generator, inner, like
from tests.torch_front.nn_table import ROWS, Run

pytestmark = pytest.mark.filterwarnings("ignore:.*size_average and reduce")
VARIANTS = [(case, is_complex) for case in op_table.CASES for is_complex in (False, True)[: 1 + case.complex]]

KERNELS_THAT_LOOP = {"isin", "nonzero", "rechunk", "repeat", "searchsorted"}
KERNELS_THAT_LOOP |= {f"unique_{what}" for what in ("all", "counts", "inverse", "values")}
SHAPES_FROM_VALUES = ("arange", "getitem-mask")
"""These cannot be mapped, since the shape of a result depends on values that differ."""


def looped(function, axes):
    def run(*args):
        rows = [function(*[x if axis is None else x[at] for x, axis in zip(args, axes)]) for at in range(3)]
        return unflatten(rows[0], [xp.stack(column) for column in zip(*map(leaves, rows))])

    return run


def batch_of(case, is_complex, axes, device="cpu", rows=2):
    rng = generator(case)
    columns = zip(*[case.inputs(rows, is_complex, rng) for _ in range(3)])
    return [xp.asarray(x[0] if axis is None else np.stack(x), device=device) for x, axis in zip(columns, axes)]


def choices_of_axes(case):
    count = len(case.shapes)
    return [
        (0,) * count,
        *[tuple([0 if at == one else None for at in range(count)]) for one in range(count * (count > 1))],
    ]


def loss_of(results, case):
    weights = [xp.asarray(like(np.empty(y.shape, y.dtype), generator(case)), device=y.device) for y in results]
    return inner(xp, weights, results)


def with_gradients(case):
    """The results of the op, and the gradients of one element."""

    def loss(*given):
        return loss_of(results := case.results(xp, given), case), results

    return xp.grad(loss, tuple(range(len(case.shapes))), has_aux=True)


def unless_listed(case, call):
    try:
        return call()
    except RuntimeError as error:
        if str(case) in SHAPES_FROM_VALUES and "vmap: " in str(error):
            pytest.skip("its shape depends on values")
        raise


@pytest.mark.parametrize(("case", "is_complex"), VARIANTS, ids=str)
def test_vmap_of_values_and_gradients(case, is_complex):
    for axes in choices_of_axes(case):
        function, args = with_gradients(case), batch_of(case, is_complex, axes)
        mapped = xp.vmap(function, axes)
        agree(unless_listed(case, lambda: mapped(*args)), looped(function, axes)(*args))  # noqa: B023
        assert set(re.findall(r"(?m)^(?!no kernel)(\S+) loops", mapped.explain())) <= KERNELS_THAT_LOOP


@pytest.mark.parametrize(("case", "is_complex"), VARIANTS, ids=str)
def test_two_derivatives_of_vmap(case, is_complex):
    axes = choices_of_axes(case)[-1]

    def derivatives(transform):
        args = [x.requires_grad_() for x in batch_of(case, is_complex, axes)]
        loss = loss_of(transform(lambda *given: case.results(xp, given), axes)(*args), case)
        first = xp.autograd.grad(loss, args, create_graph=True)
        second = xp.autograd.grad(sum(xp.sum(xp.abs(g + 1) ** 2) for g in first), args, materialize_grads=True)
        return [g.detach() for g in (*first, *second)]

    agree(unless_listed(case, lambda: derivatives(xp.vmap)), derivatives(looped), 1e-8)


@pytest.mark.parametrize("case", op_table.CASES, ids=str)
def test_vmap_on_other_devices_and_empty_input(case, gpu):
    axes, function = choices_of_axes(case)[-1], with_gradients(case)
    device = ("dask", gpu)[op_table.CASES.index(case) % 2]
    got = unless_listed(case, lambda: xp.vmap(function, axes)(*batch_of(case, False, axes, device)))
    assert all(x.device == device for x in leaves(got))
    agree(tree_map(xp.Tensor.cpu, got), looped(function, axes)(*batch_of(case, False, axes)), 1e-9)
    if any(B in shape for shape in case.shapes):
        args = batch_of(case, False, axes, rows=0)
        agree(xp.vmap(function, axes)(*args), looped(function, axes)(*args))


@pytest.mark.jit_tables
@pytest.mark.parametrize("case", op_table.CASES, ids=str)
def test_vmap_of_a_compiled_loop(case):
    """Here the kernels are batched in a program, and not as they are called."""
    axes, function = choices_of_axes(case)[op_table.CASES.index(case) % 2 - 1], with_gradients(case)

    def in_scan(*given):
        return tree_map(lambda y: y[0], xp.scan(lambda _, xs: (None, function(*xs)), None, [x[None] for x in given])[1])

    jitted, args = xp.jit(xp.vmap(in_scan, axes)), batch_of(case, False, axes)
    for _ in range(2):
        agree(unless_listed(case, lambda: jitted(*args)), looped(function, axes)(*args), 1e-9)


@pytest.mark.parametrize(("case", "is_complex"), VARIANTS, ids=str)
def test_forward_against_reverse(case, is_complex):
    rng = generator(case)
    point = tuple(map(xp.asarray, case.inputs(2, is_complex, rng)))
    directions = tuple([xp.asarray(like(x.numpy(), rng)) for x in point])

    def function(*given):
        return case.results(xp, given)

    def dot(first, second):
        return sum(xp.sum(xp.real(xp.conj(a) * b)) for a, b in zip(first, second, strict=True))

    results, tangents = xp.jvp(function, point, directions)
    assert [(t.shape, t.dtype) for t in tangents] == [(y.shape, y.dtype) for y in results]
    weights = [xp.asarray(like(y.numpy(), rng)) for y in results]
    if not (is_complex and case.op.split(".")[-1] in ("eig", "eigh", "svd")):  # their vectors have a free phase
        agree(dot(weights, tangents), dot(xp.vjp(function, *point)[1](weights), directions), 1e-8)

    def loss(*given):
        return loss_of(function(*given), case)

    every = tuple(range(len(point)))
    by_reverse = xp.grad(lambda *given: dot(xp.grad(loss, every)(*given), directions), every)(*point)
    agree(xp.hvp(loss, point, directions), by_reverse, 1e-8)
    agree(xp.grad(lambda *given: xp.jvp(loss, given, directions)[1], every)(*point), by_reverse, 1e-8)


@pytest.mark.parametrize(("case", "is_complex"), VARIANTS, ids=str)
def test_jacobians_agree_between_the_modes(case, is_complex):
    point = list(map(xp.asarray, case.inputs(2, is_complex, generator(case))))

    def function(*given):
        return [xp.real(y * (1 + 2j)) for y in case.results(xp, given)]

    every = tuple(range(len(point)))
    want = xp.jacobian(function, every, mode="reverse", chunk_size=1)(*point)
    for mode in ("forward", "reverse"):
        agree(xp.jacobian(function, every, mode=mode, chunk_size=7)(*point), want, 1e-8)


@pytest.mark.parametrize("case", BATCHED, ids=str)
def test_an_infinite_tangent_stays_in_its_row(case):
    point = tuple(map(xp.asarray, case.inputs(2, False, generator(case))))

    def first_rows(steep):
        directions = tuple(map(xp.ones_like, point))
        for direction, shape in zip(directions, case.shapes):
            if B in shape and steep:
                direction[1] = np.inf
        return [t[0] for t in xp.jvp(lambda *given: case.results(xp, given), point, directions)[1]]

    agree(first_rows(True), first_rows(False))


@pytest.mark.parametrize("row", {row.name: row for row in ROWS if row.name[0].isupper()}.values(), ids=str)
def test_layers(row):
    if "max_norm" in str(row):
        pytest.skip("it writes to its weight, in rows that differ between the elements")
    run = Run(ours, row)
    module, tree = run.layer().eval(), (run.make(row.inputs), run.make(row.keywords))
    given = leaves(tree)
    places = [at for at, x in enumerate(given) if isinstance(x, xp.Tensor) and x.is_floating_point()]
    places = places or [at for at, x in enumerate(given) if isinstance(x, xp.Tensor)][:1]

    def function(*chosen):
        own = dict(zip(places, chosen))
        args, options = unflatten(tree, [own[at].clone() if at in own else x for at, x in enumerate(given)])
        return [y for y in leaves(module(*args, **options)) if y.is_floating_point()]

    def values_and_gradients(transform):
        args = [xp.stack([given[at].detach()] * 3) for at in places]
        args = [
            (x * xp.asarray([1, 0.9, 0.8]).reshape(-1, *[1] * (x.ndim - 1))).requires_grad_()
            if x.is_floating_point()
            else x
            for x in args
        ]
        results = transform(function, (0,) * len(args))(*args)
        wanted = [x for x in (*args, *module.parameters()) if x.requires_grad]
        return results, xp.autograd.grad(sum(y.sin().sum() for y in results), wanted, materialize_grads=True)

    agree(values_and_gradients(xp.vmap), values_and_gradients(looped), 1e-9)
    if given[places[0]].is_floating_point():
        point = [given[at].detach() for at in places]
        jacobians = [xp.jacobian(function, range(len(point)), mode=mode)(*point) for mode in ("forward", "reverse")]
        agree(*jacobians, 1e-9)
