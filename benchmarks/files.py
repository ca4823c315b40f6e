"""Saving and loading a checkpoint of 512 MiB with ndtensor and with PyTorch, in turn.

Each figure is the median of several rounds, each in a new process, with the file in the page cache. A ratio above 1
means that ndtensor is faster. Memory is the growth of the peak resident size, as a share of the data. The exit status
is 1 if ndtensor is slower, a save takes over 0.1 of the data, or a load over 1.1.

``--huge`` instead writes one record of over 4 GiB and reads it both ways, which needs 5 GiB of disk and of memory.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from timing import in_a_new_process, peak_bytes

SIZE = 512 << 20
COUNTS = (1, 512)
LIBRARIES = ("ndtensor", "torch")
MEMORY_CEILINGS = {"save": 0.1, "save over": 0.1, "load": 1.1}


def measure(name, action, count, path):
    """The seconds, those of CPU over all threads, and the memory. It needs a process of its own."""
    library, small = importlib.import_module(name), path.with_name("small.pt")
    library.save([library.asarray(np.ones(2))], small)
    library.load(small)  # so that no import is timed
    length = SIZE // 4 // count
    if action != "load":
        state = {f"w{at}": library.asarray(np.arange(at, at + length, dtype=np.int32)) for at in range(count)}
    if action == "save":
        path.unlink(missing_ok=True)
    before, started, busy = peak_bytes(), time.perf_counter(), time.process_time()
    if action != "load":
        library.save(state, path)
    else:
        state = library.load(path)
    seconds, busy, growth = time.perf_counter() - started, time.process_time() - busy, peak_bytes() - before
    assert [int(x[-1]) for x in state.values()] == [at + length - 1 for at in range(count)]
    return seconds, busy, growth / SIZE


def compare(folder, rounds):
    passed = True
    print(f"{'':26}{'ndtensor':>10}{'PyTorch':>10}{'ratio':>7}{'CPU':>10}{'PyTorch':>10}{'memory':>8}{'PyTorch':>9}")
    for count in COUNTS:
        for action, ceiling in MEMORY_CEILINGS.items():
            found = {name: [] for name in LIBRARIES}
            for _ in range(1 + rounds):  # the first warms the page cache, which would cost only the first library
                for name in LIBRARIES:
                    found[name].append(in_a_new_process(measure, name, action, count, folder / f"{name}.pt"))
            medians = (map(statistics.median, zip(*found[name][1:])) for name in LIBRARIES)
            (ours, busy, memory), (theirs, their_busy, their_memory) = medians
            good = ours <= theirs and memory <= ceiling
            passed &= good
            print(
                f"{f'{action}, {count} x {SIZE // count >> 20} MiB':26}{ours * 1e3:7.0f} ms{theirs * 1e3:7.0f} ms"
                f"{theirs / ours:7.2f}{busy * 1e3:7.0f} ms{their_busy * 1e3:7.0f} ms"
                f"{memory:8.2f}{their_memory:9.2f}{'' if good else '  MISSED'}",
                flush=True,
            )
    return passed


def huge(path):
    import torch

    import ndtensor as xp

    def check(library, **options):
        big, after = library.load(path, **options)
        places = [0, length // 2, length - 1]
        assert len(big) == length and [int(big[at]) for at in places] == places and after.tolist() == [0, 1, 2]
        print(f"{library.__name__} read it with {options}", flush=True)

    length = (1 << 29) + 1000
    before = peak_bytes()
    xp.save([xp.arange(length, device="dask"), xp.arange(3)], path)
    print(f"ndtensor streamed {path.stat().st_size:,} bytes in {(peak_bytes() - before) >> 20} MiB", flush=True)
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    for library, options in [(xp, {}), (xp, {"mmap": True}), (xp, {"map_location": "dask"}), (torch, {})]:
        check(library, **options)
    path.unlink()
    torch.save([torch.arange(length), torch.arange(3)], path)
    print("PyTorch wrote it")
    check(xp)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where the files go (default: the temporary folder)")
    parser.add_argument("--huge", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        return not (huge(Path(folder, "huge.pt")) if given.huge else compare(Path(folder), given.rounds))


if __name__ == "__main__":
    sys.exit(main())
