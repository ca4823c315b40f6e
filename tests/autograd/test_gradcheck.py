import math

import pytest

import ndtensor as xp
from ndtensor.autograd import GradcheckError, gradcheck, gradgradcheck
from tests.support import close, leaf


def square_with(rule):
    class Square(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return rule(g, *ctx.saved_tensors)

    return Square.apply


@pytest.mark.parametrize(
    ("rule", "point"),
    [
        pytest.param(lambda g, x: 2.01 * g * x, [1.0, 2.0], id="one percent off"),
        pytest.param(lambda g, x: 2 * xp.flip(g) * x, [1.0, 1.0], id="permuted"),
        pytest.param(lambda g, x: 2 * x, 3.0, id="ignores the gradient"),
        pytest.param(lambda g, x: 2 * abs(g) * x, [1.0, 2.0], id="loses its sign"),
        pytest.param(lambda g, x: g * math.nan, [1.0], id="nan"),
        pytest.param(lambda g, x: None, [1.0], id="none"),
        pytest.param(lambda g, x: 2 * g * x, [1 + 2j], id="no conjugate"),
    ],
)
def test_wrong_rules_are_caught(rule, point):
    assert gradcheck(square_with(lambda g, x: 2 * g * xp.conj(x)), leaf(point)) is True
    assert gradcheck(square_with(rule), leaf(point), raise_exception=False) is False


@pytest.mark.parametrize("rule", [lambda g, x: 2 * g * x.detach(), lambda g, x: 2 * g.detach() * x])
def test_only_gradgradcheck_catches_a_rule_that_leaves_the_graph(rule):
    assert gradcheck(square_with(rule), leaf([1.0, 2.0]))
    assert not gradgradcheck(square_with(rule), leaf([1.0, 2.0]), raise_exception=False)


def test_the_error_names_the_elements_and_both_values():
    with pytest.raises(GradcheckError, match=r"output 1\[0\] .* input 2\[1\] is -?0\.0 by backward, but (3\.0|2\.9)"):
        gradcheck(lambda a, n, b: (a, n * b[1:].detach()), (leaf(1.0), 3, leaf([1.0, 2.0])))


def test_tensors_in_containers_are_checked():
    inputs = (leaf(1.0), {"w": [leaf(2.0)]})
    assert gradgradcheck(lambda a, tree: {"y": a * tree["w"][0] ** 2}, inputs)
    assert not gradcheck(lambda a, tree: a * tree["w"][0].detach(), inputs, raise_exception=False)
    assert not gradcheck(lambda a, tree: (a, [a.detach()]), inputs, raise_exception=False)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_a_check_of_nothing_is_refused(check):
    x = leaf([1.0])
    with pytest.raises(ValueError, match="uses the original"):
        check(lambda _: x**3, x)
    with pytest.raises(ValueError, match="requires grad"):
        check(xp.sin, xp.ones(2))
    with pytest.raises(ValueError, match="floating-point tensor"):
        check(xp.argmax, x)


def test_the_step_and_the_tolerances_are_used():
    off, x = square_with(lambda g, x: 2.01 * g * x), leaf([1.0])
    assert gradcheck(off, x, rtol=0.01) and gradcheck(off, x, atol=0.02)
    assert not gradcheck(xp.exp, x, eps=0.5, raise_exception=False)


def test_given_grad_outputs_are_used():
    wrong, x = square_with(lambda g, x: 2 * g * x.detach()), leaf([1.0])
    assert gradgradcheck(wrong, x, xp.zeros(1))
    with pytest.raises(ValueError, match="2 grad_outputs for 1"):
        gradgradcheck(wrong, x, [x, x])


def test_the_inputs_are_left_alone(device):
    x = xp.asarray([1.0, 2.0], device=device, requires_grad=True)
    with xp.no_grad():
        assert gradcheck(lambda x: x.mul_(x), x) and gradgradcheck(lambda x: x.mul_(x), x)
    close(x, [1, 2])
    assert x.grad is None


def test_single_precision_warns():
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(xp.sin, leaf([1.0], xp.float32), raise_exception=False)
