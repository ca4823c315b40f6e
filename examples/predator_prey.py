"""Fit the Lotka-Volterra equations to noisy counts, by gradients through a compiled Runge-Kutta solver.

The counts are simulated, so the fitted rates can be compared with the true ones.

python examples/predator_prey.py [picture.png]
"""

import sys
import time

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import ndtensor as xp

NAMES = ("prey growth", "predation", "predator death", "predator growth", "prey at first", "predators at first")
TRUE = np.array([0.55, 0.028, 0.8, 0.024, 33.0, 6.0])
GUESS = np.array([0.7, 0.035, 0.7, 0.03, 30.0, 5.0])
YEARS, STEPS_PER_YEAR = 20, 50


def slope(counts, rates):
    prey, predators = counts
    return xp.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])])


def trajectory(parameters):
    """The counts at the start of each step."""
    rates, h = parameters[:4], 1 / STEPS_PER_YEAR

    def step(y, _):
        k1 = slope(y, rates)
        k2 = slope(y + h / 2 * k1, rates)
        k3 = slope(y + h / 2 * k2, rates)
        k4 = slope(y + h * k3, rates)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    return xp.scan(step, parameters[4:], length=YEARS * STEPS_PER_YEAR + 1)[1]


def misfit(log_parameters, observed):
    yearly = trajectory(xp.exp(log_parameters))[::STEPS_PER_YEAR]
    return xp.mean(xp.log(yearly / observed) ** 2)


def simulated():
    """From SciPy's solver, with 10% noise."""
    a, b, c, d = TRUE[:4]
    years = np.arange(YEARS + 1)
    exact = solve_ivp(
        lambda _, y: [y[0] * (a - b * y[1]), y[1] * (d * y[0] - c)], (0, YEARS), TRUE[4:], t_eval=years, rtol=1e-9
    )
    return exact.y.T * np.random.default_rng(0).lognormal(0, 0.1, (len(years), 2))


def draw(path, observed, fitted):
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, times = figure.add_subplot(xlabel="year", ylabel="thousands"), np.arange(len(fitted)) / STEPS_PER_YEAR
    for at, name in enumerate(("prey", "predators")):
        axes.plot(times, fitted[:, at], f"C{at}", label=f"{name}, fitted")
        axes.plot(observed[:, at], f"C{at}o", label=f"{name}, counted")
    figure.legend(loc="outside upper center", ncols=4)
    figure.savefig(path)


def main(path="predator_prey.png"):
    observed, objective = simulated(), xp.jit(xp.value_and_grad(misfit))
    start = time.perf_counter()
    objective(np.log(GUESS), observed)
    compiled = time.perf_counter()
    fit = minimize(objective, np.log(GUESS), args=(observed,), jac=True)
    print(f"compiled in {compiled - start:.2f} s; {fit.nfev} gradients took {time.perf_counter() - compiled:.3f} s")
    print(f"{'':20}{'true':>8}{'fitted':>8}")
    for name, true, found in zip(NAMES, TRUE, np.exp(fit.x)):
        print(f"{name:20}{true:8.3f}{found:8.3f}")
    draw(path, observed, xp.jit(trajectory)(np.exp(fit.x)).numpy())
    print(f"drew {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
