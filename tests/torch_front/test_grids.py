"""``grid_sample`` and ``affine_grid``."""

import itertools

import numpy as np
import pytest
from scipy import ndimage

import ndtensor.torch as T

F = T.nn.functional
OPTIONS = list(itertools.product(["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"], [False, True]))


@pytest.mark.torch
@pytest.mark.parametrize("size", [(4, 5), (1, 3), (2, 3, 5)])
def test_values_and_gradients_are_pytorchs(size):
    import torch

    rng = np.random.default_rng(0)
    image, points = rng.normal(size=(2, 3, *size)), rng.uniform(-3.5, 3.5, (2, *[6] * len(size), len(size)))
    points[0] = rng.choice([-2, -1, -0.5, 0, 0.5, 1, 3], points[0].shape)  # on pixels, borders and mirrors
    for options in OPTIONS[: None if len(size) == 2 else 12]:
        found = []
        for t in (T, torch):
            x, grid = t.tensor(image, requires_grad=True), t.tensor(points, requires_grad=True)
            y = t.nn.functional.grid_sample(x, grid, *options)
            found.append([y.detach(), *t.autograd.grad((y * y + y).sum(), (x, grid))])
        for ours, theirs in zip(*found):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-10, err_msg=str(options))


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Since version")
@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 1, 1, 2), (2, 1, 2, 3, 4)])
@pytest.mark.parametrize("align_corners", [False, True])
def test_affine_grids_are_pytorchs(size, align_corners):
    import torch

    theta = np.random.default_rng(0).normal(size=(2, len(size) - 2, len(size) - 1))
    ours, theirs = (t.nn.functional.affine_grid(t.tensor(theta), size, align_corners).numpy() for t in (T, torch))
    np.testing.assert_allclose(ours, theirs, atol=1e-14, strict=True)


def test_an_affine_warp_is_scipys(device):
    image, theta = np.random.default_rng(0).normal(size=(5, 5)), np.array([[0.9, 0.3, 0.1], [-0.2, 1.4, 0.0]])
    x, maps = (T.tensor(each, device=device) for each in (image[None, None], theta[None]))
    grid = F.affine_grid(maps, x.shape, True)
    wanted = ndimage.map_coordinates(
        image, (grid[0].cpu().numpy().transpose(2, 0, 1)[::-1] + 1) * 2, order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(F.grid_sample(x, grid, align_corners=True)[0, 0].tolist(), wanted, atol=1e-12)


def test_second_derivatives_match_finite_differences():
    T.manual_seed(0)
    x, theta = T.rand(1, 1, 3, 3).double().requires_grad_(), T.rand(1, 2, 3).double().requires_grad_()
    assert T.autograd.gradgradcheck(
        lambda x, theta: F.grid_sample(x, F.affine_grid(theta, (1, 1, 2, 2)), "bicubic"), (x, theta)
    )


def test_a_point_at_infinity_is_outside():
    grid = T.tensor([[[[np.inf, 0.0], [-1e30, 0.0]]]])
    assert F.grid_sample(T.ones(1, 1, 2, 2), grid).flatten().tolist() == [0, 0]
    assert F.grid_sample(T.ones(1, 1, 2, 2), grid, padding_mode="border").flatten().tolist() == [1, 1]


def test_shapes_are_checked():
    with pytest.raises(ValueError, match="grid_sample: needs input"):
        F.grid_sample(T.ones(1, 1, 2, 2), T.ones(2, 2, 2, 2))
    with pytest.raises(ValueError, match="affine_grid: needs theta"):
        F.affine_grid(T.ones(1, 3, 3), (1, 1, 2, 2))
