"""Memory and time of gradients on the Dask device, on threads. The exit status is 1 if a target is missed."""

import argparse
import statistics
import sys
import time

import dask
import dask.array as da
import numpy as np
import threadpoolctl
from timing import in_a_new_process, peak_bytes

import ndtensor as xp

GIB = 1 << 30
COLUMNS = 64


def peak_of_gradient(gibibytes):
    """The peak resident bytes of this process, and the seconds taken. Each chunk is drawn again for each pass."""
    X = xp.random.Generator(0).random((int(gibibytes * GIB) // 8 // COLUMNS, COLUMNS), device="dask")
    w = xp.ones(COLUMNS, requires_grad=True)
    start = time.perf_counter()
    xp.sqrt(xp.mean(((X - xp.mean(X, axis=0)) @ w) ** 2)).backward()
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(w.grad.numpy(), (12 * COLUMNS) ** -0.5, rtol=0.1)  # a uniform's variance is 1/12
    return peak_bytes(), seconds


def classes(rows, chunks):
    """Features and labels as ``dask.array``s held in memory, so that reading them hides no cost."""
    rng = da.random.default_rng(0)
    X = rng.standard_normal((rows, COLUMNS), chunks=(rows // chunks, COLUMNS))
    return dask.persist(X, (X[:, 0] + X[:, 1] > 0).astype(float))


def gradient(X, y, w):
    w.grad = None
    scores = X @ w
    xp.mean(xp.logaddexp(0.0, scores) - y * scores).backward()
    return w.grad


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def against_dask_array(rounds):
    """Seconds for the loss and its gradient, by autograd and by the formulas written out."""
    X, y = classes(GIB // 8 // COLUMNS, 32)
    w = np.linspace(-0.1, 0.1, COLUMNS)
    operands = xp.asarray(X), xp.asarray(y), xp.asarray(w, requires_grad=True)

    def by_hand():
        scores = X @ w
        loss, slope = da.mean(da.logaddexp(0.0, scores) - y * scores), (1 / (1 + da.exp(-scores)) - y) @ X / len(X)
        return dask.compute(loss, slope, num_workers=xp.get_num_threads())[1]

    with threadpoolctl.threadpool_limits(1, "blas"):  # which is faster for dask.array too
        np.testing.assert_allclose(gradient(*operands).numpy(), by_hand())
        times = [(timed(lambda: gradient(*operands)), timed(by_hand)) for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times)]


def training_steps(count):
    X, y = map(xp.asarray, classes(1 << 19, 16))
    w = xp.zeros(COLUMNS, requires_grad=True)
    return [timed(lambda: w.data.sub_(gradient(X, y, w))) for _ in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=4, help="the smaller of the two data sizes")
    size = parser.parse_args().gib
    dask.config.set({"ndtensor.progress": False})
    peaks = []
    for gibibytes in (size, 10 * size):
        peak, seconds = in_a_new_process(peak_of_gradient, gibibytes)
        peaks.append(peak)
        print(
            f"centred root mean square over {gibibytes:g} GiB: peak {peak / 2**20:.0f} MiB, {seconds:.1f} s", flush=True
        )
    ours, theirs = against_dask_array(15)
    print(
        f"logistic gradient over 1 GiB: {ours:.3f} s, by hand in dask.array {theirs:.3f} s, ratio {ours / theirs:.2f}"
    )
    steps = training_steps(200)
    early, late = statistics.median(steps[1:11]), statistics.median(steps[-10:])
    print(f"a training step: {early * 1e3:.1f} ms over steps 2 to 11, {late * 1e3:.1f} ms over steps 191 to 200")
    return int(peaks[0] > GIB or peaks[1] > 1.25 * peaks[0] or ours > 1.15 * theirs or late > 1.2 * early)


if __name__ == "__main__":
    sys.exit(main())
