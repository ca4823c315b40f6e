"""Two maximum-likelihood fits through unmodified SciPy, with standard errors from the exact Hessian.

    python examples/maximum_likelihood.py [picture.png]

The data are the mean areas of cell nuclei in the 569 samples of the Wisconsin diagnostic breast cancer data (Wolberg,
Street and Mangasarian), which scikit-learn ships.
"""

import os
import sys

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it on import

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, special, stats
from sklearn.datasets import load_breast_cancer

import ndtensor as xp

LIMIT = 10.0
"""The second fit knows of a larger area only that it is larger, as if the instrument stopped there."""

data = load_breast_cancer()
areas = xp.asarray(data.data[:, list(data.feature_names).index("mean area")] / 100)


def threshold_cost(theta):
    """Minus the profile log-likelihood that the areas are a threshold plus something log-normal."""
    return -stats.boxcox_llf(0, areas - theta[0])


def gamma_log_density(x, shape, scale):
    return special.xlogy(shape - 1, x / scale) - x / scale - special.gammaln(shape) - np.log(scale)


def censored_gamma_cost(theta):
    """Minus the log-likelihood of a gamma distribution. The tail term needs the slope of gammaincc in its shape."""
    shape, scale = theta
    beyond = np.sum(areas > LIMIT) * np.log(special.gammaincc(shape, LIMIT / scale))
    return -np.sum(gamma_log_density(areas[areas <= LIMIT], shape, scale)) - beyond


def fit(cost, start, bounds):
    """The estimates and their covariance, which is the inverse of the cost's Hessian."""
    found = optimize.minimize(xp.value_and_grad(cost), start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12)
    if not found.success:
        raise RuntimeError(found.message)
    return found.x, xp.linalg.inv(xp.hessian(cost)(found.x))


def draw(path, threshold, theta, covariance):
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    trials = xp.linspace(0, 1.3, 40)
    left.plot(trials, xp.stack([-threshold_cost([each]) for each in trials]))
    left.axvline(threshold, linestyle=":")
    left.set(xlabel="log-normal threshold", ylabel="log-likelihood")

    grid = xp.linspace(0.5, 25, 100)

    def density(theta):
        return np.exp(gamma_log_density(grid, *theta))

    curve, slopes = density(xp.asarray(theta)), xp.jacobian(density)(theta)
    error = xp.sqrt(xp.einsum("ni,ij,nj->n", slopes, covariance, slopes))  # the delta method
    right.hist(areas, bins=40, density=True, color="lightgrey")
    right.plot(grid, curve, label="censored gamma fit")
    right.fill_between(grid, curve - 1.96 * error, curve + 1.96 * error, alpha=0.3, label="95% band")
    right.axvline(LIMIT, linestyle=":", label="censored beyond")
    right.set(xlabel="mean area / 100", ylabel="density")
    right.legend()
    figure.savefig(path, dpi=120)


def main(path="maximum_likelihood.png"):
    threshold, variance = fit(threshold_cost, [0.0], [(None, 0.99 * areas.min().item())])
    theta, covariance = fit(censored_gamma_cost, [2.0, 2.0], [(0.01, None)] * 2)
    errors = xp.sqrt(xp.concat([xp.diag(variance), xp.diag(covariance)]))

    plain = areas.numpy()
    shape, _, scale = stats.gamma.fit(stats.CensoredData.right_censored(plain.clip(max=LIMIT), plain > LIMIT), floc=0)
    scipys = stats.lognorm.fit(plain)[1], shape, scale
    print(f"{'':14} {'estimate':>9} {'error':>9} {'SciPy fit':>10}")
    for row in zip(["threshold", "gamma shape", "gamma scale"], [*threshold, *theta], errors, scipys):
        print("{:14} {:9.4f} {:9.4f} {:10.4f}".format(*row))
    draw(path, threshold[0], theta, covariance)
    print(f"The plot is in {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
