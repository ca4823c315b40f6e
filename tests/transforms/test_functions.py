"""``autograd.Function`` under ``vmap`` and in forward mode."""

import numpy as np
import pytest

import ndtensor as xp
from tests.jit.support import agree, normal
from tests.transforms.test_vmap import loop


class Plain(xp.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, power):
        ctx.save_for_backward(x, w)
        ctx.power = power
        return x**power * w

    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return g * ctx.power * x ** (ctx.power - 1) * w, g * x**ctx.power, None


class ForwardInNumPy(Plain):
    @staticmethod
    def forward(ctx, x, w, power):
        ctx.save_for_backward(x, w)
        ctx.power = power
        return xp.asarray(x.detach().numpy() ** power * w.detach().numpy())


class BackwardInNumPy(Plain):
    @staticmethod
    def backward(ctx, g):
        x, w, g = (each.detach().numpy() for each in (*ctx.saved_tensors, g))
        return xp.asarray(g * ctx.power * x ** (ctx.power - 1) * w), xp.asarray(g * x**ctx.power), None


class WithRules(Plain):
    @staticmethod
    def forward(x, w, power):
        return xp.asarray(x.detach().numpy() ** power * w.detach().numpy())

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.power = inputs[2]

    @staticmethod
    def vmap(info, in_dims, x, w, power):
        assert in_dims[2] is None and info.batch_size in (2, 3, 4)
        x, w = (each if dim == 0 else each.expand(info.batch_size, *each.shape) for each, dim in zip((x, w), in_dims))
        return WithRules.apply(x, w, power).movedim(0, -1), -1

    @staticmethod
    def jvp(ctx, tx, tw, _):
        x, w = ctx.saved_tensors
        return tx * ctx.power * x ** (ctx.power - 1) * w + tw * x**ctx.power


class OnlyRules(BackwardInNumPy):
    jvp = WithRules.jvp


def of(op):
    return lambda x, w: op.apply(x, w, 3)


def formula(x, w):
    return x**3 * w


def scalar(function):
    return lambda x, w: xp.sin(function(x, w)).sum()


@pytest.mark.parametrize("op", [Plain, ForwardInNumPy, BackwardInNumPy, WithRules])
def test_vmap_and_jacobians(op):
    x, w, axes = normal(3, 4), normal(4, seed=1), (0, None)
    for transform in (
        lambda f: xp.vmap(f, axes),
        lambda f: xp.vmap(xp.grad(scalar(f), (0, 1)), axes),
        lambda f: xp.grad(scalar(xp.vmap(f, axes)), (0, 1)),
        lambda f: xp.vmap(xp.vmap(xp.grad(scalar(f), (0, 1))), axes),
        lambda f: xp.vmap(xp.jacobian(f, (0, 1)), axes),
        lambda f: xp.jacobian(xp.vmap(f, axes), 1),
        lambda f: xp.jit(xp.jacobian(lambda x, w: xp.concat([f(x[0], w)] * 2), 1)),
    ):
        agree(transform(of(op))(x, w), transform(formula)(x, w))


@pytest.mark.parametrize("op", [Plain, ForwardInNumPy, WithRules, OnlyRules])
def test_forward_mode(op):
    x, w = normal(4), normal(4, seed=1)
    agree(xp.jvp(of(op), (x, w), (w, x)), xp.jvp(formula, (x, w), (w, x)))
    agree(xp.jacobian(of(op), mode="forward")(x, w), xp.jacobian(formula)(x, w))
    if op is not OnlyRules:
        second = [xp.vmap(xp.hessian(scalar(each)), (0, None))(normal(3, 4), w) for each in (of(op), formula)]
        agree(*second)


def test_explain_tells_a_rule_from_a_loop():
    for op, text in ((ForwardInNumPy, "ForwardInNumPy loops"), (WithRules, "no kernel"), (Plain, "no kernel")):
        agree((mapped := xp.vmap(of(op)))(normal(3, 2), normal(3, 2)), loop(formula)(normal(3, 2), normal(3, 2)))
        assert mapped.explain().startswith(text)


def test_what_cannot_be_transposed_is_refused():
    class Sign(xp.autograd.Function):
        forward, backward = staticmethod(lambda ctx, x: x * 1), staticmethod(lambda ctx, g: xp.tanh(3 * g))

    x = normal(2)
    with pytest.raises(NotImplementedError, match=r"not linear.*jvp method"):
        xp.jvp(Sign.apply, x, x)
    with pytest.raises(NotImplementedError, match="outside ndtensor"):
        xp.jvp(lambda x: BackwardInNumPy.apply(x, x, 2), x, x)
    agree(xp.jacobian(lambda x: Sign.apply(x).repeat(3))(x), xp.eye(2).repeat(3, 1) * np.tanh(3))


def test_save_for_forward():
    class Exp(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_forward(y := xp.exp(x))
            return y

        @staticmethod
        def jvp(ctx, t):
            return t * ctx.saved_tensors[0]

    x = normal(3)
    agree(xp.jvp(lambda x: xp.jvp(Exp.apply, x, x)[1], x, xp.ones(3))[1], xp.exp(x) * (1 + x))


@pytest.mark.parametrize("has_setup", [False, True])
def test_a_vmap_rule_does_not_replace_backward(has_setup):
    class Rounded(xp.autograd.Function):
        forward, backward = staticmethod(lambda *args: args[-1].round()), staticmethod(lambda ctx, g: g)
        vmap = staticmethod(lambda info, in_dims, x: (x.round(), 0))
        setup_context = staticmethod(lambda ctx, inputs, output: None) if has_setup else None

    assert xp.vmap(xp.grad(Rounded.apply))(normal(3)).tolist() == [1, 1, 1]
    assert xp.grad(lambda x: xp.vmap(Rounded.apply)(x).sum())(normal(3)).tolist() == [1, 1, 1]


def test_each_element_of_a_loop_keeps_its_context():
    class Noisy(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.noise = rng.normal() + x.item() * 0
            ctx.save_for_backward(more := xp.asarray(rng.normal()))
            return x * ctx.noise * more

        @staticmethod
        def backward(ctx, g):
            return g * ctx.noise * ctx.saved_tensors[0]

    rng, x = np.random.default_rng(0), xp.ones((2, 3), requires_grad=True)
    agree(*xp.vmap(xp.vmap(xp.value_and_grad(Noisy.apply)))(x.detach()))
    y = xp.vmap(xp.vmap(Noisy.apply))(x)
    agree(xp.autograd.grad(y.sum(), x)[0], y.detach())
    assert y.unique().numel() == 6


@pytest.mark.parametrize("has_rule", [False, True])
def test_mark_dirty(has_rule):
    class Doubled(xp.autograd.Function):
        forward, backward = staticmethod(lambda x: x.mul_(2)), staticmethod(lambda ctx, g: 2 * g)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.mark_dirty(inputs[0]))

    if has_rule:
        Doubled.vmap = staticmethod(lambda info, in_dims, x: (Doubled.apply(x), 0))

    def function(x):
        Doubled.apply(y := x * 1)
        return y * y

    agree(xp.vmap(xp.value_and_grad(function))(x := normal(3)), (4 * x * x, 8 * x))


def test_a_backward_that_catches_errors_or_keeps_its_argument():
    class Careful(xp.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)

        @staticmethod
        def backward(ctx, g):
            seen.append(g.detach())
            try:
                return g * 2 if float(g.abs().max()) < 9 else None
            except Exception:
                return g * 0

    seen, x = [], normal(5)
    agree(xp.jacobian(Careful.apply)(x), 2 * xp.eye(5))
    agree(xp.stack(seen), xp.eye(5))
    agree(xp.vmap(xp.grad(Careful.apply))(x), xp.full((5,), 2.0))


def test_a_jvp_rule_alone_serves_in_compositions():
    class Cubed(xp.autograd.Function):
        forward, jvp = ForwardInNumPy.forward, WithRules.jvp

    x, w = normal(3, 4), normal(3, 4, seed=1)
    for transform in (
        lambda f: lambda x, w: xp.jvp(xp.vmap(f), (x, w), (w, x)),
        lambda f: xp.vmap(lambda x, w: xp.jvp(f, (x, w), (w, x))),
        xp.jacobian,
    ):
        agree(transform(of(Cubed))(x, w), transform(formula)(x, w))
