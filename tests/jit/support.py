"""Comparing a jitted function with the plain one."""

import re

import numpy as np

import ndtensor as xp
from ndtensor._transforms.containers import leaves


def replays(jitted):
    """How many calls have run without Python."""
    return sum(map(int, re.findall(r"replayed (\d+) times", jitted.explain())))


def values(x):
    x = x.detach().to("cpu", copy=True)
    return (x.float() if x.dtype.kind == "V" else x).numpy()


def agree(got, want, tol=None):
    """Nested results have the same dtypes, shapes, devices and flags, and values that differ only by rounding."""
    for a, b in zip(leaves(got), leaves(want), strict=True):
        if not isinstance(b, xp.Tensor):
            assert type(a) is type(b)
            np.testing.assert_allclose(a, b, rtol=1e-9)
            continue
        assert (a.dtype, a.shape, a.device, a.requires_grad) == (b.dtype, b.shape, b.device, b.requires_grad)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(values(a), values(b))
            continue
        slack, expected = tol or max(1e-10, 300 * xp.finfo(b).eps if b.itemsize > 2 else 4 * xp.finfo(b).eps), values(b)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(values(a), expected, rtol=slack, atol=slack * float(scale))


def check(function, *calls, tol=None, recordings=1):
    """Call the function both ways on each tuple of arguments. Only the first ``recordings`` may run Python."""
    jitted = xp.jit(function)
    for arguments in calls:
        agree(jitted(*arguments), function(*arguments), tol)
    assert replays(jitted) == len(calls) - recordings, jitted.explain()
    return jitted


def normal(*shape, seed=0, **options):
    return xp.asarray(np.random.default_rng(seed).normal(size=shape), **options)
