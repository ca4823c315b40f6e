"""Random chunks, chunk sizes and layouts, against NumPy."""

import math

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ndtensor as xp
from tests.support import close, host

SHAPES = hnp.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=6)
MANY = settings(max_examples=150)


@pytest.fixture(params=[64, 1 << 20], autouse=True, ids=["tiny-chunks", "large-chunks"])
def chunk_size(request):
    with dask.config.set({"ndtensor.chunk-size": request.param}):
        yield


def lazy(data, array):
    """``array`` in random chunks, with values that are at hand or have to be computed."""
    cuts = [sorted({0, n, *data.draw(st.lists(st.integers(0, n), max_size=3))}) for n in array.shape]
    x = xp.asarray(array).to("dask", chunks=[tuple(np.diff(each).tolist()) or (0,) for each in cuts])
    return xp.where(xp.asarray(True), x, x) if data.draw(st.booleans()) else x


def pair(data, shape):
    """A tensor and an array with equal values, which may be the same all along some axes."""
    stored = [n if data.draw(st.integers(0, 3)) else min(n, 1) for n in shape]
    array = np.random.default_rng(0).permutation(math.prod(stored)).reshape(stored) + 1.0
    return xp.broadcast_to(lazy(data, array), shape).clone(), np.broadcast_to(array, shape).copy()


def same(got, want):
    np.testing.assert_array_equal(host(got), want, strict=True)
    assert tuple(map(sum, got.chunks)) == got.shape


@MANY
@given(data=st.data(), factors=st.lists(st.integers(1, 4), min_size=1, max_size=5))
def test_reshape(data, factors):
    def shape():
        order, cuts = data.draw(st.permutations(factors)), data.draw(st.sets(st.integers(0, len(factors))))
        return tuple(int(part.prod()) for part in np.split(np.array(order), sorted(cuts)))

    (x, array), new = pair(data, shape()), shape()
    same(x.reshape(new), array.reshape(new))
    same(xp.flip(x, axis=0).reshape(new), array[::-1].reshape(new))


@MANY
@given(data=st.data(), shape=SHAPES, size=hnp.array_shapes(min_dims=0, max_dims=3, max_side=4))
def test_any_strides(data, shape, size):
    x, array = pair(data, shape)
    natural = [step * by for step in x.stride() for by in (1, 2, -1)]
    strides = [data.draw(st.one_of(st.sampled_from(natural), st.integers(-7, 7))) for _ in size]
    below, above = (sum((n - 1) * max(sign * s, 0) for n, s in zip(size, strides)) for sign in (-1, 1))
    if below + above >= array.size:
        return
    offset = data.draw(st.integers(below, array.size - 1 - above))
    view = x.as_strided(size, strides, offset)
    expected = np.ndarray(size, float, array, offset * 8, [8 * step for step in strides])
    same(view, expected)
    if np.unique(np.ndarray(size, int, np.arange(array.size), offset * 8, expected.strides)).size == expected.size:
        value, values = pair(data, size)
        view[...], expected[...] = -value, -values
        same(x, array)


@MANY
@given(data=st.data(), shape=SHAPES, new=hnp.array_shapes(min_dims=0, max_dims=4, max_side=6))
def test_a_view_exists_just_when_it_does_in_numpy(data, shape, new):
    x, array = pair(data, shape)
    key, order = data.draw(hnp.basic_indices(shape)), data.draw(st.permutations(range(len(shape))))
    x, array = x[key], array[key if ... in np.index_exp[key] else (*np.index_exp[key], ...)]
    order = [axis for axis in order if axis < x.ndim]
    x, array = x.permute(order), array.transpose(order)
    for wanted in [(*new[:at], -1) for at in range(3) if array.size and array.size % math.prod(new[:at]) == 0]:
        if np.shares_memory(array.reshape(wanted), array):
            same(x.view(wanted), array.reshape(wanted))
        else:
            with pytest.raises(RuntimeError, match="use reshape"):
                x.view(wanted)


@given(data=st.data(), shape=SHAPES, dtype=st.sampled_from(["uint8", "int32", "int64", "complex128"]))
def test_views_as_other_dtypes(data, shape, dtype):
    x, array = pair(data, (*shape, 2))
    view, expected = x.view(dtype)[..., ::-1], array.view(dtype)[..., ::-1]
    same(view, expected)
    view[..., 0], expected[..., 0] = 3, 3
    same(x.view("int64"), array.view("int64"))


@st.composite
def keys(draw, shape):
    """Any mixture of arrays, masks and basic parts."""
    result = draw(hnp.array_shapes(min_dims=0, max_dims=2, max_side=4))
    key, axis = [], 0
    while axis < len(shape) and draw(st.integers(0, 7)):
        length, kind = shape[axis], draw(st.sampled_from("aaamisn"))
        if kind == "a":
            own = draw(hnp.broadcastable_shapes(result, max_dims=len(result), max_side=1) | st.just(result))
            key.append(draw(hnp.arrays(np.int64, own, elements=st.integers(-length, length - 1))))
        elif kind == "m":
            key.append(draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(0, 2))], fill=st.nothing())))
        else:
            key.append(draw({"i": st.integers(-length, length - 1), "s": st.slices(length), "n": st.none()}[kind]))
        axis += key[-1].ndim if kind == "m" else kind != "n"
    return (*key, ...)


@settings(max_examples=400)
@given(data=st.data(), shape=SHAPES)
def test_reads_writes_and_gradients_at_any_key(data, shape):
    (x, array), key = pair(data, shape), data.draw(keys(shape))
    ours = tuple(lazy(data, part) if isinstance(part, np.ndarray) else part for part in key)
    try:
        expected = array[key].copy()
    except IndexError:
        with pytest.raises(IndexError):
            x[ours]
        return
    same(x[ours], expected)
    value, values = pair(data, expected.shape[data.draw(st.integers(0, expected.ndim)) :])
    leaf, total = x.clone().requires_grad_(), np.zeros(shape)
    xp.sum(leaf[ours] * value).backward()
    np.add.at(total, key, values)
    same(leaf.grad, total)
    x[ours], array[key] = -value, np.ascontiguousarray(np.broadcast_to(-values, expected.shape)).reshape(expected.shape)
    same(x, array)


@MANY
@given(data=st.data(), shape=SHAPES, keepdims=st.booleans())
def test_reductions_with_ties_and_nan(data, shape, keepdims):
    array = data.draw(hnp.arrays(float, shape, elements=st.sampled_from([0.0, 1.0, 2.0, 2.0, np.nan])))
    x, axis = lazy(data, array), data.draw(st.none() | st.integers(0, len(shape) - 1))
    for name in ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin"):
        same(getattr(xp, name)(x, axis=axis, keepdims=keepdims), getattr(np, name)(array, axis, keepdims=keepdims))
    same(xp.cumulative_sum(x, axis=axis or 0), np.cumsum(array, axis or 0))
    for got, want in zip(xp.unique_all(x), xp.unique_all(xp.asarray(array))):
        same(got, host(want))


@given(data=st.data(), rows=st.integers(8, 70), columns=st.integers(1, 4), is_complex=st.booleans())
def test_tall_decompositions_have_lapacks_signs(data, rows, columns, is_complex):
    real, imaginary = np.random.default_rng(rows).normal(size=(2, rows, columns))
    array = real + 1j * imaginary if is_complex else real
    x = xp.asarray(array).to("dask", chunks=(data.draw(st.integers(1, 7)), 2))
    with dask.config.set({"ndtensor.gather-limit": 80 * columns**2 * 16}):
        for got, want in zip(xp.linalg.qr(x), np.linalg.qr(array)):
            close(got, want)
        for ours, theirs in ((x, array), (x.T, array.T)):
            u, s, vh = xp.linalg.svd(ours, full_matrices=False)
            close(u * s @ vh, theirs)
            close(xp.linalg.svdvals(ours), np.linalg.svdvals(theirs))
        close(xp.linalg.pinv(x), np.linalg.pinv(array))


@pytest.mark.parametrize(
    "call",
    [
        lambda space, **to: space.arange(0.3, 7.7, 0.13, **to),
        lambda space, **to: space.arange(90, -90, -7, dtype=space.int8, **to),
        lambda space, **to: space.linspace(-1.3, 9.1, 47, **to),
        lambda space, **to: space.linspace(0, 1j, 31, endpoint=False, **to),
        lambda space, **to: space.linspace(-9, 9, 31, dtype=space.int32, **to),
        lambda space, **to: space.eye(9, 14, k=-2, **to),
    ],
)
def test_creation_gives_the_same_bits(call):
    same(call(xp, device="dask"), call(np))


def test_the_traps_of_dask_array():
    matrix = np.array([[0.0, 0, 1, 2], [0, 0, 3, 1], [1, 2, 0, 0], [4, 1, 0, 0]])  # pivots must cross chunks
    x = xp.asarray(matrix).to("dask", chunks=2)
    close(xp.linalg.solve(x, xp.ones(4)), np.linalg.solve(matrix, np.ones(4)))
    close(xp.linalg.cholesky(x @ x.T), np.linalg.cholesky(matrix @ matrix.T))
    assert xp.argmax(xp.asarray([[0, 0, 1], [1, 0, 0]]).to("dask", chunks=2)).item() == 2
    assert xp.arange(6, device="dask")[-10::-1].shape == (0,)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        x[xp.arange(3, device="dask") + 2].cpu()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_qr_of_chunks_too_tall_for_the_cache(dtype):
    data = np.random.default_rng(0).normal(size=(20_001, 32, 2)).view("complex128")[..., 0]
    data = (data if dtype == "complex128" else data.real) * np.geomspace(1, 1e-9, 32)
    q, r = xp.linalg.qr(xp.asarray(data).to("dask", chunks=(13_000, -1)))
    for got, want in zip(xp.compute(q, r), np.linalg.qr(data)):
        np.testing.assert_allclose(got.numpy(), want, atol=1e-11)
