"""Tune one ridge penalty per feature by gradient descent through scikit-learn's own Ridge.fit.

A penalty of p on a feature is the same as a penalty of 1 on that feature divided by sqrt(p). So the columns are
rescaled, and the unmodified estimator is differentiated with respect to the scales. xp.jit records the fit and its
gradient once, and the other steps run as a compiled program.
The data are the diabetes set of Efron, Hastie, Johnstone and Tibshirani (2004), as bundled with scikit-learn.
"""

import os
import time

os.environ["SCIPY_ARRAY_API"] = "1"  # must be set before SciPy is imported

import numpy as np
import sklearn
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge

import ndtensor as xp

STEPS = 150
RATE = 2.0

sklearn.set_config(array_api_dispatch=True)
diabetes = load_diabetes()
parts = np.split(np.random.default_rng(0).permutation(len(diabetes.target)), [150, 300])
train, validation, test = ((diabetes.data[rows], diabetes.target[rows]) for rows in parts)


def error(log_penalties, held_out):
    """The mean squared error on held-out rows. It runs on NumPy arrays and on tensors alike."""
    space = log_penalties.__array_namespace__()
    (X, y), (X_held, y_held) = (map(space.asarray, part) for part in (train, held_out))
    scale = space.exp(-log_penalties / 2)
    model = Ridge(alpha=1.0, solver="svd").fit(X * scale, y)
    return space.mean((model.predict(X_held * scale) - y_held) ** 2)


def main():
    start = np.zeros(len(diabetes.feature_names))
    gradient = xp.grad(error)(start, validation)
    steps = 1e-5 * np.eye(len(start))
    differences = np.array([error(start + h, validation) - error(start - h, validation) for h in steps]) / 2e-5
    mismatch = np.abs(gradient - differences).max() / np.abs(differences).max()
    print(f"gradient against finite differences on NumPy: relative error {mismatch:.1e}")
    if not mismatch < 1e-6:
        raise SystemExit("the gradient is wrong")

    @xp.jit
    def descend(tuned):
        return tuned - RATE * xp.grad(lambda each: xp.log(error(each, validation)))(tuned)

    tuned, seconds = xp.asarray(start), []
    for _ in range(STEPS):
        began = time.perf_counter()
        tuned = descend(tuned)
        seconds.append(time.perf_counter() - began)
    end = tuned.numpy()
    print(f"the first step took {seconds[0] * 1e3:.0f} ms, and a compiled one {np.median(seconds) * 1e3:.2f} ms")

    print(f"\n{'mean squared error':20}{'before':>8}{'after':>8}")
    for name, rows in (("validation", validation), ("test (never tuned on)", test)):
        print(f"{name:21}{error(start, rows):7.0f}{error(end, rows):8.0f}")
    print("\npenalties, from 1.0:")
    for name, penalty in zip(diabetes.feature_names, np.exp(end)):
        print(f"  {name:4}{penalty:7.3f}")


if __name__ == "__main__":
    main()
