"""The state of the pretend machine: the current device, pinned memory and copies under way."""

import collections
import threading
import weakref

import numpy as np

from tests.cupy_stand_in.real import imitates


class _Thread(threading.local):
    current = 0


class Machine:
    def __init__(self):
        self.pinned = weakref.WeakValueDictionary()
        self.reset()

    def reset(self):
        self.count, self.thread = 2, _Thread()
        self.uploads, self.downloads = [], []  # the number of elements in each
        self.launches, self.waits = collections.deque(maxlen=1 << 12), collections.deque(maxlen=1 << 12)
        self.pending = []  # copies from the host, which happen as late as they can
        self.emptied = []
        self.linalg = "ignore"
        self.math_mode = self.half_products = 0
        self.largest = 0  # the elements in any array that a routine has made
        self.exported = {}  # the array in each DLPack capsule

    def catch_up(self):
        while self.pending:
            np.copyto(*self.pending.pop(0))

    def is_pinned(self, pointer):
        return any(0 <= pointer - start < block.nbytes for start, block in self.pinned.items())


machine = Machine()


@imitates("cupy.cuda.Device")
class Device:
    id = None

    def __init__(self, device=None):
        self.id = machine.thread.current if device is None else device
        assert 0 <= self.id < machine.count

    def __enter__(self):
        self._before, machine.thread.current = machine.thread.current, self.id

    def __exit__(self, *error):
        machine.thread.current = self._before

    def use(self):
        machine.thread.current = self.id

    def synchronize(self):
        machine.waits.append("synchronize")
        machine.catch_up()


@imitates("cupy.cuda.Event")
class Event:
    @property
    def done(self):
        return not machine.pending

    def synchronize(self):
        machine.waits.append("synchronize")
        machine.catch_up()


@imitates("cupy.cuda.Stream")
class Stream:
    def record(self):
        return Event()

    def synchronize(self):
        machine.waits.append("synchronize")
        machine.catch_up()
