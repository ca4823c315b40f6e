"""Every row of the op table with its backward pass, at 100 and at 1,000 chunks.

It counts the steps that run, and lists the rows for which they grow more than 20 times, which allows for a
further pass or a logarithm. A row's batch axis is the one that grows, or else the first.
The exit status is 1 if a row that is not in ``EXPECTED`` is listed.
"""

import argparse
import math
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import dask
import numpy as np

import ndtensor as xp
from ndtensor_dask import _compute, _grid, _program, _settings

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.op_table import CASES
from tests.op_table.case import B, Case

ROWS, MOST_GROWTH = 256, 20
EXTRA = [
    Case(f"{name} along axis {axis}", lambda xp, x, call=call, axis=axis: call(xp, x, axis), ((B, 4),))
    for name, call in {
        "sort": lambda xp, x, axis: xp.sort(x, axis=axis),
        "take_along_axis": lambda xp, x, axis: xp.take_along_axis(x, xp.argsort(x, axis=axis), axis=axis),
        "cummax": lambda xp, x, axis: x.cummax(axis).values,
        "logcumsumexp": lambda xp, x, axis: x.logcumsumexp(axis),
        "median": lambda xp, x, axis: xp.median(x, axis=axis),
    }.items()
    for axis in (0, 1)
] + [Case("sort of a vector", lambda xp, x: xp.sort(x), ((B,),))]
_SHUFFLE = "Its gradient is a shuffle, in which every chunk sends to every other."
_BATCHES = "Its quadrature is cut into more batches as the data grows, up to 144; from there on it is linear."
EXPECTED = {
    **dict.fromkeys(["unique_all", "unique_counts", "unique_inverse", "unique_values"], _SHUFFLE),
    **dict.fromkeys(["special.betainc", "special.gammainc"], _BATCHES),
}


def shapes_of(case, length):
    if any(B in shape for shape in case.shapes):
        return [tuple(length if n == B else n for n in shape) for shape in case.shapes]
    first = max(case.shapes, key=len)[:1]
    return [(length, *shape[1:]) if shape and shape[:1] == first else shape for shape in case.shapes]


def result_sizes(case):
    """On the CPU, for one length and twice it. ``None`` if the row takes only its own shapes."""
    sizes = []
    for length in (24, 48):
        arrays = [np.random.default_rng(0).uniform(*case.between, shape) for shape in shapes_of(case, length)]
        try:
            sizes.append(max(y.size for y in case.results(xp, list(map(xp.asarray, arrays)))))
        except (ValueError, IndexError, RuntimeError):
            return None
    return sizes if any(48 in x.shape for x in arrays) else None


def cost(case, chunks, room=1):
    """The steps and the seconds. The chunks are small, and are treated as large ones would be.

    With more ``room``, an intermediate value that is wider than its chunk is not cut up.
    """
    length, steps, start = chunks * ROWS, [0], time.process_time()
    arrays = [np.random.default_rng(0).uniform(*case.between, shape) for shape in shapes_of(case, length)]
    size = max(x.nbytes for x in arrays) // chunks
    made = _program.Program.__init__

    def counted(program, trace, nodes, *rest):
        steps[0] += len(nodes)
        made(program, trace, nodes, *rest)

    with (
        dask.config.set({"ndtensor.chunk-size": room * size, "ndtensor.progress": False}),
        mock.patch.object(_program.Program, "__init__", counted),
        mock.patch.object(_settings, "SMALL", size),
        mock.patch.object(_grid, "SMALL", size),
        mock.patch.object(_compute, "_NOT_WORTH_THREADS", math.inf),  # the scheduler would take most of the time
    ):
        leaves = [xp.asarray(x).to("dask", chunks=[ROWS if n == length else -1 for n in x.shape]) for x in arrays]
        results = case.results(xp, [x.requires_grad_() * 1.0 for x in leaves])
        loss = sum(xp.sum(xp.abs(y) ** 2) for y in results)
        xp.compute(loss, *xp.autograd.grad(loss, leaves))
    return steps[0], time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only rows whose name holds this text")
    parser.add_argument("--chunks", type=int, default=100, help="the smaller of the two counts")
    parser.add_argument("-v", action="store_true", help="list every row")
    options, fixed, listed, count = parser.parse_args(), [], [], 0
    warnings.simplefilter("ignore")
    for case in (case for case in [*EXTRA, *CASES] if options.k in str(case)):
        if (sizes := result_sizes(case)) is None:
            fixed.append(str(case))
            continue
        if sizes[1] > 3 * sizes[0]:
            print(f"{case}: the result itself is quadratic", flush=True)
            continue
        count += 1
        counts = [options.chunks // 10, options.chunks]
        room = 256 if case.op.startswith("special.") else 1  # cut up, a quadrature takes 1,000 steps for each chunk
        costs = [cost(case, chunks, room) for chunks in counts]
        if costs[1][0] < 2 * MOST_GROWTH * costs[0][0]:  # or the next would take hours
            counts, costs = [counts[1], 10 * counts[1]], [costs[1], cost(case, 10 * counts[1], room)]
        growth = costs[1][0] / costs[0][0]
        listed += [str(case)] * (growth > MOST_GROWTH and case.op not in EXPECTED)
        if growth > MOST_GROWTH or options.v:
            cells = [f"{steps:,} steps and {seconds:.2f} s at {n}" for n, (steps, seconds) in zip(counts, costs)]
            print(f"{case}: {growth:.0f} times, {', '.join(cells)}. {EXPECTED.get(case.op, '')}", flush=True)
    print(f"{count} rows were swept. These {len(fixed)} have fixed shapes: {', '.join(fixed)}")
    return int(bool(listed))


if __name__ == "__main__":
    sys.exit(main())
