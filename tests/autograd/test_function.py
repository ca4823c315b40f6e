import numpy as np
import pytest
from scipy import special

import ndtensor as xp
from ndtensor.autograd import Function, grad, gradcheck, gradgradcheck
from tests.support import close, leaf


def op(forward, backward=None, **more):
    methods = {"forward": forward, "backward": backward, **more}
    return type("Mine", (Function,), {name: staticmethod(f) for name, f in methods.items() if f}).apply


def saving(ctx, result, *tensors):
    ctx.save_for_backward(*tensors)
    return result


@pytest.fixture
def x():
    return leaf([1.0, 2.0])


def test_saved_inputs_and_outputs_give_higher_derivatives(x):
    def forward(ctx, a, scale, b, *, shift):
        assert not xp.is_grad_enabled() and ctx.needs_input_grad == (True, False, True)
        ctx.scale, y = scale, xp.exp(scale * a * b + shift)
        return saving(ctx, y, a, None, b, y)

    def backward(ctx, g):
        a, _, b, y = ctx.saved_tensors
        return g * y * ctx.scale * b, None, g * y * ctx.scale * a

    def f(a, b):
        return op(forward, backward)(a, 0.5, b, shift=1.0)

    assert gradcheck(f, (x, leaf(0.7))) and gradgradcheck(f, (x, leaf(0.7)))


def test_setup_context(x):
    cube = op(
        lambda x: x**3,
        lambda ctx, g: 3 * g * ctx.saved_tensors[0] ** 2,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    close(xp.hessian(lambda x: xp.sum(cube(x)))(x), np.diag([6, 12]))


@pytest.mark.parametrize("materialize", [True, False])
def test_several_results(materialize, x):
    seen = []

    def forward(ctx, x):
        ctx.set_materialize_grads(materialize)
        constant = x + 1
        ctx.mark_non_differentiable(constant)
        return x * 2, x * 3, constant, xp.argmax(x), "text"

    results = op(forward, lambda ctx, *gradients: seen.extend(gradients) or gradients[0] * 2)(x)
    assert [y.requires_grad for y in results[:4]] == [True, True, False, False] and results[4] == "text"
    xp.sum(results[0]).backward()
    close(x.grad, [2, 2])
    assert seen[1].tolist() == [0, 0] if materialize else seen[1] is None


def test_a_wrapped_scipy_routine(x):
    gammaln = op(
        lambda ctx, x: saving(ctx, xp.asarray(special.gammaln(x.numpy())), x),
        lambda ctx, g: g * xp.asarray(special.psi(ctx.saved_tensors[0].detach().numpy())),
    )
    assert gradcheck(gammaln, x)
    close(xp.jvp(gammaln, x, xp.ones(2))[1], special.psi([1, 2]))
    with pytest.raises(NotImplementedError, match=r"Mine\.backward.*cannot be differentiated"):
        gradgradcheck(gammaln, x)


@pytest.mark.parametrize(
    ("keep", "find"),
    [
        (lambda ctx, slope: ctx.save_for_backward(slope), lambda ctx: ctx.saved_tensors[0]),
        (lambda ctx, slope: setattr(ctx, "slope", slope), lambda ctx: ctx.slope),
        (lambda ctx, slope: setattr(ctx, "slope", slope.numpy()), lambda ctx: ctx.slope),
        (lambda ctx, slope: setattr(ctx, "cache", {"slope": slope.numpy()}), lambda ctx: ctx.cache["slope"]),
    ],
)
def test_a_second_derivative_through_an_intermediate_raises(keep, find, x):
    sin = op(lambda ctx, x: keep(ctx, xp.cos(x)) or xp.sin(x), lambda ctx, g: g * find(ctx))
    (first,) = grad(xp.sum(sin(x) + x**2), x, create_graph=True)
    close(first, np.cos([1, 2]) + np.array([2, 4]))
    with pytest.raises(NotImplementedError, match="computed in forward"):
        xp.sum(first).backward()


def test_masks_indices_and_marked_constants_allow_second_derivatives(x):
    def forward(ctx, x):
        ctx.order, weight = np.array([1, 0]), xp.asarray([2.0, 3.0])
        ctx.mark_non_differentiable(weight)
        return saving(ctx, (weight * (x > 0) * x**2)[ctx.order], x, x > 0, weight)

    def backward(ctx, g):
        x, mask, weight = ctx.saved_tensors
        return g[ctx.order] * 2 * x * mask * weight

    assert gradgradcheck(op(forward, backward), x)


def test_saved_inputs_still_require_grad_in_backward(x):
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        with xp.enable_grad():
            return grad(x**2, x, g) if x.requires_grad else None

    xp.sum(op(lambda ctx, x: saving(ctx, x**2, x), backward)(x)).backward()
    close(x.grad, [2, 4])


def test_saved_tensors_survive_writes_and_are_read_only(x):
    inner = x * 1
    y = op(lambda ctx, x: saving(ctx, x**2, x), lambda ctx, g: 2 * g * ctx.saved_tensors[0])(inner)
    inner.zero_()
    close(grad(xp.sum(y), x)[0], [2, 4])
    with pytest.raises(ValueError, match="read-only"):
        xp.sum(op(lambda ctx, x: saving(ctx, x**2, x), lambda ctx, g: ctx.saved_tensors[0].mul_(2))(x)).backward()


def test_backward_may_write_to_its_gradient(x):
    other = x * 1
    xp.sum(op(lambda ctx, x: x * 10, lambda ctx, g: g.mul_(10))(x) + other).backward()
    close(x.grad, [11, 11])


def test_returning_the_input_gives_a_tensor_of_its_own(x):
    reverse, inner = op(lambda ctx, x: x, lambda ctx, g: -g), x * 1
    y = reverse(inner)
    y *= 3
    xp.sum(y + inner**2).backward()
    close(x.grad, [-1, 1])
    with xp.no_grad():
        assert not reverse(x).requires_grad


def test_a_write_to_one_result_does_not_change_another(x):
    whole, head = op(lambda ctx, x: ((y := x * 1), y[:1]), lambda ctx, g, h: g + xp.concat([h, 0 * h]))(x)
    whole *= 10
    close(head, [1])


@pytest.mark.parametrize("constant", [False, True])
def test_mark_dirty_on_a_view(constant, x):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.mark_non_differentiable(*[x] * constant)
        return x.mul_(5)

    base = x * 1
    view = base[:1]
    assert op(forward, lambda ctx, g: g * 5)(view) is view
    close(base, [5, 2])
    close(grad(xp.sum(base), x)[0], [0 if constant else 5, 1])


@pytest.mark.parametrize(
    ("forward", "backward", "error", "words"),
    [
        (lambda ctx, x: x.numpy(), None, TypeError, r"Mine\.forward.*asarray"),
        (lambda ctx, x: saving(ctx, x, 2.0), None, TypeError, "takes tensors"),
        (lambda ctx, x: ctx.mark_dirty(x) or +x, None, RuntimeError, "mark_dirty"),
        (lambda ctx, x: +x, None, NotImplementedError, "no backward"),
        (lambda ctx, x: +x, lambda ctx, g: (g, g), RuntimeError, "2 gradients for 1"),
        (lambda ctx, x: +x, lambda ctx, g: g[:1], RuntimeError, r"\(1,\).*\(2,\)"),
        (lambda ctx, x: +x, lambda ctx, g: g.numpy(), TypeError, "argument 0.*asarray"),
    ],
)
def test_mistakes_in_a_definition(forward, backward, error, words, x):
    with pytest.raises(error, match=words):
        xp.sum(op(forward, backward)(x)).backward()


def test_a_tracked_tensor_in_a_container_or_keyword_is_refused(x):
    first = op(lambda ctx, items: +items[0])
    for call in (lambda: first([x]), lambda: first(items=x)):
        with pytest.raises(TypeError, match="positional argument"):
            call()


WEIGHT = leaf(3.0)


def test_a_tracked_tensor_from_outside_forward_is_refused(x):
    w = leaf(3.0)
    for name, forward in [
        ("w", lambda ctx, a: a * w),
        ("w", lambda ctx, a: sum(a * w.exp() for _ in range(2))),
        ("w", xp.no_grad(lambda ctx, a: a * w)),
        ("WEIGHT", lambda ctx, a: a * WEIGHT),
    ]:
        apply = op(forward, lambda ctx, g: g)
        for given in (x, x.detach()):
            with pytest.raises(TypeError, match=rf"reads '{name}'.*{name}\.detach\(\)"):
                apply(given)
        with xp.no_grad():
            assert apply(x).shape == (2,)


def test_a_tensor_from_outside_that_loses_no_gradient_is_allowed(x):
    def shadows(ctx, a):
        ctx.WEIGHT = w = 3.0
        return sum(a * w for _ in range(1))

    def by_hand(ctx, g):
        w.grad = (g * x.detach()).sum()
        return g * 3

    w, constant = leaf(3.0), xp.asarray(3.0)
    for forward in (lambda ctx, a: a * w.detach() * w.numel(), lambda ctx, a: a * constant, shadows):
        close(op(forward)(x), [3, 6])
    close(grad(op(lambda ctx, a, _: a * w, lambda ctx, g: (None, (g * x).sum()))(x, w).sum(), w)[0], 3)
    op(lambda ctx, a: a * w, by_hand)(x).sum().backward()
    close(w.grad, 3)


class Holder:
    weight = leaf(3.0)
    layer = staticmethod(lambda a: a * Holder.weight)


@pytest.mark.parametrize(
    "forward",
    [
        lambda ctx, a: a * Holder.weight,
        lambda ctx, a: Holder.layer(a),
        lambda ctx, a: xp.stack([Holder.weight, a[0]]),
        lambda ctx, a: a.clone().fill_(Holder.weight),
        lambda ctx, a: a.clone().mul_(Holder.weight),
        lambda ctx, a: a * Holder.weight[None],
        lambda ctx, a: a * float(Holder.weight),
        lambda ctx, a: xp.asarray(a.numpy() * Holder.weight.numpy()),
        lambda ctx, a: xp.fuse(Holder.layer)(a[0].expand(1 << 20)),
        lambda ctx, a: Holder.weight,
        lambda ctx, a: a * Holder.weight.as_strided((), ()),
        lambda ctx, a: (a * Holder.weight).detach().mul_(Holder.weight),
        lambda ctx, a: a * Holder.weight.as_strided((2,), (0,)),
        lambda ctx, a: xp.asarray((a * Holder.weight).numpy()),
        lambda ctx, a: (a * Holder.weight)[[1, 0]].softmax(0).to("dask"),
        lambda ctx, a: a.clone().fill_(Holder.weight).as_strided((2,), (1,)),
    ],
)
def test_a_tracked_tensor_behind_an_attribute_is_refused(forward, x):
    with pytest.raises(TypeError, match=r"^\w+\.forward: reads a tensor of float64 and shape \(\).*detach\(\)$"):
        op(forward, lambda ctx, g: g)(x)


def test_uses_of_an_outside_tensor_that_carry_no_gradient_are_allowed(x):
    def differentiates(ctx, a):
        with xp.enable_grad():
            inner = a.detach().requires_grad_()
            return grad((inner * inner).sum(), inner)[0] * 1.5

    def overwrites(ctx, a):
        statistic.copy_(a[0])
        return a * 3

    statistic, w = leaf(0.0), Holder.weight
    for forward in (
        differentiates,
        overwrites,
        lambda ctx, a: a * w.item() + xp.zeros_like(w),
        lambda ctx, a: xp.where(w > 0, a * 3, 0.0),
        lambda ctx, a: a * 3 if WEIGHT is not None else WEIGHT * a,
        lambda ctx, a: a * w[None].detach()[0],
        lambda ctx, a: a * w.clone().data,
        lambda ctx, a: a * w.detach().as_strided((), ()),
        lambda ctx, a: a * w.clone().detach().as_strided((), ()),
        lambda ctx, a: a * a.clone().fill_(w).detach()[0],
        lambda ctx, a: a * w.abs().item(),
        lambda ctx, a: (setattr(ctx, "size", float(w.abs())), a * 3)[1],
        lambda ctx, a: (w.clamp_(-9, 9), a * w.detach())[1],
    ):
        close(op(forward)(x), [3, 6])


def test_a_block_with_a_backward_of_its_own_is_trusted_only_with_its_attributes(x):
    class Block:
        weight = leaf(3.0)

        def backward_pass(self, g):
            self.weight.grad = (g * x.detach()).sum()
            return g * 3

    block, w = Block(), leaf(3.0)
    op(lambda ctx, a: a * block.weight, lambda ctx, g: block.backward_pass(g))(x).sum().backward()
    close(block.weight.grad, 3)
    with pytest.raises(TypeError, match="reads 'w'"):
        op(lambda ctx, a: a * w, lambda ctx, g: block.backward_pass(g))(x)
