import array
from collections import deque

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, leaf


def test_arrays_and_buffers_are_shared():
    source, buffer = np.arange(6.0)[::-2], array.array("i", [1, 2])
    xp.asarray(source).zero_()
    xp.asarray(buffer).add_(1)
    assert (source.tolist(), buffer.tolist()) == ([0, 0, 0], [2, 3])
    assert xp.asarray(source).unwrap() is source
    assert not np.shares_memory(xp.asarray(source, copy=True).numpy(), source)


@pytest.mark.parametrize(
    "source", [np.array([1.0, 2.0], ">f8"), np.array([(1.0, 7), (2.0, 7)], "f8, u1")["f0"], [1.0, 2.0]], ids=repr
)
def test_what_cannot_be_shared_is_copied_unless_that_is_forbidden(source):
    assert xp.asarray(source).dtype == xp.float64
    close(xp.asarray(source), [1, 2])
    with pytest.raises(ValueError, match="copy=False"):
        xp.asarray(source, copy=False)


@pytest.mark.parametrize(
    "source", ["1", ["1"], None, [1.0, None], {1}, np.array(["1"]), np.ma.array([1.0], mask=[True])], ids=repr
)
@pytest.mark.parametrize("dtype", [None, float])
def test_non_numbers_are_refused(source, dtype):
    with pytest.raises(TypeError, match="asarray"):
        xp.asarray(source, dtype=dtype)


def test_ragged_endless_and_oversized_lists_are_refused():
    endless = []
    endless.append(endless)
    for source in ([[1], [2, 3]], [xp.ones(1), xp.ones(2)], endless):
        with pytest.raises(ValueError, match="asarray"):
            xp.asarray(source)
    with pytest.raises(OverflowError, match="int64"):
        xp.asarray([2**63, -1])


def test_read_only_and_overlapping_arrays_stay_unwritten():
    frozen = np.ones(3)
    frozen.flags.writeable = False
    for source in (frozen, np.lib.stride_tricks.as_strided(np.ones(3), (2, 2), (8, 8))):
        with pytest.raises(ValueError, match="read-only"):
            xp.asarray(source).add_(1)
        assert (source == 1).all()


def test_a_tracked_tensor_stays_in_its_graph():
    x = leaf([1.0, 2.0])
    nested = xp.asarray([[x[0], 5], x])
    close(nested, [[1, 5], [1, 2]])
    (nested.sum() + xp.asarray(x, copy=True).sum() + xp.asarray(x, dtype=xp.float32).sum()).backward()
    close(x.grad, [4, 3])
    assert xp.asarray(x, requires_grad=True) is x
    assert not xp.asarray(x, requires_grad=False).requires_grad
    assert x.requires_grad


def test_requires_grad_leaves_its_argument_alone():
    source, plain = np.ones(2), xp.ones(2)
    for each in (source, plain):
        xp.asarray(each, requires_grad=True).data.zero_()
    assert source.tolist() == plain.tolist() == [1, 1]
    assert not plain.requires_grad
    xp.asarray(source, requires_grad=True, copy=False).data.zero_()
    assert source.tolist() == [0, 0]


@pytest.mark.parametrize(
    "source",
    [np.complex128(1j), [np.array([1j])], [np.array(["1"])], [np.ma.array([1.0], mask=True)], np.datetime64("2020")],
    ids=repr,
)
def test_numpy_items_are_not_cast_into_other_values(source):
    with pytest.raises(TypeError, match="asarray"):
        xp.asarray(source, dtype=xp.float64)


def test_long_doubles_and_other_sequences():
    close(xp.asarray(np.array([[0.1, 2]], np.longdouble), dtype=xp.float64), [[0.1, 2]], tol=0)
    assert xp.asarray(deque([leaf(1.0)])).requires_grad
    assert (xp.arange(3) == range(0, 6, 2)).tolist() == (np.arange(3) == range(0, 6, 2)).tolist()


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("int64", [0.5, 2**62 + 1]), ("uint64", [2**63 + 1, 0]), ("float64", [2**70, 0.1]), ("float64", [0.1, 0.2])],
)
def test_assigned_lists_keep_every_digit(dtype, values, device):
    x, array = xp.zeros(2, dtype=dtype, device=device), np.zeros(2, dtype)
    xp.set_default_dtype(xp.float32)
    try:
        x[:] = array[:] = values
    finally:
        xp.set_default_dtype(xp.float64)
    assert x.tolist() == array.tolist()
