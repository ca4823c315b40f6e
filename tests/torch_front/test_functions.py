"""The table of functions and methods, against PyTorch and across devices."""

import ast
import contextlib
import importlib
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as front
from ndtensor._methods import Methods
from tests.torch_front.function_table import ROWS, as_method, evaluate

BESIDE_THE_TABLE = [
    f"test_{name}.py" for name in ("amp", "front", "func", "idioms", "linalg_ex", "sampling", "sparse", "switch")
]


def forms(suffix):
    found = (as_method(row, suffix) for row in ROWS if "axis=" not in row and not row.startswith("T.where"))
    return list(dict.fromkeys(code for name, code in found if name and callable(getattr(xp.Tensor, name, None))))


METHODS, IN_PLACE = forms(""), forms("_")


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def describe(result, tensors):
    """What a result is, with each tensor's values left out and the tensor added to ``tensors``."""
    if hasattr(result, "requires_grad"):
        tensors.append(result)
        return str(result.dtype).removeprefix("torch."), tuple(result.shape)
    if isinstance(result, tuple | list):
        fields = getattr(result, "_fields", None) or getattr(result, "__match_args__", ())
        return fields, [describe(each, tensors) for each in result]
    return str(result).removeprefix("torch.")


def values(x):
    return np.array(x.detach().clone().tolist(), dtype=complex).reshape(x.shape)


def run(code, library, narrow=False):
    """The description of a row's result, its values, and the gradients of a weighted sum of them."""
    tensors = []
    with quietly():
        result, leaves = evaluate(code, library, narrow)
        kind, found = describe(result, tensors), [values(x) for x in tensors]
        tracked = [x for x in tensors if x.requires_grad]
        gradients = [None] * len(leaves)
        if tracked and leaves:
            weights = [
                np.cos(np.arange(x.numel()) + 1.0).reshape(x.shape) * (1 + 0.5j if x.is_complex() else 1)
                for x in tracked
            ]
            seeds = [library.tensor(w, dtype=x.dtype, device=x.device) for w, x in zip(weights, tracked)]
            try:
                gradients = library.autograd.grad(tracked, leaves, seeds, allow_unused=True)
            except (NotImplementedError, RuntimeError) as error:
                if library is front or not re.search("not implemented|modified by an inplace", str(error)):
                    raise
                return kind, found, []
        return kind, found, [np.zeros(x.shape) if g is None else values(g) for x, g in zip(leaves, gradients)]


def agree(got, want, narrow=False, dtypes=True):
    strip = (lambda kind: kind) if dtypes else (lambda kind: re.sub(r"(float|complex|int)\d+", r"\1", str(kind)))
    assert strip(got[0]) == strip(want[0])
    tolerance = 1e-2 if "float16" in str(want[0]) else 2e-4 if narrow or re.search("t32|x64", str(want[0])) else 1e-7
    for what, ours, theirs in zip(("value", "gradient"), got[1:], want[1:]):
        for a, b in zip(ours, theirs):
            known = np.ones(b.shape, bool) if what == "value" else np.isfinite(b)  # ours is 0 where nothing is reached
            np.testing.assert_allclose(a[known], b[known], rtol=tolerance, atol=tolerance, err_msg=what)


@pytest.mark.torch
@pytest.mark.parametrize("code", ROWS)
def test_functions(code):
    import torch

    for narrow in (False, True):
        agree(run(code, front, narrow), run(code, torch, narrow), narrow)


@pytest.mark.torch
@pytest.mark.parametrize("code", METHODS)
def test_methods(code):
    """A method promotes as ``ndtensor`` does, so with mixed operands or integers it may be wider."""
    import torch

    agree(run(code, front), run(code, torch), dtypes=not promotes(code))


def promotes(code):
    return re.match(r"\(([ijb]\b.*|x\.float\(\))\)\.\w+\(", code) and not re.search(
        r"\.(\w*sum\(|\w*prod|scatter)", code
    )


@pytest.mark.torch
def test_in_place_methods(subtests):
    import torch

    compared = set()
    for code in IN_PLACE:
        code = code.replace(".clone().logical", ".detach().clone().logical")  # PyTorch keeps the old gradient
        try:
            want = run(code, torch)
        except (RuntimeError, TypeError):  # the result has another shape or kind
            continue
        with subtests.test(code):
            agree(run(code, front), want)
        compared.add(re.search(r"\.clone\(\)\.(\w+)", code)[1])
    assert compared == {re.search(r"\.clone\(\)\.(\w+)", code)[1] for code in IN_PLACE}


def is_one_call(code):
    call = ast.parse(code, mode="eval").body
    return isinstance(call, ast.Call) and call.args and re.fullmatch(r"T\.[\w.]+", ast.unparse(call.func))


@pytest.mark.torch
def test_out_is_filled_wherever_pytorch_takes_it(subtests):
    import torch

    def fill(code, library):
        with quietly(), library.no_grad():
            result, _ = evaluate(code, library)
            single = isinstance(result, library.Tensor)
            out = result.new_empty(0) if single else tuple(x.new_empty(0) for x in result)
            returned, _ = evaluate(f"{code[:-1]}, out=out)", library, names={"out": out})
        assert all(a is b for a, b in zip(*(([x] if single else x) for x in (returned, out))))
        tensors = []
        return describe(returned, tensors), [values(x) for x in tensors], []

    compared = 0
    for code in filter(is_one_call, ROWS):
        try:
            want = fill(code, torch)
        except (TypeError, AttributeError, RuntimeError, AssertionError):
            continue
        compared += 1
        with subtests.test(code):
            agree(fill(code, front), want)
    assert compared > 500


# These ask about host memory, or need tensors that they make themselves to be on the CPU.
HOST_ONLY = re.compile(r"Tensor|from_|frombuffer|is_cpu|get_device|data_ptr|\"cpu\"|\.cpu\(")
FIRST_OF_EACH = list(
    {re.match(r"[^,]*?\(|", row)[0]: row for row in reversed(ROWS) if not HOST_ONLY.search(row)}.values()
)


@pytest.mark.parametrize("code", FIRST_OF_EACH)
@pytest.mark.parametrize("device", ["dask", "cuda"], indirect=True)
def test_devices_agree_with_the_cpu(code, device):
    with front.device(device):
        got = run(code, front)
    agree(got, run(code, front))


def mentioned(text):
    return set(re.findall(r"\b[Tt]\.([\w.]+)", text))


def test_every_function_has_a_row():
    beside = "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in BESIDE_THE_TABLE)
    covered = mentioned(" ".join(ROWS)) | mentioned(beside)
    offered = {
        f"{path}.{name}".lstrip(".")
        for path in ("", "fft", "linalg", "special", "random", "testing", "cuda", "autograd.functional")
        for module in [importlib.import_module(f"ndtensor.torch.{path}".rstrip("."))]
        for name in module.__all__
        if callable(found := getattr(module, name))
        and not any(found is getattr(home, name, None) for home in (xp, xp.cuda, front.nn.functional))  # tested there
        and not (path == "random" and name in front.__all__)
    }
    assert offered - covered == set()


def test_every_method_has_a_row():
    folders = (Path(__file__).parent, *(Path(__file__).parents[1] / name for name in ("methods", "autograd")))
    beside = [
        path.read_text(encoding="utf-8") for path in folders[0].glob("test_*.py") if path.name in BESIDE_THE_TABLE
    ]
    beside += [path.read_text(encoding="utf-8") for folder in folders[1:] for path in folder.glob("*.py")]
    covered = set(re.findall(r"(?<!\bT)\.(\w+)", " ".join([*ROWS, *METHODS, *IN_PLACE, *beside])))
    elsewhere = "chunks compute conjugate cuda persist pin_memory rechunk to_device to_numpy unwrap"
    assert {name for name in dir(Methods) if name[0] != "_"} - covered <= set(elsewhere.split())
