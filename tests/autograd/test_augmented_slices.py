"""``x[key] += y``, which is recorded as one write."""

import numpy as np
import pytest

import ndtensor as xp


def leaves(device="cpu"):
    return [xp.asarray(x, device=device).requires_grad_() for x in (np.arange(1.0, 6), np.array([2.0, -1, 0]))]


def test_against_finite_differences(device):
    def stencil(start, source):
        u = start * 1
        for _ in range(2):
            u[1:-1] += u[2:] * u[:-2] + source
            u[1:] += u[:-1]
        return u

    assert xp.autograd.gradcheck(stencil, leaves(device))
    assert xp.autograd.gradgradcheck(stencil, leaves(device))


def test_an_element_that_is_not_selected_gets_no_nan():
    x, y = leaves()
    u = x * 1
    u[:3] += xp.abs(y) ** 0.5
    u[:2].sum().backward()
    np.testing.assert_allclose(y.grad.numpy(), [0.5**1.5, -0.5, 0])


def test_a_view_that_is_a_constant_cuts_the_gradient():
    x, _ = leaves()
    u = x * 1
    with xp.no_grad():
        constant = u[:2]
    u[:2] = constant
    u.sum().backward()
    assert x.grad.tolist() == [0, 0, 1, 1, 1]


def test_a_view_that_has_seen_a_write_is_copied_to_another_place():
    x, y = leaves()
    u = x * 1
    view = u[:3]
    view += y
    u[2:] = view
    u.sum().backward()
    assert (u.tolist(), x.grad.tolist(), y.grad.tolist()) == ([3, 1, 3, 1, 3], [2, 2, 1, 0, 0], [2, 2, 1])


def test_a_hook_on_the_view_sees_its_gradient():
    (x, y), seen = leaves(), []
    u = x * 1
    view = u[:3]
    view.register_hook(lambda g: seen.append(g.tolist()))
    view += y
    (u * 2).sum().backward()
    assert seen == [[2, 2, 2]]


def test_a_bad_key_still_raises():
    x, y = leaves()
    u = x * 1
    view = u[:3]
    view += y
    with pytest.raises(IndexError):
        u[9] = view
