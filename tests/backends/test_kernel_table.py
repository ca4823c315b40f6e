"""The kernel table against the ops, the backends and the docs."""

import json
import re
from pathlib import Path
from unittest import SkipTest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtensor as xp
import ndtensor.torch
from ndtensor.backend import Backend, get_backend
from ndtensor.backend._kernels import KERNELS, AbstractArray, Fallback, KernelClass, offers
from ndtensor.testing import BackendContract
from tests.backends import kernel_audit, kernels_page
from tests.support import run_python

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def audits():
    found = {}

    def audit(device):
        if device == "cuda":
            pytest.importorskip("cupy")
        if device not in found:
            found[device] = json.loads(run_python(f"from {kernel_audit.__name__} import main; main({device!r})", ROOT))
        return found[device]

    return audit


@pytest.mark.parametrize("name", ["cpu", "dask", "cuda"])
def test_every_call_matches_its_signature_and_its_rules(name, audits):
    assert audits(name)["problems"] == {}


@pytest.mark.parametrize(
    ("name", "others"), [("cpu", {"move", "persist", "rechunk"}), ("dask", {"move"}), ("cuda", {"persist", "rechunk"})]
)
def test_the_audit_reaches_every_kernel_that_the_backend_has(name, others, audits):
    calls, backend = audits(name)["calls"], get_backend(name)
    has = {spec.name for spec in KERNELS.values() if spec.is_required or offers(backend, spec.name)}
    assert set(calls) == has - others


def test_the_cpu_offers_every_optional_kernel():
    """So the audit leaves no row unchecked, but those whose formulas become generated loops, and one for chunks."""
    lacking = [spec for spec in KERNELS.values() if spec.is_optional and not offers(get_backend("cpu"), spec.name)]
    assert [spec.name for spec in lacking] == ["order_statistics", "exponentials", "softmax_vjp", "cross_entropy_terms"]


@pytest.mark.parametrize(
    ("name", "operands", "options", "result", "complaint"),
    [
        ("summ", (np.ones(2),), {}, np.ones(()), "not in the table"),
        ("sum", (np.ones(2), (0,), False), {}, np.ones(()), "do not match"),
        ("sum", (np.ones(2),), {"axis": (0,), "keepdims": True}, np.ones(()), "the rules say"),
        ("less", (np.ones(2), 1.0), {}, np.ones(2), "the rules say"),
        ("read_only", (np.ones(2),), {}, np.ones(2), "shares memory"),
    ],
)
def test_the_audit_sees_a_mismatch(name, operands, options, result, complaint):
    assert complaint in kernel_audit.problem_with(name, xp.float64, operands, options, result)


def test_every_kernel_that_an_op_declares_is_in_the_table():
    code = """
        import gc, ndtensor.special, ndtensor.torch.nn
        from ndtensor._core.dispatch.op import Op

        print(*{x.kernel for x in gc.get_objects() if issubclass(type(x), Op) and getattr(x, "replaceable", True)})
    """
    declared = set(run_python(code).split())  # in this process, other tests declare ops too
    declared.discard("to")  # this op only records a transfer, whose kernel depends on the two devices
    assert len(declared) > 200 and declared - set(KERNELS) == set()


@pytest.mark.parametrize("spec", KERNELS.values(), ids=lambda spec: spec.name)
def test_the_fallback_is_what_backend_has(spec):
    method = {KernelClass.CREATION: "create", KernelClass.RANDOM: "draw"}.get(spec.kind, spec.method)
    if method in Backend.__abstractmethods__:
        assert spec.fallback is Fallback.REQUIRED
    else:
        assert (spec.fallback is Fallback.DEFAULT) == hasattr(
            Backend, method
        ) and spec.fallback is not Fallback.REQUIRED


def test_every_backend_resolves_every_required_kernel(device):
    contract = BackendContract()
    contract.device, contract.missing_kernels = device, ()
    contract.test_every_kernel_resolves()


def test_the_contract_reports_a_missing_kernel(gpu, monkeypatch):
    from ndtensor_cupy import _backend

    contract = BackendContract()
    contract.device, contract.missing_kernels = gpu, ()
    contract.test_every_kernel_resolves()
    monkeypatch.delitem(_backend._ROUTINES, "linalg.svd")
    with pytest.raises(AssertionError, match=r"lacks the kernels \['linalg.svd'\]"):
        contract.test_every_kernel_resolves()
    contract.missing_kernels = None
    with pytest.raises(SkipTest, match=r"linalg\.svd"):
        contract.test_every_kernel_resolves()
    contract.missing_kernels = ["linalg.svd"]
    contract.test_every_kernel_resolves()


def test_bound_kernels_take_the_arguments_of_their_signatures(device):
    place = xp.zeros((), device=device).device
    names = "add", "from_host", "full", "move", "random.integers", "to_host", "write"
    run = {name: KERNELS[name].bind(get_backend(place.type), xp.float64, place.index) for name in names}
    x = run["add"](run["from_host"](np.arange(3.0)), run["full"]((3,), 2.0, dtype=xp.float64))
    run["write"](x, (0, ...), -1.0)
    assert run["to_host"](run["move"](x)).tolist() == [-1.0, 3.0, 4.0]
    assert run["to_host"](run["random.integers"]((0,) * 6, 2, xp.int64, 5, 6)).tolist() == [5, 5]


PARTS = [0, -1, None, ..., slice(None), slice(1, None, 2), slice(None, None, -1), slice(0)]
PARTS += [np.zeros(shape, int) for shape in ((), (2,), (3, 1))] + [np.ones(shape, bool) for shape in ((), (2,), (2, 2))]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PARTS), max_size=5).map(tuple))
def test_the_shape_of_a_gather_is_numpys(key):
    x = np.zeros((2, 2, 3, 2))
    try:
        wanted = np.asarray(x[key])
    except IndexError:
        return
    inferred = KERNELS["gather"].infer(x.dtype, AbstractArray(x.shape, x.dtype), kernel_audit.abstract(key))
    assert kernel_audit.fits(wanted, inferred)
    assert KERNELS["gather"].has_dynamic_shape(x, key) or None not in inferred.shape


def test_the_reference_is_current():
    assert kernels_page.PAGE.read_text(encoding="utf-8") == kernels_page.text(), f"run {kernels_page.COMMAND}"


def test_the_docs_group_the_members_as_the_code_does():
    page = (ROOT / "docs" / "backends.md").read_text(encoding="utf-8").partition("## The members of `Backend`")[2]
    rows = re.findall(r"^\| [^|]+ \| (`[^|]+) \|$", page, re.MULTILINE)
    groups = [[name for name in vars(base) if not name.startswith("_")] for base in Backend.__mro__]
    assert sorted(re.findall(r"`(\w+)`", row) for row in rows) == sorted(filter(None, groups))
