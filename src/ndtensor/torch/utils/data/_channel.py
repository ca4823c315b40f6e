"""Messages between a loader and one worker.

Each worker has a socket of its own, so no lock is shared and a worker's death shows as the end of its stream.
Arrays travel beside the pickle and are used where they arrive, with no shared memory to run out of or leak.
"""

from __future__ import annotations

import io
import os
import pickle
import socket
import struct
import weakref
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias

import numpy as np

Frames: TypeAlias = list[Any]
_FOREIGN = (pickle.PicklingError, AttributeError)  # what pickle raises for a lambda or a local class
_loader_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited() -> None:
    """A worker learns of its loader's death only if no other process holds the loader's end."""
    for end in list(_loader_ends):
        end.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


def connected_pair() -> tuple[socket.socket, socket.socket]:
    """The loader's end and the worker's."""
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    _loader_ends.add(ours)
    return ours, theirs


def encode(message: Any, by_value: bool = False) -> Frames:
    """``by_value`` sends the classes and functions of ``__main__`` whole, as is done for those that have no name."""
    buffers: list[pickle.PickleBuffer] = []
    if not by_value:
        try:
            return [pickle.dumps(message, 5, buffer_callback=buffers.append), *[each.raw() for each in buffers]]
        except _FOREIGN:
            buffers.clear()
    import cloudpickle

    return [cloudpickle.dumps(message, 5, buffer_callback=buffers.append), *[each.raw() for each in buffers]]


def decode(frames: Frames) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])


class Parcel:
    """An argument of a new process. Unless that is forked, it is pickled, and opened by the process's own code."""

    def __init__(self, contents: Any, by_value: bool) -> None:
        self.contents, self.by_value, self.packed = contents, by_value, b""

    def __getstate__(self) -> dict[str, Any]:
        try:
            if not self.by_value:
                stream = io.BytesIO()
                ForkingPickler(stream, 5).dump(self.contents)  # it knows multiprocessing's shared values
                return {"packed": stream.getvalue()}
        except _FOREIGN:
            pass
        import cloudpickle

        return {"packed": cloudpickle.dumps(self.contents)}

    def open(self) -> Any:
        packed, self.packed = self.packed, b""
        return pickle.loads(packed) if packed else self.contents


def send(end: socket.socket, frames: Frames) -> None:
    end.sendall(struct.pack(f"<{len(frames) + 1}Q", len(frames), *map(len, frames)) + frames[0])
    for frame in frames[1:]:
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
