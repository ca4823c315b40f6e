"""A copy of a function that keeps what its variables hold now, so that a backward pass can call it later.

Without it, ``lambda t, y: -k * y`` in a loop over ``k`` would be differentiated with the last ``k`` every time.
"""

from __future__ import annotations

import contextlib
import functools
from types import CellType, FunctionType
from typing import Any

import numpy as np

from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.sites import is_library
from ndtensor._transforms.state.names import names_in

_LONGEST, _LARGEST = 1024, 1 << 16
"""A longer container or a larger NumPy array is taken for data, and is not copied."""


def _function(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    code, variables, originals = function.__code__, function.__globals__, function.__closure__ or ()
    names = [] if is_library(code.co_filename) else [name for name in names_in(code).globals if name in variables]
    if names:
        variables = copies.setdefault(
            id(variables), {name: x for name, x in variables.items() if name.startswith("__")}
        )
    cells = tuple([CellType() for _ in originals])
    out = copies[id(function)] = FunctionType(code, variables, function.__name__, None, cells)
    for cell, original in zip(cells, originals):
        with contextlib.suppress(ValueError):  # it is empty
            cell.cell_contents = frozen(original.cell_contents, copies)
    variables.update({name: frozen(function.__globals__[name], copies) for name in names})
    out.__defaults__, out.__kwdefaults__ = (
        frozen(function.__defaults__, copies),
        frozen(function.__kwdefaults__, copies),
    )
    vars(out).update(vars(function))
    return out


def frozen(x: Any, copies: dict[int, Any]) -> Any:
    """``copies`` has what has been copied so far. Only arrays, functions and containers are copied."""
    if id(x) in copies:
        return copies[id(x)]
    if isinstance(x, Tensor):
        return copies.setdefault(id(x), save(x, edge_of(x)))
    if type(x) is np.ndarray and x.size <= _LARGEST:
        return copies.setdefault(id(x), x.copy("K"))
    if type(x) is FunctionType and not (is_library(x.__code__.co_filename) and "<" not in x.__code__.co_qualname):
        return _function(x, copies)
    if type(x) is functools.partial:
        return functools.partial(frozen(x.func, copies), *frozen(x.args, copies), **frozen(x.keywords, copies))
    if type(x) in (dict, list, tuple) and len(x) <= _LONGEST:
        copies[id(x)] = x  # in case it holds itself
        items = [frozen(each, copies) for each in (x.values() if type(x) is dict else x)]
        copies[id(x)] = dict(zip(x, items)) if type(x) is dict else type(x)(items)
        return copies[id(x)]
    return x
