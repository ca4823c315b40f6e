"""Hugging Face's sharded weights: a JSON index whose ``weight_map`` names the file that holds each tensor."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import PureWindowsPath
from typing import Any

from ndtensor.serialization._api import Request
from ndtensor.serialization._errors import LoadError, changed_during_load, corrupt, printable
from ndtensor.serialization._origins import version_of
from ndtensor.serialization._remote import Remote
from ndtensor.serialization._source import Source
from ndtensor.serialization._stand_ins import StandIn, entry

_LONGEST_INDEX = 1 << 28


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs:
        if found[key] is not value and found[key] != value:
            raise corrupt(f"the index has '{printable(key)}' twice, with different values")
    return found


def weight_map(source: Source, head: bytes) -> dict[str, str] | None:
    """``None`` if the file is no index."""
    encoding, size = json.detect_encoding(head), source.end - source.start
    if not head.decode(encoding, "replace").lstrip().startswith("{") or size > _LONGEST_INDEX:
        return None
    data = source.read(source.start, size)
    if '"weight_map"' not in data.decode(encoding, "replace"):
        return None
    try:
        found = json.loads(data, object_pairs_hook=_without_conflicts).get("weight_map")
    except (ValueError, RecursionError) as error:
        raise corrupt(f"the index is not valid JSON ({printable(str(error))})") from None
    if type(found) is not dict or not all(type(name) is str for name in found.values()):
        raise LoadError("the weight_map of the index must give the name of a file for each tensor")
    return found


def _locate(index: str | Remote, name: str) -> str | Remote:
    """Only the name is checked, because Hugging Face's cache makes each file a link to another folder."""
    parsed = PureWindowsPath(name)  # which knows the separators and roots of every system
    if parsed.anchor or ".." in parsed.parts or not parsed.parts or not name.isprintable():
        raise LoadError(f"the index names the shard '{printable(name)}', which is outside its folder")
    if isinstance(index, Remote):
        return index.beside(parsed.as_posix())
    return os.path.join(os.path.dirname(index), *parsed.parts)


def _version(shard: str | Remote) -> object:
    """``None`` if the file is not there."""
    if isinstance(shard, Remote):
        return shard.version() if shard.details() else None
    return version_of(os.stat(shard)) if os.path.isfile(shard) else None


def _missing(names: list[str], count: int) -> LoadError:
    shown = printable(", ".join(names))
    return LoadError(f"{len(names)} of its {count} shards missing: {shown}; put each in the folder of the index")


def load(
    names: dict[str, str], index: str | Remote | None, request: Request, read: Callable[[str | Remote], Any]
) -> dict[str, Any]:
    """The tensors that the index lists, in its order."""
    if index is None:
        raise LoadError("it is an index of sharded weights, whose shards lie beside it; pass its path, not a file")
    places = {name: _locate(index, name) for name in names.values()}
    versions = {name: _version(place) for name, place in places.items()}
    if (absent := [name for name in places if versions[name] is None]) and not request.stand_ins:
        raise _missing(absent, len(places))

    def shard(name: str) -> Mapping[Any, Any]:
        if name in absent:
            raise _missing([name], len(places))
        try:
            found = read(places[name])
        except LoadError as error:
            raise LoadError(f"its shard '{printable(name)}': {error}") from error
        if not isinstance(found, Mapping):
            raise LoadError(f"its shard '{printable(name)}' holds a {type(found).__name__}, not named tensors")
        if unlisted := [str(key) for key in found if key not in names]:
            request.remark(f"the index does not list these entries of {name}: {', '.join(unlisted)}")
        return found

    def tensor(key: str, name: str) -> Any:
        if isinstance(found := shards[name], StandIn):
            return found
        if key not in found:
            raise LoadError(f"the index puts '{printable(key)}' in the shard '{printable(name)}', which lacks it")
        return found[key]

    shards = {name: entry(request.stand_ins, shard, name) for name in places}
    if versions != {name: _version(place) for name, place in places.items()}:
        raise changed_during_load()
    return {key: entry(request.stand_ins, tensor, key, name) for key, name in names.items()}
