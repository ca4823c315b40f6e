"""The settings, which live in Dask's configuration under ``ndtensor``."""

from __future__ import annotations

from typing import Any

SMALL = 1 << 20
"""A tensor of up to this many bytes keeps its values once they have been computed."""


def option(name: str, default: Any = None) -> Any:
    import dask.config  # slow to import

    return dask.config.get(name, default)


def _bytes(name: str, default: int) -> int:
    import dask.utils

    given = option(name, default)
    try:
        size = int(dask.utils.parse_bytes(given))
    except (ValueError, TypeError, AttributeError, OverflowError):
        size = 0
    if size < 1:
        raise ValueError(f"Dask's setting {name!r} must be a positive size such as '64 MiB', got {given!r}")
    return size


def chunk_size() -> int:
    """The bytes in a chunk, where the user has not chosen chunks."""
    return _bytes("ndtensor.chunk-size", 32 << 20)


def gather_limit() -> int:
    """The most bytes that an op may bring together in one task."""
    return _bytes("ndtensor.gather-limit", 2 << 30)


def memory_limit(chunk_bytes: int, threads: int) -> int:
    """The most bytes that may wait in a local scheduler."""
    return _bytes("ndtensor.memory-limit", (10 + 3 * threads) * chunk_bytes)


def check_gather(size: int) -> None:
    if size > gather_limit():
        from dask.utils import format_bytes

        raise ValueError(
            f"this would gather {format_bytes(size)} into one task, over the limit of {format_bytes(gather_limit())}; "
            "rechunk so that the axes it does not work along have smaller chunks, or raise the limit with "
            "dask.config.set({'ndtensor.gather-limit': ...})"
        )
