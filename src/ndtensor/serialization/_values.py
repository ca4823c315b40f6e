"""The allow-list outside PyTorch's own names: standard containers, paths, dates and NumPy's values.

Each entry takes only the arguments that pickle itself would write, so none can be made to allocate or to loop.
"""

from __future__ import annotations

import argparse
import collections
import datetime
import math
import os
import pathlib
import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor.serialization._errors import LoadError, printable, require
from ndtensor.serialization._names import DTYPE_NAMES

_NONE = type(None)
_BYTES = (bytes, bytearray)
_TYPE_CODE = re.compile(r"[biufcSUVMmO][0-9]{1,9}")
_TIME_UNITS = (b"Y", b"M", b"W", b"D", b"h", b"m", b"s", b"ms", b"us", b"ns", b"ps", b"fs", b"as", b"generic")


def _encode(text: str, encoding: str) -> bytes:
    require(encoding in ("latin1", "latin-1"), "bytes are spelled in an unknown encoding")
    return text.encode("latin1")


def _bytearray(data: bytes | str = b"", encoding: str = "latin1") -> bytearray:
    return bytearray(_encode(data, encoding) if isinstance(data, str) else data)


def _dtype(code: str, align: object, copy: object) -> np.dtype[Any]:
    require(_TYPE_CODE.fullmatch(code), "a NumPy dtype has an unknown code")
    dtype: np.dtype[Any] = np.dtype(code, False, True)
    return dtype


def _string_dtype(coerce: int) -> np.dtype[Any]:
    return np.dtypes.StringDType(coerce=bool(coerce))


def _reconstruct(kind: type, shape: tuple[int, ...], code: object) -> np.ndarray[Any, Any]:
    require(kind is np.ndarray and shape == (0,), "a NumPy array is not started empty")
    return np.empty(0, np.int8)


def _objects() -> LoadError:
    return LoadError(
        "it holds NumPy values of dtype object that are not all strings; if you trust the file, pass weights_only=False"
    )


def _check_bytes(data: Any, dtype: Any, shape: Any) -> None:
    counts = type(shape) is tuple and len(shape) <= 64 and all(type(n) is int and 0 <= n < 1 << 63 for n in shape)
    require(counts and isinstance(dtype, np.dtype) and type(data) in _BYTES, "a NumPy value has bad arguments")
    if dtype.hasobject:
        raise _objects()
    require(math.prod(shape) * dtype.itemsize == len(data), "a NumPy value has the wrong number of bytes")
    require(dtype.itemsize or math.prod(shape) <= 1 << 20, "a NumPy array has items of no size")


def _as_bytes(data: Any) -> Any:
    return data.encode("latin1") if type(data) is str else data  # from Python 2


def _scalar(dtype: np.dtype[Any], data: bytes | str) -> Any:
    _check_bytes(_as_bytes(data), dtype, ())
    return np.ndarray((), dtype, bytearray(_as_bytes(data)))[()]


def _frombuffer(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any, axes: Any = None) -> Any:
    _check_bytes(data, dtype, shape)
    if order == "K" and axes is not None:
        return np.ndarray(shape, dtype, bytearray(data)).transpose(axes)
    return np.ndarray(shape, dtype, bytearray(data), order=order)


def finish_array(array: np.ndarray[Any, Any], state: Any) -> None:
    _, shape, dtype, fortran, data = state
    if isinstance(dtype, np.dtype) and dtype.kind in "OT":  # how pandas, scikit-learn and h5py keep labels
        if type(data) is not list or not all(type(item) in (str, np.str_) for item in data):
            raise _objects()
        require(type(shape) is tuple and all(type(n) is int for n in shape), "a NumPy value has bad arguments")
        array.__setstate__(np.array(data, dtype).reshape(shape).__reduce__()[2])  # type: ignore[arg-type]
        return
    _check_bytes(_as_bytes(data), dtype, shape)
    np.empty(shape, dtype)  # refuses an impossible shape
    checked: Any = 1, shape, dtype, fortran is True or fortran == 1, bytes(_as_bytes(data))
    array.__setstate__(checked)


def finish_dtype(dtype: np.dtype[Any], state: Any, is_finished: Callable[[Any], bool]) -> None:
    """NumPy trusts the flags and sizes in a state, so make the dtype the public way and take the state from that."""
    _, order, subarray, names, fields, *rest = state
    require(type(order) is str and order in ("<", ">", "|", "="), "a NumPy dtype has an unknown byte order")
    if subarray is not None or names is not None:
        parts = [subarray] if names is None else [fields[name] for name in names if type(name) is str]
        plain = all(isinstance(part[0], np.dtype) and part[0].names is None and is_finished(part[0]) for part in parts)
        if not plain or (names is None and subarray[0].subdtype):
            raise LoadError("it holds a nested NumPy dtype; if you trust the file, pass weights_only=False")
        if any(part[0].hasobject for part in parts):
            raise _objects()
        described: Any = {"names": names, "formats": [p[0] for p in parts], "offsets": [p[1] for p in parts]}
        wanted = np.dtype(subarray if names is None else described | {"itemsize": dtype.itemsize})
    elif dtype.kind in "Mm":
        unit, count = _as_bytes(rest[3][1][0]), rest[3][1][1]
        require(unit in _TIME_UNITS and type(count) is int and count > 0, "a NumPy date has an unknown unit")
        wanted = np.dtype(f"{order}{dtype.kind}8" + f"[{count}{unit.decode()}]" * (unit != b"generic"))
    else:
        wanted = dtype.newbyteorder(order)
    require((wanted.kind, wanted.itemsize) == (dtype.kind, dtype.itemsize), "a NumPy dtype contradicts itself")
    dtype.__setstate__(wanted.__reduce__()[2])  # type: ignore[attr-defined]


def set_attributes(obj: Any, state: Any) -> None:
    """Attributes that are data, and so hide no method."""
    require(type(state) is dict and all(type(name) is str for name in state), "an object has a bad state")
    for name in state:
        if name.startswith("__") or callable(getattr(type(obj), name, None)):
            raise LoadError(
                f"it sets the special attribute '{printable(name)}'; if you trust the file, pass weights_only=False"
            )
    vars(obj).update(state)


_LOCAL_PATH, _FOREIGN_PATH = ("WindowsPath", "PosixPath") if os.name == "nt" else ("PosixPath", "WindowsPath")
_PATHS = {name: getattr(pathlib, name) for name in ("PurePosixPath", "PureWindowsPath", _LOCAL_PATH)}
_PATHS[_FOREIGN_PATH] = _PATHS[f"Pure{_FOREIGN_PATH}"]

RENAMED = {f"{module}.{name}": kind for module in ("pathlib", "pathlib._local") for name, kind in _PATHS.items()}
"""Names that another system or another Python has, and this one may lack."""

WITH_ATTRIBUTES = (collections.OrderedDict, argparse.Namespace, types.SimpleNamespace)

_BOUND = (int, float, str, _NONE, np.int64, np.int32)
_ARGUMENTS: dict[Any, tuple[Any, ...]] = {
    set: ((list,),),
    frozenset: ((list,),),
    list: ((list, tuple),),
    tuple: ((list, tuple),),
    dict: (),
    bytes: (),
    bool: (),
    str: ((str,),),
    int: ((int,),),
    float: ((float,),),
    complex: ((float, int),) * 2,
    range: ((int,),) * 3,
    slice: (_BOUND,) * 3,
    collections.OrderedDict: ((list,),),
    collections.Counter: ((dict,),),
    collections.defaultdict: ((type, _NONE),),
    collections.deque: ((list, tuple), (int, _NONE)),
    argparse.Namespace: (),
    types.SimpleNamespace: (),
    datetime.date: ((bytes,),),
    datetime.time: ((bytes,), (datetime.timezone,)),
    datetime.datetime: ((bytes,), (datetime.timezone,)),
    datetime.timedelta: ((int,),) * 3,
    datetime.timezone: ((datetime.timedelta,), (str,)),
    **dict.fromkeys(_PATHS.values(), ((str,),) * 256),
}

NAMES: dict[str, Any] = {
    **{f"{kind.__module__}.{kind.__name__}": kind for kind in (*_ARGUMENTS, bytearray)},
    **RENAMED,
    "builtins.Ellipsis": ...,
    "_codecs.encode": _encode,
    **{f"numpy.{name}": np.dtype(name).type for name in DTYPE_NAMES if name != "bfloat16"},  # named, never called
    "numpy.bool_": np.bool_,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    "numpy._core._internal._convert_to_stringdtype_kwargs": _string_dtype,
    "numpy._core.multiarray._reconstruct": _reconstruct,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _frombuffer,
}

CALLS: dict[int, tuple[Callable[..., Any], tuple[Any, ...] | None]] = {
    **{id(kind): (kind, arguments) for kind, arguments in _ARGUMENTS.items()},
    id(bytearray): (_bytearray, ((bytes, str), (str,))),
    id(np.dtype): (_dtype, ((str,), (bool, int), (bool, int))),
    id(_string_dtype): (_string_dtype, ((int, bool),)),
    id(_encode): (_encode, ((str,), (str,))),
    **{id(function): (function, None) for function in (_reconstruct, _scalar, _frombuffer)},
}
"""For each entry that may be called: what to run, and the exact types of its arguments unless it checks them."""

STARTERS = (_dtype, _reconstruct)
"""What these give is finished by one ``BUILD``."""
