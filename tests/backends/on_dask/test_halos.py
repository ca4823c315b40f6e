"""Ops whose chunks need their neighbours: they match the CPU, keep their chunks, and hold only a few."""

import math
import operator

import dask
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

import ndtensor as xp
import ndtensor.scipy
from ndtensor.torch.nn import functional as F
from tests.backends.on_dask.watching import Source, Watch
from tests.support import close, host, leaf

RNG = np.random.default_rng(0)


def in_place(u, k):
    u = u.clone()
    u[1:-1, 1:-1] += k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def padded(mode):
    def step(u, k):
        p = xp.pad(u, 1, mode)
        return u + k * (p[2:, 1:-1] + p[:-2, 1:-1] - p[1:-1, 2:] * p[1:-1, :-2])

    return step


STEPS = {
    "in place": in_place,
    "concat": lambda u, k: xp.concat([u[:1], u[1:-1] + k * (u[2:] - u[:-2]), u[-1:]]),
    "rolled by hand": lambda u, k: xp.concat([u[-1:], u[:-1]]) * k + u,
    "roll": lambda u, k: u + k * (xp.roll(u, 1, axis=0) - xp.roll(u, -2, axis=1)),
    "diff": lambda u, k: u + k * xp.diff(u, n=2, axis=0, prepend=0.0, append=0.0),
    "gradient": lambda u, k: u - k * xp.gradient(u, axis=0),
    "windows": lambda u, k: k * xp.sliding_window_view(xp.pad(u, {0: 1}), 3, axis=0).sum(-1),
    "convolution": lambda u, k: F.conv2d(u[None, None], k * xp.ones((1, 1, 3, 3)), padding=1)[0, 0],
    "overlap": lambda u, k: xp.map_overlap(lambda block: in_place(block, k), u, depth=1),
    **{mode: padded(mode) for mode in ("constant", "edge", "reflect", "wrap")},
}


def stepped(name, u, k, steps):
    for _ in range(steps):
        u = STEPS[name](u, k)
    return u


@pytest.mark.parametrize("name", STEPS)
def test_values_and_gradients_match_the_cpu(name):
    data, found = RNG.normal(size=(41, 30)), []
    for chunks in (None, (12, 16)):
        u, k = leaf(data), leaf(0.1)
        out = stepped(name, u.to("dask", chunks=chunks) if chunks else u, k, 2)
        xp.sum(out**2).backward()
        found.append([out, u.grad, k.grad])
    for want, got in zip(*found):
        close(got, host(want))


@pytest.mark.parametrize("name", STEPS)
def test_chunks_stay_whole(name):
    u = stepped(name, xp.ones((96, 48), device="dask").rechunk((24, 24)), 0.1, 30)
    assert math.prod(map(len, u.chunks)) <= 10 and max(map(max, u.chunks)) <= 36, u.chunks


@pytest.mark.parametrize("name", STEPS)
def test_a_gradient_takes_one_pass_and_few_chunks_wait(name):
    source, k = Source(RNG.normal(size=(64 * 64, 16)), 64), leaf(0.1)
    with (
        dask.config.set(
            {"scheduler": "synchronous", "ndtensor.chunk-size": source.chunk_bytes, "ndtensor.memory-limit": "1 GiB"}
        ),
        Watch() as watch,
    ):
        xp.mean(stepped(name, source.tensor(), k, 2) ** 2).backward()
    assert source.passes() == 1 and watch.held < 40 * source.chunk_bytes


def tasks_for(steps, step):
    u = Source(RNG.normal(size=(8 * 64, 16)), 64).tensor()
    for _ in range(steps):
        u = step(u)
    with dask.config.set(scheduler="synchronous"), Watch() as watch:
        xp.sum(u).item()
    return watch.steps


@pytest.mark.parametrize("step", [lambda u: in_place(u, 0.1), lambda u: u / xp.max(u)], ids=["halos", "reductions"])
def test_the_work_is_linear_in_the_steps(step):
    assert tasks_for(60, step) < 3.3 * tasks_for(20, step)


LAYERS = {
    "strided": lambda x, w: F.conv2d(x, w, stride=(2, 3), padding=(4, 1), dilation=(2, 1)),
    "wide padding": lambda x, w: F.conv2d(x, w, padding=9),
    "grouped": lambda x, w: F.conv2d(x, w[:, :1], w[:, 0, 0, 0], groups=2),
    "transposed": lambda x, w: F.conv_transpose2d(x, w[:2], stride=2, padding=1),
    "max pool": lambda x, w: F.max_pool2d(x * w.sum(), 3, 2, 1, ceil_mode=True),
    "positions": lambda x, w: F.max_pool2d(x.round(), (2, 5), 1, (1, 2), (2, 1), return_indices=True)[1] * w.sum(),
    "average pool": lambda x, w: F.avg_pool2d(x * w.sum(), 4, 3, 2),
    "unfold": lambda x, w: x.unfold(2, 5, 2).unfold(3, 2, 1) * w.sum(),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_never_gather_a_plane(name):
    data, weights, found = RNG.normal(size=(1, 2, 47, 38)), RNG.normal(size=(4, 2, 3, 3)), []
    for chunks in (None, (1, 1, (9, 1, 17, 20), 13)):
        x, w = leaf(data), leaf(weights)
        with dask.config.set({"ndtensor.chunk-size": 4000, "ndtensor.gather-limit": 14_000}):
            out = LAYERS[name](x.to("dask", chunks=chunks) if chunks else x, w)
            found.append([out, *xp.autograd.grad(xp.sum(out**2), [w] if name == "positions" else [x, w])])
    for want, got in zip(*found):
        close(got, host(want))


FILTERS = {
    "gaussian": lambda m, x: m.ndimage.gaussian_filter(x, 1.2, mode="mirror"),
    "median": lambda m, x: m.ndimage.median_filter(x, 3),
    "maximum": lambda m, x: m.ndimage.maximum_filter(x, 4, mode="wrap"),
    "savgol": lambda m, x: m.signal.savgol_filter(x.reshape(-1), 7, 2),
    "convolve": lambda m, x: m.signal.convolve(x, np.sin(np.arange(81.0)).reshape(9, 9), "same"),
    "fftconvolve": lambda m, x: m.signal.fftconvolve(x.reshape(-1), np.hanning(40), "full"),
    "oaconvolve": lambda m, x: m.signal.oaconvolve(np.ones((3, 4)), x, "valid"),
    "recursive": lambda m, x: m.signal.filtfilt([1.0, 2.0], [2.0, -1.0, 0.5], x.reshape(-1)),
    "sections": lambda m, x: m.signal.sosfilt(scipy.signal.butter(4, 0.2, output="sos"), x.reshape(-1)),
    "fir": lambda m, x: m.signal.lfilter([1.0, 2.0, -1.0], [2.0], x.reshape(-1)),
}


@pytest.mark.parametrize("name", FILTERS)
def test_filters_never_gather_the_image(name):
    data = RNG.normal(size=(90, 80))
    with dask.config.set({"ndtensor.chunk-size": 8000, "ndtensor.gather-limit": 40_000}):
        close(FILTERS[name](ndtensor.scipy, xp.asarray(data).to("dask", chunks=(30, 27))), FILTERS[name](scipy, data))


@pytest.mark.parametrize("keys", [np.s_[::2, :5], np.s_[2:7, ::2], np.s_[1:, :-1], np.s_[:5, 6:1:-1]])
@pytest.mark.parametrize("write", [operator.setitem, lambda x, key, value: operator.iadd(x[key], value)])
def test_a_write_whose_value_is_a_view_of_the_same_block(keys, write):
    x, want = xp.arange(9.0, device="dask") + 1, np.arange(9.0) + 1
    write(x, keys[0], x[keys[1]])
    write(want, keys[0], want[keys[1]].copy())
    close(x, want)


def test_the_gradient_of_windows_is_rounded_once():
    x = xp.ones(900, dtype=xp.bfloat16, requires_grad=True)
    xp.sliding_window_view(x.to("dask", chunks=450), 400).sum().backward()
    assert x.grad[450].item() == 400


@pytest.mark.parametrize("name", ["in place", "wrap"])
def test_the_cotangent_takes_the_chunks_of_its_tensor(name):
    """Left to themselves, buffers of this shape would be cut into tiles."""

    def steps(size):
        k = leaf(0.1)
        with dask.config.set({"scheduler": "synchronous", "ndtensor.chunk-size": size}), Watch() as watch:
            xp.mean(stepped(name, Source(np.ones((128, 512)), 16).tensor(), k, 2) ** 2).backward()
        return watch.steps

    assert steps(8 * 32 * 32) < 3 * steps(8 * 64 * 512)


def test_a_draw_is_written_to_by_rows_and_stays_flat_to_other_views():
    flat, want = xp.arange(60.0).to("dask", chunks=13) + 1, np.arange(60.0) + 1
    for x in (flat, want):
        x.reshape(10, 6)[1:-1, 1:] += x.reshape(10, 6)[2:, :-1] * 1
        x[7:11] = 0
    close(flat, want)
    close(xp.sliding_window_view(flat, 4), np.lib.stride_tricks.sliding_window_view(want, 4))
    np.from_dlpack(flat, copy=False)[0] = want[0] = 5
    flat.reshape(6, 10)[1:, 2] = want.reshape(6, 10)[1:, 2] = -1
    close(flat, want)
