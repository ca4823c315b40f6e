import numpy as np
import pytest
from scipy import special

import ndtensor as xp
import ndtensor.torch.nn.functional as F
from tests.support import close, leaf


@pytest.mark.parametrize("row", [(32,), (4, 8)])
@pytest.mark.parametrize("low", [0, -5])
def test_the_gradient_of_many_gathered_rows_counts_every_repeat(row, low):
    rng = np.random.default_rng(0)
    indices = np.minimum(rng.zipf(1.3, (30, 40)) - 1 + low, 199)  # from one repeat to hundreds
    table, gradient, want = leaf(np.zeros((200, *row))), rng.normal(size=(30, 40, *row)), np.zeros((200, *row))
    (table[xp.asarray(indices)] + table[xp.asarray(indices)]).backward(xp.asarray(gradient))
    np.add.at(want, indices, 2 * gradient)
    close(table.grad, want)


@pytest.mark.parametrize("dtype", [xp.float64, xp.float16])
@pytest.mark.parametrize("rows", [5000, 70_000])
def test_a_large_embedding_sums_the_gradients_of_each_word_and_zeroes_the_rest(dtype, rows):
    rng = np.random.default_rng(0)
    words = np.concatenate([np.minimum(rng.zipf(1.3, 3000), rows - 1), rng.integers(rows, size=3000)]).reshape(60, 100)
    table, gradient = xp.zeros((rows, 64), dtype=dtype, requires_grad=True), rng.integers(-2, 3, (60, 100, 64))
    F.embedding(xp.asarray(words), table, padding_idx=2).backward(xp.asarray(gradient, dtype=dtype))
    np.add.at(want := np.zeros((rows, 64)), words, gradient)
    want[2] = 0
    np.testing.assert_array_equal(table.grad.numpy(), want.astype(dtype), strict=True)


@pytest.mark.parametrize("shape", [(700, 900), (60, 9000)])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_large_cross_entropy_matches_scipy(shape, reduction):
    rng = np.random.default_rng(0)
    scores, classes = rng.normal(0, 30, shape), rng.integers(shape[1], size=shape[0])
    x, chosen = leaf(scores), np.arange(shape[1]) == classes[:, None]
    loss = F.cross_entropy(x, xp.asarray(classes), reduction=reduction)
    loss.backward()
    count = shape[0] if reduction == "mean" else 1
    close(loss, -special.log_softmax(scores, 1)[chosen].sum() / count)
    close(x.grad, (special.softmax(scores, 1) - chosen) / count)
