"""The programs of ``peers.py``. Each takes a library's name and gives a function to time, or ``None``."""

import functools
import importlib
import math
import runpy
from pathlib import Path

import numpy as np

MODULES = {"jax": "jax.numpy", "autograd": "autograd.numpy"}


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, shape).astype(np.float32)


def compiled(function, *arrays):
    jax = importlib.import_module("jax")
    jitted, inputs = jax.jit(function), jax.device_put(arrays)
    return lambda: jax.block_until_ready(jitted(*inputs))


def on_arrays(shape, function):
    """``function(module, a, b)`` with no gradient."""

    def build(library):
        if library in ("autograd", "mygrad"):
            return None
        module, data = importlib.import_module(MODULES.get(library, library)), uniform(2, *shape)
        if library == "jax":
            return compiled(functools.partial(function, module), *data)
        return functools.partial(function, module, *[module.asarray(part, copy=True) for part in data])

    return build


def transposed_copy(m, a, b):
    return a.T.contiguous() if hasattr(a, "contiguous") else a.T.copy()


def chain(library):
    def function(a, b):
        y = a
        for _ in range(100):
            y = m.tanh(y * b + a)
        return y.sum()

    m, (a, b) = importlib.import_module(MODULES.get(library, library)), uniform(2, 16)
    if library == "numpy":
        return None
    if library in MODULES:
        slope = importlib.import_module(library).grad(function)
        return compiled(slope, a, b) if library == "jax" else lambda: slope(a, b)
    leaf, b = (m.tensor(a), b) if library == "mygrad" else (m.asarray(a).requires_grad_(), m.asarray(b))

    def step():
        if library != "mygrad":
            leaf.grad = None
        function(leaf, b).backward()
        return leaf.grad

    return step


def in_pytorch(program):
    """For ``program(torch)``, which runs unchanged on ``ndtensor.torch``."""

    @functools.wraps(program)
    def build(library, **options):
        name = {"ndtensor": "ndtensor.torch", "torch": "torch"}.get(library)
        return name and program(importlib.import_module(name), **options)

    return build


def seeded(torch, model):
    """The same weights in every library, at the usual scale."""
    rng = np.random.default_rng(1)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                values = rng.standard_normal(tuple(weight.shape), np.float32) / math.sqrt(weight[0].numel())
                weight.copy_(torch.tensor(values))
            else:
                weight.fill_(0.5)
    return model


def labels(torch, count, *shape):
    return torch.tensor(np.random.default_rng(2).integers(count, size=shape))


def gradients_of(loss, leaves):
    def step():
        for leaf in leaves:
            leaf.grad = None
        loss().backward()
        return [leaf.grad for leaf in leaves]

    return step


@in_pytorch
def embedding(torch):
    table, words = seeded(torch, torch.nn.Embedding(20_000, 128)), labels(torch, 20_000, 64, 128)
    weights = torch.tensor(uniform(64, 128, 128))
    return gradients_of(lambda: (table(words) * weights).sum(), [table.weight])


@in_pytorch
def cross_entropy(torch, scale=1):
    scores, classes = torch.tensor(uniform(1024 * scale, 1000), requires_grad=True), labels(torch, 1000, 1024 * scale)
    return gradients_of(lambda: torch.nn.functional.cross_entropy(scores, classes), [scores])


@in_pytorch
def mlp(torch, scale=1):
    nn = torch.nn
    model = seeded(torch, nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)))
    x, y = torch.tensor(uniform(128 * scale, 784) - 0.5), labels(torch, 10, 128 * scale)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-6)  # slow, so that the gradients stay of ordinary size

    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return [loss, *model.parameters()]

    return step


def convolution(library):
    x, weight = uniform(10, 64, 64, 64), uniform(64, 64, 3, 3) - 0.5
    if library == "jax":
        return compiled(lambda x, weight: importlib.import_module("jax").lax.conv(x, weight, (1, 1), "SAME"), x, weight)
    if library == "mygrad":
        layers = importlib.import_module("mygrad.nnet.layers")
        return lambda: layers.conv_nd(x, weight, stride=1, padding=1, constant=True)

    @in_pytorch
    def program(torch):
        return functools.partial(torch.nn.functional.conv2d, torch.tensor(x), torch.tensor(weight), padding=1)

    return program(library)


@in_pytorch
def small_network(torch):
    nn = torch.nn
    layers = [nn.Conv2d(inputs, 64, 3, padding=1) for inputs in (3, 64, 64)]
    model, x = (
        seeded(torch, nn.Sequential(*layers, nn.MaxPool2d(2), nn.Sigmoid())),
        torch.tensor(uniform(10, 3, 128, 128)),
    )
    return gradients_of(lambda: model(x).mean(), list(model.parameters()))


@in_pytorch
def resnet18(torch, batch):
    model = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "resnet18.py"))["resnet18"](torch)
    return functools.partial(torch.no_grad()(seeded(torch, model).eval()), torch.tensor(uniform(batch, 3, 224, 224)))


def library_call(case):
    """The value and the gradient of a call of SciPy or scikit-learn, which has ``f(xp, x)`` and ``x``."""

    def build(library):
        name = {"ndtensor": "ndtensor", "torch": "array_api_compat.torch"}.get(library)
        if name is None:
            return None
        xp = importlib.import_module(name)

        weights = xp.asarray(np.random.default_rng(0).uniform(0.5, 1.5, np.shape(case.f(np, case.x.copy()))))

        def step():
            x = xp.asarray(case.x.copy()).requires_grad_()
            y = case.f(xp, x)
            xp.sum(y * weights).backward()
            return y, x.grad

        return step

    return build
