"""Run other libraries' own tests on ndtensor, unedited, and check gradients through their functions.

    python conformance/libraries.py [--write] [scipy] [sklearn] [array_api_extra] [installed] [gradients] [-k TEXT]

The part `installed` is SciPy's tests with NumPy's arrays after install(); `modules` is all its tests of those modules.
It fails on a failure that library_failures.toml does not list, on a listed test that passes, on a wrong value or
gradient, and if a whole run does not find what docs/library-support.md says of each function. --write renews that page.
"""

import argparse
import fnmatch
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import library_table

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "library-support.md"
SCIPY_TESTS = [
    "cluster", "differentiate", "fft/tests/test_basic.py", "fft/tests/test_fftlog.py", "fft/tests/test_helper.py",
    "fft/tests/test_real_transforms.py", "integrate/tests/test_quadrature.py", "integrate/tests/test_tanhsinh.py",
    "optimize/tests/test_bracket.py", "optimize/tests/test_chandrupatla.py", "signal/tests/test_signaltools.py",
    "signal/tests/test_windows.py", "spatial/transform", "special/tests/test_logsumexp.py",
    "stats/tests/test_entropy.py",
    "stats/tests/test_morestats.py", "stats/tests/test_quantile.py", "stats/tests/test_stats.py",
    "stats/tests/test_variation.py",
]  # fmt: skip
INSTALLED_TESTS = [
    "integrate/tests/test_quadpack.py", "integrate/_ivp/tests/test_ivp.py", "interpolate/tests/test_interpolate.py",
    "linalg/tests/test_basic.py", "ndimage/tests/test_interpolation.py", "optimize/tests/test_minpack.py",
    "optimize/tests/test_zeros.py", "signal/tests/test_spectral.py", "sparse/linalg/_dsolve",
    "sparse/tests/test_construct.py", "special/tests/test_logsumexp.py", "stats/tests/test_kdeoth.py",
]  # fmt: skip
MODULES = [
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
]
PARTS = ["scipy", "sklearn", "array_api_extra", "installed", "gradients"]
LEAST_PASSED = {"scipy": 5000, "sklearn": 900, "array_api_extra": 1100, "installed": 1000, "modules": 30_000}
"""A change in a library's private names could otherwise leave nothing to fail."""


def command(part, outcomes, keyword):
    if part == "gradients":
        return [sys.executable, HERE / "library_gradients.py", "--outcomes", outcomes, "-k", keyword]
    of_scipy = {"scipy": SCIPY_TESTS, "installed": INSTALLED_TESTS, "modules": MODULES}
    package = Path(importlib.util.find_spec("scipy" if part in of_scipy else part).origin).parent
    if part in of_scipy:
        tests = [package / name for name in of_scipy[part]]
    elif part == "sklearn":
        tests = [f for f in sorted(package.rglob("test_*.py")) if "yield_namespace" in f.read_text(encoding="utf-8")]
        tests.append(package / "tests" / "test_common.py")
    else:
        tests = [
            package / "tests" / "main",
            "-W",
            "error",
            "-W",
            "ignore::pytest.PytestUnknownMarkWarning",
        ]  # as it asks
    options = ["-q", "--tb=short", "--disable-warnings", "-m", "not slow", "-k", keyword, "-c", os.devnull]
    plugins = ["-p", "no:cacheprovider", "-p", "library_plugin", f"--library={part}", f"--outcomes={outcomes}"]
    return [sys.executable, "-m", "pytest", *options, *plugins, f"--rootdir={package.parent}", *tests]


def run(part, keyword):
    """The outcome of each test, and what the run printed."""
    path = os.pathsep.join(filter(None, [str(HERE), os.getenv("PYTHONPATH")]))
    environment = {**os.environ, "SCIPY_ARRAY_API": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    environment |= {"NDTENSOR_DEFAULT_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    if part in ("installed", "modules"):
        environment["SCIPY_ARRAY_API"] = '["numpy"]'  # the namespaces that SciPy's tests take
    with tempfile.TemporaryDirectory() as folder:
        outcomes = Path(folder, "outcomes.json")
        done = subprocess.run(command(part, outcomes, keyword), cwd=folder, env=environment, capture_output=True)
        printed = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode not in (0, 1, 5) or not outcomes.exists():
            sys.exit(f"{printed}\n{part}: the run did not finish")
        return json.loads(outcomes.read_text(encoding="utf-8")), printed


def problems_of_suite(part, outcomes, known, is_whole):
    failed = {test for test, outcome in outcomes.items() if outcome == "failed"}
    for entry in known:
        for pattern in entry["tests"]:
            listed = set(fnmatch.filter(outcomes, pattern.replace("[", "[[]")))
            if passed := sorted(test for test in listed if outcomes[test] == "passed"):
                yield f"{passed[0]} passes, so take it out of library_failures.toml"
            failed -= listed
    yield from (f"{test} failed" for test in sorted(failed))
    if is_whole and (count := list(outcomes.values()).count("passed")) < LEAST_PASSED[part]:
        yield f"only {count} of the tests of {part} passed, and at least {LEAST_PASSED[part]} should"


def problems_of_calls(outcomes):
    for name, verdicts in outcomes.items():
        for check, verdict in verdicts.items():
            if check.startswith("special"):
                continue
            if verdict not in ("right", "raises", "warns", "reruns") or (
                verdict != "right" and check.startswith("value")
            ):
                yield f"{name}, {check}: {verdict}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="part", help="by default, all but modules")
    parser.add_argument("-k", default="", help="only the tests and calls whose name holds this text")
    parser.add_argument("--write", action="store_true", help=f"renew {PAGE.name} from a whole run")
    options = parser.parse_args()
    parts = [part for part in (*PARTS, "modules") if part in (options.parts or PARTS)]
    is_whole = parts == PARTS and not options.k
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{min(unknown)!r} is not one of {', '.join(PARTS)} and modules")
    if options.write and not is_whole:
        parser.error("--write needs a whole run")
    known = tomllib.loads((HERE / "library_failures.toml").read_text(encoding="utf-8"))
    results, problems = {}, []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for part, (outcomes, printed) in zip(parts, pool.map(run, parts, [options.k] * len(parts))):
            if part == "gradients":
                found = list(problems_of_calls(outcomes))
            else:
                found = list(problems_of_suite(part, outcomes, known["failure"] + known["foreign"], not options.k))
            print(f"{part}: {printed if found else printed.strip().splitlines()[-1]}", flush=True)
            results[part] = outcomes
            problems += found
    if not any(results.values()):
        problems.append(f"nothing matches {options.k!r}")
    if options.write and not problems:
        PAGE.write_text(library_table.page(results, known), encoding="utf-8")
    elif is_whole:
        texts = library_table.functions(results["gradients"]), PAGE.read_text(encoding="utf-8")
        found, listed = map(library_table.claims, texts)
        if changed := sorted(key[1] for key in found | listed if found.get(key) != listed.get(key)):
            problems.append(f"{PAGE.name} is not true of {', '.join(changed)}; if that is meant, use --write")
    print("\n".join(problems) or "Everything is as listed.")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
