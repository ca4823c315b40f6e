"""The rows of ``peers.py`` on this checkout and on an earlier commit, in turn.

Each version runs in a process of its own. A ratio is this checkout's time over the commit's, as the median over
rounds. The exit status is 1 if a row is more than 5% slower.
"""

import functools
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from unittest import mock

import peers
import programs
import timing

ROOT = Path(__file__).parents[1]
RELEASE = "d6e5e8a"
LIMIT = 1.05
_prepared = []


@functools.cache
def builders():
    """For each row, its programs by name."""
    cases = runpy.run_path(str(peers.CALLS))["CASES"]
    calls = {name: programs.library_call(case) for name, case in cases.items()}
    return {row.name: row.programs for row in peers.ROWS} | {peers.LIBRARY_ROW.name: calls}


def prepare(row, name, threads, seconds):
    """In a worker: build one program, and find how many calls take about ``seconds``. False if it raises."""
    sys.modules["ndtensor"].set_num_threads(threads)
    warnings.simplefilter("ignore")
    try:
        timer = timeit.Timer(builders()[row][name]("ndtensor"), "import gc; gc.enable()")
        timer.timeit(2)
    except Exception:
        return False
    _prepared[:] = timer, max(round(seconds / timer.timeit(1)), 1)
    return True


def measure():
    timer, count = _prepared
    return timer.timeit(count) / count


def worker(tree):
    """A process that imports ndtensor from ``tree``."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.object(sys, "path", [str(tree / "src"), str(tree / "backends"), *sys.path]):
        assert pool.submit(imported_from).result().is_relative_to(tree)
    return pool


def imported_from():
    return Path(sys.modules["ndtensor"].__file__)


def compare(workers, row, name, options):
    """The times of one program in each worker, and their ratio."""
    seconds = 0.004 if row == peers.LIBRARY_ROW.name else 0.03
    if not all(each.submit(prepare, row, name, options.threads, seconds).result() for each in workers):
        return None
    times = {each: [] for each in workers}
    for number in range(options.rounds):
        for each in workers[:: -1 if number % 2 else 1]:
            time.sleep(seconds)  # lets the other's threads stop spinning
            times[each].append(each.submit(measure).result())
    new, old = times.values()
    return median(new), median(old), median([a / b for a, b in zip(new, old)])


def line(name, new, old, ratio):
    print(f"{name:48}{timing.shown(new):>10}{timing.shown(old):>10}{ratio:8.2f}{'  SLOWER' * (ratio > LIMIT)}")
    return ratio


def main():
    parser = timing.parser(__doc__)
    parser.add_argument("commit", nargs="?", default=RELEASE, help="by default, release 0.1")
    parser.set_defaults(rounds=21)
    options, worst = parser.parse_args(), 0.0
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", options.commit], cwd=ROOT, check=True, capture_output=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        with worker(ROOT) as ours, worker(Path(folder)) as theirs:
            print(f"{options.threads} threads on {os.cpu_count()} cores\n{'now':>58}{options.commit[:9]:>10}   ratio")
            for row, named in builders().items():
                titles = {name: f"{row}: {name}".removesuffix(": ") for name in named}
                found = {
                    title: times
                    for name, title in titles.items()
                    if options.k in title and (times := compare([ours, theirs], row, name, options))
                }
                if found and row == peers.LIBRARY_ROW.name and options.k in row:
                    found = {f"{row} ({len(found)})": map(geometric_mean, zip(*found.values()))}
                worst = max([worst, *[line(title, *times) for title, times in found.items()]])
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
