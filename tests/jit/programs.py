"""Random programs of arithmetic, views, writes, reductions, products, indexing and control flow."""

import operator
import random

import numpy as np

import ndtensor as xp

SIDES = [1, 2, 3, 3, 5, 8, 9, 17, 33, 64, 130]
LARGEST = 60_000
UNARY = [
    xp.sin, xp.cos, xp.tanh, xp.negative, xp.special.expit, xp.special.erf, xp.atan, xp.Tensor.clone, xp.abs,
    lambda x: xp.exp(-x * x), lambda x: xp.log1p(x * x), lambda x: xp.sqrt(x * x + 1), lambda x: xp.clip(x, -0.5, 0.7),
    lambda x: (x * x + 1) ** -1.5, lambda x: xp.special.gammaln(xp.sin(x) + 2),
    lambda x: xp.real(xp.exp(1j * x) / (2 + 1j * x)),
]  # fmt: skip
BINARY = [
    operator.add, operator.sub, operator.mul, xp.logaddexp, lambda x, y: x / (y * y + 1),
    lambda x, y: xp.hypot(x, y + 9),
    lambda x, y: xp.where(x > 0.123, x, y), lambda x, y: xp.maximum(x, y + 0.321),
]  # fmt: skip


class Program:
    """``program(*arguments)`` makes the same choices on every call. It writes to its first argument."""

    def __init__(self, seed):
        self.seed, choose = seed, random.Random(seed)
        self.dtype = choose.choice([np.float64, np.float64, np.float32])
        self.shape = [LARGEST + 1]
        while np.prod(self.shape) > LARGEST:
            self.shape = [choose.choice(SIDES) for _ in range(choose.randint(1, 3))]
        if seed % 4 == 0:  # large enough for threads
            self.shape[choose.randrange(len(self.shape))] *= LARGEST // int(np.prod(self.shape))
        self.is_transposed = choose.random() < 0.3

    def arguments(self, seed):
        rng = np.random.default_rng(seed)
        arrays = [rng.uniform(-1, 1, shape).astype(self.dtype) for shape in (self.shape, self.shape, self.shape[-1:])]
        state, x, w = (xp.asarray(np.asfortranarray(a) if self.is_transposed else a, copy=False) for a in arrays)
        return state, x.requires_grad_(), w.requires_grad_(), xp.asarray(rng.integers(0, 1000, 7)), float(rng.uniform())

    def __call__(self, state, x, w, indices, number):
        run = _Run(random.Random(self.seed), [x * 1, x + w, state * number + x], indices)
        for _ in range(14):
            run.step()
        loss = sum(xp.mean(xp.sin(y)) for y in run.values[-4:])
        gradients = xp.autograd.grad(loss + xp.mean(x * w), (x, w))
        part = run.key(state)
        state[part] = state[part] * 0.5 + xp.flip(state)[part] + loss.detach()
        return loss.detach(), [y.detach() for y in run.values[-3:]], gradients


class _Run:
    def __init__(self, choose, values, indices):
        self.choose, self.values, self.indices = choose, values, indices

    def pick(self):
        return self.choose.choice(self.values[-5:] if self.choose.random() < 0.7 else self.values)

    def partner(self, x):
        fitting = [
            y
            for y in self.values
            if y.ndim <= x.ndim and all(m in (1, n) for m, n in zip(y.shape[::-1], x.shape[::-1]))
        ]
        return self.choose.choice(fitting or [x])

    def key(self, x):
        choices = [
            slice(None),
            slice(None),
            slice(1, None),
            slice(None, -1),
            slice(None, None, 2),
            slice(None, None, -1),
            0,
            -1,
        ]
        return tuple(self.choose.choice(choices) if length > 2 else slice(None) for length in x.shape)

    def step(self):
        kinds = [
            "unary",
            "binary",
            "binary",
            "view",
            "write",
            "reduce",
            "normalize",
            "join",
            "product",
            "index",
            "loop",
        ]
        x = self.pick()
        x = x if x.ndim else x[None]
        y = getattr(self, self.choose.choice(kinds))(x, self.choose.randrange(x.ndim))
        if y is not None and y.size <= 2 * LARGEST:
            self.values.append(y)

    def unary(self, x, axis):
        return self.choose.choice(UNARY)(x)

    def binary(self, x, axis):
        return self.choose.choice(BINARY)(x, self.partner(x))

    def view(self, x, axis):
        return self.choose.choice([x[self.key(x)], xp.moveaxis(x, axis, 0), x.reshape(-1), x.reshape(x.shape[::-1])])

    def write(self, x, axis):
        target, how = x[(*self.key(x), ...)], self.choose.randrange(4)
        if how == 0:
            target += self.partner(target)
        elif how == 1:
            target[...] = xp.sin(xp.flip(target))
        elif how == 2:
            target[target > 0.456] = 0.25
        else:
            target *= 0.5

    def reduce(self, x, axis):
        axes = self.choose.choice([axis, None, (0, axis) if axis else -1])
        noise = xp.reshape(xp.linspace(0, 1, x.size, dtype=x.dtype), x.shape)  # it breaks ties
        function = self.choose.choice([xp.mean, xp.mean, xp.var, xp.special.logsumexp, *[xp.max] * (x.itemsize == 8)])
        return function(x + noise, axis=axes, keepdims=self.choose.random() < 0.6)

    def normalize(self, x, axis):
        if self.choose.random() < 0.5:
            return xp.special.softmax(x, axis=axis)
        return (x - xp.mean(x, axis=axis, keepdims=True)) / xp.sqrt(xp.var(x, axis=axis, keepdims=True) + 1)

    def join(self, x, axis):
        other = xp.cos(x)
        joins = [
            lambda: xp.concat([x, other], axis=axis),
            lambda: xp.stack([other, x], axis=axis),
            lambda: xp.roll(x, 2, axis=axis),
        ]
        return self.choose.choice(joins[:: 1 + (x.ndim > 2)])()

    def product(self, x, axis):
        rows = xp.reshape(
            xp.sin(xp.arange(x.shape[-1] * (width := self.choose.choice(SIDES[:-1])), dtype=x.dtype)), (-1, width)
        )
        if x.shape[-1] > 2000:
            return None
        return (
            self.choose.choice(
                [lambda: x @ rows, lambda: xp.vecdot(x, xp.cos(x)), lambda: xp.cumulative_sum(x, axis=-1)]
            )()
            / x.shape[-1]
        )

    def index(self, x, axis):
        key, how = (*[slice(None)] * axis, self.indices % x.shape[axis] - x.shape[axis] // 2), self.choose.randrange(3)
        if how == 0 or x.size // x.shape[axis] * 7 > LARGEST:
            return x[key]
        y = x.clone()
        y[key] = xp.cos(x[key]) + xp.arange(7, dtype=x.dtype)[:, *[None] * (x.ndim - axis - 1)] / 7
        return y

    def loop(self, x, axis):
        other, f, g = self.partner(x), self.choose.choice(UNARY), self.choose.choice(BINARY)
        if self.choose.random() < 0.3:
            return xp.cond(self.indices[0] % 2 == 0, lambda x: f(x) * other, lambda x: g(x, other), x)
        if x.shape[0] > 9:
            return xp.scan(lambda y, _: (g(f(y), other), None), x, length=3)[0]
        return xp.scan(lambda y, row: (g(y, row) / 2, f(y) * row), x[0], x, reverse=self.choose.random() < 0.5)[1]
