"""Every function and layer of ``nn`` against PyTorch, and on every device against the CPU."""

import copy
import io
import itertools
import pickle
import warnings

import numpy as np
import pytest

import ndtensor.torch as ours
from tests.torch_front.nn_table import LARGE, ROWS, Run

pytestmark = pytest.mark.filterwarnings("ignore:.*size_average and reduce")
NAMES = sorted({row.name for row in ROWS})
LAYERS = [name for name in NAMES if name[0].isupper()]
TOLERANCE = {"float64": 1e-9, "float32": 3e-5, "float16": 3e-2}

# These are random, have no forward, or are base classes. test_nn_module.py and test_nn_behaviour.py cover them.
WITHOUT_A_ROW = {
    "Buffer", "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict", "ParameterList", "RNNBase",
    "RNNCellBase", "affine_grid", "grid_sample", "gumbel_softmax",
}  # fmt: skip

# In float64, PyTorch rounds a constant in the derivatives of these to float32.
ROUNDED = {"Hardsigmoid", "binary_cross_entropy", "celu", "hardsigmoid"}


def order_of(row):
    """How many derivatives PyTorch gets right. test_nn_behaviour.py checks the rest by finite differences."""
    lacks_it = row.name in ("Hardsigmoid", "MultiMarginLoss", "hardsigmoid", "multi_margin_loss")
    fails = row.options.get("bias") is not None and row.options.get("weight", 0) is None
    forgets_the_scale = row.options.get("scale_grad_by_freq")
    switches_sides_at_the_kink = row.name in ("Softplus", "prelu", "softplus") and len([*row.args, *row.options]) > 1
    is_clamped = row.name == "binary_cross_entropy" and row.args[0].shape == (4,)  # at 0 and 1 it means nothing
    return 1 if lacks_it or fails or forgets_the_scale or switches_sides_at_the_kink or is_clamped else 2


def rows_of(name):
    return [row for row in ROWS if row.name == name]


def a_few(name):
    rows = rows_of(name)
    return rows[:: -(len(rows) // 2 or 1)]


def agree(got, want, row, tolerance):
    assert list(got) == list(want), str(row)
    for name, (dtype, values) in want.items():
        assert (got[name][0], got[name][1].shape) == (dtype, values.shape), f"{name} of {row}"
        scale = max(np.abs(values[np.isfinite(values)]).max(initial=0), 1)
        np.testing.assert_allclose(got[name][1], values, 0, tolerance * scale, err_msg=f"{name} of {row}")


def quietly(function, *args):
    with warnings.catch_warnings(action="ignore"):
        return function(*args)


def test_every_offered_name_has_a_row():
    offered = {name for name in ours.nn.__all__ if name[0].isupper()} | set(ours.nn.functional.__all__)
    assert offered - WITHOUT_A_ROW == set(NAMES)


@pytest.mark.torch
@pytest.mark.parametrize("name", NAMES)
def test_values_dtypes_and_two_derivatives_match_pytorch(name):
    import torch.nn.attention

    for row in rows_of(name):
        for dtype, order in (("float32", 1), ("float64", order_of(row))):
            with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # the one with two derivatives
                want = quietly(Run(torch, row, dtype).results, order)
            agree(Run(ours, row, dtype).results(order), want, row, max(TOLERANCE[dtype], 1e-7 * (name in ROUNDED)))


@pytest.mark.torch
@pytest.mark.parametrize("row", LARGE, ids=str)
def test_input_that_is_cut_into_tiles_matches_pytorch(row, threads):
    import torch

    threads(3)
    for dtype, order, column_major in (("float32", 1, False), ("float64", 2, True)):
        got, want = (quietly(Run(each, row, dtype, "cpu", column_major).results, order) for each in (ours, torch))
        agree(got, want, row, TOLERANCE[dtype])


@pytest.mark.torch
@pytest.mark.parametrize("name", NAMES)
def test_results_that_pytorch_can_view_can_be_viewed(name):
    import torch

    for row, column_major in itertools.product(a_few(name), (False, True)):
        own, theirs = (quietly(Run(each, row, column_major=column_major).outputs) for each in (ours, torch))
        assert all(a.is_contiguous() or not b.is_contiguous() for a, b in zip(own, theirs)), f"{row}, {column_major=}"


@pytest.mark.torch
@pytest.mark.parametrize("name", LAYERS)
def test_layers_print_as_pytorchs_and_pickles_pass_both_ways(name):
    import torch.nn.attention

    for row in rows_of(name):
        theirs, own = quietly(Run(torch, row).layer), Run(ours, row).layer()
        assert repr(own) == repr(theirs)
        assert own.state_dict()._metadata == theirs.state_dict()._metadata
    assert [key for key in vars(theirs) if not key.startswith("_") and not hasattr(own, key)] == []
    opened, given_back = exchanged(theirs, torch, ours), exchanged(own, ours, torch)
    assert type(opened) is type(own) and type(given_back) is type(theirs)
    assert all(type(x) is ours.nn.Parameter for x in opened.parameters())
    agree(outputs_of(opened, row), outputs_of(own, row), row, 0)
    agree(quietly(outputs_of, given_back, row, torch), quietly(outputs_of, theirs, row, torch), row, 0)


def exchanged(module, writer, reader):
    stream = io.BytesIO()
    writer.save(module, stream)
    return reader.load(io.BytesIO(stream.getvalue()), weights_only=False)


def outputs_of(module, row, library=ours):
    run = Run(library, row)
    run.note("result", module(*run.make(row.inputs), **run.make(row.keywords)))
    return run.found


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("device", ["dask", "cuda"], indirect=True)
@pytest.mark.alternating
def test_other_devices_match_the_cpu(name, device):
    for row in a_few(name)[: 1 if device == "dask" else None]:
        agree(Run(ours, row, device=device).results(), Run(ours, row).results(), row, TOLERANCE["float64"])


@pytest.mark.parametrize("name", NAMES)
def test_half_precision_keeps_its_dtype_and_stays_close(name):
    row = rows_of(name)[0]
    want = {
        key: (dtype.replace("float32", "float16"), x) for key, (dtype, x) in Run(ours, row, "float32").results().items()
    }
    agree(Run(ours, row, "float16").results(), want, row, TOLERANCE["float16"])


@pytest.mark.parametrize("name", LAYERS)
def test_layers_survive_pickle_and_deepcopy(name):
    row = rows_of(name)[-1]
    module = Run(ours, row).layer()
    twins, want = [pickle.loads(pickle.dumps(module)), copy.deepcopy(module)], outputs_of(module, row)
    for twin in twins:
        assert [type(x) for x in twin.parameters()] == [type(x) for x in module.parameters()]
        agree(outputs_of(twin, row), want, row, 0)
