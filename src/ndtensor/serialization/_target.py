"""Replacing a file or a folder in one step, so that a failed save leaves the old one whole.

To be durable, the new data reaches the disk before the rename, and the rename before the old data is deleted.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

from ndtensor._core.interrupts import uninterrupted
from ndtensor.serialization._pieces import scratch_folder

_AT_CWD, _EXCHANGE = -100, 2


@contextlib.contextmanager
def _beside(path: str, durable: bool) -> Iterator[tuple[str, str]]:
    """The real path and an unused name next to it, which is cleared away at the end."""
    real = os.path.realpath(path)
    folder, name = os.path.split(real)
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "save: the folder does not exist", os.path.dirname(path))
    if not os.access(folder, os.W_OK) or (os.path.exists(real) and not os.access(real, os.W_OK)):
        raise PermissionError(errno.EACCES, "save: needs to write both the file and its folder", path)
    if durable and not os.access(folder, os.R_OK):
        raise PermissionError(errno.EACCES, "save: durable=True needs to read the folder, to sync it", path)
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    token = scratch_folder.set(folder)
    try:
        yield real, temporary
    finally:
        scratch_folder.reset(token)
        uninterrupted(_remove, temporary)


def _remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(path)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        with _where_supported():
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


@contextlib.contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise


def _sync_folder(path: str) -> None:
    """Windows, and some network file systems, cannot be asked to."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            with _where_supported():
                _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync_tree(folder: str) -> None:
    for name in os.listdir(folder):
        if os.path.isdir(path := os.path.join(folder, name)):
            _sync_tree(path)
        else:
            with open(path, "r+b") as file:
                _sync(file.fileno())
    _sync_folder(folder)


def _has_a_name(path: str) -> bool:
    """False for what a rename cannot replace: a pipe, a device, or an open file that is in no folder."""
    real = os.path.realpath(path)
    return os.path.isfile(real) if os.path.exists(path) else not os.path.islink(real)


def _inherit(old: str, new: str) -> None:
    """Give a replacement the group, owner and permissions of the original, as far as this user may."""
    with contextlib.suppress(OSError):
        status = os.stat(old)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.chown(new, -1, status.st_gid)
                os.chown(new, status.st_uid, -1)
        shutil.copymode(old, new)


@contextlib.contextmanager
def new_file(path: str, durable: bool) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path``, with its permissions, if the block ends well."""
    if path.endswith(("/", os.sep)) or (os.path.lexists(path) and not _has_a_name(path)):
        if durable and not os.path.isdir(path):
            raise ValueError(f"save: durable=True needs a regular file, and {path!r} can only be written in place")
        with open(path, "wb") as file:  # a folder raises
            yield file
        return
    with _beside(path, durable) as (real, temporary):
        with open(temporary, "x+b") as file:
            _inherit(real, temporary)
            yield file
            if durable:
                file.flush()
                _sync(file.fileno())
        try:
            os.replace(temporary, real)
        except PermissionError as error:
            if sys.platform == "win32":
                advice = "delete the tensors loaded from it with mmap=True, close it elsewhere, or use another name"
                message = f"save: Windows does not replace a file that is mapped or open; {advice}"
                raise PermissionError(error.errno, message, path) from error
            raise
        if durable:
            _sync_folder(os.path.dirname(real))


def _exchange(a: str, b: str) -> bool:
    """Swap two names in one step, where the system can."""
    if sys.platform not in ("linux", "darwin"):
        return False
    import ctypes

    system, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_AT_CWD, first, _AT_CWD, second, _EXCHANGE)
    return hasattr(system, "renamex_np") and not system.renamex_np(first, second, _EXCHANGE)


def _swap(temporary: str, real: str) -> None:
    """Give the new folder its name. The old one, if any, ends up under the temporary name."""
    if not os.path.exists(real):
        try:
            return os.rename(temporary, real)
        except OSError:
            if not os.path.exists(real):  # else another save has just made it
                raise
    if not _exchange(temporary, real):
        aside = temporary.removesuffix("tmp") + "old"
        os.rename(real, aside)
        try:
            os.rename(temporary, real)
        except BaseException:
            os.rename(aside, real)
            raise
        os.rename(aside, temporary)


def set_aside(path: str) -> list[str]:
    """Where the old folder is between the two steps of a swap, or after a crash there."""
    folder, name = os.path.split(os.path.realpath(path))
    return glob.glob(glob.escape(os.path.join(folder, f".{name[:40]}.")) + "[0-9a-f]" * 12 + ".old")


@contextlib.contextmanager
def new_folder(path: str, durable: bool) -> Iterator[str]:
    """A folder that takes the place of ``path`` if the block ends well."""
    with _beside(path, durable) as (real, temporary):
        os.mkdir(temporary)
        _inherit(real, temporary)
        yield temporary
        if durable:
            _sync_tree(temporary)
        uninterrupted(_swap, temporary, real)
        if durable:
            _sync_folder(os.path.dirname(real))


def writer(file: IO[bytes]) -> Callable[[Any], None]:
    """A ``write`` that takes all of its bytes, which an unbuffered file need not do."""

    def write(data: Any) -> None:
        if not isinstance(file, io.RawIOBase):
            file.write(data if isinstance(file, io.IOBase) else bytes(data))
            return
        left = memoryview(data)
        while len(left):
            count = file.write(left)
            if not count:
                raise BlockingIOError(errno.EAGAIN, "save: the file takes no more bytes")
            left = left[count:]

    return write
