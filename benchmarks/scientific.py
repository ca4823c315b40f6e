"""Whole scientific programs in float64, for ``benchmarks/against_jax.py``.

Each takes a ``Library`` and gives a function and its NumPy arguments. Loops are ``scan`` on both sides.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Library(NamedTuple):
    m: Any  # the Array API namespace
    scan: Callable
    while_loop: Callable
    grad: Callable
    value_and_grad: Callable
    logsumexp: Callable
    add_at: Callable  # (array, key, value), in the library's cheapest way
    cholesky_solve: Callable  # (Cholesky factor, vector)
    jacobian: Callable  # in forward mode
    hessian: Callable
    vmap: Callable


def rk4(slope, y, dt):
    k1 = slope(y)
    k2 = slope(y + dt / 2 * k1)
    k3 = slope(y + dt / 2 * k2)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + dt * k3))


def lotka_volterra(m, p):
    return lambda y: m.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])


def predator_prey(lib, rng):
    """ODE gradient: 2 states, 1,000 RK4 steps"""
    m = lib.m

    def loss(p, data):
        slope = lotka_volterra(m, p)

        def step(y, _):
            y = rk4(slope, y, 0.01)
            return y, y

        return m.sum((lib.scan(step, m.ones(2), length=1000)[1] - data) ** 2)

    return lib.value_and_grad(loss), (np.array([1.5, 1.0, 1.0, 3.0]), rng.uniform(1, 3, (1000, 2)))


def lorenz96(lib, rng):
    """ODE gradient: 40 states, 200 RK4 steps"""
    m = lib.m

    def loss(start, data):
        def slope(y):
            return (m.roll(y, -1) - m.roll(y, 2)) * m.roll(y, 1) - y + 8.0

        def step(y, seen):
            y = rk4(slope, y, 0.005)
            return y, m.sum((y - seen) ** 2)

        return m.sum(lib.scan(step, start, data)[1])

    return lib.value_and_grad(loss), (rng.normal(size=40), rng.normal(size=(200, 40)))


def leapfrog(lib, energy, position, momentum, dt, steps):
    force = lib.grad(energy)

    def step(state, _):
        q, p, g = state
        p = p - dt / 2 * g
        q = q + dt * p
        g = force(q)
        return (q, p - dt / 2 * g, g), None

    return lib.scan(step, (position, momentum, force(position)), length=steps)[0][:2]


def leapfrog_logistic(lib, rng):
    """Leapfrog: logistic regression, 1,000 x 25, 50 steps"""
    m = lib.m

    def trajectory(q, p, features, labels):
        def energy(w):
            z = features @ w
            return m.sum(m.logaddexp(0.0, z) - labels * z) + m.sum(w**2) / 2

        return leapfrog(lib, energy, q, p, 0.01, 50)

    return trajectory, (*rng.normal(0, 0.1, (2, 25)), rng.normal(size=(1000, 25)), rng.integers(0, 2, 1000) * 1.0)


def leapfrog_schools(lib, rng):
    """Leapfrog: hierarchical model, 10 parameters, 200 steps"""
    m = lib.m

    def trajectory(q, p, effects, errors):
        def energy(q):
            mean, log_scale, raw = q[0], q[1], q[2:]
            misfit = (effects - mean - m.exp(log_scale) * raw) / errors
            return (
                (m.sum(misfit**2) + m.sum(raw**2) + (mean / 5) ** 2) / 2
                + m.log1p(m.exp(2 * log_scale) / 25)
                - log_scale
            )

        return leapfrog(lib, energy, q, p, 0.02, 200)

    return trajectory, (*rng.normal(size=(2, 10)), rng.normal(8, 10, 8), rng.uniform(9, 18, 8))


def kalman(lib, rng):
    """Kalman filter's likelihood and gradient: 4 states, 500 steps"""
    m = lib.m

    def loss(log_noise, motion, sensor, data):
        process, noise = m.exp(log_noise[0]) * m.eye(4), m.exp(log_noise[1]) * m.eye(2)

        def step(state, seen):
            mean, spread = motion @ state[0], motion @ state[1] @ motion.T + process
            surprise, total = seen - sensor @ mean, sensor @ spread @ sensor.T + noise
            gain = m.linalg.solve(total, sensor @ spread).T
            cost = surprise @ m.linalg.solve(total, surprise) + m.linalg.slogdet(total)[1]
            return (mean + gain @ surprise, spread - gain @ total @ gain.T), cost

        return m.sum(lib.scan(step, (m.zeros(4), m.eye(4)), data)[1]) / 2

    motion = np.eye(4) + 0.1 * np.eye(4, k=2)
    return lib.value_and_grad(loss), (np.array([-2.0, 0.0]), motion, np.eye(2, 4), rng.normal(size=(500, 2)).cumsum(0))


def hidden_markov(lib, rng):
    """Hidden Markov model's likelihood and gradient: 8 states, 1,000 steps"""
    m = lib.m

    def loss(parameters, data):
        logits, means = parameters
        moves = logits - lib.logsumexp(logits, axis=1, keepdims=True)

        def step(belief, seen):
            return lib.logsumexp(belief[:, None] + moves, axis=0) - (seen - means) ** 2 / 2, None

        return -lib.logsumexp(lib.scan(step, m.zeros(8), data)[0])

    return lib.value_and_grad(loss), ((rng.normal(size=(8, 8)), rng.normal(size=8)), rng.normal(size=1000))


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def wave(lib, rng):
    """Wave equation: 400 x 400, 100 steps"""

    def solve(start):
        def step(state, _):
            u, before = state
            return (lib.add_at(2 * u - before, np.s_[1:-1, 1:-1], 0.2 * laplacian(u)), u), None

        return lib.scan(step, (start, start), length=100)[0][0]

    return solve, (rng.normal(size=(400, 400)),)


def heat(lib, rng):
    """Heat equation's gradient in the conductivity: 128 x 128, 50 steps"""

    def loss(conductivity, start):
        def step(u, _):
            return lib.add_at(u, np.s_[1:-1, 1:-1], conductivity * laplacian(u)), None

        return lib.m.sum(lib.scan(step, start, length=50)[0] ** 2)

    return lib.value_and_grad(loss), (rng.uniform(0.1, 0.2, (126, 126)), rng.normal(size=(128, 128)))


def particles(lib, rng):
    """Gravity: 512 particles, 10 steps"""
    m = lib.m

    def move(position, velocity):
        def step(state, _):
            x, v = state
            gaps = x[None, :, :] - x[:, None, :]
            squares = m.sum(gaps**2, axis=-1) + 0.01
            v = v + 0.001 * m.sum(gaps / (squares * m.sqrt(squares))[..., None], axis=1)
            return (x + 0.001 * v, v), None

        return lib.scan(step, (position, velocity), length=10)[0]

    return move, tuple(rng.normal(size=(2, 512, 3)))


def mixture(lib, rng):
    """Gaussian mixture's likelihood and gradient: 20,000 x 4, 8 components"""
    m = lib.m

    def loss(parameters, data):
        logits, means, log_scales = parameters
        z = (data[:, None, :] - means) * m.exp(-log_scales)
        terms = logits - lib.logsumexp(logits) - m.sum(z**2, axis=-1) / 2 - m.sum(log_scales, axis=-1)
        return -m.sum(lib.logsumexp(terms, axis=1))

    parameters = rng.normal(size=8), rng.normal(size=(8, 4)), rng.normal(0, 0.1, (8, 4))
    return lib.value_and_grad(loss), (parameters, rng.normal(size=(20_000, 4)))


def gaussian_process(lib, rng):
    """Gaussian process's likelihood and gradient: 500 points"""
    m = lib.m

    def loss(logs, x, y):
        squares = m.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1)
        kernel = m.exp(logs[0] - squares * m.exp(-2 * logs[1]) / 2) + m.exp(logs[2]) * m.eye(len(y))
        factor = m.linalg.cholesky(kernel)
        fit = y @ lib.cholesky_solve(factor, y)
        return (fit + len(y) * math.log(2 * math.pi)) / 2 + m.sum(m.log(m.linalg.diagonal(factor)))

    return lib.value_and_grad(loss), (np.array([0.0, 0.0, -2.0]), rng.normal(size=(500, 2)), rng.normal(size=500))


def kepler(lib, rng):
    """Kepler's equation by Newton's method, until it converges: 100,000 orbits"""
    m = lib.m

    def solve(mean, eccentricity):
        def improve(state):
            angle = state[0]
            change = (angle - eccentricity * m.sin(angle) - mean) / (1 - eccentricity * m.cos(angle))
            return angle - change, m.max(m.abs(change))

        return lib.while_loop(lambda state: state[1] > 1e-12, improve, (mean, m.ones(())))[0]

    return solve, (rng.uniform(0, 2 * math.pi, 100_000), rng.uniform(0, 0.8, 100_000))


def tall_jacobian(lib, rng):
    """Jacobian of a fit: 4,000 residuals, 5 parameters"""
    m = lib.m

    def residuals(p, t, y):
        return p[0] * m.exp(-p[1] * t) * m.sin(p[2] * t + p[3]) + p[4] - y

    return lib.jacobian(residuals), (
        np.array([2.0, 0.3, 3.0, 0.5, 0.1]),
        np.linspace(0, 9, 4000),
        rng.normal(size=4000),
    )


def ode_jacobian(lib, rng):
    """Jacobian of an ODE's solution: 2 states, 200 RK4 steps, 4 parameters"""
    m = lib.m

    def solution(p, start):
        slope = lotka_volterra(m, p)

        def step(y, _):
            y = rk4(slope, y, 0.02)
            return y, y

        return lib.scan(step, start, length=200)[1]

    return lib.jacobian(solution), (np.array([1.5, 1.0, 1.0, 3.0]), np.ones(2))


def per_sample_gradients(lib, rng):
    """Per-sample gradients: a 32-64-64-1 network, 256 samples"""
    m = lib.m

    def loss(layers, x, y):
        for weight, bias in layers[:-1]:
            x = m.tanh(x @ weight + bias)
        return m.sum((x @ layers[-1][0] + layers[-1][1] - y) ** 2)

    layers = [(rng.normal(0, 0.2, shape), rng.normal(size=shape[1])) for shape in ((32, 64), (64, 64), (64, 1))]
    return lib.vmap(lib.grad(loss), (None, 0, 0)), (layers, rng.normal(size=(256, 32)), rng.normal(size=256))


def hessian(lib, rng):
    """Hessian of a logistic regression: 2,000 x 50"""
    m = lib.m

    def loss(w, x, y):
        scores = x @ w
        return m.sum(m.log1p(m.exp(scores)) - y * scores) + m.sum(w**2) / 2

    return lib.hessian(loss), (rng.normal(0, 0.2, 50), rng.normal(size=(2000, 50)), rng.integers(2, size=2000) * 1.0)


DERIVATIVES = [tall_jacobian, ode_jacobian, per_sample_gradients, hessian]
PROGRAMS = [
    predator_prey, lorenz96, leapfrog_logistic, leapfrog_schools, kalman, hidden_markov, wave, heat, particles, mixture,
    gaussian_process, kepler, *DERIVATIVES,
]  # fmt: skip
