"""The inside of a worker process."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import queue
import random
import signal
import socket
import threading
import time
import traceback
from typing import Any, NamedTuple

import numpy as np

import ndtensor as xp
from ndtensor._methods.defaults import set_default_dtype
from ndtensor.torch._random import manual_seed
from ndtensor.torch._switch import install
from ndtensor.torch.utils.data import _channel
from ndtensor.torch.utils.data._reader import Exhausted

GRACE_SECONDS = 1.0  # for a worker to finish its batch once the loader has gone


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is. ``dataset`` is its own copy."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its ``id``, ``num_workers``, ``seed`` and ``dataset``. Elsewhere ``None``."""
    return _info


def _unconstructed(kind: type[Exception], args: tuple[Any, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    return error


class _ByFields(NamedTuple):
    """Unpickles as the error without a call of its constructor, which may take other arguments than it keeps."""

    error: Exception

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _unconstructed, (type(self.error), self.error.args), vars(self.error)


class Failure(NamedTuple):
    """A worker's error, in a form that always pickles."""

    pickled: _channel.Frames | None
    summary: str
    trace: str

    @classmethod
    def of(cls, error: Exception) -> Failure:
        pickled = None
        for form in (error, _ByFields(error)):
            with contextlib.suppress(Exception):
                frames = [bytes(frame) for frame in _channel.encode(form)]
                faithful, pickled = str(_channel.decode(frames)) == str(error), frames
                if faithful:
                    break
        return cls(pickled, f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))

    def error(self, worker: int) -> BaseException:
        error: BaseException = RuntimeError(self.summary)
        with contextlib.suppress(Exception):  # its class may be known to the worker alone
            error = _channel.decode(self.pickled) if self.pickled else error
        error.add_note(f"Raised in DataLoader worker process {worker}:\n{self.trace.rstrip()}")
        return error


class _Inbox:
    """Reads requests on a thread, so that the loader never waits to send, and its going is seen at once."""

    def __init__(self, end: socket.socket) -> None:
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.epoch: int | None = None
        threading.Thread(target=self._listen, args=(end,), daemon=True).start()

    def _listen(self, end: socket.socket) -> None:
        try:
            for frames in _channel.received(end):
                request = _channel.decode(frames)
                self.epoch = request[0]
                self.requests.put(request)
        finally:
            self.epoch = None
            self.requests.put(None)
        time.sleep(GRACE_SECONDS)
        os._exit(0)


def _set_up(contents: Any, id: int, count: int, seed: int) -> Any:
    global _info
    reader, initialise, default_dtype, as_torch = contents
    if as_torch:
        install()
    xp.set_num_threads(1)
    _info = WorkerInfo(id, count, seed, reader.dataset)
    set_default_dtype(default_dtype)
    manual_seed(seed)
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(4))
    if initialise is not None:
        initialise(id)
    return reader


def serve(end: socket.socket, parcel: _channel.Parcel, id: int, count: int, seed: int) -> None:
    """Answer each ``(epoch, number, indices)`` with ``(epoch, number, outcome)`` until the loader closes its end."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the loader's to handle
    end.settimeout(None)
    packed = [] if parcel.contents else next(_channel.received(end), [])
    inbox, current, broken = _Inbox(end), None, None
    try:
        reader = _set_up(parcel.contents or _channel.decode(packed), id, count, seed)
    except Exception as error:
        broken = Failure.of(error)
    del packed
    for epoch, number, indices in iter(inbox.requests.get, None):
        if epoch != inbox.epoch:
            continue
        try:
            if epoch != current and not broken:
                current = epoch
                reader.restart()
            frames = _channel.encode((epoch, number, broken or reader(indices)))
        except Exhausted:
            frames = _channel.encode((epoch, number, Exhausted))
        except Exception as error:
            frames = _channel.encode((epoch, number, Failure.of(error)))
        try:
            _channel.send(end, frames)
        except OSError:
            return
        del frames
