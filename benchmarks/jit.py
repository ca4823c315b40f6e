"""``xp.jit`` on training steps against PyTorch, the cost of a cached call, and how compile time grows.

A ratio above 1 means that ndtensor is faster. The exit status is 1 if a target is missed.
"""

import sys
import time
import timeit

import jobs
import numpy as np
import programs
import timing
import torch

import ndtensor as xp
import ndtensor.torch

SLOWEST_CALL = 10e-6
STEEPEST_GROWTH = 12


def mlp(torch):
    """MLP step: 784-256-10, batch 128, Adam"""
    nn = torch.nn
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    return model, torch.tensor(programs.uniform(128, 784) - 0.5), programs.labels(torch, 10, 128)


def transformer(torch):
    """Transformer step: 2 layers, width 128, 16 x 64 tokens, Adam"""
    return jobs.encoder(torch)


FLOORS = {mlp: 1.5, transformer: 1.0}


def training_step(program, library, compiler):
    model, x, y = program(library)
    optimizer = library.optim.Adam(programs.seeded(library, model).parameters(), lr=1e-6)

    def step(x, y):
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step = compiler(step)
    for _ in range(3):
        step(x, y)
    return lambda: step(x, y)


def first_call(steps):
    """Seconds for the gradient of a Python loop. No two steps are alike, so no code is shared between them."""
    factors = np.random.default_rng().uniform(0.5, 1.5, steps).tolist()

    def chain(x):
        y = x
        for factor in factors:
            y = xp.tanh(y * factor + x)
        return xp.sum(y)

    x, start = xp.linspace(0.1, 0.9, 16), time.perf_counter()
    xp.jit(xp.grad(chain))(x)
    return time.perf_counter() - start


def main():
    options = timing.parser(__doc__).parse_args()
    timing.start(options, "torch")
    missed = False
    print(f"{'':62}{'xp.jit':>10}{'PyTorch':>10}{'compiled':>10}{'x PyTorch':>11}{'x compiled':>12}")
    for program, floor in FLOORS.items():
        if options.k in program.__name__:
            sides = (ndtensor.torch, xp.jit), (torch, lambda step: step), (torch, torch.compile)
            calls = [training_step(program, *side) for side in sides]
            timing.check_agreement(program.__name__, [call() for call in calls])
            ours, *theirs = times = list(timing.in_turn(dict(enumerate(calls)), options.rounds, 0.3).values())
            missed |= theirs[0] / ours < floor
            cells = "".join(f"{timing.shown(each):>10}" for each in times)
            print(
                f"{program.__doc__:62}{cells}{theirs[0] / ours:11.2f}{theirs[1] / ours:12.2f}  (floor {floor})",
                flush=True,
            )
    if options.k in "call":
        tiny, x, y = xp.jit(lambda x, y: xp.tanh(x * y + x)), xp.ones(4), xp.ones(4)
        seconds = min(timeit.repeat(lambda: tiny(x, y), number=20_000, repeat=options.rounds)) / 20_000
        missed |= seconds > SLOWEST_CALL
        print(f"A cached call on 4 elements: {timing.shown(seconds)} (at most {timing.shown(SLOWEST_CALL)})")
    if options.k in "growth":
        short, long = (min(first_call(steps) for _ in range(3)) for steps in (100, 1000))
        missed |= long / short > STEEPEST_GROWTH
        print(
            f"The first call for 300 and 3,000 ops, with backward: {timing.shown(short)} and {timing.shown(long)}, "
            f"{long / short:.1f} times as long (at most {STEEPEST_GROWTH})"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
