"""Whole jobs and layers for ``peers.py``. Each runs unchanged on PyTorch and ``ndtensor.torch``."""

import functools
import math

import numpy as np
import scientific
from programs import gradients_of, in_pytorch, labels, seeded, uniform


def layer(make, shape):
    """``make(torch.nn)`` with its backward pass."""

    @in_pytorch
    def program(torch):
        module, x = seeded(torch, make(torch.nn)), torch.tensor(uniform(*shape) * 4 - 2, requires_grad=True)
        leaves, cotangent = [x, *module.parameters()], torch.tensor(uniform(*module(x).shape, seed=1) - 0.5)
        return lambda: torch.autograd.grad(module(x), leaves, cotangent)

    return program


@in_pytorch
def sorting(torch):
    return functools.partial(torch.sort, torch.tensor(uniform(1000, 1000)), dim=1, stable=True)


@in_pytorch
def stencil(torch):
    start = torch.tensor(uniform(400, 400), requires_grad=True)

    def loss():
        u = start.clone()
        for _ in range(10):
            u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        return (u * u).sum()

    return gradients_of(loss, [start])


@in_pytorch
def rk4(torch):
    p = torch.tensor([1.5, 1.0, 1.0, 3.0], requires_grad=True)

    slope = scientific.lotka_volterra(torch, p)

    def loss():
        y = torch.ones(2)
        for _ in range(20):
            y = scientific.rk4(slope, y, 0.02)
        return y.sum()

    return gradients_of(loss, [p])


@in_pytorch
def gaussian_process(torch):
    rng = np.random.default_rng(0)
    x, y = torch.tensor(rng.normal(size=(600, 2))), torch.tensor(rng.normal(size=(600, 1)))
    logs = torch.tensor([0.0, 0.0, -2.0], dtype=torch.float64, requires_grad=True)

    def loss():
        squares = ((x[:, None, :] - x[None, :, :]) ** 2).sum(-1)
        noise = logs[2].exp() * torch.eye(600, dtype=torch.float64)
        factor = torch.linalg.cholesky(torch.exp(logs[0] - squares * torch.exp(-2 * logs[1]) / 2) + noise)
        fit = (y * torch.cholesky_solve(y, factor)).sum()
        return (fit + 600 * math.log(2 * math.pi)) / 2 + factor.diagonal().log().sum()

    return gradients_of(loss, [logs])


def training(torch, model, forward, classes):
    optimizer = torch.optim.Adam(seeded(torch, model).parameters(), lr=1e-6)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(), classes)
        loss.backward()
        optimizer.step()
        return loss

    return step


@in_pytorch
def lstm(torch, scale=1):
    nn, x = torch.nn, torch.tensor(uniform(40, 32 * scale, 160) - 0.5)
    model = nn.ModuleList([nn.LSTM(160, 160), nn.Linear(160, 64)])
    return training(torch, model, lambda: model[1](model[0](x)[0]).flatten(0, 1), labels(torch, 64, 40 * 32 * scale))


@in_pytorch
def cnn(torch, scale=1):
    nn, x = torch.nn, torch.tensor(uniform(32 * scale, 3, 32, 32) - 0.5)
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, stride=2, padding=1), nn.BatchNorm2d(64), nn.ReLU(),
        nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    )  # fmt: skip
    return training(torch, model, lambda: model(x), labels(torch, 10, 32 * scale))


def encoder(torch, scale=1):
    nn = torch.nn
    layers = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(256, 128), *layers, nn.Linear(128, 256), nn.Flatten(0, 1))
    return model, labels(torch, 256, 16 * scale, 64), labels(torch, 256, 16 * scale * 64)


@in_pytorch
def transformer(torch, scale=1):
    model, x, y = encoder(torch, scale)
    return training(torch, model, lambda: model(x), y)


@in_pytorch
def transformer_inference(torch, scale=1):
    model, x, _ = encoder(torch, scale)
    return functools.partial(torch.no_grad()(seeded(torch, model).eval()), x)
