"""A stencil on the Dask device: against ``dask.array.map_overlap``, and its gradient as the data grows.

Each run has a process of its own, or a ``LocalCluster`` of two. The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import statistics
import sys
import time

import dask
import dask.array as da
import numpy as np
from timing import in_a_new_process, peak_bytes

import ndtensor as xp

GIB, MIB = 1 << 30, 1 << 20
COLUMNS, STEPS, RATE = 4096, 3, 0.1


def step(u, rate):
    u[1:-1, 1:-1] += rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def noise(gibibytes):
    """The same source for both libraries, in chunks of 32 MiB."""
    rows = int(gibibytes * GIB) // 8 // COLUMNS
    return da.random.default_rng(0).random((rows, COLUMNS), chunks=(32 * MIB // 8 // COLUMNS, COLUMNS))


def with_dask_array(gibibytes):
    u = noise(gibibytes)
    for _ in range(STEPS):
        u = u.map_overlap(lambda block: step(block.copy(), RATE), depth=(1, 0), boundary="none", dtype=u.dtype)
    return float(da.mean(u**2).compute())


def loss(gibibytes, rate):
    u = xp.asarray(noise(gibibytes))
    for _ in range(STEPS):
        step(u, rate)
    return xp.mean(u**2)


def with_slices(gibibytes):
    return loss(gibibytes, RATE).item()


def gradient(gibibytes):
    return xp.grad(lambda rate: loss(gibibytes, rate))(xp.asarray(RATE)).item()


def measured(function, gibibytes, on_cluster):
    """The result, the seconds, and the peak resident bytes: on a cluster, those of the largest worker."""
    dask.config.set({"ndtensor.progress": False, "num_workers": None if on_cluster else 2})
    with contextlib.ExitStack() as stack:
        if on_cluster:
            from distributed import Client

            client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            stack.enter_context(client)
        function(1 / 8)  # for the imports
        start = time.perf_counter()
        result = function(gibibytes)
        seconds = time.perf_counter() - start
        return result, seconds, max(client.run(peak_bytes).values()) if on_cluster else peak_bytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=4, help="the smaller of the two data sizes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--growth", type=float, default=10, help="how many times larger the other size is")
    parser.add_argument("-k", default="", help="threads or cluster")
    options, holds = parser.parse_args(), True
    for where in (each for each in ("threads", "cluster") if options.k in each):

        def run(function, gibibytes=options.gib, on_cluster=where == "cluster"):
            return in_a_new_process(measured, function, gibibytes, on_cluster)

        rounds = [(run(with_slices), run(with_dask_array)) for _ in range(options.rounds)]
        ours, theirs = ([statistics.median(column) for column in zip(*runs)] for runs in zip(*rounds))
        np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-9)
        print(
            f"{where}, {options.gib:g} GiB: {ours[1]:.1f} s and {ours[2] / MIB:.0f} MiB; map_overlap {theirs[1]:.1f} s "
            f"and {theirs[2] / MIB:.0f} MiB; ratios {ours[1] / theirs[1]:.2f} and {ours[2] / theirs[2]:.2f}",
            flush=True,
        )
        holds &= ours[1] <= 1.25 * theirs[1] and ours[2] <= 1.25 * theirs[2]
        peaks = []
        for gibibytes in (options.gib, options.growth * options.gib):
            _, seconds, peak = run(gradient, gibibytes)
            peaks.append(peak)
            print(f"{where}, gradient over {gibibytes:g} GiB: {seconds:.1f} s and {peak / MIB:.0f} MiB", flush=True)
        holds &= peaks[0] < GIB and peaks[1] <= 1.25 * peaks[0]
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
