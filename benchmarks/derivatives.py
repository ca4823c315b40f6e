"""Jacobians, Hessians and per-sample gradients without ``jit``, against ``torch.func``.

A ratio above 1 means that ndtensor is faster. The exit status is 1 if one is below 1.
"""

import functools
import sys

import numpy as np
import timing
import torch
from scientific import DERIVATIVES, Library
from torch.utils._pytree import tree_leaves, tree_map

import ndtensor as xp


def torch_scan(step, carry, length):
    rows = []
    for _ in range(length):
        carry, y = step(carry, None)
        rows.append(y)
    return carry, torch.stack(rows)


NOTHING = Library(*[None] * len(Library._fields))
OURS = NOTHING._replace(m=xp, scan=xp.scan, grad=xp.grad, jacobian=xp.jacobian, hessian=xp.hessian, vmap=xp.vmap)
TORCH = NOTHING._replace(
    m=torch, scan=torch_scan, grad=torch.func.grad, jacobian=torch.func.jacfwd, hessian=torch.func.hessian,
    vmap=torch.func.vmap,
)  # fmt: skip


def prepared(program, library):
    function, arguments = program(library, np.random.default_rng(0))
    return functools.partial(function, *tree_map(library.m.asarray, arguments))


def main():
    options = timing.parser(__doc__).parse_args()
    timing.start(options, "torch")
    print(f"{'':72}{'ndtensor':>10}{'torch.func':>12}{'ratio':>7}")
    missed = False
    for program in (each for each in DERIVATIVES if options.k in each.__name__):
        calls = [prepared(program, library) for library in (OURS, TORCH)]
        timing.check_agreement(program.__name__, [tree_leaves(call()) for call in calls], 1e-8)
        ours, theirs = timing.in_turn(dict(enumerate(calls)), options.rounds).values()
        missed |= theirs < ours
        print(f"{program.__doc__:72}{timing.shown(ours):>10}{timing.shown(theirs):>12}{theirs / ours:7.2f}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
