"""Copies, casts and joins, and how the operands of one op are brought to one dtype and place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ndtensor._core import dtypes
from ndtensor._core.devices import Kind, Place
from ndtensor._core.dispatch.op import Op, moves, unchanged
from ndtensor._core.dtypes import BOOL, COMPLEX, INTEGER, REAL, SCALAR_CATEGORY, DType
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.tensor import Tensor

COPY = Op("clone", moves(unchanged), kernel="copy")
_CAST = Op("astype", moves(unchanged))


def cast(x: Tensor, dtype: DType) -> Tensor:
    """``x`` itself if it has the dtype already."""
    return x if x._kind.dtype is dtype else _CAST.run((x,), {"dtype": dtype})


class MixedDevicesError(RuntimeError):
    """The operands of one op are on devices that do not combine."""


def common_place(name: str, tensors: Sequence[Tensor]) -> Place:
    place = tensors[0]._kind.place
    for x in tensors:
        if x._kind.place is not place:
            break
    else:
        return place
    place = next(x._kind.place for x in tensors if not x._kind.place.is_cpu)
    for x in tensors:
        other = x._kind.place
        if other is not place and not (other.is_cpu and (x.ndim == 0 or place.backend.lazy)):
            raise MixedDevicesError(
                f"{name}: got tensors on {place.device} and on {other.device}; move one with .to(...), or put "
                f"`with ndtensor.device({str(place.device)!r}):` round the code that made the stray tensor"
            )
    return place


class Domain(NamedTuple):
    """The dtypes that an op takes. Categories in ``floats`` are first cast to the default float."""

    words: str
    takes: tuple[int, ...]
    floats: tuple[int, ...] = ()

    def admit(self, name: str, dtype: DType) -> DType:
        category = dtypes.category(dtype)
        if category in self.takes:
            return dtype
        if category in self.floats:
            return dtypes.get_default_dtype()
        raise TypeError(f"{name}: needs {self.words} input, got {dtype}; cast it with astype")


ANY = Domain("any", (BOOL, INTEGER, REAL, COMPLEX))
NUMERIC = Domain("numeric", (INTEGER, REAL, COMPLEX))
ORDERED = Domain("real", (BOOL, INTEGER, REAL))
REAL_NUMERIC = Domain("integer or real floating-point", (INTEGER, REAL))
FLOATING = Domain("numeric", (REAL, COMPLEX), (BOOL, INTEGER))
REAL_FLOATING = Domain("real", (REAL,), (BOOL, INTEGER))
BITS = Domain("boolean or integer", (BOOL, INTEGER))
INTEGERS = Domain("integer", (INTEGER,))


def common_dtype(name: str, operands: Sequence[Any]) -> DType:
    """The promoted dtype of tensors, dtypes and Python scalars, of which one at least is not a scalar."""
    dtype, weak, clash = None, BOOL, None
    for x in operands:
        if type(x) in SCALAR_CATEGORY:
            weak = max(weak, SCALAR_CATEGORY[type(x)])
        else:
            other = x._kind.dtype if isinstance(x, Tensor) else x
            both = other if dtype is None or dtype is other else dtypes.common(dtype, other)
            dtype, clash = (dtype, other) if both is None else (both, clash)
    assert dtype is not None
    if clash is not None and max(weak, dtypes.category(dtype)) < REAL:  # a float settles it, wherever it comes
        dtype = dtypes.promote(dtype, clash, name)
    return dtypes.promote_scalar(dtype, weak)


def conform(x: Tensor, kind: Kind) -> Tensor:
    return x if x._kind is kind else transfer(cast(x, kind.dtype), kind.place)


def unify(name: str, operands: Sequence[Any], domain: Domain = ANY) -> list[Any]:
    """The operands in one dtype and place. Python scalars stay as they are."""
    kind: Any = getattr(operands[0], "_kind", None)
    for x in operands:
        if getattr(x, "_kind", False) is not kind:
            break
    else:
        if kind.category in domain.takes:
            return list(operands)
    place = common_place(name, [x for x in operands if isinstance(x, Tensor)])
    kind = place.of(domain.admit(name, common_dtype(name, operands)))
    return [conform(x, kind) if isinstance(x, Tensor) else x for x in operands]
