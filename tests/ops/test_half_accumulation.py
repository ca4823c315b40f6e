"""Sums, counts and partial results of half types have 32 bits, and only the result is rounded."""

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from tests.support import host

pytestmark = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)

N = 70_000  # above the largest float16
SMALL = 2.0**-4


def close(got, want):
    np.testing.assert_allclose(host(got).astype(float), want, rtol=xp.finfo(got).eps)


def zeros_for(x):
    return xp.zeros(len(x), dtype=xp.int64, device=x.device)


def into(method, *arguments, **options):
    return lambda x: getattr(x.new_zeros(1), method)(0, zeros_for(x), x, *arguments, **options)[0]


# A function of N elements that are all SMALL, its value, and each slope.
CASES = {
    "mean": (xp.mean, SMALL, 1 / N),
    "nanmean": (xp.nanmean, SMALL, 1 / N),
    "average": (lambda x: xp.average(x, weights=zeros_for(x) + N), SMALL, 1 / N),
    "amax": (torch.amax, SMALL, 1 / N),
    "median": (torch.median, SMALL, 1 / N),
    "norm": (torch.norm, SMALL * N**0.5, N**-0.5),
    "cumsum": (lambda x: x.cumsum(0)[-1], SMALL * N, 1),
    "dot": (lambda x: x.dot(x), SMALL**2 * N, 2 * SMALL),
    "einsum": (lambda x: xp.einsum("i,i,i->", x, x, x), SMALL**3 * N, 3 * SMALL**2),
    "bincount": (lambda x: xp.bincount(zeros_for(x), x)[0], SMALL * N, 1),
    "index_add": (into("index_add"), SMALL * N, 1),
    "scatter_add": (into("scatter_add"), SMALL * N, 1),
    "index_put": (lambda x: x.new_zeros(1).index_put((zeros_for(x),), x, True)[0], SMALL * N, 1),
    "put": (lambda x: x.new_zeros(1).put_(zeros_for(x), x, True)[0], SMALL * N, 1),
    "scatter-mean": (into("scatter_reduce", "mean", include_self=False), SMALL, 1 / N),
    "index-amax": (into("index_reduce", "amax"), SMALL, 1 / N),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", CASES)
def test_many_terms(name, dtype, device):
    function, want, slope = CASES[name]
    x = xp.full(N, SMALL, dtype=getattr(xp, dtype), device=device, requires_grad=True)
    y = function(x)
    assert y.dtype == x.dtype
    close(y, want)
    close(xp.autograd.grad(y * 8, x)[0][:: N // 3], 8 * slope)


REPEATS = {
    "gather": lambda x, index: x.gather(0, index),
    "index_select": lambda x, index: x.index_select(0, index),
    "embedding": lambda x, index: torch.nn.functional.embedding(index, x[:, None]),
    "repeat": lambda x, index: x.repeat(len(index)),
    "repeat_interleave": lambda x, index: x.repeat_interleave(len(index)),
    "expand": lambda x, index: x.expand(len(index)),
    "broadcast": lambda x, index: x + index,
}


@pytest.mark.parametrize("name", REPEATS)
def test_a_gradient_adds_many_repeats(name, device):
    x = xp.ones(1, dtype=xp.bfloat16, device=device, requires_grad=True)
    y = REPEATS[name](x, xp.zeros(5120, dtype=xp.int64, device=device))
    assert xp.autograd.grad(y, x, xp.ones_like(y))[0].tolist() == [5120]


def test_partial_sums_between_chunks_are_not_rounded(device):
    values = xp.asarray([6e4, 6e4, 1, 1, -6e4, -6e4], dtype=xp.float16, device=device)
    assert values.new_zeros(1).index_add(0, zeros_for(values), values).tolist() == [2]
    assert [values.sum().item(), values.diag().trace().item(), values.dot(xp.ones_like(values)).item()] == [2, 2, 2]


def test_factors_and_wide_operands_are_not_rounded_first(device):
    def half(values):
        return xp.asarray(values, dtype=xp.float16, device=device)

    big, first = half([[256, 256]]), xp.zeros(2, dtype=xp.int64, device=device)
    close(torch.addmm(half([[6e4]]), big, big.T, beta=2, alpha=-1), [[12e4 - 2**17]])
    close(torch.addmv(half([0]), big, big[0], alpha=2**-8), [512])
    close(torch.addr(half([[0]]), big[0, :1], big[0, :1], alpha=2**-8), [[256]])
    close(torch.baddbmm(half([0]), big[None], big.T[None], alpha=2**-8), [[[512]]])
    close(torch.addbmm(half([0]), big[None], big.T[None], alpha=2**-8), [[512]])
    close(torch.linalg.multi_dot([big, big.T, half([[2**-8]])]), [[512]])
    close(half([0]).index_add(0, first, half([6e4, -59008]), alpha=4), [3968])
    wide = xp.asarray([1e5, -99e3], dtype=xp.float32, device=device)
    close(half([0]).scatter_add(0, first, wide), [1000])
    close(half([0]).scatter_reduce(0, first, wide, "sum"), [1000])
    close(half([2**-10]).scatter_reduce(0, first, half([2**-14, 2**14]), "prod"), [2**-10])
    close(xp.einsum("i,i->", half([2**-8] * 2), first + 2**17), 1024)
    close(xp.polyval(half([256, -65504]), half(256)), 32)


def test_scatters_of_huge_float32_values(device):
    x, index = xp.ones(1, dtype=xp.float32, device=device), xp.zeros(4, dtype=xp.int64, device=device)
    close(x.scatter_reduce(0, index, x.new_full((4,), 2.0**127), "mean", include_self=False), [2.0**127])
    close(x.scatter_reduce(0, index, x.new_tensor([2.0**100] * 2 + [2.0**-100] * 2), "prod"), [1])


WRITES = {
    "index_add_": lambda x, index, values: x.index_add_(0, index, values),
    "index_add_-alpha": lambda x, index, values: x.index_add_(0, index, values, alpha=2),
    "index_copy_": lambda x, index, values: x.index_copy_(0, index, values),
    "index_fill_": lambda x, index, values: x.index_fill_(0, index, 7),
    "index_put_": lambda x, index, values: x.index_put_((index,), values, True),
    "index_reduce_": lambda x, index, values: x.index_reduce_(0, index, values, "mean", include_self=False),
    "put_": lambda x, index, values: x.put_(index, values, True),
    "scatter_": lambda x, index, values: x.scatter_(0, index, values, reduce="multiply"),
    "scatter_add_": lambda x, index, values: x.scatter_add_(0, index, values),
    "scatter_reduce_": lambda x, index, values: x.scatter_reduce_(0, index, values, "sum"),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_scatter_that_raises_changes_nothing(name, device):
    x = xp.asarray([1, 2, 3], dtype=xp.float16, device=device)
    with pytest.raises(IndexError):
        WRITES[name](x, xp.asarray([0, 2], device=device) + 1, x.new_ones(2))
    assert x.tolist() == [1, 2, 3]
    if device == "cpu" and name not in ("index_copy_", "index_fill_", "index_reduce_"):
        with pytest.raises(RuntimeWarning, match="overflow"):
            WRITES[name](x, xp.asarray([0, 1, 1]), x.new_full((3,), 6e4))
        assert x.tolist() == [1, 2, 3]
