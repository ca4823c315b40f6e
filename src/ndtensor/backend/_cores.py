"""How many cores the process may use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator

# pathlib would add a tenth to the time of `import ndtensor`.
_MEMBERSHIP = "/proc/self/cgroup"
_CGROUPS = "/sys/fs/cgroup"


def _read(*path: str) -> str:
    with open(os.path.join(*path), encoding="utf-8", errors="surrogateescape") as file:
        return file.read()


def _cgroups() -> Iterator[str]:
    """The folders whose limits apply: the process's own and their ancestors. A container sees its own as the root."""
    yield from (_CGROUPS, os.path.join(_CGROUPS, "cpu"))
    with contextlib.suppress(OSError):
        for line in _read(_MEMBERSHIP).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                names = path.split("/")
                yield from (os.path.join(_CGROUPS, controllers, *names[: at + 1]) for at in range(len(names)))


def _quota(folder: str) -> float:
    """In cores, for cgroups of version 2 or 1. No limit is spelt "max" in one and -1 in the other."""
    for names in (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join([_read(folder, name) for name in names]).split())
            if quota > 0:
                return quota / period
    return math.inf


def default_num_threads() -> int:
    """The least of the usable cores, a container's CPU quota rounded up, and ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = math.ceil(min(cores, *map(_quota, set(_cgroups()))))
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores
