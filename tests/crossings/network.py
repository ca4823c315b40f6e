"""A model whose layers are large enough to fuse, and its gradients and training worked out by hand in NumPy."""

import numpy as np

import ndtensor as xp
from ndtensor.torch import nn, optim
from tests.support import close

ROWS, WIDTH = 256, 256
_random = np.random.default_rng(0)
INPUTS = _random.normal(size=(ROWS, WIDTH))
START = {
    "dense.weight": _random.normal(size=(WIDTH, WIDTH)) / 16,
    "dense.bias": _random.normal(size=WIDTH),
    "gate.scale": _random.normal(size=WIDTH),
}


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(xp.ones(WIDTH))

    @xp.fuse
    def forward(self, h):
        return xp.tanh(h * self.scale) + 0.5 * h


class Network(nn.Module):
    def __init__(self, weights=START):
        super().__init__()
        self.dense, self.gate = nn.Linear(WIDTH, WIDTH).double(), Gate()
        self.load_state_dict({name: xp.asarray(value) for name, value in weights.items()})

    @xp.fuse
    def forward(self, x):
        return xp.mean(self.gate(self.dense(x)) ** 2)


def by_hand(weights=START, x=INPUTS):
    """The loss and its gradients."""
    h = x @ weights["dense.weight"].T + weights["dense.bias"]
    t = np.tanh(h * weights["gate.scale"])
    y = t + 0.5 * h
    dy = 2 * y / y.size
    dh = dy * ((1 - t**2) * weights["gate.scale"] + 0.5)
    gradients = {"dense.weight": dh.T @ x, "dense.bias": dh.sum(0), "gate.scale": (dy * (1 - t**2) * h).sum(0)}
    return np.mean(y**2), gradients


def trained_by_hand(steps, weights=START):
    """The weights after some steps of ``optimizer_for``."""
    velocity = dict.fromkeys(weights, 0.0)
    for _ in range(steps):
        velocity = {name: 0.9 * velocity[name] + g for name, g in by_hand(weights)[1].items()}
        weights = {name: weights[name] - 0.5 * velocity[name] for name in weights}
    return weights


def optimizer_for(model):
    return optim.SGD(model.parameters(), lr=0.5, momentum=0.9)


def train(model, optimizer, steps, device="cpu"):
    for _ in range(steps):
        optimizer.zero_grad()
        model(xp.asarray(INPUTS, device=device)).backward()
        optimizer.step()


def gradients_of(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def all_close(got, want, tol=1e-9):
    assert got.keys() == want.keys()
    for name in want:
        close(got[name].detach().cpu().double().clone().numpy(), want[name], tol)
