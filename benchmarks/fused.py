"""Real formulas on 16M float32 elements: ``fuse`` against PyTorch eager and ``jax.jit``, and its peak memory.

A ratio above 1 means that ndtensor is faster. The exit status is 1 if a target is missed.
"""

import importlib
import math
import statistics
import sys

import numpy as np
import timing

import ndtensor as xp

SIZE = 1 << 24
FLOORS = {"forward, x PyTorch": 4, "forward, x jax.jit": 1, "with backward, x PyTorch": 3}


def gelu(m, erf, x):
    return 0.5 * x * (1 + m.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def black_scholes(m, erf, spot, strike, years):
    rate, volatility = 0.02, 0.3
    spread = volatility * m.sqrt(years)
    d1 = (m.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    d2 = d1 - spread
    cdf1, cdf2 = (0.5 + 0.5 * erf(d * math.sqrt(0.5)) for d in (d1, d2))
    return spot * cdf1 - strike * m.exp(-rate * years) * cdf2


def gaussian_log_likelihood(m, erf, x, mean, scale):
    z = (x - mean) / scale
    return m.sum(-0.5 * z**2 - m.log(scale) - 0.5 * math.log(2 * math.pi))


def haversine(m, erf, lat1, lon1, lat2, lon2):
    a = m.sin((lat2 - lat1) / 2) ** 2 + m.cos(lat1) * m.cos(lat2) * m.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * m.asin(m.sqrt(a))


def adam_update(m, erf, weight, gradient, mean, square):
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return weight - 1e-3 * (mean / 0.65) / (m.sqrt(square / 0.01) + 1e-8), mean, square


FORMULAS = {
    gelu: [(-4, 4)],
    black_scholes: [(50, 150), (50, 150), (0.25, 5)],
    gaussian_log_likelihood: [(-3, 3), (-1, 1), (0.5, 2)],
    haversine: [(-1, 0), (-1, 0), (0.1, 1), (0.1, 1)],
    adam_update: [(-1, 1), (-1, 1), (-1, 1), (0.1, 1)],
}


def inputs(formula):
    rng = np.random.default_rng(0)
    for low, high in FORMULAS[formula]:
        x = rng.random(SIZE, np.float32)
        x *= high - low
        x += low
        yield x


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def programs(formula, library, arrays):
    """The forward pass, and the gradient of the sum of its results with respect to every input."""
    if library == "jax":
        jax, m, special = map(importlib.import_module, ("jax", "jax.numpy", "jax.scipy.special"))
        xs, forward = [m.asarray(x) for x in arrays], jax.jit(lambda *xs: formula(m, special.erf, *xs))
        both = jax.jit(jax.value_and_grad(lambda xs: sum(y.sum() for y in as_tuple(forward(*xs)))))
        return lambda: jax.block_until_ready(forward(*xs)), lambda: jax.block_until_ready(both(xs))[1]
    m = importlib.import_module(library)
    forward = xp.fuse(formula) if m is xp else formula
    xs = [m.asarray(x) for x in arrays]
    leaves = [x.detach().requires_grad_() for x in xs]
    return (
        lambda: forward(m, m.special.erf, *xs),
        lambda: m.autograd.grad(sum(y.sum() for y in as_tuple(forward(m, m.special.erf, *leaves))), leaves),
    )


def peak_share(formula):
    """The growth of the peak over forward and backward, as a multiple of the inputs, outputs and gradients.

    A small call comes first, which loads the code generator.
    """
    programs(formula, "ndtensor", [np.full(1 << 19, high, np.float32) for _, high in FORMULAS[formula]])[1]()
    before = timing.peak_bytes()
    leaves = [xp.asarray(x).requires_grad_() for x in inputs(formula)]
    results = as_tuple(xp.fuse(formula)(xp, xp.special.erf, *leaves))
    slopes = xp.autograd.grad(sum(y.sum() for y in results), leaves)
    return (timing.peak_bytes() - before) / sum(x.nbytes for x in (*leaves, *results, *slopes))


def main():
    options = timing.parser(__doc__).parse_args()
    timing.start(options, "torch", "jax")
    libraries, ratios, peaks = ("ndtensor", "torch", "jax"), [], []
    print(f"{'':40}{'ndtensor':>10}{'PyTorch':>10}{'jax.jit':>10}{'x PyTorch':>11}{'x jax.jit':>11}{'memory':>8}")
    for formula in (each for each in FORMULAS if options.k in each.__name__):
        peaks.append(timing.in_a_new_process(peak_share, formula))
        arrays, found = list(inputs(formula)), []
        for name, calls in zip(("", ", with backward"), zip(*[programs(formula, each, arrays) for each in libraries])):
            timing.check_agreement(formula.__name__, [call() for call in calls])
            ours, *theirs = timing.in_turn(dict(zip(libraries, calls)), options.rounds).values()
            found += [each / ours for each in theirs]
            cells = [f"{timing.shown(each):>10}" for each in (ours, *theirs)] + [f"{x:11.2f}" for x in found[-2:]]
            print(f"{formula.__name__ + name:40}{''.join(cells)}{f'{peaks[-1]:8.2f}' * bool(name)}", flush=True)
        ratios.append(found)
    missed = max(peaks) > 1.1
    for (name, floor), column in zip(FLOORS.items(), zip(*ratios)):
        mean = statistics.geometric_mean(column)
        missed |= mean < floor
        print(f"geometric mean, {name}: {mean:.2f} (floor {floor}){'  MISSED' * (mean < floor)}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
