"""L-BFGS and its line search."""

import copy

import numpy as np
import pytest

import ndtensor.torch as T

SEARCHES = pytest.mark.parametrize("search", [None, "strong_wolfe"])


def problem(t, **options):
    """Rosenbrock's function, over two parameters and beside one that gets no gradient."""
    x, y, unused = (t.tensor(v, dtype=t.float64, requires_grad=True) for v in ([[-1.2, 0.3]], [1.0, 0.5], 2.0))
    optimizer, losses = t.optim.LBFGS([x, y, unused], **options), []

    def closure():
        optimizer.zero_grad()
        loss = (100 * (y - x * x) ** 2 + (1 - x) ** 2).sum()
        loss.backward()
        losses.append(loss.item())
        return loss

    return optimizer, closure, losses


@pytest.mark.torch
@SEARCHES
@pytest.mark.parametrize(
    "options", [{"max_iter": 6}, {"max_iter": 4, "history_size": 2, "lr": 0.3}, {"max_eval": 3, "lr": 5}]
)
def test_each_evaluation_is_pytorchs(search, options):
    import torch

    found = []
    for t in (T, torch):
        optimizer, closure, losses = problem(t, line_search_fn=search, **options)
        found.append([optimizer.step(closure).item() for _ in range(3)] + losses)
    np.testing.assert_allclose(*found, 1e-5)


@SEARCHES
def test_it_finds_the_minimum_and_stays_there(search):
    optimizer, closure, losses = problem(T, line_search_fn=search, lr=1 if search else 0.3, max_iter=100)
    for _ in range(6):
        optimizer.step(closure)
    assert losses[-1] < 1e-7 and optimizer.param_groups[0]["params"][2] == 2


@SEARCHES
def test_it_resumes_from_a_state_dict(search):
    (first, closure, losses), (second, other, resumed) = (problem(T, line_search_fn=search, max_iter=3) for _ in "ab")
    first.step(closure)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for new, old in zip(second.param_groups[0]["params"], first.param_groups[0]["params"]):
        new.data.copy_(old)
    losses.clear()
    first.step(closure)
    second.step(other)
    assert resumed == losses


def test_the_search_backs_away_from_nan_and_takes_complex_parameters():
    x, z = T.tensor([0.5], requires_grad=True), T.tensor([0j], requires_grad=True)
    optimizer = T.optim.LBFGS([x, z], lr=30, max_iter=50, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := (5 * x - x.log() + (z - 1j).abs().square()).sum()).backward()
        return loss

    with np.errstate(invalid="ignore"):
        for _ in range(3):
            optimizer.step(closure)
    np.testing.assert_allclose([x.item(), z.item()], [0.2, 1j], atol=1e-3)


def test_bad_options_are_refused():
    x, y = T.ones(1, requires_grad=True), T.ones(1, requires_grad=True)
    with pytest.raises(ValueError, match="one parameter group"):
        T.optim.LBFGS([{"params": x}, {"params": y}])
    with pytest.raises(ValueError, match="line_search_fn"):
        T.optim.LBFGS([x], line_search_fn="armijo")
    with pytest.raises(TypeError, match="must return the loss"):
        T.optim.LBFGS([x]).step(lambda: x.sum().backward())
