"""The same float32 programs on ndtensor, PyTorch eager and NumPy, in turn, with one thread count.

Each figure is the median of several rounds. A ratio above 1 means that ndtensor is faster.
The exit status is 1 if results disagree or a ratio against PyTorch is under its floor.
"""

import argparse
import functools
import gc
import platform
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import ndtensor as xp

MILLION = 1 << 20


class Program(NamedTuple):
    name: str
    shape: tuple[int, ...]
    run: Callable  # of (library, a, b)
    floor: float | None = None
    tracked: bool = False


def chain(library, a, b):
    a.grad = None
    y = a
    for _ in range(100):
        y = library.tanh(y * b + a)
    y.sum().backward()
    return a.grad


def transposed_copy(library, a, b):
    return np.ascontiguousarray(a.T) if library is np else a.T.contiguous()


PROGRAMS = [
    Program("16 elements: add", (16,), lambda _, a, b: a + b, 1.3),
    Program("16 elements: scalar multiply", (16,), lambda _, a, b: a * 2.5),
    Program("16 elements: slice", (16,), lambda _, a, b: a[2:9]),
    Program("16 elements: sum", (16,), lambda _, a, b: a.sum()),
    Program("300 small ops, forward and backward", (16,), chain, 1.3, tracked=True),
    Program("1M elements: add", (MILLION,), lambda _, a, b: a + b),
    Program("16M elements: add", (16 * MILLION,), lambda _, a, b: a + b, 1.5),
    Program("16M elements: scalar multiply", (16 * MILLION,), lambda _, a, b: a * 2.5, 1.5),
    Program("16M elements: exp", (16 * MILLION,), lambda library, a, b: library.exp(a), 1.5),
    Program("16M elements: tanh(a * b + a)", (16 * MILLION,), lambda library, a, b: library.tanh(a * b + a), 1.5),
    Program("16M elements: sum", (16 * MILLION,), lambda _, a, b: a.sum()),
    Program("4096 x 4096: sum down columns", (4096, 4096), lambda _, a, b: a.sum(0)),
    Program("4096 x 4096: transposed copy", (4096, 4096), transposed_copy),
    Program("2048 x 2048: matmul", (2048, 2048), lambda _, a, b: a @ b),
]


def measure(program, rounds):
    """The seconds that one call takes in each library."""
    data = np.random.default_rng(0).uniform(0.1, 0.9, (2, *program.shape)).astype(np.float32)
    timers, results = {}, {}
    for library in (xp, torch) if program.tracked else (xp, torch, np):
        a, b = (library.asarray(part, copy=True) for part in data)
        if program.tracked:
            a.requires_grad_()
        results[library] = program.run(library, a, b)
        timer = timeit.Timer(functools.partial(program.run, library, a, b), gc.enable)
        timers[library] = timer, timer.autorange()[0]
    for result in results.values():
        np.testing.assert_allclose(
            result.numpy() if hasattr(result, "numpy") else result, results[xp].numpy(), rtol=1e-3
        )
    times = {library: [] for library in timers}
    for _ in range(rounds):
        for library, (timer, calls) in timers.items():
            time.sleep(0.15)  # lets the last library's threads stop spinning
            times[library].append(timer.timeit(calls) / calls)
    return {library: statistics.median(each) for library, each in times.items()}


def shown(seconds):
    return f"{seconds * 1e6:.2f} us" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only programs whose name holds this text")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=xp.get_num_threads())
    options = parser.parse_args()
    xp.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, PyTorch {torch.__version__}"
    print(f"{options.threads} threads, {versions}")
    print(f"{'':38}{'ndtensor':>11}{'PyTorch':>11}{'NumPy':>11}{'x PyTorch':>11}{'x NumPy':>9}{'floor':>7}")
    missed = False
    for program in (each for each in PROGRAMS if options.k in each.name):
        times = measure(program, options.rounds)
        ratio = times[torch] / times[xp]
        under = program.floor is not None and ratio < program.floor
        missed |= under
        numpy_time, numpy_ratio = (shown(times[np]), f"{times[np] / times[xp]:.2f}") if np in times else ("-", "-")
        print(
            f"{program.name:38}{shown(times[xp]):>11}{shown(times[torch]):>11}{numpy_time:>11}"
            f"{ratio:11.2f}{numpy_ratio:>9}{program.floor or '':>7}{'  MISSED' * under}",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
