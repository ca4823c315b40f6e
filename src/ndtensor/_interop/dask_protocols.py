"""Dask's collection protocol, ``tokenize`` and ``sizeof``. A lazy tensor stands for its ``dask.array``."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, SupportsIndex

import numpy as np

from ndtensor._core import devices
from ndtensor._core.autograd.graph import Node, edge_of, is_recorded
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dispatch.modes import announce_hidden_state
from ndtensor._core.memory.layout import byte_strides
from ndtensor._core.memory.transfers import as_moved_from, collection_of
from ndtensor._core.tensor import Tensor, wrap


def _collection(x: Tensor) -> Any:
    announce_hidden_state("hands a tensor to Dask")
    return collection_of(x)


def _on_the_cpu(values: Any) -> Tensor:
    host = np.asarray(values, order="C")
    return wrap(host, devices.cpu().of(host.dtype))


class _Result:
    """Makes a tensor of what Dask has made for the ``dask.array``, in the graph of the original."""

    def __init__(self, x: Tensor, finish: Callable[..., Any], convert: Callable[[Any], Tensor]) -> None:
        self._finish, self._convert = finish, convert
        self._source: Node | None = edge_of(x) if is_recorded(x) else None

    def __call__(self, *arguments: Any, **options: Any) -> Tensor:
        out = self._convert(self._finish(*arguments, **options))
        return out if self._source is None else as_moved_from(out, self._source)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """``persist`` sends it to the cluster too, but never calls it there."""
        return super().__reduce_ex__(protocol) if self._source is None else (functools.partial, (_refuse_elsewhere,))


def _refuse_elsewhere(*arguments: Any) -> NoReturn:
    raise RuntimeError(
        "a tensor that requires grad would lose its graph in another process; use ndtensor.compute, or detach() it"
    )


def _would_be_mistaken() -> bool:
    """Whether ``__dask_graph__`` is asked by code that takes any array which is a collection for a ``dask.array``.

    ``dask.array`` would read a mask as integers. In xarray, Dask's chunk manager would claim the tensor beside ours,
    which is an error. No upstream report of either was found. Remove this once both test the type.
    """
    asker = sys._getframe(2)
    if asker.f_code.co_name == "is_dask_collection" and asker.f_back is not None:
        asker = asker.f_back
    return str(asker.f_globals.get("__name__")).startswith(("dask.array.", "dask.dataframe.", "xarray."))


def _graph(x: Tensor) -> Any:
    found = None if not x._kind.backend.lazy or _would_be_mistaken() else _collection(x)
    return None if found is None else found.__dask_graph__()


def _postcompute(x: Tensor) -> tuple[Any, Any]:
    finish, arguments = _collection(x).__dask_postcompute__()
    return _Result(x, finish, _on_the_cpu), arguments


def _postpersist(x: Tensor) -> tuple[Any, Any]:
    rebuild, arguments = _collection(x).__dask_postpersist__()
    return _Result(x, rebuild, asarray), arguments


def _optimize(graph: Any, keys: Any, **options: Any) -> Any:
    import dask.array

    return dask.array.Array.__dask_optimize__(graph, keys, **options)


def _scheduler(x: Tensor) -> Any:
    """That of ``dask.array``, so that both can be computed together."""
    import dask.threaded

    return dask.threaded.get


def _token(x: Tensor) -> Any:
    from dask.tokenize import normalize_token

    found = _collection(x)
    values = normalize_token(to_host(x)) if found is None else found.name
    return type(x).__qualname__, str(x.device), str(x.dtype), edge_of(x) and id(edge_of(x)), values


METHODS = {
    "__dask_graph__": _graph,
    "__dask_keys__": lambda x: _collection(x).__dask_keys__(),
    "__dask_layers__": lambda x: _collection(x).__dask_layers__(),
    "__dask_optimize__": staticmethod(_optimize),
    "__dask_postcompute__": _postcompute,
    "__dask_postpersist__": _postpersist,
    "__dask_scheduler__": property(_scheduler),
    "__dask_tokenize__": _token,
}


def _size(x: Tensor) -> int:
    """A lazy tensor's chunks are counted where they are held, and a broadcast element once."""
    count = 0 if x._kind.backend.lazy else math.prod([n for n, step in zip(x.shape, byte_strides(x)) if step or not n])
    return sys.getsizeof(x) + count * x.dtype.itemsize


def register_sizeof(module: ModuleType) -> None:
    module.sizeof.register(Tensor, _size)
