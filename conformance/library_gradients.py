"""Judges the value and the gradient of each call in library_calls.py. conformance/libraries.py runs this.

python conformance/library_gradients.py [--device cuda] [-k ttest]

It fails if a value or a gradient is wrong, or if a gradient that the CPU gives is refused on another device. It also
tries zeros, ties and the identity, where the libraries' own formulas can be wrong, and all that again after install().
"""

import argparse
import dataclasses
import json
import os
import sys
import warnings
from pathlib import Path

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it on import

import numpy as np
from library_calls import CASES

import ndtensor as xp
import ndtensor.scipy

REFUSAL = ("left the Array API", "detach()", "autograd.Function")
ON_A_GPU = "conversion to NumPy: this tensor is on cuda"


def is_refusal(problem):
    return all(words in str(problem) for words in REFUSAL)


def central_differences(case, weights):
    units = np.eye(case.x.size).reshape(-1, *case.x.shape) * case.step
    rises = [np.sum(weights * (case.f(np, case.x + unit) - case.f(np, case.x - unit))) for unit in units]
    return np.reshape(rises, case.x.shape) / (2 * case.step)


def value(case, want):
    got = case.f(xp, xp.asarray(case.x, copy=True))
    if not isinstance(got, xp.Tensor) or got.shape != want.shape:
        return f"returned {got!r}"
    is_close = np.allclose(got.numpy(force=True), want, rtol=case.rtol, atol=case.rtol / 100)
    return "right" if is_close else "differs from NumPy"


def gradient(case, weights, want):
    x = xp.asarray(case.x, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = case.f(xp, x)
    if any(is_refusal(warning.message) for warning in caught) and not y.requires_grad:
        return "warns"
    xp.sum(y * xp.asarray(weights, device=y.device)).backward()
    error = np.abs(x.grad.numpy(force=True) - want).max() / np.abs(want).max()
    return "right" if error < 1e-4 else f"relative error {error:.1e}"


def under_jit(case, weights):
    """Whether the jitted gradient is eager code's on new inputs, and whether it comes without running Python."""
    runs = []

    def loss(x):
        runs.append(None)
        return xp.sum(case.f(xp, x) * xp.asarray(weights))

    jitted, rng, reruns = xp.jit(xp.value_and_grad(loss)), np.random.default_rng(2), []
    for spread in (0.0, 0.01, 0.01):
        x, before = xp.asarray(case.x * (1 + spread * rng.uniform(-1, 1, case.x.shape))), len(runs)
        found = jitted(x)
        reruns.append(len(runs) > before)
        for got, want in zip(found, xp.value_and_grad(loss)(x)):
            if not xp.max(xp.abs(got - want)) <= max(case.rtol, 1e-6) * xp.max(xp.abs(want)):
                return "differs from eager code"
    return "reruns" if any(reruns[1:]) else "right"


def special_points(x):
    """Each name may stand for several points."""
    paired = np.sort(x, axis=None)[1::2].repeat(2)
    yield "zeros", np.zeros_like(x)
    yield "zeros", np.where(np.arange(x.size).reshape(x.shape) == 1, 0.0, x)
    yield "ties", np.full_like(x, np.abs(x).mean())
    yield "ties", np.resize(paired[::-1], x.shape)
    yield "ones", np.ones_like(x)
    if x.ndim == 2:
        yield "the identity", np.eye(*x.shape)


def slopes_if_smooth(case, weights):
    """Central differences, if NumPy's values on each side of the point follow them in some random directions."""
    step, rng = max(case.step, 1e-5), np.random.default_rng(3)
    try:
        middle, slopes = np.sum(weights * case.f(np, case.x.copy())), central_differences(case, weights)
        for direction in [side * each for each in rng.normal(size=(3, *case.x.shape)) for side in (1, -1)]:
            rise = (np.sum(weights * case.f(np, case.x + step * direction)) - middle) / step
            if not abs(rise - np.sum(slopes * direction)) < 0.01 * (np.abs(slopes * direction).sum() + 0.1):
                return None
    except (ValueError, ArithmeticError, IndexError):  # the function is not defined there
        return None
    return slopes


def curvature_if_smooth(case, weights, direction):
    """The second difference along a direction, if those to either side of it agree."""
    step = max(10 * case.step, 3e-4)
    try:
        values = [np.sum(weights * case.f(np, case.x + at * step * direction)) for at in range(-2, 3)]
    except (ValueError, ArithmeticError, IndexError):
        return None
    found = np.diff(values, 2) / step**2
    return found[1] if np.ptp(found) < 0.02 * (abs(found[1]) + 0.1) else None


def fault_at(case, weights, want):
    def loss(x):
        return xp.sum(case.f(xp, x) * xp.asarray(weights))

    def fault(got, want, tolerance):
        got = got.numpy()
        is_right = np.abs(got - want).max() < tolerance * (np.abs(want).max() + 0.1)
        return None if is_right else "wrong" if np.isfinite(got).all() else "NaN"

    x, direction = xp.asarray(case.x), np.random.default_rng(4).normal(size=case.x.shape)
    try:
        if found := fault(xp.grad(loss)(x), want, 1e-3):
            return found
        if (curvature := curvature_if_smooth(case, weights, direction)) is None:
            return None
        found = fault(xp.sum(xp.hvp(loss, x, xp.asarray(direction)) * direction), curvature, 0.03)
        return found and f"second derivative {found}"
    except (RuntimeError, ValueError):
        return "raises"


def at_special_points(case, weights):
    """For each fault, the kinds of point that show it. Only those at which there is a derivative count."""
    faults = {}
    for name, point in special_points(case.x):
        if (want := slopes_if_smooth(own := dataclasses.replace(case, x=point), weights)) is not None:
            faults.setdefault(fault_at(own, weights, want), {})[name] = None
    text = "; ".join(f"{fault} at {', '.join(names)}" for fault, names in faults.items() if fault)
    return text or ("right" if faults else None)


def weights_of(case):
    return np.random.default_rng(1).uniform(0.5, 1.5, np.shape(case.f(np, case.x.copy())))


def judge_on(case, devices):
    want, weights = np.asarray(case.f(np, case.x.copy())), weights_of(case)
    slopes, verdicts = central_differences(case, weights), {}
    for device in devices:
        for check, expected in ((value, [want]), (gradient, [weights, slopes])):
            try:
                with xp.device(device):  # scikit-learn wants the constants there too
                    verdict = check(case, *expected)
            except Exception as error:
                verdict = "raises" if is_refusal(error) else "needs the host" if ON_A_GPU in str(error) else repr(error)
            verdicts[f"{check.__name__} on {device}"] = verdict
    return verdicts


def judge(case, devices):
    verdicts, weights = judge_on(case, devices), weights_of(case)
    if verdicts["gradient on cpu"] == "right":
        verdicts["gradient under jit"] = under_jit(case, weights)
        verdicts["special points"] = at_special_points(case, weights)
    ndtensor.scipy.install()
    try:
        verdicts |= {f"{check} after install": verdict for check, verdict in judge_on(case, ["cpu"]).items()}
        if verdicts["gradient on cpu after install"] == "right":
            verdicts["special points after install"] = at_special_points(case, weights)
    finally:
        ndtensor.scipy.uninstall()
    return verdicts


def is_excused(check, verdicts):
    """Whether the library computes with NumPy and the user is told so, or a right result is only slow."""
    if verdicts[check] == "reruns" or check.startswith("special"):  # the page says what is wrong there
        return True
    excuses = ("raises", "warns", "needs the host") if check.startswith("gradient") else ("needs the host",)
    return verdicts[check] in excuses and verdicts["gradient on cpu"] in ("raises", "warns")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="dask", help="the device to judge beside the CPU")
    parser.add_argument("-k", default="", help="only the calls whose name holds this text")
    parser.add_argument("--outcomes", type=Path, help="a JSON file for the verdicts")
    options = parser.parse_args()
    xp.empty(0, device=options.device)  # raises if there is no such device
    warnings.simplefilter("ignore")
    devices = dict.fromkeys(["cpu", options.device])
    found = {name: judge(case, devices) for name, case in CASES.items() if options.k in name}
    if options.outcomes:
        options.outcomes.write_text(json.dumps(found), encoding="utf-8")
    problems = [
        f"{name}, {check}: {verdict}"
        for name, verdicts in found.items()
        for check, verdict in verdicts.items()
        if verdict != "right" and not is_excused(check, verdicts)
    ]
    right = {device: sum(each[f"gradient on {device}"] == "right" for each in found.values()) for device in devices}
    counts = ", and ".join(f"{count} on {device}" for device, count in right.items())
    print(*problems, f"Of {len(found)} calls, these many differentiate: {counts}", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
