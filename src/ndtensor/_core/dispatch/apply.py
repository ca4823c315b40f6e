"""``apply``: the one path from the core to a backend's kernels.

A fast path may call ``kind.kernels[name]`` itself, but only while ``modes.active`` is empty. It must then do what
``apply`` would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.modes import KernelCall, Read, active, announce_read
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, wrap, wrap_result
from ndtensor.backend import Array
from ndtensor.backend._kernels import KERNELS, KernelClass

KERNEL_ERRORS = (ValueError, IndexError, TypeError, OverflowError)
"""What a kernel raises for bad arguments. The caller adds the op's name."""


def apply(name: str, kind: Kind, operands: Sequence[Any], options: dict[str, Any] | None = None) -> Any:
    """Run the kernel ``name`` of the table, bound for ``kind``, through the modes. Nothing is recorded for autograd.

    The result is a tensor with no history, a tuple of them, or ``None``. A view shares its operand's storage.
    """
    call = KernelCall(KERNELS[name], kind, tuple(operands), options or {}, execute)
    if not active:
        return execute(call)
    result = call.run()
    if call.kernel.kind is not KernelClass.ELEMENTWISE and call.kernel.has_dynamic_shape(*operands, **call.options):
        announce_read(result[0] if type(result) is tuple else result, Read.SHAPE)
    return result


def _as_arrays(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x._data
    if type(x) is Number:
        return float(x._peek())
    return type(x)(map(_as_arrays, x)) if type(x) is tuple or type(x) is list else x


def execute(call: KernelCall) -> Any:
    kernel, kind, operands, options, _ = call
    keywords = options and {name: _as_arrays(x) for name, x in options.items()}
    if kernel.kind is KernelClass.RANDOM and isinstance(operands[0], Tensor):  # a recording's key is an input
        operands = tuple(operands[0]._data.tolist()), *operands[1:]
    result = kind.kernels[kernel.name](*map(_as_arrays, operands), **keywords)
    if result is None or kernel.kind is KernelClass.SCATTER:
        return None
    if isinstance(result, tuple):
        return tuple([wrap_result(data, kind) for data in result])
    out = wrap_result(result, kind)
    if kernel.kind is KernelClass.VIEW:
        out._storage = storage_of(operands[0])
    return out


def apply_to_array(name: str, kind: Kind, array: Array, *arguments: Any) -> Array:
    """``apply`` for storage code, which holds a bare array. The kernel must be a method of ``Backend``."""
    if not active:
        return getattr(kind.backend, name)(array, *arguments)
    return apply(name, kind, (wrap_result(array, kind), *arguments))._data


def plain_view(name: str, x: Tensor, argument: Any) -> Tensor:
    """The result of a view kernel, with no link to the history of ``x``. It is for code that nothing records."""
    kind = x._kind
    if active:
        view: Tensor = apply(name, kind, (x, argument))
        return view
    return wrap(kind.kernels[name](x._data, argument), kind, x._storage or storage_of(x))


def create(name: str, kind: Kind, *arguments: Any, **options: Any) -> Tensor:
    """The result of a creation kernel, such as ``zeros``, for checked arguments."""
    if active:
        made: Tensor = apply(name, kind, arguments, {**options, "dtype": kind.dtype})
        return made
    return wrap(kind.backend.create(name, kind.place.index, *arguments, dtype=kind.dtype, **options), kind)
