"""Gradients, optimizers, schedulers and random draws under ``jit``."""

import gc
import math
import warnings
import weakref

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor.torch import nn
from tests.jit.support import agree, check, normal, replays

pytestmark = pytest.mark.usefixtures("engine")
OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "Adamax": {},
    "NAdam": {},
    "RAdam": {},
    "Adagrad": {"lr_decay": 0.1},
    "Adadelta": {},
    "RMSprop": {"centered": True, "momentum": 0.5},
}


def train(wrap, name="Adam", schedule=torch.optim.lr_scheduler.ExponentialLR, inside=False, keeps_zeros=False):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Dropout(0.3), nn.Linear(9, 3)).double()
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01, **OPTIMIZERS[name])
    scheduler = schedule(optimizer, 0.9)
    stepped_inside = [scheduler] * inside

    @wrap
    def step(x, y):
        loss = nn.functional.cross_entropy(model(x), y)
        if model.training:
            optimizer.zero_grad(set_to_none=not keeps_zeros)
            loss.backward()
            nn.utils.clip_grad_value_(model.parameters(), 0.1)
            optimizer.step()
            for each in stepped_inside:
                each.step()
        return loss.detach(), optimizer.param_groups[0]["lr"]

    found = []
    for at in range(12):
        model.train(at % 4 != 3)
        found.append(step(torch.randn(8, 5).double(), torch.randint(3, (8,))))
        if model.training and not inside:
            scheduler.step()
    assert type(optimizer.param_groups[0]["lr"]) is float
    state = [list(model.state_dict().values()), optimizer.state_dict()["state"], [x.grad for x in model.parameters()]]
    return step, [found, model[0].weight, model[1].running_var, state[1][0], state[2][0], torch.rand(2)]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_schedulers_and_modes(name):
    jitted, got = train(xp.jit, name, keeps_zeros=name == "SGD")
    agree(got, train(lambda step: step, name)[1], 1e-6)
    assert replays(jitted) >= 7, jitted.explain()


def test_a_scheduler_that_changes_the_betas():
    def schedule(optimizer, _):
        return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12)

    jitted, got = train(xp.jit, schedule=schedule)
    agree(got, train(lambda step: step, schedule=schedule)[1], 1e-6)
    assert replays(jitted) >= 7


def test_a_scheduler_inside_gives_eager_codes_rates():
    def schedule(optimizer, gamma):
        return torch.optim.lr_scheduler.StepLR(optimizer, 4, gamma)

    with warnings.catch_warnings(action="ignore"):
        got = train(xp.jit, schedule=schedule, inside=True)[1]
    agree(got, train(lambda step: step, schedule=schedule, inside=True)[1], 1e-6)


def test_gradients_accumulate():
    w = normal(3, requires_grad=True)
    jitted = xp.jit(lambda x: (w * x).sum().backward())
    for _ in range(5):
        jitted(xp.ones(3))
    assert w.grad.tolist() == [5, 5, 5] and replays(jitted) == 3


def test_a_graph_that_backward_has_freed():
    w = normal(3, requires_grad=True)

    @xp.jit
    def step():
        w.grad = None
        (loss := xp.sum(w * w)).backward()
        return loss

    for _ in range(4):
        with pytest.raises(RuntimeError, match="through backward already"):
            step().backward()


def test_requires_grad_is_set_and_new_leaves_are_returned():
    def function(x):
        slope = xp.autograd.grad(xp.sum(x.requires_grad_() ** 3), x)[0]
        return (x - slope).detach().requires_grad_()

    jitted = xp.jit(function)
    for seed in range(3):
        agree(y := jitted(x := normal(2, seed=seed)), function(normal(2, seed=seed)))
        assert x.requires_grad and y.is_leaf
    assert replays(jitted) == 2


def test_draws_are_eager_codes():
    def run(wrap):
        rng, other = xp.random.Generator(1), torch.Generator()
        draw = wrap(
            lambda x: [
                rng.normal(x),
                rng.gamma(x * x + 1),
                torch.rand(2, generator=other),
                torch.rand(1),
                xp.random.Generator(5).random(2),
            ]
        )
        found = []
        for seed in (0, 1, 0, 2):
            torch.manual_seed(seed)
            found += [draw(normal(3)), rng.random(1), draw(normal(3))]
        return draw, found

    jitted, got = run(xp.jit)
    agree(got, run(lambda function: function)[1])
    assert replays(jitted) == 7


def test_a_generator_with_no_seed_leaves_it_eager():
    jitted = xp.jit(lambda: xp.random.Generator().random(2))
    with pytest.warns(UserWarning, match="no seed"):
        assert jitted().tolist() != jitted().tolist()


# From outside


def test_three_orders_with_a_captured_weight_and_dependent_arguments():
    w = normal(3, seed=5, requires_grad=True)

    def function(x, y):
        return xp.sin(x * w) * y, xp.argmax(x)

    def derivatives(function, seed):
        x, found = normal(3, seed=seed, requires_grad=True), []
        total = xp.sum(function(x, x * w)[0])
        for _ in range(3):
            found += xp.autograd.grad(total, (x, w), create_graph=True)
            total = xp.sum(xp.cos(found[-1]) * found[-2])
        return found

    jitted = xp.jit(function)
    for seed in range(3):
        agree(derivatives(jitted, seed), derivatives(function, seed))
    assert replays(jitted) == 2


@pytest.mark.parametrize("transform", [xp.grad, xp.jacobian, xp.hessian, xp.fuse, xp.jit])
def test_it_nests_with_transforms(transform):
    def function(x):
        return xp.sum(xp.tanh(x) * x[0])

    for nested in (transform(xp.jit(function)), xp.jit(transform(function)), xp.jit(transform(xp.jit(function)))):
        for seed in range(3):
            agree(nested(normal(3, seed=seed)), transform(function)(normal(3, seed=seed)))


def test_what_does_not_reach_the_result_gets_zero():
    root, selected = xp.jit(xp.sqrt), xp.jit(lambda x: xp.where(x > 0, x, 0.0))
    with np.errstate(invalid="ignore"):
        for function in (lambda x: root(x)[1], lambda x: selected(xp.sqrt(x)).sum(), xp.jit(lambda x: xp.sqrt(x)[1])):
            for _ in range(3):
                assert xp.grad(function)(xp.asarray([-1.0, 4.0])).tolist() == [0, 0.25]
        for _ in range(3):
            assert math.isnan(xp.grad(lambda x: xp.cos(root(x)))(xp.asarray(0.0)).item())


def test_saved_values_survive_writes():
    scale = xp.ones(2)

    @xp.jit
    def function(x):
        y = x * scale
        scale.mul_(2)
        return xp.exp(y)

    for step in range(3):
        x = xp.zeros(2, requires_grad=True)
        outer, y = (x * scale).sum(), function(inner := x * 1)
        total = outer + y.sum()
        inner.detach().fill_(7)
        y.detach().fill_(7)
        assert xp.autograd.grad(total, x)[0].tolist() == [2 * 2**step] * 2


def test_writes_through_returned_views_are_recorded():
    def function(x):
        y = xp.exp(x)
        return y[:2], y[1:], x[1:]

    def gradient(function):
        x = normal(3, requires_grad=True)
        first, second, third = function(inner := x * 1)
        first *= x[0]
        third *= 3
        return xp.autograd.grad(xp.sum(second**2) + xp.sum(inner**2), x)

    jitted = xp.jit(function)
    for _ in range(3):
        agree(gradient(jitted), gradient(function))
    assert replays(jitted) == 2


def test_a_gradient_is_never_dropped():
    jitted = xp.jit(lambda x: xp.asarray(x.numpy()))
    jitted(xp.ones(2))
    with pytest.raises(RuntimeError, match="detach"):
        jitted(xp.ones(2, requires_grad=True))


class Cube(xp.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 30 * g * ctx.saved_tensors[0] ** 2


def test_a_custom_function():
    check(xp.grad(lambda x: Cube.apply(x).sum()), (normal(2),), (normal(2, seed=1),))
    jitted = xp.jit(lambda x: Cube.apply(x).sum())
    with pytest.warns(UserWarning, match="autograd.Function"):
        assert [xp.grad(jitted)(xp.asarray(x)).item() for x in (1.0, 2.0)] == [30, 120]


@pytest.mark.parametrize("action", [lambda x: x.mul_(x), lambda x: (x * x).sum().backward()])
def test_work_on_the_callers_graph_leaves_it_eager(action):
    def gradient(function, value):
        x = xp.asarray([value], requires_grad=True)
        if function(inner := xp.sin(x)) is not None:
            inner.backward()
        return x.grad

    jitted = xp.jit(action)
    with pytest.warns(UserWarning, match="as eager code"):
        for value in (1.0, 2.0, 3.0):
            agree(gradient(jitted, value), gradient(action, value))


def test_a_recording_keeps_no_argument_alive():
    jitted, x = xp.jit(lambda x: xp.sin(x) * x), normal(9, requires_grad=True) * 1
    reference = weakref.ref(x._data)
    jitted(x)
    del x
    gc.collect()
    assert reference() is None


def test_one_result_stays_in_the_graph_of_another():
    def function(w):
        hidden = xp.exp(w)
        return (hidden * hidden * w).sum(), hidden, hidden[1:], xp.sin(w)

    def observed(function, seed):
        w = normal(3, seed=seed, requires_grad=True)
        loss, hidden, tail, other = function(w)
        (slope,) = xp.autograd.grad(loss, hidden, create_graph=True)
        hidden.register_hook(lambda g: 2 * g)
        hidden.retain_grad()
        (loss + (slope * other).sum() + tail.sum()).backward()
        return slope, hidden.grad, w.grad

    jitted = xp.jit(function)
    for seed in range(3):
        agree(observed(jitted, seed), observed(function, seed))
    assert replays(jitted) == 2


def test_clipping_one_hot_and_a_cumulative_average_are_replayed():
    def trained(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, momentum=None)).double()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(x, classes):
            model.train()
            optimizer.zero_grad()
            (model(x) - nn.functional.one_hot(classes, 4)).square().sum().backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 20.0)
            optimizer.step()
            return norm

        norms = []
        for seed in range(24):
            norms.append(step(normal(6, 3, seed=seed), xp.arange(6) % (1 + seed % 4)))
            model.train(seed % 3 != 0)
        return step, (norms, model.state_dict())

    step, found = trained(xp.jit)
    agree(found, trained(lambda function: function)[1], 1e-7)
    assert replays(step) >= 20
