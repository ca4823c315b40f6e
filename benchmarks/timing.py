"""What the side-by-side benchmarks share."""

import argparse
import gc
import importlib.metadata
import multiprocessing
import platform
import statistics
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ndtensor as xp


def parser(description):
    found = argparse.ArgumentParser(description=description)
    found.add_argument("-k", default="", help="only programs whose name holds this text")
    found.add_argument("--rounds", type=int, default=9)
    found.add_argument("--threads", type=int, default=xp.get_num_threads(), help="JAX always uses every core")
    return found


def start(options, *peers):
    """Set the thread count everywhere, and print the set-up."""
    modules = [importlib.import_module(name) for name in ("ndtensor", "numpy", *peers)]
    for module in modules:
        getattr(module, "set_num_threads", int)(options.threads)
    versions = ", ".join(f"{each.__name__} {importlib.metadata.version(each.__name__)}" for each in modules)
    print(f"{options.threads} threads, Python {platform.python_version()}, {versions}")


def in_turn(calls, rounds, seconds=0.1):
    """The median seconds of each of a dict of functions, which take turns in each round."""
    return {name: statistics.median(each) for name, each in each_round(calls, rounds, seconds).items()}


def each_round(calls, rounds, seconds=0.1):
    timers, times = {}, {name: [] for name in calls}
    for name, call in calls.items():
        call()
        timer, count = timeit.Timer(call, gc.enable), 1
        while (taken := timer.timeit(count)) < seconds / 4:
            count *= 4
        timers[name] = timer, max(round(count * seconds / taken), 1)
    for _ in range(rounds):
        for name, (timer, count) in timers.items():
            time.sleep(seconds * 1.5)  # lets the last library's threads stop spinning
            times[name].append(timer.timeit(count) / count)
    return times


def as_numpy(x):
    return (
        x.detach().cpu().numpy()
        if hasattr(x, "detach")
        else np.asarray(getattr(x, "data", x) if hasattr(x, "creator") else x)
    )


def check_agreement(name, results, tolerance=1e-3):
    """Each result is an array or a sequence of them, and must be near the first, for its largest element."""
    first, *others = ([*each] if isinstance(each, list | tuple) else [each] for each in results)
    for other in others:
        for got, want in zip(map(as_numpy, other), map(as_numpy, first), strict=True):
            np.testing.assert_allclose(got, want, tolerance, tolerance * np.abs(want).max(), err_msg=name)


def shown(seconds):
    if seconds is None:
        return "-"
    return f"{seconds * 1e6:.3g} us" if seconds < 9.995e-4 else f"{seconds * 1e3:.{3 + (seconds >= 0.9995)}g} ms"


def peak_bytes():
    """The most resident memory that this process has had."""
    try:  # getrusage counts the parent's memory too on Linux
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    except FileNotFoundError:
        if sys.platform == "win32":
            return importlib.import_module("psutil").Process().memory_info().peak_wset  # Dask's cluster brings it
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
