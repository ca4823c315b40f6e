"""Messages between a loader and one worker.

Each worker has a socket of its own, so no lock is shared and a worker's death shows as the end of its stream.
Arrays travel beside the pickle and are used where they arrive, with no shared memory to run out of or leak.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import socket
import struct
import sys
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias

import numpy as np

from ndtensor.backend._locks import after_fork

Frames: TypeAlias = list[Any]
_NAMELESS = (pickle.PicklingError, AttributeError)  # what pickle raises for a lambda or a local class
_loader_ends: set[weakref.ref[socket.socket]] = set()


def _close_inherited() -> None:
    """A worker learns of its loader's death only if no other process holds the loader's end."""
    for reference in _loader_ends.copy():
        if (end := reference()) is not None:
            end.close()


after_fork(_close_inherited)


def connected_pair() -> tuple[socket.socket, socket.socket]:
    """The loader's end and the worker's."""
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    _loader_ends.add(weakref.ref(ours, _loader_ends.discard))  # a WeakSet's callback would swallow Ctrl-C
    return ours, theirs


def encode(message: Any, by_value: bool = False) -> Frames:
    """``by_value`` sends the classes and functions of ``__main__`` whole, as is done for those that have no name."""
    if not by_value:
        with contextlib.suppress(*_NAMELESS):
            # This pickler knows multiprocessing's shared values, and takes no keywords.
            return _framed(lambda file, collect: ForkingPickler(file, 5, True, collect), message)
    import cloudpickle

    shared: Any = ForkingPickler(io.BytesIO()).dispatch_table
    known = ChainMap(shared, cloudpickle.Pickler.dispatch_table)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        dispatch_table = known

    return _framed(lambda file, collect: Pickler(file, 5, buffer_callback=collect), message)


def _framed(make_pickler: Callable[..., Any], message: Any) -> Frames:
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    make_pickler(file, buffers.append).dump(message)
    return [file.getvalue(), *[each.raw() for each in buffers]]


def decode(frames: Frames) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])


class Parcel:
    """An argument that a forked process inherits, and that any other gets as its first message.

    Shared values pickle only while a process is being started, so the message is made then. It is sent afterwards,
    because multiprocessing hangs if a process with large arguments fails to start.
    """

    def __init__(self, contents: Any) -> None:
        self.contents = contents
        self.frames: Frames | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        interactive = not hasattr(sys.modules.get("__main__"), "__file__")  # then a new process cannot import it
        self.frames = encode(self.contents, by_value=interactive)
        return Parcel, (None,)


def send(end: socket.socket, frames: Frames) -> None:
    end.sendall(struct.pack(f"<{len(frames) + 1}Q", len(frames), *map(len, frames)))
    for frame in filter(len, frames):
        end.sendall(frame)


def _read(end: socket.socket, count: int) -> Any:
    frame = np.empty(count, np.uint8)
    rest = frame.data
    while len(rest):
        if not (got := end.recv_into(rest, min(len(rest), 1 << 30), socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[got:]
    return frame


def received(end: socket.socket) -> Iterator[Frames]:
    """Each whole message, until either side closes."""
    try:
        while True:
            (count,) = struct.unpack("<Q", _read(end, 8))
            yield [_read(end, size) for size in struct.unpack(f"<{count}Q", _read(end, 8 * count))]
    except (EOFError, OSError):
        return
