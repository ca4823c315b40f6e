"""Recover the conductivity of a plate from temperatures, by gradients through ``scipy.sparse.linalg.spsolve``.

The temperature solves -div(k grad u) = f, and is 0 round the edge. Each of a few heaters is switched on in turn, and a
grid of sensors is read. The readings are simulated, so the fit can be compared with the truth.

python examples/conductivity.py [picture.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import ndtensor as xp
import ndtensor.scipy

ndtensor.scipy.install()

from scipy import optimize, sparse  # noqa: E402
from scipy.sparse.linalg import spsolve  # noqa: E402

SIDE, NOISE, SMOOTHING = 40, 0.002, 30.0
Y, X = np.meshgrid(*[np.linspace(0, 1, SIDE + 2)[1:-1]] * 2, indexing="ij")


def bump(x, y, width):
    return np.exp(-((X - x) ** 2 + (Y - y) ** 2) / width**2).ravel()


def onto_faces(before, after):
    """The matrix that combines the two nodes beside each face of the grid."""
    line, same = sparse.diags_array([before, after], offsets=[-1, 0], shape=(SIDE + 1, SIDE)), sparse.eye_array(SIDE)
    return sparse.vstack([sparse.kron(line, same), sparse.kron(same, line)], "csr")


TRUE = bump(0.33, 0.62, 0.16) - bump(0.68, 0.35, 0.14)  # the logarithm of the conductivity
HEATERS = np.stack([bump(x, y, 0.08) for x in (0.2, 0.5, 0.8) for y in (0.2, 0.5, 0.8)], axis=1)
SENSORS = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)[2::4, 2::4].ravel()
DIFFERENCE, MEAN = onto_faces(-1.0, 1.0), onto_faces(0.5, 0.5)


def readings(log_conductivity):
    stiffness = DIFFERENCE.T @ sparse.diags_array(np.exp(MEAN @ log_conductivity)) @ DIFFERENCE
    return spsolve(stiffness, HEATERS)[SENSORS]


def misfit(log_conductivity, observed):
    errors = np.log(readings(log_conductivity) / observed) / NOISE
    return np.sum(errors**2) / 2 + SMOOTHING * np.sum((DIFFERENCE @ log_conductivity) ** 2)


def draw(path, found):
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    for axes, (title, field) in zip(figure.subplots(1, 2), {"true, with the sensors": TRUE, "fitted": found}.items()):
        picture = axes.pcolormesh(X, Y, field.reshape(X.shape), cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set(title=title, aspect="equal")
    figure.axes[0].plot(X.flat[SENSORS], Y.flat[SENSORS], "k.", markersize=2)
    figure.colorbar(picture, label="log conductivity")
    figure.savefig(path)


def main(path="conductivity.png"):
    observed = readings(TRUE) * np.random.default_rng(0).lognormal(0, NOISE, (len(SENSORS), HEATERS.shape[1]))
    objective, start = xp.value_and_grad(misfit), np.zeros(SIDE * SIDE)
    fit = optimize.minimize(objective, start, (observed,), "L-BFGS-B", jac=True, options={"maxiter": 150})
    error = np.linalg.norm(fit.x - TRUE) / np.linalg.norm(TRUE)
    print(f"{fit.x.size} unknowns from {observed.size} readings, in {fit.nfev} gradients: relative error {error:.3f}")
    draw(path, fit.x)
    print(f"drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
