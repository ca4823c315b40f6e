"""Arrays whose stored bits are not their values: float8, and data that is packed by the CF conventions of netCDF."""

from __future__ import annotations

import base64
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.dtypes import DType
from ndtensor.serialization._errors import LoadError, printable
from ndtensor.serialization._stored import Box, Host, Later, Stored

FLOAT8 = {
    "float8_e4m3fn": dtypes.float16, "float8_e4m3fnuz": dtypes.float16, "float8_e5m2": dtypes.float16,
    "float8_e5m2fnuz": dtypes.float16, "float8_e8m0fnu": dtypes.float32,
}  # fmt: skip
"""For each, the narrowest of NumPy's own dtypes that holds all of its values."""

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_NETCDF_INT64_FILL = 2 - 2**63


def _read_decoded(read: Callable[[Box], Host], decode: Callable[[Host], Host], box: Box) -> Host:
    return decode(read(box))


class Decoded(Stored):
    """An array that goes through an elementwise function as it is read. The function pickles."""

    def __init__(self, stored: Stored, decode: Callable[[Host], Host], dtype: DType, note: str = "") -> None:
        self._stored, self._decode, self._dtype, self.note = stored, decode, dtype, note

    def host(self) -> Host:
        return self._decode(self._stored.host())

    def later(self) -> Later | None:
        raw = self._stored.later()
        return raw and raw._replace(read=functools.partial(_read_decoded, raw.read, self._decode), dtype=self._dtype)

    def verify(self) -> None:
        self._stored.verify()


@functools.cache
def _float8_values(name: str) -> Host:
    import ml_dtypes

    with np.errstate(invalid="ignore"):
        return np.array(np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name)), FLOAT8[name])


def widen(name: str, bits: Host) -> Host:
    return np.asarray(_float8_values(name)[bits.view(np.uint8)])


def widened(stored: Stored, name: str) -> Stored:
    """The values of an array of bytes that are float8."""
    return Decoded(stored, functools.partial(widen, name), FLOAT8[name], f"stored as {name}")


def _numbers(value: Any) -> list[Any]:
    """An attribute as NumPy scalars. netCDF keeps a number in an array, and xarray a float in Zarr as base64."""
    found = []
    for each in np.ravel(value):
        if isinstance(each, str | bytes):
            try:
                each = np.float64(each)
            except ValueError:
                each = np.frombuffer(base64.b64decode(each, validate=True), "<f8").reshape(())[()]
        if not isinstance(each, np.number | np.bool_):
            raise ValueError
        found.append(each)
    return found


def _fills(value: Any, stored: DType, read_as: DType) -> list[Any]:
    """The elements that stand for a missing value. NaN needs no replacing, and a value that cannot occur is none."""
    if value is None or stored.kind == "b":
        return []
    numbers = [each.item() for each in _numbers(value)]
    if stored.kind == "c" and len(numbers) == 2 and isinstance(value[0], str):
        numbers = [complex(*numbers)]
    numbers = [each for each in numbers if each == each]
    if stored.kind in "fc":
        return [stored.type(x) for x in numbers if math.isinf(abs(x)) or abs(x) <= float(np.finfo(stored).max)]
    ranges = [range(np.iinfo(each).min, np.iinfo(each).max + 1) for each in (stored, read_as)]
    whole = [int(x) for x in numbers if math.isfinite(x) and x == int(x) and any(int(x) in each for each in ranges)]
    if _NETCDF_INT64_FILL in whole:  # xarray writes it by way of a float, which rounds it
        whole.append(int(float(_NETCDF_INT64_FILL)))
    return [np.asarray(x).astype(read_as)[()] for x in whole]


def _factor(value: Any) -> Any:
    if value is None:
        return None
    (number,) = _numbers(value)
    if number.dtype.kind not in "iuf":
        raise ValueError
    return number


def _read_as(value: Any, stored: DType) -> DType:
    """netCDF-3 has no unsigned integers, so an attribute says how the bits are meant."""
    if value is None or stored.kind not in "iu":
        return stored
    (word,) = np.ravel(value).tolist()
    kind = {"true": "u", "false": "i"}[(word.decode() if isinstance(word, bytes) else str(word)).lower()]
    return np.dtype(f"{kind}{stored.itemsize}")


class _Unpack(NamedTuple):
    read_as: DType
    fills: list[Any]
    scale: Any
    offset: Any

    @property
    def dtype(self) -> DType:
        """As in CF and xarray, the attributes' own type sets the precision. It is never less than the data's."""
        factors = [each.dtype for each in (self.scale, self.offset) if each is not None]
        if not (factors or self.fills):
            return self.read_as
        narrow = all(each == np.float32 for each in factors) and (self.offset is None or self.scale is not None)
        return np.result_type(self.read_as, np.float32 if narrow else np.float64)

    def values(self, raw: Host) -> Host:
        raw = raw.view(self.read_as)
        out = raw.astype(self.dtype)
        for fill in self.fills:  # first, because a fill value may overflow when it is scaled
            out[raw == fill] = complex(math.nan, math.nan) if out.dtype.kind == "c" else math.nan
        if self.scale is not None:
            out *= self.scale
        if self.offset is not None:
            out += self.offset
        return out


class Packing(NamedTuple):
    """The attributes by which an array's values differ from what is stored."""

    array: str
    attributes: list[str]
    unpack: _Unpack | str  # or the attribute that makes no sense

    def decoded(self, stored: Stored) -> Stored:
        if isinstance(self.unpack, str):
            raise LoadError(
                f"'{printable(self.array)}' cannot be decoded, because its attribute {self.unpack} has no usable "
                "value; leave out decode=True"
            )
        return Decoded(stored, self.unpack.values, self.unpack.dtype)


def packing_of(array: str, attributes: Mapping[str, Any], dtype: DType) -> Packing | None:
    """``None`` if the stored numbers are the values."""
    given = [name for name in PACKING_ATTRIBUTES if name in attributes]
    if not given:
        return None
    try:
        read_as = _read_as(attributes.get(name := "_Unsigned"), dtype)
        scale, offset = _factor(attributes.get(name := "scale_factor")), _factor(attributes.get(name := "add_offset"))
        fills = _fills(attributes.get(name := "_FillValue"), dtype, read_as)
        fills += _fills(attributes.get(name := "missing_value"), dtype, read_as)
    except (ValueError, TypeError, KeyError, OSError):  # h5py does not read every type of attribute
        return Packing(array, given, name)
    if read_as == dtype and not fills and scale is None and offset is None:
        return None
    return Packing(array, given, _Unpack(read_as, fills, scale, offset))
