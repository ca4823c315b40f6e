import runpy
from pathlib import Path

import numpy as np
from scipy import stats

import ndtensor as xp
from tests.support import close, differences


def test_the_maximum_likelihood_example_agrees_with_scipys_fits(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "maximum_likelihood.py"))
    example["main"](tmp_path / "plot.png")
    estimates, errors, scipys = np.array(
        [row.split()[-3:] for row in capsys.readouterr().out.splitlines()[1:4]], float
    ).T
    close(estimates, scipys, 1e-3)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

    areas, limit = example["areas"].numpy(), example["LIMIT"]

    def cost(theta):
        gamma = stats.gamma(theta[0], scale=theta[1])
        return -np.where(areas > limit, gamma.logsf(limit), gamma.logpdf(areas)).sum()

    hessian = differences(lambda theta: differences(cost, theta, 1e-4), estimates[1:], 1e-4)
    close(errors[1:], np.sqrt(np.diag(np.linalg.inv(hessian))), 1e-3)


def test_the_ode_example_finds_the_rates_and_agrees_with_scipys_solver(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "predator_prey.py"))
    example["main"](tmp_path / "plot.png")
    true, fitted = np.array([row.split()[-2:] for row in capsys.readouterr().out.splitlines()[2:8]], float).T
    np.testing.assert_allclose(fitted, true, 0.15)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    noise = np.log(example["simulated"]() / example["trajectory"](xp.asarray(true)).numpy()[::50])
    close(noise, np.random.default_rng(0).normal(0, 0.1, noise.shape), 1e-3)
