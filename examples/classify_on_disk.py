"""Train a softmax classifier on an HDF5 file that need not fit in memory, on threads or on a cluster.

The file holds a matrix "X" and a vector "y" of class numbers. If it does not exist, random clusters are streamed
into it. Every step of SciPy's L-BFGS makes one pass over the file.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
from scipy import optimize

import ndtensor as xp


def write_clusters(path, rows, features=32, classes=5):
    rng = xp.random.Generator(0)
    y = rng.integers(classes, size=rows, device="dask")
    centres = rng.normal(0.0, 0.5, (classes, features), dtype=xp.float32)
    xp.save({"X": centres[y] + rng.normal(size=(rows, features), dtype=xp.float32, device="dask"), "y": y}, path)


def scores(weights, X):
    return X @ weights[1:] + weights[0]


def cross_entropy(weights, X, y):
    logits = scores(xp.astype(weights, X.dtype), X)
    own = xp.where(y[:, None] == xp.arange(weights.shape[1]), logits, 0.0)
    return xp.mean(xp.special.logsumexp(logits, axis=1) - xp.sum(own, axis=1))


def train(path, steps):
    """The accuracy on the last fifth of the rows, after training on the rest."""
    data = xp.load(path, map_location="dask")
    X, y = data["X"], data["y"]
    cut, shape = X.shape[0] * 4 // 5, (X.shape[1] + 1, int(xp.max(y)) + 1)
    print(f"{X.nbytes / 2**20:.0f} MiB: {X}")
    fit = optimize.minimize(
        xp.value_and_grad(lambda flat: cross_entropy(xp.reshape(flat, shape), X[:cut], y[:cut])),
        np.zeros(shape).ravel(),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": steps},
        callback=lambda intermediate_result: print(f"loss {intermediate_result.fun:.4f}"),
    )
    guesses = xp.argmax(scores(xp.asarray(fit.x.reshape(shape), dtype=X.dtype), X[cut:]), axis=1)
    return xp.mean(guesses == y[cut:]).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path("clusters.h5"))
    parser.add_argument("--rows", type=int, default=2_000_000, help="for a new file (default: 2 million, 260 MiB)")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--workers", type=int, help="start this many worker processes, in place of threads")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if options.workers:
            from distributed import Client

            local = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
            stack.enter_context(Client(n_workers=options.workers, threads_per_worker=1, host="127.0.0.1", **local))
        if not options.file.exists():
            write_clusters(options.file, options.rows)
        print(f"held-out accuracy {train(options.file, options.steps):.1%}")


if __name__ == "__main__":
    main()
