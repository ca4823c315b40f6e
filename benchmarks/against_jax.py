"""Whole float64 programs under ``xp.jit`` and ``jax.jit``, in turn. A ratio above 1 means that ndtensor is faster.

A first call records or traces, compiles and runs. Both libraries have compiled another function before the first row.
The exit status is 1 if a floor is missed.
"""

import statistics
import sys
import time

import jax
import jax.scipy.linalg
import jax.scipy.special
import numpy as np
import timing
from scientific import PROGRAMS, Library

import ndtensor as xp

MEAN_FLOOR, ROW_FLOOR = 1.0, 0.3


def add_in_place(x, key, value):
    x[key] += value
    return x


OURS = Library(
    xp, xp.scan, xp.while_loop, xp.grad, xp.value_and_grad, xp.special.logsumexp, add_in_place,
    lambda factor, y: y[:, None].cholesky_solve(factor)[:, 0], xp.jacobian, xp.hessian, xp.vmap,
)  # fmt: skip
JAX = Library(
    jax.numpy, jax.lax.scan, jax.lax.while_loop, jax.grad, jax.value_and_grad, jax.scipy.special.logsumexp,
    lambda x, key, value: x.at[key].add(value), lambda factor, y: jax.scipy.linalg.cho_solve((factor, True), y),
    jax.jacfwd, jax.hessian, jax.vmap,
)  # fmt: skip


def prepared(program, library):
    """The call, its results, and the seconds of the first one."""
    function, arguments = program(library, np.random.default_rng(0))
    arguments = jax.tree.map(library.m.asarray, arguments)
    jitted, wait = (xp.jit(function), lambda x: x) if library is OURS else (jax.jit(function), jax.block_until_ready)
    start = time.perf_counter()
    wait(jitted(*arguments))
    first = time.perf_counter() - start
    return lambda: wait(jitted(*arguments)), jax.tree.leaves(jitted(*arguments)), first


def main():
    options = timing.parser(__doc__).parse_args()
    jax.config.update("jax_enable_x64", True)
    timing.start(options, "jax")
    for library in (OURS, JAX):
        prepared(
            lambda lib, rng: (lambda x: lib.scan(lambda y, _: (y + 1, None), x, length=2)[0], (np.ones(9),)), library
        )
    print(f"{'':78}{'ndtensor':>10}{'jax.jit':>10}{'ratio':>7}{'first call':>12}{'JAX':>9}")
    ratios, late = [], []
    for program in (each for each in PROGRAMS if options.k in each.__name__):
        calls, results, firsts = zip(prepared(program, OURS), prepared(program, JAX))
        timing.check_agreement(program.__name__, results, 1e-8)
        ours, theirs = timing.in_turn(dict(enumerate(calls)), options.rounds).values()
        ratios.append(theirs / ours)
        late += [program.__name__] * (firsts[0] > firsts[1])
        cells = f"{timing.shown(ours):>10}{timing.shown(theirs):>10}{ratios[-1]:7.2f}"
        print(f"{program.__doc__:78}{cells}{timing.shown(firsts[0]):>12}{timing.shown(firsts[1]):>9}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f} (floor {MEAN_FLOOR}); lowest {min(ratios):.2f} (floor {ROW_FLOOR})")
    print(f"first call slower than JAX's: {', '.join(late) or 'none'}")
    return int(mean < MEAN_FLOOR or min(ratios) < ROW_FLOOR or bool(late))


if __name__ == "__main__":
    sys.exit(main())
