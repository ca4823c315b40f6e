import copy
import pickle
from pathlib import Path

import pytest

import ndtensor as xp
from tests.support import close, leaf

DTYPES = [*xp.__array_namespace_info__().dtypes(), "float16", "bfloat16"]
COPIERS = [copy.copy, copy.deepcopy, *(lambda x, p=p: pickle.loads(pickle.dumps(x, p)) for p in (2, 4, 5))]


@pytest.mark.parametrize("duplicate", COPIERS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_are_equal_and_independent(duplicate, dtype, device):
    base = xp.arange(6, device=device).to(dtype).view(2, 3)
    for x in (base, base.T[::-2], base[1, 1], base[:0]):
        other, before = duplicate(x), x.tolist()
        assert (other.tolist(), other.shape, other.dtype, other.device) == (before, x.shape, x.dtype, x.device)
        other.zero_()
        assert x.tolist() == before


@pytest.mark.parametrize("duplicate", COPIERS)
def test_a_leaf_gives_a_leaf_with_its_gradient(duplicate):
    x = leaf([1.0, 2.0])
    xp.sum(x * x).backward()
    other = duplicate(x)
    xp.sum(other).backward()
    close(other.grad, [3, 5])
    close(x.grad, [2, 4])


def test_a_graph_is_kept_or_refused():
    x = leaf(2.0)
    (copy.copy(x * 3) + copy.deepcopy(x * 4)).backward()
    close(x.grad, 7)
    with pytest.raises(RuntimeError, match="detach"):
        pickle.dumps(x * 3)


def test_deepcopy_keeps_views_together(device):
    base = xp.zeros(4, device=device)
    whole, odd = copy.deepcopy([base, base[1::2]])
    odd += 1
    assert (whole.tolist(), base.tolist()) == ([0, 1, 0, 1], [0, 0, 0, 0])


def test_protocol_5_sends_the_memory_out_of_band():
    x, w, buffers = xp.ones(1000), leaf(1.0), []
    stream = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(stream) < 400
    loss = xp.sum(x * w)
    pickle.loads(stream, buffers=buffers).zero_()
    loss.backward()
    assert (x.sum().item(), w.grad.item()) == (0, 1000)
    assert pickle.loads(stream, buffers=[bytes(buffers[0])]).add_(1).sum().item() == 1000


def test_a_pickle_from_the_first_release_opens():
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "tensors-0.1.pickle").read_bytes())
    assert (stored["leaf"].tolist(), stored["leaf"].requires_grad, stored["leaf"].grad.tolist()) == (
        [1, 2],
        True,
        [2, 4],
    )
    assert (stored["half"].tolist(), stored["half"].dtype) == ([[1.5], [-2]], xp.bfloat16)
    assert (stored["device"], stored["layout"]) == (xp.device("cpu"), xp.strided)
