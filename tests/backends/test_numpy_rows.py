import numpy as np
import pytest

import ndtensor as xp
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
