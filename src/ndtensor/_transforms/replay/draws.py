"""The random keys that a program takes from live generators."""

from __future__ import annotations

from typing import Any

from ndtensor._transforms.record.recorder import CallRecorder
from ndtensor._transforms.replay.start import Start, refuse


class Draws:
    def __init__(self, start: Start, recorder: CallRecorder) -> None:
        generators = dict(zip(start.streams, start.walk.generators))
        if any(each._live_stream() is not stream for each, stream in zip(start.walk.generators, start.streams)):
            refuse("seeds a random generator from outside (seed it before the call)")
        if not recorder.counts.keys() <= generators.keys():
            refuse("draws from a generator that has no seed, or that its variables do not lead to")
        totals = {stream: stream.count - count for stream, count in zip(start.streams, start.counts)}
        for stream, total in totals.items():
            rows = [range(first, first + node.shape[0]) for node, own, first in recorder.draws if own is stream]
            if len(set[int]().union(*rows)) != total:
                refuse("advances a random generator without drawing from it")
        used = [stream for stream, total in totals.items() if total]
        self.generators = [(generators[stream], totals[stream]) for stream in used]
        self._rows = [(used.index(stream), first, node.shape[0]) for node, stream, first in recorder.draws]

    def take(self) -> tuple[list[Any], list[int]]:
        """Advance the streams. Gives the keys, and where the streams were."""
        streams = [each._live_stream() for each, _ in self.generators]
        firsts = [stream.advance(total) for stream, (_, total) in zip(streams, self.generators)]
        return [streams[at].rows(firsts[at] + first, count) for at, first, count in self._rows], firsts

    def put_back(self, firsts: list[int]) -> None:
        for (each, total), first in zip(self.generators, firsts):
            each._live_stream().rewind(first, total)
