"""Helpers that many test modules share."""

import os
import subprocess
import sys
import textwrap
import tracemalloc

import numpy as np

import ndtensor as xp


def leaf(data, dtype=None):
    return xp.asarray(data, dtype=dtype, requires_grad=True)


def host(x):
    """The values of a tensor, without exporting its memory."""
    return np.array(x.tolist(), dtype=x.dtype).reshape(x.shape)


def close(got, want, tol=1e-9):
    got, want = host(got) if isinstance(got, xp.Tensor) else np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=tol, atol=tol)


def slope(function, *points):
    """The gradient of the sum of a function, at one point for each argument."""
    leaves = [leaf(point) for point in points]
    found = xp.autograd.grad(xp.sum(function(*leaves)), leaves)
    return found[0] if len(found) == 1 else found


def differences(function, point, step=1e-6):
    """The Jacobian of a NumPy function of one real array, by central differences."""
    point = np.asarray(point, dtype=float)
    units = np.eye(point.size).reshape(-1, *point.shape) * step
    columns = [(np.asarray(function(point + unit)) - function(point - unit)) / (2 * step) for unit in units]
    return np.stack(columns, axis=-1).reshape(columns[0].shape + point.shape)


def peak_of(function):
    xp.empty_cache()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_python(code, cwd=None, **environment):
    """What a program prints in a new interpreter, which must end cleanly."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | environment
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, cwd=cwd, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def flushes(device, dtype):
    """Whether subnormal numbers count as zero. They do in those of CuPy's kernels that compute in float32."""
    return str(device).startswith("cuda") and np.dtype(dtype).name in ("bfloat16", "float32", "complex64")
