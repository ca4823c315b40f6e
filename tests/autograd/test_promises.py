"""Saved values survive mutation, what is not reached gets zero, and no gradient is dropped silently."""

import pickle
import tracemalloc
from math import e, inf, nan

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, host, leaf

WRITES = {
    "in place": lambda w: w.mul_(-1),
    "view": lambda w: w[::-1][0].zero_(),
    "mask": lambda w: w.__setitem__(w > 0, 0.0),
    "data": lambda w: w.data.zero_(),
    "detach": lambda w: w.detach().zero_(),
    "storage": lambda w: w.storage().__setitem__(1, 0.0),
    "other dtype": lambda w: w.view(xp.int64).zero_(),
}
EXPORTS = {"numpy": xp.Tensor.numpy, "unwrap": xp.Tensor.unwrap, "asarray": np.asarray, "dlpack": np.from_dlpack}
quiet = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def at(device):
    return lambda data, **options: xp.asarray(data, device=device, **options)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_a_saved_operand_leaves_the_gradient(write, at):
    x, weight = at([1.0, 1.0], requires_grad=True), at([5.0, 7.0])
    loss = xp.sum(x * weight)
    write(weight)
    loss.backward()
    assert weight.tolist() != [5, 7]
    close(x.grad, [5, 7])


def test_an_integer_view_cannot_change_a_tracked_tensor(at):
    x = at([1.0, -2.0], requires_grad=True)
    y = x * 3
    bits = y.view(xp.int64)
    assert (bits < 0).tolist() == [False, True]
    for target in (bits, bits[1:], bits.view(xp.uint8)):
        with pytest.raises(ValueError, match="read-only"):
            target &= 127
    close(y, [3, -6])
    y.detach().view(xp.int64).zero_()
    close(y, [0, 0])


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_a_write_through_an_export_leaves_the_gradient(export):
    x, weight = leaf([1.0, 1.0]), xp.asarray([5.0, 7.0])
    loss = xp.sum(x * weight)
    export(weight)[:] = 0
    loss.backward()
    close(weight, [0, 0])
    close(x.grad, [5, 7])


@pytest.mark.parametrize("wrapped_first", [False, True])
def test_a_write_through_a_second_wrapper_leaves_the_gradient(wrapped_first):
    memory, x = np.array([3.0, 5.0, 7.0]), leaf([1.0, 1.0])
    other = xp.asarray(memory[:2]) if wrapped_first else None
    loss = xp.sum(x * xp.asarray(memory[1:]))
    (other if wrapped_first else xp.asarray(memory[:2])).zero_()
    loss.backward()
    assert memory[1] == 0
    close(x.grad, [5, 7])


def test_saved_results_indices_and_conditions_survive(at):
    x, index, condition = at([0.0, 1.0], requires_grad=True), at([1, 1]), at([True, False])
    y = xp.exp(x)
    loss = xp.sum(y[index]) + xp.sum(xp.where(condition, 10 * y, 0.0))
    for each in (y, index, condition):
        each.zero_()
    loss.backward()
    close(x.grad, [10, 2 * e])


def test_derivatives_are_taken_at_the_old_point_after_an_optimizer_step(at):
    x = at(2.0, requires_grad=True)
    y = x**4
    with xp.no_grad():
        x -= 1
    (first,) = xp.autograd.grad(y, x, create_graph=True)
    close(first, 32)
    close(xp.autograd.grad(first, x)[0], 48)


@pytest.mark.parametrize(("part", "copied"), [(slice(None), 1), (slice(10_000), 0.5)])
def test_saved_values_are_copied_once_and_only_when_written(part, copied):
    x = xp.ones(20_000, requires_grad=True)
    tracemalloc.start()
    try:
        losses = [xp.vecdot(x[part], x[part]) for _ in range(3)]
        sizes = [tracemalloc.get_traced_memory()[0]]
        for _ in range(2):
            x.data.add_(1)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(np.array(sizes) / (8 * x.size), [0, copied, copied], atol=0.2)
    sum(losses).backward()
    assert x.grad[0] == 6


def overwrite(key):
    def select(y):
        y[key(y)] = 0.0
        return y

    return select


SELECTIONS = {
    "where": lambda y: xp.where(y > 1, y, 0.0),
    "index": lambda y: y[1],
    "mask": lambda y: y[y > 1],
    "take": lambda y: xp.take(y, xp.asarray([1], device=y.device)),
    "overwritten": overwrite(lambda y: 0),
    "overwritten by mask": overwrite(lambda y: y < 1),
    "max": xp.max,
    "maximum": lambda y: xp.maximum(y, 1.0),
    "clip": lambda y: xp.clip(y, min=1.0),
    "sort": lambda y: xp.sort(y)[-1],
}
ROUTES = {
    "direct": lambda y: y,
    "elementwise": lambda y: xp.exp(xp.log(y)),
    "sum": lambda y: xp.sum(xp.stack([y, y]) / 2, axis=0),
    "prod": lambda y: xp.prod(xp.stack([y, xp.ones_like(y)]), axis=0),
    "matmul": lambda y: y[:, None] @ xp.ones(1, device=y.device),
    "moves": lambda y: xp.roll(xp.flip(xp.concat([y, y])), 1)[:2],
    "casts": lambda y: y.to(xp.complex128).real.to(xp.float32),
    "det": lambda y: xp.linalg.det(y[:, None, None]),
}


@quiet
@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_an_infinite_slope_that_is_not_reached_gives_zero(select, route, at):
    def loss(x):
        return xp.sum(select(route(xp.sqrt(x))))

    close(xp.grad(loss)(at([0.0, 4.0])), [0, 1 / 4])
    close(xp.hessian(loss)(at([0.0, 4.0])), [[0, 0], [0, -1 / 32]])


@quiet
@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda w, data: (data @ w)[0], [[1, 1], [2, 2]]),
        (lambda w, data: (w @ data.T)[:, 0], [[1, 2], [1, 2]]),
        (lambda w, data: xp.vecdot(w, data)[0], [[1, 2], [0, 0]]),
        (lambda w, data: (w[0] * data)[0], [[1, 2], [0, 0]]),
        (lambda w, data: xp.linalg.solve(w, data.T)[:, 0], [[-1, -2], [-1, -2]]),
        (lambda w, data: xp.cumulative_prod(xp.reshape(w + data, -1))[1], [[2, 2], [0, 0]]),
    ],
)
def test_missing_data_that_is_not_reached_spoils_no_weight(function, want, at):
    data = at([[1.0, 2.0], [nan, inf]])
    close(xp.grad(lambda w: xp.sum(function(w, data)))(at(np.eye(2))), want)


@quiet
@pytest.mark.parametrize(
    "function",
    [
        lambda x: xp.cos(xp.sqrt(x)),
        lambda x: xp.sqrt(x) * xp.sqrt(x),
        lambda x: xp.where(x < 1, xp.cos(xp.sqrt(x)), 0.0),
        lambda x: xp.cos(xp.sqrt(x)[:1]),
        lambda x: xp.sqrt(x)[1] + xp.cos(xp.sqrt(x)),
    ],
)
def test_a_zero_that_arises_by_chance_stays_nan(function, at):
    found = host(xp.grad(lambda x: xp.sum(function(x)))(at([0.0, 4.0])))
    assert np.isnan(found).tolist() == [True, False]


def test_second_derivatives_where_the_incoming_gradient_is_zero(at):
    found = xp.hessian(lambda x: xp.sum((xp.where(x > 0, xp.sqrt(x), 0.0) - at([2.0, 3.0])) ** 2))(at([4.0, 9.0]))
    close(found, np.diag([1 / 8, 1 / 18]))


@pytest.mark.parametrize("export", [*EXPORTS.values(), pickle.dumps], ids=[*EXPORTS, "pickle"])
def test_exports_raise_while_recording(export, at):
    y = at([1.0], requires_grad=True) * 2
    with pytest.raises(RuntimeError, match=r"detach\(\)"):
        export(y)
    export(y.detach().cpu())
    with xp.no_grad():
        export(y.cpu())


@pytest.mark.parametrize("convert", [float, complex])
def test_python_numbers_warn_but_item_does_not(convert, at):
    x = at(2.0, requires_grad=True)
    with pytest.warns(UserWarning, match="leaves the graph") as caught:
        assert convert(x) == 2
    assert caught[0].filename == __file__
    assert x.item() == x.tolist() == convert(x.detach()) == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda x: xp.asarray(x, copy=True) * 3,
        lambda x: xp.asarray(x, dtype=xp.float32) * 3,
        lambda x: xp.asarray([[x, 1.0], [x, x]]),
        lambda x: xp.full(3, x),
        lambda x: xp.linspace(0.0, x, 6),
        lambda x: xp.arange(x, 4.5),
    ],
)
def test_creation_functions_keep_the_graph(make, at):
    close(xp.grad(lambda x: xp.sum(make(x)))(at(2.0)), 3)
