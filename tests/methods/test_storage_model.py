import pickle

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close


@pytest.fixture
def block(device):
    return xp.arange(24.0, device=device).view(2, 3, 4)


def test_views_report_their_geometry(block):
    part = block[1, ::-1, 1::2]
    assert (part.shape, part.stride(), part.storage_offset(), part.stride(-1)) == ((3, 2), (-4, 2), 21, 2)
    assert part.data_ptr() == block.data_ptr() + 21 * 8
    assert part.untyped_storage().data_ptr() == block.storage().data_ptr()
    assert block.transpose(0, 2).stride() == (1, 4, 12)
    assert block[:, :1].expand(-1, 5, 4).stride() == (12, 0, 1)
    assert block[0].diagonal(1).stride() == (5,)


def test_storage_is_typed_flat_and_writable(block):
    storage = block[1].T.storage()
    assert (len(storage), storage[13], storage.dtype, storage.nbytes()) == (24, 13.0, xp.float64, 192)
    storage[12] = -1
    storage[13:15].fill_(7)
    assert block[1, 0].tolist() == [-1, 7, 7, 15]
    assert bytes(block.untyped_storage().tolist()[8:16]) == np.float64(1).tobytes()


def test_contiguity(block):
    turned = block.permute(2, 0, 1)
    assert block.contiguous() is block
    assert [x.is_contiguous() for x in (block[1], block[:1, :1, 1:], turned, block[::-1])] == [True, True, False, False]
    assert turned.contiguous().stride() == turned.clone().stride() == (6, 3, 1)
    with pytest.raises(RuntimeError, match="reshape"):
        turned.view(-1)
    block.clone().zero_()
    turned.reshape(-1).zero_()
    assert block.sum().item() == 276


def test_as_strided_sees_the_storage_within_its_bounds(block):
    assert block[1].as_strided((2, 2), (-5, 1), 7).tolist() == [[7, 8], [2, 3]]
    assert block[1].as_strided((2,), (3,)).tolist() == [12, 15]
    for size, stride, offset in [((25,), (1,), 0), ((2,), (-1,), 0), ((1,), (1,), 24)]:
        with pytest.raises(ValueError, match="storage of 24"):
            block.as_strided(size, stride, offset)


def test_view_as_another_dtype(device):
    x = xp.asarray([[1.0, -2.0]], dtype=xp.float32, device=device)
    close(x.view(xp.uint8), np.array([[1, -2]], np.float32).view(np.uint8))
    assert x.view(xp.complex64).tolist() == [[1 - 2j]]
    x.view(xp.int32)[0, 1] &= 0x7FFFFFFF
    assert x.tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="contiguous"):
        x[:, ::-1].view(xp.float64)


@pytest.mark.parametrize("size", [9, 600_001])
def test_overlapping_writes_read_old_values(size, device):
    for statement in (
        "x[1:] = x[:-1]",
        "x[::2] = x[: len(x) // 2 + 1].copy() if copy else x[: len(x) // 2 + 1]",
        "x += x[::-1]",
        "x[1:] *= x[:-1]",
    ):
        tensor, array = xp.arange(size, device=device), np.arange(size)
        exec(statement, {"x": tensor, "copy": False})
        exec(statement, {"x": array, "copy": True})
        assert tensor.tolist() == array.tolist()


def test_size_is_a_count_that_can_be_called(block):
    assert (block.size, block.size + 1, block.size(), block.size(-1)) == (24, 25, (2, 3, 4), 4)
    assert type(pickle.loads(pickle.dumps(block.size))) is int


def test_a_wrapped_array_is_its_own_storage():
    x = xp.asarray(np.arange(10.0)[7:1:-2])
    assert (x.stride(), x.storage_offset(), x.storage().tolist()) == ((-2,), 4, [3, 4, 5, 6, 7])


def test_one_storage_is_copied_into_another(block):
    other = xp.zeros_like(block)
    other.untyped_storage().copy_(block.untyped_storage())
    close(other, np.arange(24).reshape(2, 3, 4))
    with pytest.raises(ValueError, match="24"):
        other.storage().copy_(block.storage()[:1])


def test_a_storage_comes_only_from_a_tensor():
    with pytest.raises(TypeError, match=r"use x\.storage\(\)"):
        xp.UntypedStorage(8)
    with pytest.raises(TypeError, match="cannot be made directly"):
        xp.UntypedStorage(xp.ones((2, 2)))
