"""Replacing a file or a folder in one step, so that a failed save leaves the old one whole."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import IO, Any

from ndtensor.serialization._pieces import scratch_folder

_AT_CWD, _EXCHANGE = -100, 2


@contextlib.contextmanager
def _beside(path: str) -> Iterator[tuple[str, str]]:
    """The real path and an unused name next to it, which is cleared away at the end."""
    real = os.path.realpath(path)
    folder, name = os.path.split(real)
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, "save: the folder does not exist", os.path.dirname(path))
    if not os.access(folder, os.W_OK) or (os.path.exists(real) and not os.access(real, os.W_OK)):
        raise PermissionError(errno.EACCES, "save: needs to write both the file and its folder", path)
    temporary = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    token = scratch_folder.set(folder)
    try:
        yield real, temporary
    finally:
        scratch_folder.reset(token)
        if os.path.isdir(temporary):
            shutil.rmtree(temporary, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(temporary)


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
def new_file(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of ``path``, with its permissions, if the block ends well."""
    if path.endswith(("/", os.sep)) or (os.path.lexists(path) and not _has_a_name(path)):
        with open(path, "wb") as file:  # a folder raises
            yield file
        return
    with _beside(path) as (real, temporary):
        with open(temporary, "x+b") as file:
            _inherit(real, temporary)
            yield file
        try:
            os.replace(temporary, real)
        except PermissionError as error:
            if sys.platform == "win32":
                advice = "delete the tensors loaded from it with mmap=True, close it elsewhere, or use another name"
                message = f"save: Windows does not replace a file that is mapped or open; {advice}"
                raise PermissionError(error.errno, message, path) from error
            raise


def _exchange(a: str, b: str) -> bool:
    """Swap two names in one step, where the system can."""
    if sys.platform not in ("linux", "darwin"):
        return False
    import ctypes

    system, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    if hasattr(system, "renameat2"):
        return not system.renameat2(_AT_CWD, first, _AT_CWD, second, _EXCHANGE)
    return hasattr(system, "renamex_np") and not system.renamex_np(first, second, _EXCHANGE)


@contextlib.contextmanager
def new_folder(path: str) -> Iterator[str]:
    """A folder that takes the place of ``path`` if the block ends well."""
    with _beside(path) as (real, temporary):
        os.mkdir(temporary)
        _inherit(real, temporary)
        yield temporary
        if not os.path.exists(real):
            os.rename(temporary, real)
            return
        if not _exchange(temporary, real):
            aside = temporary.removesuffix("tmp") + "old"
            os.rename(real, aside)
            try:
                os.rename(temporary, real)
            except BaseException:
                os.rename(aside, real)
                raise
            shutil.rmtree(aside)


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
