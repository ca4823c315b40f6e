"""The backend on CuPy's real host-side code, which the stand-in only imitates. No kernel runs."""

import sys
from pathlib import Path

import pytest

from tests.support import run_python

pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it replaces C functions inside CuPy")

PROGRAM = """
    import dry_run
    import ndtensor as xp

    def outcome(expression, dtype, device):
        x = xp.ones((2, 3, 3), dtype=dtype, device=device)
        try:
            y = eval(expression)
        except (TypeError, ValueError) as error:
            return type(error)
        return y.shape, y.dtype, y.numpy(force=True).dtype.type, y.stride() if y.size > 1 else None

    for expression in '''
        x + x; x * 0.5; x == 3; x // x; x % x; x << 1; x ** 2.0; -x; abs(x); xp.sign(x); xp.round(x); xp.expm1(x);
        xp.tanh(x); xp.maximum(x, x[0]); xp.nextafter(x, x); xp.logical_or(x, x); xp.special.expit(x);
        xp.where(x != 0, x, x); xp.where(x != 0, True, x); xp.tril(x); xp.clip(x, 0.0, 1.0); xp.roll(x, 1, axis=1);
        xp.concat([x, x], axis=1); xp.stack([x, x], axis=2); xp.sum(x, axis=1); xp.mean(x); xp.max(x, axis=0);
        xp.argmax(x, axis=1); xp.argmin(x); xp.sort(x, axis=0); xp.argsort(x, axis=1);
        xp.argsort(x, axis=0, descending=True); xp.cumulative_sum(x, axis=0); xp.cumulative_prod(x, axis=1);
        xp.vecdot(x, x); x[:, [0, 0]]; x[[0, 0], :, [0, 0]]; x[::-1, 1].clone(); x[2:].clone(); x[1, 2, 2] + x[0, 0, 0];
        x[0, :, 3:].clone(); x[:1].expand(2, 3, 3).clone(); x.view(xp.uint8)[..., 1:].clone(); x[:, 1:].add_(x[:, :-1]);
        x.to(xp.bfloat16); x.to(xp.bool); xp.full_like(x, 1); xp.eye(2, k=3, dtype=x.dtype, device=x.device);
        xp.arange(0, 2, dtype=x.dtype, device=x.device); xp.linspace(0, 1, 3, dtype=x.dtype, device=x.device)
    '''.split(";"):
        for dtype in "bool int8 uint64 int64 float16 bfloat16 float32 complex128".split():
            found, expected = (outcome(expression.strip(), dtype, device) for device in ("cuda", "cpu"))
            if found != expected:
                print(expression, dtype, found, expected)

    # One kernel for a scalar, a 0-d tensor, a broadcast row and two results, whatever the scalar's value.
    x, row, point = (xp.ones(shape, dtype=xp.float32, device="cuda") for shape in ((1024, 1024), (1024,), ()))
    formula = xp.fuse(lambda scale: (y := xp.where(x > 0, x * scale + row, 0.0) ** 2 / point, y < x.T))
    dry_run.sources.clear()
    for scale in (3, 0.5):
        print(*[(y.shape, y.unwrap().dtype.name) for y in formula(scale)])
    print(["ndtensor_kernel" in source for source in dry_run.sources])
    print(dry_run.first_words[-1] == x.data_ptr())  # the struct is passed by value
"""


def test_results_have_the_dtypes_and_strides_of_the_cpu_and_a_formula_is_one_kernel():
    results = "((1024, 1024), 'float32') ((1024, 1024), 'bool')"
    assert run_python(PROGRAM, cwd=Path(__file__).parents[2] / "cupy_stand_in").splitlines() == [
        results,
        results,
        "[True]",
        "True",
    ]
