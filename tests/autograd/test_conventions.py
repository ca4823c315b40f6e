"""Both columns of the table of conventions in docs/autograd.md."""

from collections.abc import Callable
from math import inf, nan
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, differences

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SAME, WRONG, NOT_FINITE = "same", "finite, but not ours", "not finite"
SYMMETRIC = np.array([[2.0, 1.0], [1.0, 3.0]])
TALL = np.array([[1.0, 2.0], [3.0, 5.0], [4.0, 1.0], [0.0, 1.0]])
SINGULAR, NANS = np.array([[1.0, 2.0], [2.0, 4.0]]), np.full((2, 2), nan)


class Case(NamedTuple):
    """The gradient of the sum of ``function(namespace, x)``, or the error that it raises."""

    function: Callable[..., Any]
    point: Any
    ours: Any
    torch: Any = SAME


def by_differences(function, point, torch=SAME):
    return Case(function, point, differences(lambda x: np.sum(function(np, x)), point), torch)


def hermitian(function):
    lower = differences(lambda x: np.sum(function(np, x)), SYMMETRIC)
    return Case(function, SYMMETRIC, (lower + lower.T) / 2)


def assign_twice(m, x):
    out = m.zeros(2, dtype=x.dtype, device=x.device)
    out[m.asarray([1, 0, 1], device=x.device)] = x
    return out


def complement(basis):
    return basis[:, 2:] @ basis[:, 2:].T


def turned_top_vector(m, x):
    top = m.linalg.eigh(x)[1][:, 2]
    return top[0] * top[2]


ROWS = {
    "Complex input": [Case(lambda m, z: m.real(z) ** 2 + 3 * m.imag(z), [1 - 2j], [2 + 3j])],
    "Ties in `max`, `min`, `maximum`, `minimum`": [
        Case(lambda m, x: m.max(x) + 2 * m.min(x, axis=0), [1.0, 1.0, 3.0, 3.0], [1, 1, 0.5, 0.5]),
        Case(lambda m, x: m.maximum(x[0], x[1]) + 2 * m.minimum(x[0], x[1]), [1.0, 1.0], [1.5, 1.5]),
    ],
    "Ties in `x.max(dim)`, `sort`": [
        Case(lambda m, x: x.max(0).values, [1.0, 3.0, 3.0], [0, 1, 0]),
        Case(lambda m, x: m.sort(x)[1] + 2 * m.sort(x, descending=True)[0], [3.0, 3.0, 1.0], [3, 0, 0]),
    ],
    "NaN in `max`, `min`": [
        Case(lambda m, x: x.max() + x.min(), [1.0, nan, nan], [0, 1, 1]),
        Case(lambda m, x: m.max(x, axis=0), [1.0, nan, nan], [0, 0.5, 0.5], [nan] * 3),
    ],
    "`clip` at a bound": [Case(lambda m, x: x[:2].clip(x[2], x[3]), [0.0, 1.0, 0.0, 1.0], [1, 1, 0, 0])],
    "`abs`, `copysign`, complex `sign` at 0": [
        Case(lambda m, x: m.abs(x) + 2 * m.copysign(x, x - 1), [0.0], [0]),
        Case(lambda m, z: m.abs(z) + m.real(m.sign(z) if m is xp else z.sgn()), [0j], [0]),
    ],
    "A vector or Frobenius norm at the origin": [
        *(Case(lambda m, x, p=p: m.linalg.vector_norm(x, ord=p), [0.0, 0.0], [0, 0]) for p in (0.5, 1, 2, 3, inf)),
        Case(lambda m, x: m.linalg.matrix_norm(x), np.zeros((2, 2)), np.zeros((2, 2))),
    ],
    "A singular value of 0": [Case(lambda m, x: m.linalg.matrix_norm(x, ord="nuc"), np.zeros((2, 2)), np.eye(2))],
    "`std` of equal values": [
        Case(lambda m, x: x.std(), [2.0] * 3, [0] * 3),
        Case(lambda m, x: x.std(), [0.1] * 3, [0] * 3, WRONG),
    ],
    "`hypot`, `atan2` at the origin": [
        Case(lambda m, x: m.hypot(*x), [0.0, 0.0], [0, 0], [nan, nan]),
        Case(lambda m, x: m.atan2(*x), [0.0, 0.0], [0, 0]),
    ],
    "`floor`, `ceil`, `round`, `trunc`, `sign`, `floor_divide`": [
        Case(lambda m, x: m.floor(x) + m.ceil(x) + m.round(x) + m.trunc(x) + m.sign(x), [0.0, 0.5], [0, 0]),
        Case(lambda m, x: x[0] // x[1], [2.0, 1.0], [0, 0], RuntimeError),
    ],
    "`0 ** p` with respect to `p >= 0`": [Case(lambda m, p: 0.0**p + m.zeros_like(p) ** p, [0.0, 0.5, 2.0], [0] * 3)],
    "`logaddexp` of equal infinities": [
        Case(lambda m, x: m.logaddexp(*x), [end, end], [0.5, 0.5], [nan, nan]) for end in (inf, -inf)
    ],
    "Repeated indices in an assignment": [Case(assign_twice, [1.0, 2.0, 3.0], [0, 1, 1], [1, 1, 1])],
    "`unique_*`": [Case(lambda m, x: m.unique_values(x), [2.0, 2.0, 1.0], [1, 0, 1], RuntimeError)],
    "`eigh`, `cholesky`": [
        hermitian(lambda m, x: m.linalg.cholesky(x)),
        hermitian(lambda m, x: m.linalg.eigh(x)[1][0] ** 4),
    ],
    "`pinv`": [
        by_differences(lambda m, x: m.linalg.pinv(x[:, None] * x), [1.0, 2.0]),
        by_differences(lambda m, x: m.linalg.pinv(x, rtol=0.5), SYMMETRIC, WRONG),
    ],
    "Vectors of a repeated eigenvalue or singular value": [
        Case(turned_top_vector, np.diag([2.0, 2.0, 7.0]), [[0, 0, 0.1], [0, 0, 0], [0.1, 0, 0]], NOT_FINITE),
        Case(lambda m, x: m.linalg.eigh(x)[1][0, 0], np.eye(2), NANS),
        Case(lambda m, x: m.linalg.svd(x)[0][0, 0], np.eye(2), NANS),
    ],
    "The phase of a complex eigenvector or singular vector": [
        Case(lambda m, z: m.real(m.linalg.eigh(z)[1]), [[2, 1j], [-1j, 3]], RuntimeError),
        Case(lambda m, z: m.real(m.linalg.svd(z)[0]), [[2, 1 + 1j], [-1j, 3]], RuntimeError),
    ],
    "The extra vectors of a full `svd` or `qr`": [
        by_differences(lambda m, x: complement(m.linalg.svd(x)[0]), TALL, 0 * TALL),
        by_differences(lambda m, x: complement(m.linalg.qr(x, mode="complete")[0]), TALL, RuntimeError),
        Case(lambda m, x: m.linalg.svd(x)[0][:, 2], TALL, RuntimeError, 0 * TALL),
    ],
    "`slogdet` of a singular matrix; `qr` with a zero on the diagonal of `R`": [
        Case(lambda m, x: m.linalg.slogdet(x)[1], SINGULAR, NANS, NOT_FINITE),
        Case(lambda m, x: m.linalg.qr(x)[1], np.diag([1.0, 0.0]), NANS, NOT_FINITE),
    ],
}
every_case = pytest.mark.parametrize("case", [pytest.param(case, id=row) for row in ROWS for case in ROWS[row]])


def check(case, m, x, want):
    total = case.function(m, x).sum()
    if want is RuntimeError:
        with pytest.raises(RuntimeError, match=r"depends on|not implemented|not differentiable|specified up to"):
            total.backward()
        return
    total.backward()
    found = np.array(x.grad.tolist())
    if want is NOT_FINITE:
        assert not np.isfinite(found).any()
    elif want is WRONG:
        assert np.isfinite(found).all() and not np.allclose(found, case.ours, atol=1e-3)
    else:
        close(found, want, 1e-6)


def test_every_documented_row_has_cases():
    page = (Path(__file__).parents[2] / "docs" / "autograd.md").read_text(encoding="utf-8")
    table = page.split("| Point | Gradient | PyTorch |\n|---|---|---|\n")[1].split("\n\n")[0]
    assert [line.split(" | ")[0].removeprefix("| ") for line in table.splitlines()] == list(ROWS)


@every_case
def test_our_column(case, device):
    check(case, xp, xp.asarray(case.point, device=device, requires_grad=True), case.ours)


@pytest.mark.torch
@every_case
def test_the_column_for_pytorch(case):
    import array_api_compat.torch as torch

    x = torch.asarray(np.array(case.point)).requires_grad_()
    check(case, torch, x, case.ours if case.torch is SAME else case.torch)
