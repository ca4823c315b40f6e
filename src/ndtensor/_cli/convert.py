"""``ndtensor convert``."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from ndtensor import Tensor
from ndtensor._cli.contents import children, dense_parts, dotted, in_units, walk
from ndtensor._core.storage import storage_of
from ndtensor.serialization import _pieces, save
from ndtensor.serialization._api import SUFFIXES, Request, format_for, read
from ndtensor.serialization._errors import LoadError, printable
from ndtensor.serialization._locations import Locator
from ndtensor.serialization._trees import COMPLETE, OUTLINE, TRUE_DTYPE
from ndtensor.serialization._unpickler import StandIn, refusal

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")
SUFFIX_LIST = ", ".join([*_CHECKPOINT_SUFFIXES, *SUFFIXES])
_BAR_WIDTH = 30


class _Bar:
    """Redrawn in place on a terminal. Anything else gets only the finished line."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._drawn = total, 0, 0.0
        self._on_terminal = sys.stderr.isatty()

    def _line(self, share: float) -> str:
        return f"[{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:4.0%} {in_units(self._done):>10}"

    def advance(self, size: int) -> None:
        self._done += size
        if self._on_terminal and time.monotonic() - self._drawn > 0.1:
            self._drawn = time.monotonic()
            print(f"\r{self._line(min(self._done / (self._total or 1), 1))}", end="", file=sys.stderr, flush=True)

    def close(self, finished: bool) -> None:
        if finished or self._drawn:
            print("\r" * self._on_terminal + self._line(1) * finished, file=sys.stderr)


def _entry(obj: Any, key: str) -> Any:
    found = {dotted((name,)): value for name, value in children(obj) or ()}
    if key not in found:
        raise ValueError(f"there is no key {key!r}; the keys are: {', '.join(list(found)[:20]) or 'none'}")
    return found[key]


def _tensors(obj: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path, value in walk(obj, again=True):
        if dense_parts(value):
            if (name := dotted(path) or "tensor") in found:
                raise ValueError(f"two tensors would both be named {name!r}; choose one part with --key")
            found[name] = value
    return found


def _bytes_to_write(obj: Any, whole_storages: bool) -> int:
    tensors = [part for _, value in walk(obj) for part in dense_parts(value)]
    if whole_storages:
        return sum({storage_of(x): x.untyped_storage().nbytes() for x in tensors}.values())
    return sum(x.nbytes for x in tensors)


def run(source: str, target: str, keys: list[str], tensors_only: bool, trusted: bool) -> None:
    import dask.config

    kind = format_for(target)
    if kind == "torch" and os.path.splitext(target)[1].lower() not in _CHECKPOINT_SUFFIXES:
        raise ValueError(f"{target!r} names no format; end it in one of {SUFFIX_LIST}")
    stand_ins = (tensors_only or bool(keys)) and not trusted  # what is left out need not be allowed
    request = Request(Locator("dask"), trusted, stand_ins=stand_ins, pickle_options={"encoding": "utf-8"}, verify=True)
    attributes: set[str] = set()
    obj = read(source, request._replace(skipped=attributes.update))[1]
    attributes -= {COMPLETE, OUTLINE, TRUE_DTYPE}
    if attributes and not tensors_only:
        names = printable(", ".join(sorted(map(str, attributes))))
        if os.path.exists(target) and os.path.samefile(source, target):
            raise ValueError(f"converting the file onto itself would lose its attributes ({names}); name another")
        print(f"ndtensor: these attributes are not carried over: {names}", file=sys.stderr)
    for key in keys:
        obj = _entry(obj, key)
    for path, value in walk(obj) if stand_ins else ():
        if isinstance(value, StandIn) and (value.is_tensor or not tensors_only):
            raise LoadError(f"{dotted((*keys, *path))!r}: {refusal(value.name)}")
    if tensors_only:
        obj = _tensors(obj)
    if kind == "npy" and isinstance(obj, Mapping) and [type(value) for value in obj.values()] == [Tensor]:
        (obj,) = obj.values()
    bar, finished = _Bar(_bytes_to_write(obj, kind == "torch")), False
    token = _pieces.progress.set(bar.advance)
    try:
        with dask.config.set({"ndtensor.progress": False}):
            save(obj, target, compact=bool(keys))
        finished = True
    except TypeError as error:
        raise TypeError(f"{error}. See also --key and --tensors-only") from None
    finally:
        _pieces.progress.reset(token)
        bar.close(finished)
    print(f"wrote {printable(target)}")
