"""The traced rules of the backward fast path agree with the rules as they are written."""

import numpy as np
import pytest

import ndtensor as xp
from ndtensor._core.autograd.tracing import traced_rules
from ndtensor._core.dispatch.elementwise import declaration
from ndtensor._core.dispatch.modes import Mode

FUNCTIONS = [
    function
    for module in (xp, xp.special)
    for name in module.__all__
    if callable(function := getattr(module, name)) and (op := declaration(function)) and op.rules and all(op.rules)
]


@pytest.mark.parametrize("size", [1, 600])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_the_fast_path_gives_the_same_bits(function, size):
    def gradient(arrange):
        x = xp.asarray(values, requires_grad=True)
        return xp.autograd.grad(xp.sum(xp.sin(function(*arrange(x)))), x)[0].numpy()

    values = np.resize(np.float32([0.3, 0, -0.0, 1, -2.5, 1e-30, 1e30, np.inf, np.nan]), size).squeeze()
    binary = [lambda x: (x, x * 0.7), lambda x: (x, 2), lambda x: (x, 0.1), lambda x: (1.7, x)]
    with np.errstate(all="ignore"):
        for arrange in binary if declaration(function).arity == 2 else [lambda x: (x,)]:
            np.testing.assert_array_equal(gradient(arrange), Mode().run(gradient, arrange), strict=True)


def test_the_common_rules_are_traced():
    traced = traced_rules[xp.ones(1)._kind, 5]
    common = xp.add, xp.subtract, xp.multiply, xp.divide, xp.exp, xp.log, xp.sqrt, xp.tanh, xp.sin, xp.square
    assert [function for function in common if traced[declaration(function)] is None] == []
    assert traced[declaration(xp.maximum)] is None  # it selects, and so makes a mask


def test_a_rule_whose_operand_has_another_dtype_is_not_traced():
    x = xp.asarray([1.5e308 + 1.5e308j], requires_grad=True)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(xp.autograd.grad(xp.sum(xp.abs(x)), x)[0].numpy(), [(1 + 1j) / 2**0.5])
