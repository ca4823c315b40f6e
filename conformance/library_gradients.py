"""Judges the value and the gradient of each call in library_calls.py. conformance/libraries.py runs this."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
from library_calls import CASES

import ndtensor as xp

REFUSAL = ("left the Array API", "detach()", "autograd.Function")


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
    return "right" if np.allclose(got.numpy(), want, rtol=case.rtol, atol=case.rtol / 100) else "differs from NumPy"


def gradient(case, weights, want):
    x = xp.asarray(case.x, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = case.f(xp, x)
    if any(is_refusal(warning.message) for warning in caught) and not y.requires_grad:
        return "warns"
    xp.sum(y * weights).backward()
    error = np.abs(x.grad.numpy() - want).max() / np.abs(want).max()
    return "right" if error < 1e-4 else f"relative error {error:.1e}"


def judge(case):
    want = np.asarray(case.f(np, case.x.copy()))
    weights = np.random.default_rng(1).uniform(0.5, 1.5, want.shape)
    slopes, verdicts = central_differences(case, weights), {}
    for device in ("cpu", "dask"):
        for check, expected in ((value, [want]), (gradient, [weights, slopes])):
            try:
                with xp.device(device):  # scikit-learn wants the constants there too
                    verdict = check(case, *expected)
            except Exception as error:
                verdict = "raises" if is_refusal(error) else repr(error)
            verdicts[f"{check.__name__} on {device}"] = verdict
    return verdicts


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    path, keyword = sys.argv[1:]
    found = {name: judge(case) for name, case in CASES.items() if keyword in name}
    Path(path).write_text(json.dumps(found), encoding="utf-8")
    right = sum(verdicts["gradient on cpu"] == "right" for verdicts in found.values())
    print(f"{right} of {len(found)} calls differentiate")
