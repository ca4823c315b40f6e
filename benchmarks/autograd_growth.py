"""Time at n and 10n for programs whose cost must be linear, and memory over a long training run.

The exit status is 1 if ten times the work takes over 15 times as long, or if memory grows.
"""

import gc
import sys
import time
import tracemalloc

import numpy as np

import ndtensor as xp

LIMIT = 15


def chain(n):
    x = y = xp.asarray(1.0, requires_grad=True)
    for _ in range(n):
        y = y * x
    y.backward()
    assert x.grad.item() == n + 1


def fill(n):
    start = xp.asarray(0.5, requires_grad=True)
    x = xp.zeros(n)
    x[0] = start
    for i in range(1, n):
        x[i] = x[i - 1] * x[i - 1] / x[i - 1]
    xp.sum(x).backward()
    assert start.grad.item() == n


def sum_of_elements(n, pick=lambda x, i: x[i]):
    x = xp.ones(n, requires_grad=True)
    y = x * 2
    sum(pick(y, i) for i in range(n)).backward()
    assert xp.all(x.grad == 2)


def sum_through_views(n):
    sum_of_elements(n, lambda y, i: y.view(2, -1).T[i // 2][i % 2])


def seconds(program, n):
    gc.collect()
    start = time.perf_counter()
    program(n)
    return time.perf_counter() - start


def training_memory(steps):
    """The bytes in use after 100 steps and after all of them, with the garbage collector off."""
    rng = np.random.default_rng(0)
    X, y = xp.asarray(rng.normal(size=(256, 16))), xp.asarray(rng.normal(size=256))
    weights = [xp.asarray(rng.normal(size=shape) / 4, requires_grad=True) for shape in ((16, 32), (32,))]
    used = []
    gc.disable()
    tracemalloc.start()
    for step in range(1, steps + 1):
        rows = slice(step % 4 * 64, step % 4 * 64 + 64)
        hidden = X[rows] @ weights[0]
        hidden[:, :16].tanh_()
        xp.mean((hidden @ weights[1] - y[rows]) ** 2).backward()
        for w in weights:
            w.data -= 0.01 * w.grad
            w.grad = None
        if step in (100, steps):
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    gc.enable()
    return used


def main():
    failed = False
    print(f"{'forward and backward':42}{'n':>9}{'at n':>9}{'at 10n':>9}{'ratio':>7}")
    for name, program, n in [
        ("a chain of ops", chain, 100_000),
        ("fill each element from the last", fill, 10_000),
        ("sum x[i] over all i", sum_of_elements, 20_000),
        ("the same through view, T and two indices", sum_through_views, 10_000),
    ]:
        small, large = min(seconds(program, n) for _ in range(3)), seconds(program, 10 * n)
        print(f"{name:42}{n:9,}{small:8.2f}s{large:8.2f}s{large / small:7.1f}", flush=True)
        failed |= large / small > LIMIT
    training_memory(3_000)  # fills the interpreter's free lists, which gc.collect() has emptied
    early, late = training_memory(10_000)
    print(f"\nin use with the collector off: {early:,} bytes at step 100, {late:,} at step 10,000")
    return int(failed or late > 1.1 * early)


if __name__ == "__main__":
    sys.exit(main())
