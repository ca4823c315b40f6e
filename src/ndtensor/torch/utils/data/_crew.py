"""A loader's worker processes, and one pass over the data with them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import multiprocessing
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ndtensor._core import dtypes
from ndtensor._methods.defaults import get_default_dtype
from ndtensor.torch.utils.data import _channel
from ndtensor.torch.utils.data._finalizer import Finalizer
from ndtensor.torch.utils.data._reader import Exhausted, Reader
from ndtensor.torch.utils.data._worker import GRACE_SECONDS, Failure, serve

_Arrivals = queue.SimpleQueue[tuple[int, _channel.Frames | None]]
_POLL_SECONDS = 0.5


def _relay(worker: int, end: socket.socket, arrivals: _Arrivals) -> None:
    try:
        for frames in _channel.received(end):
            arrivals.put((worker, frames))
            del frames
    finally:
        arrivals.put((worker, None))
        end.close()


def _dismiss(ends: list[socket.socket], processes: list[Any]) -> None:
    for end in ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + 2 * GRACE_SECONDS
    while processes:  # freed here, since their own weakref callbacks would swallow a Ctrl-C that is sent again
        process = processes.pop()
        process.join(max(deadline - time.monotonic(), 0))
        if process.is_alive():
            process.kill()
            process.join()


class Crew:
    """The workers. They end on ``close()``, or when this object is collected or its process ends."""

    def __init__(
        self, reader: Reader, count: int, seed: int, initialise: Callable[[int], object] | None, context: Any
    ) -> None:
        self.count, self.epoch = count, 0
        self._ends: list[socket.socket] = []
        self._processes: list[Any] = []
        self._arrivals = _Arrivals()
        self.close = Finalizer(self, functools.partial(_dismiss, self._ends, self._processes))
        parcels = [_channel.Parcel((reader, initialise, get_default_dtype(), dtypes.as_torch)) for _ in range(count)]
        try:
            for id, parcel in enumerate(parcels):
                ours, theirs = _channel.connected_pair()
                self._ends.append(ours)
                with theirs:
                    arguments = theirs, parcel, id, count, seed + id
                    process = (context or multiprocessing).Process(target=serve, args=arguments, daemon=True)
                    process.start()
                self._processes.append(process)
            for id, parcel in enumerate(parcels):
                if parcel.frames:
                    self._send(id, parcel.frames)
        except BaseException:
            self.close()
            for end in self._ends:
                end.close()
            raise
        for id, end in enumerate(self._ends):
            threading.Thread(target=_relay, args=(id, end, self._arrivals), name="DataLoader", daemon=True).start()

    def _send(self, worker: int, frames: _channel.Frames) -> None:
        with contextlib.suppress(OSError):  # a death is reported by `answer`
            _channel.send(self._ends[worker], frames)

    def ask(self, worker: int, number: int, indices: Any) -> None:
        self._send(worker, _channel.encode((self.epoch, number, indices)))

    def answer(self, deadline: float) -> tuple[int, int, Any] | None:
        """The next worker to finish a request of this epoch, its number and its outcome. ``None`` if time runs out."""
        while True:
            left = deadline - time.monotonic()
            try:
                worker, frames = self._arrivals.get(timeout=max(min(left, _POLL_SECONDS), 0))
            except queue.Empty:
                for worker, process in enumerate(self._processes):
                    if not process.is_alive():  # and a child of its own holds the socket open
                        self._report_death(worker)
                if left <= _POLL_SECONDS:
                    return None
                continue
            if frames is None:
                self._report_death(worker)
            epoch, number, outcome = _channel.decode(frames)
            if epoch == self.epoch:
                return worker, number, outcome

    def _report_death(self, worker: int) -> NoReturn:
        process = self._processes[worker]
        self.close()
        cause = f"with exit code {process.exitcode}"
        if process.exitcode < 0:
            cause = f"on signal {-process.exitcode} ({signal.strsignal(-process.exitcode)})"
        raise RuntimeError(
            f"DataLoader worker {worker} (pid {process.pid}) exited unexpectedly {cause}. A killed worker has often "
            "run out of memory; one that fails to start may need the script's work under `if __name__ == '__main__':`. "
            "num_workers=0 shows the fault in this process"
        )


class Epoch:
    """One pass: keeps ``prefetch`` requests with each worker, and hands their batches back."""

    def __init__(self, crew: Crew, requests: Iterator[Any], prefetch: int, in_order: bool, timeout: float) -> None:
        crew.epoch += 1
        self.crew, self._epoch, self._requests = crew, crew.epoch, enumerate(requests)
        self._in_order, self._timeout = in_order, timeout
        self._waiting: dict[int, int] = {}  # the worker of each open request, oldest first
        self._done: dict[int, Any] = {}
        for worker in itertools.islice(itertools.cycle(range(crew.count)), prefetch * crew.count):
            self._ask(worker)

    def _ask(self, worker: int) -> None:
        for number, indices in itertools.islice(self._requests, 1):
            self.crew.ask(worker, number, indices)
            self._waiting[number] = worker

    def _wait(self) -> int:
        """The number of the request to hand back next."""
        deadline = time.monotonic() + (self._timeout or float("inf"))
        while (number := next(iter(self._waiting if self._in_order else self._done), -1)) not in self._done:
            if (answer := self.crew.answer(deadline)) is None:
                self.crew.close()
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds of waiting for a batch")
            self._done[answer[1]] = answer[2]
        return number

    def __call__(self) -> Any:
        if self._waiting and not (self.crew.close.alive and self.crew.epoch == self._epoch):
            raise RuntimeError(
                "DataLoader: this iterator has lost its workers, to an error or, with persistent_workers, "
                "to a newer iterator; iterate the loader again"
            )
        while self._waiting:
            number = self._wait()
            worker, outcome = self._waiting.pop(number), self._done.pop(number)
            if outcome is Exhausted:
                continue
            self._ask(worker)
            if isinstance(outcome, Failure):
                raise outcome.error(worker)
            return outcome
        raise Exhausted
