"""The lazy graph. A node is one block, or one step toward a block; its value never changes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndtensor.backend import Kernel, get_backend

Block: TypeAlias = Any
"""A NumPy array."""

DType: TypeAlias = np.dtype[Any]


class BlockOp:
    """What the nodes of one call share. The function must pickle, and must not write to its arguments.

    A ``wide`` op brings together blocks from different parts of a tensor. The result of one that ``allocates`` is new
    memory. ``reusing`` has, for some arguments, a form of the function that may write to that argument.
    """

    __slots__ = ("allocates", "errors", "function", "name", "reusing", "wide")

    def __init__(
        self,
        name: str,
        function: Kernel,
        *,
        wide: bool = False,
        allocates: bool = False,
        reusing: Mapping[int, Kernel] | None = None,
    ) -> None:
        self.name, self.function, self.wide = name, function, wide
        self.allocates, self.reusing = allocates, reusing or {}
        self.errors = np.geterr()

    def __call__(self, *arguments: Any) -> TaskNode:
        """The node for ``function(*arguments)``, where a node stands for its value."""
        return TaskNode((self, arguments), None)

    def now_or_later(self, *arguments: Any) -> TaskNode:
        """For cheap functions: run it at once if the values are at hand."""
        values = []
        for x in arguments:
            if type(x) is TaskNode:
                if type(x.value) is not np.ndarray:
                    return TaskNode((self, arguments), None)
                x = x.value
            values.append(x)
        return known(self.function(*values))


class Borrowed(NamedTuple):
    """A part of host memory that has been lent."""

    read: Callable[[], Block]
    key: tuple[Any, ...]


class Foreign(NamedTuple):
    """A key in the graph of a ``dask.array``."""

    graph: Callable[[], dict[Any, Any]]
    key: Any
    client: Any = None  # if some of the graph's results are on its cluster


class TaskNode:
    __slots__ = ("holder", "nbytes", "task", "value")

    def __init__(self, task: tuple[BlockOp, tuple[Any, ...]] | None, value: Any) -> None:
        self.task = task
        self.value = value  # if there is no task: a result, a Future, Borrowed or Foreign
        self.nbytes = 0
        self.holder: Callable[[], object] | None = None  # while it gives something, the result is worth keeping

    def settle(self, value: Any) -> None:
        """Keep the result, and let go of what it was computed from."""
        self.value = value
        self.task = None  # last, for a thread that is reading the graph


def known(value: Any) -> TaskNode:
    return TaskNode(None, np.asarray(value) if isinstance(value, np.generic) else value)


@functools.cache
def _cpu_kernel(name: str, dtype: DType) -> Kernel:
    return get_backend("cpu").kernel(name, dtype)


def run_kernel(name: str, dtype: DType, /, *operands: Any, **options: Any) -> Any:
    return _cpu_kernel(name, dtype)(*operands, **options)


def cpu(name: str, dtype: DType, /, **options: Any) -> Kernel:
    """The CPU backend's kernel, in a form that pickles."""
    return functools.partial(run_kernel, name, dtype, **options)


def run_sliding(name: str, slides: Any, /, *operands: Block, **options: Any) -> Any:
    """A convolution or pooling kernel, whose ``slides`` differ from block to block."""
    return run_kernel(name, operands[0].dtype, *operands, slides=slides, **options)


def empty(shape: tuple[int, ...], dtype: DType) -> Block:
    return get_backend("cpu").create("empty", None, shape, dtype=dtype)


def working(dtype: DType) -> DType:
    """The dtype in which partial results are passed on."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype
