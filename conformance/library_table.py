"""Writes docs/library-support.md from the outcomes of conformance/libraries.py."""

import collections
import re
from importlib.metadata import version

TITLES = {"scipy": "SciPy", "sklearn": "scikit-learn", "array_api_extra": "array-api-extra", "installed": "SciPy"}
WORDS = {"right": "yes", "raises": "no, raises", "warns": "no, warns", "reruns": "no, runs Python again", None: "-"}


def table(heads, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [heads, ["---"] * len(heads), *rows])


def differentiates(verdicts, suffix):
    verdict, special = verdicts[f"gradient on cpu{suffix}"], verdicts.get(f"special points{suffix}")
    if verdict != "right" or special == "right":
        return WORDS.get(verdict, "wrong")
    return f"**{special}**" if special else "yes (no special point has a derivative)"


def functions(calls):
    """One row for the functions of a module that fare alike."""
    groups = collections.defaultdict(list)
    for name, verdicts in sorted(calls.items()):
        module, function = name.split(".", 1)
        verdict = [
            WORDS.get(verdicts[f"{check} on {device}"], "wrong")
            for check in ("value", "gradient")
            for device in ("cpu", "dask")
        ]
        cells = [cpu if cpu == dask else f"cpu: {cpu}; dask: {dask}" for cpu, dask in (verdict[:2], verdict[2:])]
        cells.append(WORDS.get(verdicts.get("gradient under jit"), "wrong"))
        before, after = (differentiates(verdicts, suffix) for suffix in ("", " after install"))
        cells[1] = cells[1] if verdict[2] != verdict[3] else before
        cells.append("the same" if after == before else after)
        groups[module if module == "sklearn" else f"scipy.{module}", *cells].append(f"`{function}`")
    rows = [[f"`{module}`", ", ".join(names), *cells] for (module, *cells), names in groups.items()]
    return table(["Module", "Functions", "Works", "Differentiates", "Replays under `jit`", "After `install()`"], rows)


def claims(text):
    """What a text's table says of each function. How a fault at a special point shows can depend on rounding."""
    rows = [re.sub(r"\*\*.*?\*\*", "faulty", line).split(" | ") for line in text.splitlines()]
    return {(row[0], name): row[2:] for row in rows if len(row) == 6 for name in row[1].split(", ")}


def _counts(outcomes):
    counts = collections.Counter(outcomes)
    return [counts["passed"], counts["failed"], counts["skipped"]]


def _suites(results):
    rows = []
    for part, title in TITLES.items():
        modules = collections.defaultdict(list)
        for test, outcome in results[part].items():
            modules[test.partition("/tests/")[0].replace("/", ".")].append(outcome)
        rows.append(
            [
                f"**{title} {version(title)}{', after `install()`' * (part == 'installed')}**",
                *(f"**{n}**" for n in _counts(results[part].values())),
            ]
        )
        rows += [[f"`{module}`", *_counts(each)] for module, each in sorted(modules.items()) if len(modules) > 1]
    return table(["Tests of", "Passed", "Failed", "Skipped or expected to fail by the library"], rows)


def _causes(entries):
    rows = [["<br>".join(f"`{test}`" for test in entry["tests"]), entry["cause"]] for entry in entries]
    return table(["Tests", "Cause"], rows) if rows else "None."


def page(results, known):
    calls = results["gradients"]
    right = sum(verdicts["gradient on cpu"] == "right" for verdicts in calls.values())
    installed = sum(verdicts["gradient on cpu after install"] == "right" for verdicts in calls.values())
    faulty = [sum("**" in differentiates(each, suffix) for each in calls.values()) for suffix in ("", " after install")]
    replayed = sum(verdicts.get("gradient under jit") == "right" for verdicts in calls.values())
    return f"""# What works in other libraries

`python conformance/libraries.py --write` generates this page. [Scientific libraries](libraries.md) is the guide.

## Functions

Each of {len(calls)} calls in `conformance/library_calls.py` runs with `cpu` and with `dask` as the default device.
It works if it returns a tensor with the values that it gives for NumPy arrays. It differentiates if its gradient
matches central differences, as {right} do on `cpu`, and {installed} after [`install()`](scipy.md).
The rest leave the Array API inside the library, which raises or warns.

The gradient and a second derivative are also tried at special points: all zeros or one zero, all equal or equal in
pairs, all ones, and the identity. A point counts if NumPy's values round it show that derivative. A library's formula
can lose it in a branch, or to 0/0. Bold type says where, as it does for {faulty[0]} calls, and for {faulty[1]} after
`install()`.

A call replays if [`jit`](jit.md) gives eager code's value and gradient without running Python, on two inputs that
differ by up to 1% from the recorded one. {replayed} do.

{functions(calls)}

## The libraries' own tests

These are the shipped tests that take a namespace, unedited, on `cpu`: all of scikit-learn's and array-api-extra's, and
those of SciPy's that `conformance/libraries.py` selects. The last rows are SciPy's tests with NumPy's arrays, of the
functions that `install()` replaces.

{_suites(results)}

### Failures

{_causes(known["failure"])}

### Failures of tests that hard-code other libraries' names

{_causes(known["foreign"])}
"""
