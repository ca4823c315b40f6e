"""``backward`` and ``autograd.grad``: their arguments, their errors, hooks and ``retain_grad``."""

import numpy as np
import pytest

import ndtensor as xp
from ndtensor.autograd import grad
from tests.support import close, leaf


@pytest.fixture
def x():
    return leaf([1.0, 2.0])


def test_backward_twice_names_retain_graph(x):
    y = xp.sum(x * x)
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match=r"multiply.*retain_graph=True"):
        y.backward()
    close(x.grad, [4, 8])


def test_backward_of_a_vector_asks_for_a_gradient(x):
    with pytest.raises(RuntimeError, match=r"shape \(2,\).*pass a gradient"):
        (x * 2).backward()
    with pytest.raises(RuntimeError, match=r"shape \(1,\).*shape \(2,\)"):
        (x * 2).backward(xp.ones(1))
    with pytest.raises(RuntimeError, match="complex"):
        xp.sum(x * 1j).backward()


@pytest.mark.parametrize("ask", [lambda: leaf([1]), lambda: xp.arange(2).requires_grad_(), lambda: leaf([True])])
def test_an_integer_tensor_cannot_require_grad(ask):
    with pytest.raises(TypeError, match=r"floating-point.*got (int64|bool)"):
        ask()


@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x[0].zero_(), lambda x: x.__setitem__(0, 5.0)])
def test_a_write_to_a_leaf_names_no_grad_and_changes_nothing(write, x):
    with pytest.raises(RuntimeError, match=r"leaf tensor.*no_grad"):
        write(x)
    close(x, [1, 2])


def test_a_pass_that_raises_changes_no_grad(x):
    early = x * 2
    early.register_hook(lambda g: 1 / 0)
    late = leaf(1.0)
    with pytest.raises(ZeroDivisionError):
        xp.sum(early * late).backward()
    assert x.grad is None and late.grad is None and xp.is_grad_enabled()


def test_gradients_share_memory_with_nothing(x):
    other, seed = leaf([3.0, 4.0]), xp.ones(2)
    for _ in range(2):
        (x + other).backward(seed)
    x.grad.zero_()
    close(other.grad, [2, 2])
    close(seed, [1, 1])


def test_inputs_choose_which_tensors_get_a_gradient(x):
    other = leaf(3.0)
    middle = x * other
    xp.sum(middle**2).backward(inputs=[x, middle, x])
    close(x.grad, [18, 36])
    close(middle.grad, [6, 12])
    assert other.grad is None


def test_a_leaf_that_was_frozen_after_the_forward_pass_gets_no_gradient(x):
    y = xp.sum(x * 3)
    x.requires_grad = False
    y.backward(retain_graph=True)
    assert x.grad is None
    x.requires_grad = True
    y.backward()
    close(x.grad, [3, 3])


def test_grad_of_several_outputs_and_inner_inputs(x):
    middle = x * 2
    found = grad([middle, middle**2], [middle, x], [xp.asarray([1.0, 0.0]), xp.ones(2)])
    close(found[0], [5, 8])
    close(found[1], [10, 16])
    assert x.grad is None


def test_an_unused_input(x):
    unused, y = leaf([1.0]), xp.sum(x)
    with pytest.raises(RuntimeError, match=r"input 1.*allow_unused"):
        grad(y, [x, unused])
    assert grad(y, [x, unused], allow_unused=True)[1] is None
    close(grad(y, unused, materialize_grads=True)[0], [0])


def test_create_graph_makes_grad_differentiable(x):
    for _ in range(2):
        xp.sum(x**3).backward(create_graph=True)
    close(grad(xp.sum(x.grad), x)[0], [12, 24])


def test_hooks_run_in_order_on_the_whole_gradient_until_removed(x):
    y, seen = x * 1, []
    first = y.register_hook(lambda g: g * 10)
    with y.register_hook(seen.append):
        close(grad(y[0] + xp.sum(y), x, retain_graph=True)[0], [20, 10])
    first.remove()
    close(grad(xp.sum(y), x)[0], [1, 1])
    close(xp.stack(seen), [[20, 10]])


def test_a_hook_on_a_leaf_sees_each_pass_and_may_keep_its_argument(x):
    seen = []
    x.register_hook(seen.append)
    for factor in (2, 3):
        xp.sum(x * factor).backward()
    close(xp.stack(seen), [[2, 2], [3, 3]])
    close(x.grad, [5, 5])


def test_a_hook_that_writes_to_its_gradient_changes_no_other(x):
    left, right = x * 1, x * 10
    right.register_hook(lambda g: g.zero_())
    xp.sum(left + right).backward()
    close(x.grad, [1, 1])


def test_a_hook_can_send_a_gradient_to_an_element_that_was_not_reached(x):
    y = x**2
    y.register_hook(lambda g: g + 1)
    y[0].backward()
    close(x.grad, [4, 4])


def test_hooks_fire_on_views_and_inside_runs_of_elementwise_ops(x):
    inner = -x
    view = (-inner)[None].T
    inner.register_hook(lambda g: g * 2)
    view.register_hook(lambda g: g * 3)
    view[1, 0].backward()
    close(x.grad, [0, 6])


@pytest.mark.parametrize("result", [1.0, np.ones(2), xp.ones(3), xp.ones(2, dtype=xp.float32)])
def test_a_hook_must_return_a_matching_tensor(result, x):
    x.register_hook(lambda g: result)
    with pytest.raises(RuntimeError, match=r"hook.*shape \(2,\)"):
        xp.sum(x).backward()


def test_retain_grad_adds_up_what_the_hooks_give(x):
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: g * 10)
    for _ in range(2):
        xp.sum(y**2).backward(retain_graph=True)
    close(y.grad, [80, 160])


@pytest.mark.parametrize("take", [lambda y: y, lambda y: y[:]], ids=["base", "view"])
@pytest.mark.parametrize("read_base", [False, True])
def test_retain_grad_follows_a_tensor_through_a_write(take, read_base, x):
    base = x * 1
    y = take(base)
    y.retain_grad()
    y *= 5
    xp.sum(base if read_base else y).backward()
    close(x.grad, [5, 5])
    if y is base or not read_base:
        close(y.grad, [1, 1])
    else:
        assert y.grad is None


@pytest.mark.parametrize("ask", [xp.Tensor.backward, xp.Tensor.retain_grad, lambda x: x.register_hook(print)])
def test_a_tensor_outside_a_graph_says_so(ask):
    with pytest.raises(RuntimeError, match="does not require grad"):
        ask(xp.ones(1))
