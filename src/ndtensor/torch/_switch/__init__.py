"""The switch that makes ``import torch`` give ``ndtensor.torch``."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from ndtensor._core import dtypes
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.tensor import Tensor
from ndtensor.torch import _offer

_PATH = os.path.join(os.path.dirname(__file__), "path")
_undo = contextlib.ExitStack()


def _prepend(items: list[Any], item: object) -> None:
    items.insert(0, item)
    _undo.callback(lambda: items.remove(item) if item in items else None)


def _switch_on() -> None:
    from ndtensor.torch._switch import importer, mentions, semantics  # few programs need them

    _prepend(sys.meta_path, importer.Finder())
    _prepend(sys.path, _PATH)
    _prepend(_offer.last_resorts, mentions.look_up)
    sys.modules["torch"] = sys.modules["ndtensor.torch"]
    _undo.callback(importer.forget)
    for name, member in semantics.members().items():
        _undo.callback(setattr, Tensor, name, vars(Tensor)[name])
        setattr(Tensor, name, member)
    dtypes.set_as_torch(True)
    _undo.callback(dtypes.set_as_torch, False)


def install() -> None:
    """Make ``import torch`` give this module: in this process, and in those that ``multiprocessing`` starts.

    Every tensor then promotes and is indexed as in PyTorch, and its ``shape`` is a ``Size``.
    """
    if dtypes.as_torch:
        return
    if sys.modules.get("torch") not in (None, sys.modules["ndtensor.torch"]):
        raise RuntimeError(
            "install: PyTorch has been imported already, and its tensors would not mix with these. Call install() "
            "before any import of torch, or use `ndtensor run --as-torch script.py`"
        )
    uninterrupted(_switch_on)


def uninstall() -> None:
    """Undo ``install``. A library that was imported meanwhile keeps the ``torch`` that it got."""
    uninterrupted(_undo.close)
