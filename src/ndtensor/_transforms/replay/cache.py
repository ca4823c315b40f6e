"""A jitted function's recordings: finding one that holds, making another, or staying eager."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor._core import autocast, devices, dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.numbers import Number, number_for
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers
from ndtensor._transforms.fuse import fuse
from ndtensor._transforms.record.recorder import CallRecorder, Unrecordable
from ndtensor._transforms.record.sites import Site, stack_level, user_line
from ndtensor._transforms.replay.fast_path import FastPath, fast_path_for
from ndtensor._transforms.replay.recording import Miss, Recording
from ndtensor._transforms.replay.start import Start, Unsettled, refuse
from ndtensor._transforms.replay.structure import Arguments, Substitution, with_floats
from ndtensor._transforms.state.snapshot import same
from ndtensor._transforms.state.walk import Walk

_MOST_KEYS = 64
_MOST_RECORDINGS = 8
"""For one key."""

_MOST_FAILURES = 5
"""At one place. They are forgotten after ``_ENOUGH_REPLAYS``, which have paid for a recording."""

_ENOUGH_REPLAYS = 64
_MOST_UNUSED_KEYS = 24
_BRANCH_ADVICE = " (branch with where or cond, and call item() outside)"
_LAZY = "uses a lazy tensor"


def _settings() -> tuple[Any, ...]:
    defaults = dtypes.get_default_dtype(), dtypes.torch_default_float, dtypes.as_torch, devices.chosen_place()
    return enabled.get(), autocast.regions.get(), defaults


class Entry:
    """What is known for one key."""

    def __init__(self) -> None:
        self.recordings: list[Recording] = []  # the last one used comes first
        self.failures = collections.Counter[object]()
        self.replays = 0  # since the last recording
        self.eager: Callable[..., Any] | None = None


class Cache:
    def __init__(self, function: Callable[..., Any], name: str, keeps_tallies: bool = False) -> None:
        self.function, self.name, self._keeps_tallies = function, name, keeps_tallies
        self.entries: dict[Any, Entry] = {}
        self.events = collections.deque[str](maxlen=_MOST_KEYS)
        self._unreliable: set[Any] = set()  # tests for a quick formula that have failed
        self._unused_keys, self._has_warned = 0, False
        self.fast_path: FastPath | None = None

    def call(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        arguments = Arguments()
        key = arguments.add(args), arguments.add(options) if options else None, _settings()
        entry, first_miss = self.entries.get(key), None
        if entry is not None:
            for recording in (recordings := entry.recordings):
                try:
                    result = recording.replay(arguments)
                except Miss as miss:
                    first_miss = first_miss or (miss.what, _BRANCH_ADVICE * bool(miss.site))
                    if miss.site and miss.site.shortcut:  # from now on, take the way that always holds
                        self._unreliable.add(miss.site.shortcut)
                        entry.recordings = [each for each in entry.recordings if each is not recording]
                    continue
                if recording is not recordings[0]:
                    entry.recordings = [recording, *[each for each in entry.recordings if each is not recording]]
                entry.replays += 1
                self._unused_keys = 0
                if entry.replays % _ENOUGH_REPLAYS == 1 and not options and len(recordings) == 1:
                    self.fast_path = fast_path_for(recording, args, result)
                return result
        entry, self.fast_path = entry or self._new_entry(key), None
        if entry.eager is None and first_miss is not None:
            what, advice = first_miss
            self._count_failure(entry, what, f"{what}, again and again{advice}")
        if entry.eager is not None:
            return entry.eager(*args, **options)
        return self._record(entry, arguments, args, options)

    def _new_entry(self, key: Any) -> Entry:
        entry = Entry()
        self._unused_keys += 1
        if self._unused_keys > _MOST_UNUSED_KEYS:
            self._stay_eager(entry, "each call has new shapes, integers or objects as arguments")
            return entry
        for old in list(self.entries)[: -_MOST_KEYS + 1]:
            self.entries.pop(old, None)
        return self.entries.setdefault(key, entry)

    def _count_failure(self, entry: Entry, what: str, reason: str) -> None:
        self.events.append(f"recorded again, because {what}")
        if entry.replays >= _ENOUGH_REPLAYS:
            entry.failures.clear()
        entry.replays = 0
        entry.failures[what] += 1
        if entry.failures[what] >= _MOST_FAILURES or entry.failures.total() >= 4 * _MOST_FAILURES:
            self._stay_eager(entry, reason)

    def _stay_eager(self, entry: Entry, reason: str, is_lazy: bool = False) -> None:
        entry.recordings, entry.eager = [], fuse(self.function) if is_lazy else self.function
        if (event := f"runs {'under fuse' if is_lazy else 'as eager code'}, because {reason}") not in self.events:
            self.events.append(event)
        if not (self._has_warned or is_lazy):
            self._has_warned = True
            warnings.warn(
                f"jit: {self.name} {event}. Its results are right, but no faster; see explain()",
                stacklevel=stack_level(),
            )

    def _record(self, entry: Entry, arguments: Arguments, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        start = Start(self.function, arguments)
        numbers = list(map(number_for, arguments.floats))
        try:
            if start.walk.obstacle:
                refuse(start.walk.obstacle)
            recorder = CallRecorder([*start.tensors, *[x._tensor for x in numbers]], self._unreliable)
        except Unrecordable as error:
            self._stay_eager(entry, f"it {error}", error.site.what == _LAZY)
            return self.call(args, options) if entry in self.entries.values() else self.function(*args, **options)
        recorder.names_read = start.walk.read.names
        try:
            lend = Substitution(iter(arguments.tensors), iter(numbers))
            tallies = start.snapshot.tallies() if self._keeps_tallies else None
            result, changed = self._run(recorder, start, lend, args, options)
            if tallies is not None and not same(tallies, start.snapshot.tallies()):
                recorder.give_up(Site("adds to a counter or a list; it is called", user_line()))
            recording = self._keep(entry, start, recorder, numbers, result, changed)
        finally:
            if numbers:
                _restore_floats(Walk(self.function, arguments.objects))
        if not numbers:
            return result
        return recording.make([*start.tensors, *start.made]) if recording else with_floats(result)

    def _run(
        self, recorder: CallRecorder, start: Start, lend: Substitution, args: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[Any, list[str]]:
        """The function's result, and the names of the optimizers' options that it has changed."""
        settings, lent_args, lent_options = _settings(), lend(args), lend(options)
        live = [(slot, original := slot.get(), lend(original)) for slot in start.walk.numbers]
        try:
            for slot, _, lent in live:
                assert slot.set is not None
                slot.set(lent)
            result = recorder.record(self.function, *lent_args, **lent_options)
        finally:
            changed = [slot.name for slot, _, lent in live if slot.get() is not lent]
            for slot, original, lent in live:
                assert slot.set is not None
                slot.set(original if slot.get() is lent else with_floats(slot.get()))
            if lend.write_back():
                recorder.give_up(
                    Site("changes a list or dict that it is given (return a new one); it is called", user_line())
                )
        if _settings() != settings:
            recorder.give_up(Site("changes the grad mode or a default for good; it is called", user_line()))
        return result, changed

    def _keep(
        self, entry: Entry, start: Start, recorder: CallRecorder, numbers: list[Number], result: Any, changed: list[str]
    ) -> Recording | None:
        try:
            if recorder.refusal is not None:
                raise Unrecordable(recorder.refusal)
            if changed:
                raise Unsettled(changed[0])
            recording = Recording(start, recorder, [x._tensor for x in numbers], result, user_line())
        except Unrecordable as error:
            if recorder.refusal is None and any(each.old is None for each in start.snapshot.changes()):
                self._count_failure(entry, f"it {error}", f"it {error}")  # it may have been a lazy initialization
            else:
                self._stay_eager(entry, f"it {error}", error.site.what == _LAZY)
        except Unsettled as error:
            reason = f"each call changes `{error}`, which it also reads (keep it in a tensor, or change it outside)"
            self._count_failure(entry, f"the call has changed `{error}`", reason)
        else:
            entry.recordings = [recording, *entry.recordings[: _MOST_RECORDINGS - 1]]
            if recording.guards.changed() is None:  # otherwise it may never be replayed
                _ = recording.executable
            return recording
        return None


def _restore_floats(walk: Walk) -> None:
    """Put floats in the place of any ``Number`` that the function has left behind."""
    for slot, value in zip(walk.slots, walk.values):
        if slot.set and (type(value) is Number or type(value) is tuple) and (plain := with_floats(value)) is not value:
            slot.set(plain)
    for log in walk.logs:
        for at, value in enumerate(log if type(log) is list else ()):
            log[at] = with_floats(value)


def as_numpy(result: Any) -> Any:
    return containers.tree_map(lambda x: x.numpy(force=True)[()] if isinstance(x, Tensor) else x, result)


def has_tensor(args: tuple[Any, ...], argnums: Any) -> bool:
    chosen = [args[at] for at in np.ravel(argnums).tolist() if -len(args) <= at < len(args)]
    return any(isinstance(x, Tensor) for x in containers.leaves(chosen))
