"""The user's function on each chunk."""

import functools
import threading

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.stats

import ndtensor as xp
from ndtensor.torch import nn
from tests.backends.on_dask.watching import Source
from tests.support import close, differences, host, leaf

DATA = np.random.default_rng(0).normal(size=(11, 9))
CHUNKS = ((4, 1, 6), (5, 4))
GLOBAL = leaf(2.0)


def lazily(x):
    return xp.asarray(x).to("dask", chunks=CHUNKS)


def blurred(block):
    return scipy.ndimage.uniform_filter(np.asarray(block), 3, mode="constant", cval=9.0)


@pytest.mark.parametrize("device", ["cpu", "dask"], indirect=False)
@pytest.mark.parametrize("boundary", ["none", "reflect", "periodic", "nearest", 2.5, {0: "reflect", 1: "none"}])
def test_boundaries_are_those_of_dask_array(boundary, device):
    want = da.from_array(DATA, 6).map_overlap(blurred, depth=(2, 1), boundary=boundary, dtype=float).compute()
    x = lazily(DATA) if device == "dask" else xp.asarray(DATA)
    got = xp.map_overlap(blurred, x, depth=(2, 1), boundary=boundary)
    assert got.device == device and getattr(got, "chunks", CHUNKS) == CHUNKS
    close(got, want)


def test_it_is_lazy_and_takes_its_variables_as_they_are_now():
    source, k, offsets, results = Source(DATA[:8], 4), xp.asarray(2.0), np.ones(9), []
    for power in (1, 2):
        results.append(xp.map_blocks(lambda block: k * block**power + offsets, source.tensor()))  # noqa: B023
        k += 1
        offsets += 1
    assert not source.reads
    close(results[0], 2 * DATA[:8] + 1)
    close(results[1], 3 * DATA[:8] ** 2 + 2)


def test_other_shapes_and_dtypes():
    counts = xp.map_blocks(lambda block: xp.sum(block > 0, axis=0, keepdims=True), lazily(DATA))
    assert (counts.chunks, counts.dtype) == (((1, 1, 1), (5, 4)), xp.int64)
    close(counts, np.add.reduceat(DATA > 0, [0, 4, 5], dtype=int))
    close(xp.map_blocks(lambda block: block[1::2], lazily(DATA)), DATA[[1, 3, 6, 8, 10]])
    assert xp.map_blocks(xp.exp, xp.zeros((0, 3), device="dask")).shape == (0, 3)
    assert xp.map_blocks(xp.exp, xp.zeros((), device="dask")).item() == 1


def test_the_function_may_write_to_its_chunk():
    x = lazily(DATA).persist()
    close(xp.map_blocks(lambda block: block.mul_(2), x), DATA * 2)
    close(x, DATA)


def formula(x, row, k):
    def smooth(block, weights):
        block = xp.sin(k * block * weights)
        return xp.roll(block, 1, axis=0) * xp.roll(block, -2, axis=1) - block.mean()

    overlapped = xp.map_overlap(smooth, x, row, depth={0: (1, 0), -1: 2}, boundary=("periodic", "none"))
    return xp.map_blocks(lambda block, weights: xp.cumulative_sum(block * weights, axis=1)[::2] * k, overlapped, row)


def test_two_orders_of_derivative_in_operands_and_in_variables():
    def loss(p):
        return xp.sum(formula(lazily(DATA) * p[0] + p[1], xp.asarray(DATA[:1]) * p[2], p[3]) ** 2)

    point, direction = np.array([0.7, 0.2, 1.1, 0.9]), xp.asarray([1.0, -2.0, 0.5, 3.0])
    slope = xp.grad(loss)
    close(slope(xp.asarray(point)), differences(lambda p: loss(xp.asarray(p)).item(), point), 1e-6)
    ahead, behind = (slope(xp.asarray(point) + step * direction) for step in (1e-6, -1e-6))
    close(xp.grad(lambda p: slope(p) @ direction)(xp.asarray(point)), host(ahead - behind) / 2e-6, 1e-6)
    close(xp.jvp(loss, (xp.asarray(point),), (direction,))[1], host(slope(xp.asarray(point)) @ direction))


def test_a_modules_parameters_get_gradients():
    layer, x = nn.Conv2d(1, 2, 3, padding=1).double(), xp.asarray(DATA)[None]
    want = xp.autograd.grad(xp.sum(layer(x) ** 2), list(layer.parameters()))
    xp.sum(xp.map_overlap(layer, x.to("dask", chunks=4), depth=(0, 1, 1)) ** 2).backward()
    for parameter, slope in zip(layer.parameters(), want, strict=True):
        close(parameter.grad, host(slope))


def test_elements_that_are_not_used_give_no_nan():
    x = leaf([0.0, 4.0, 9.0])
    lazy = x.to("dask", chunks=2)
    for y in (xp.map_blocks(xp.sqrt, lazy), xp.map_overlap(xp.positive, xp.sqrt(lazy), depth=1)):
        close(xp.autograd.grad(y[1:].sum(), x, retain_graph=True)[0], [0, 1 / 4, 1 / 6])


def test_under_other_modes():
    def doubled(x):
        return xp.map_blocks(lambda block: block * xp.full((), 2.0), x + 1).sum()

    with xp.no_grad(), xp.device("dask"):
        close(doubled(lazily(DATA)), 2 * (DATA + 1).sum())
    for transformed in (xp.fuse(doubled), functools.partial(xp.autograd.checkpoint, doubled)):
        close(xp.grad(transformed)(lazily(DATA)), np.full_like(DATA, 2))
    jitted = xp.jit(doubled)
    close(xp.stack([jitted(lazily(DATA * n)) for n in range(3)]), [2 * (DATA * n + 1).sum() for n in range(3)])
    with pytest.raises(RuntimeError, match="take no batch"):
        xp.vmap(doubled)(lazily(DATA))


def test_the_trial_changes_nothing_and_may_fail():
    layer = nn.BatchNorm1d(9).double()
    with pytest.raises(ValueError, match="read-only"):
        xp.map_blocks(layer, xp.asarray(DATA).to("dask", chunks=(4, -1)))
    assert not layer.running_mean.any() and not layer.num_batches_tracked
    squares = np.arange(1.0, 5)[:, None, None] * np.eye(3)
    lazy = xp.asarray(squares).to("dask", chunks=(2, -1, -1))
    close(
        xp.map_blocks(lambda block: xp.linalg.cholesky(block - 0.9 * xp.eye(3)), lazy, dtype=xp.float64) ** 2,
        squares - 0.9 * np.eye(3),
    )


def test_scipy_objects_in_the_closure():
    sos, normal = scipy.signal.butter(2, 0.3, output="sos"), scipy.stats.norm(1, 2)
    got = xp.map_blocks(
        lambda block: normal.pdf(scipy.signal.sosfilt(sos, block.numpy())), lazily(DATA).rechunk({1: -1})
    )
    close(got, normal.pdf(scipy.signal.sosfilt(sos, DATA)))


def drawing(generator):
    return lambda block: block + xp.asarray(generator.normal(size=block.shape))


def with_a_global(block):
    return block * GLOBAL


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: xp.map_blocks(xp.sum, x), ValueError, "keepdims"),
        (lambda x: xp.map_blocks(lambda block: None, x), TypeError, "NoneType"),
        (lambda x: xp.map_blocks(x, xp.exp), TypeError, "a function and then"),
        (lambda x: xp.map_blocks(xp.add, x, x[0]), ValueError, "same number of axes"),
        (lambda x: xp.map_blocks(lambda block: block + x, x), ValueError, "not on the CPU"),
        (lambda x: xp.map_blocks(lambda block: block + xp.random.Generator().random(()), x), RuntimeError, "random"),
        (lambda x: xp.map_blocks(drawing(xp.random.Generator(0)), x.detach()), RuntimeError, "random"),
        (lambda x: xp.map_blocks(drawing(np.random.default_rng(0)), x.detach()), RuntimeError, "random"),
        (lambda x: xp.map_blocks(xp.exp, x, dtype=xp.float32), TypeError, "gives float64"),
        (lambda x: xp.map_blocks(blurred, x), RuntimeError, "left the Array API"),
        (lambda x: xp.map_blocks(functools.partial(print, threading.Lock()), x), TypeError, "copied now"),
        (lambda x: xp.map_blocks(lambda block: block[block[:, 0] > 0], x).cpu(), ValueError, "for one chunk"),
        (lambda x: xp.map_blocks(lambda b: b if b.min() > 0 else b > 0, x).cpu(), TypeError, "bool for one chunk"),
        (lambda x: xp.map_overlap(lambda block: block[1:], x, depth=1), ValueError, "keep the shape"),
        (lambda x: xp.map_overlap(xp.exp, x, depth=-1), ValueError, "depth"),
        (lambda x: xp.map_overlap(xp.exp, x, depth=(1, 1, 1)), ValueError, "one for each of 2 axes"),
        (lambda x: xp.map_overlap(xp.exp, x, depth=1, boundary="wrap"), ValueError, "periodic"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(lazily(leaf(DATA)))


def test_a_global_that_cannot_be_followed_is_refused():
    with pytest.raises(RuntimeError, match="globals"):
        xp.map_blocks(with_a_global, lazily(DATA))
