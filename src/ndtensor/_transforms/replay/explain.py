"""The text of ``explain()``."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator

from ndtensor._transforms.replay.cache import Cache
from ndtensor._transforms.replay.recording import Recording
from ndtensor.backend._ir.nodes import Node

_MOST_LINES = 24


def _section(title: str, lines: Iterable[str]) -> Iterator[str]:
    counts = collections.Counter(lines)
    if counts:
        yield f"  {title}:"
    for line, count in list(counts.items())[:_MOST_LINES]:
        yield f"    {line}" + f" ({count} times)" * (count > 1)
    if len(counts) > _MOST_LINES:
        yield f"    and {len(counts) - _MOST_LINES} more"


def _types(nodes: Iterable[Node]) -> str:
    counts = collections.Counter([f"{x.dtype}{list(x.shape)}" for x in nodes])
    return ", ".join([f"{count} x " * (count > 1) + text for text, count in counts.items()])


def _lines(recording: Recording) -> Iterator[str]:
    program, executable, guards = recording.program, recording.executable, recording.guards
    yield f"  recorded at {recording.line}; replayed {recording.replays} times"
    yield f"  ({_types(program.inputs)}) -> ({_types(program.outputs)})"
    yield from _section("generated kernels", executable.kernels)
    yield from _section(
        "ordinary kernels",
        [f"{node.op} at {node.site.line}" if node.site else node.op for node in executable.library_calls],
    )
    checks = [str(node.site) for node in program.walk() if node.op == "check"]
    names = sorted({*guards.names, *[name for name, _, _ in guards.arrays]} - {""})
    yield from _section("guards", [*checks, *[f"the Python values {', '.join(names)}"] * bool(names)])
    yield from _section("fallbacks", map(str, recording.notes))


def explanation(cache: Cache) -> str:
    recordings = [each for entry in list(cache.entries.values()) for each in entry.recordings]
    lines = [f"{cache.name}: {len(recordings)} program{'s' * (len(recordings) != 1)}"]
    for number, recording in enumerate(recordings, 1):
        lines += [f"program {number}", *_lines(recording)]
    lines += ["history", *[f"  {event}" for event in cache.events]] * bool(cache.events)
    return "\n".join([line if line.isprintable() else repr(line)[1:-1] for line in lines])
