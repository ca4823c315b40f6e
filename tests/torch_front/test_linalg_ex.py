"""The factorizations that report failures in ``info``."""

import numpy as np
import pytest

import ndtensor.torch as T

STACK = [
    [[2.0, 1, 0], [1, 2, 0], [0, 0, 1]],
    [[1, 1, 0], [1, 1, 0], [0, 0, 1]],
    [[1, 0, 0], [0, 1, 0], [0, 0, 0]],
    np.zeros((3, 3)),
]
CALLS = {
    "cholesky_ex": lambda t, a, **options: t.linalg.cholesky_ex(a, upper=True, **options),
    "inv_ex": lambda t, a, **options: t.linalg.inv_ex(a, **options),
    "solve_ex": lambda t, a, **options: t.linalg.solve_ex(a, a[..., 0] + 1, **options),
    "lu_factor_ex": lambda t, a, **options: t.linalg.lu_factor_ex(a, **options),
}


@pytest.mark.torch
@pytest.mark.parametrize("name", CALLS)
def test_info_and_the_good_results_are_pytorchs(name):
    import torch

    ours, theirs = (CALLS[name](t, t.tensor(np.array(STACK))) for t in (T, torch))
    np.testing.assert_array_equal(ours.info.numpy(), theirs.info.numpy(), strict=True)
    np.testing.assert_allclose(ours[0][0].numpy(), theirs[0][0].numpy())


@pytest.mark.parametrize("name", CALLS)
def test_a_bad_matrix_spoils_only_itself(name, device):
    a = T.tensor(np.array(STACK), device=device, requires_grad=True)
    mixed, alone = CALLS[name](T, a), CALLS[name](T, a[0], check_errors=True)
    assert mixed.info.tolist() == [0, 2, 3, 1] and alone.info.tolist() == 0
    np.testing.assert_allclose(*(T.autograd.grad(y.sum(), a)[0].tolist() for y in (mixed[0][0], alone[0])), atol=1e-14)
    assert name == "lu_factor_ex" or mixed[0][1:].isnan().all()
    with pytest.raises(T.linalg.LinAlgError):
        CALLS[name](T, a, check_errors=True)[0].tolist()
