"""Writing a Zarr store into a folder, through zarr. Dicts are groups."""

from __future__ import annotations

import errno
import functools
import math
import os
from typing import Any

import numpy as np

from ndtensor._core.dtypes import DType
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.tensor import Tensor
from ndtensor.serialization._errors import extra
from ndtensor.serialization._pieces import boxes, piece_shape
from ndtensor.serialization._target import new_folder
from ndtensor.serialization._trees import (
    COMPLETE,
    OUTLINE,
    Flattened,
    Style,
    as_stored,
    is_text,
)
from ndtensor.serialization._zarr_trees import is_store

_BFLOAT16_NAN = 0x7FC0


def _options(shape: tuple[int, ...], attributes: dict[str, Any]) -> dict[str, Any]:
    """For an array in which a missing chunk is damage. To Zarr it is a chunk of the fill value.

    xarray needs a name for each dimension, which is unique in its array and has one length throughout the store.
    """
    return {
        "shape": shape,
        "dimension_names": [f"dim_{axis}_{length}" for axis, length in enumerate(shape)],
        "config": {"write_empty_chunks": True},
        "attributes": attributes | {COMPLETE: 1},  # xarray hands it on, and netCDF has no booleans
    }


def _unlikely_value(dtype: DType) -> Any:
    """The fill value. Other programs read it for a lost chunk, and remove a chunk that they fill with it."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min or np.iinfo(dtype).max)
    return False if dtype.kind == "b" else math.nan


def _write_array(create: Any, x: Tensor, **attributes: str) -> None:
    """Uncompressed, which suits weights and keeps it within the limit on inflation, and with a checksum per chunk."""
    checksum = extra("zarr.codecs", "zarr").Crc32cCodec()
    x, marks = as_stored(x)
    options = {"compressors": checksum, **_options(x.shape, attributes | marks)}
    lost = _BFLOAT16_NAN if marks else _unlikely_value(x.dtype)
    array = uninterrupted(create, dtype=x.dtype, chunks=piece_shape(x), fill_value=lost, **options)
    for box, host in boxes(x):
        uninterrupted(array.__setitem__, box, host)
        del host


def _fill(group: Any, contents: dict[str, Any]) -> None:
    for name, value in contents.items():
        if isinstance(value, dict):
            _fill(uninterrupted(group.create_group, name), value)
        elif isinstance(value, np.ndarray):
            chunks = tuple(max(length, 1) for length in value.shape)
            text = value.astype("T", order="C")  # zarr writes strings in their memory's order
            array = uninterrupted(group.create_array, name, dtype=str, chunks=chunks, **_options(value.shape, {}))
            uninterrupted(array.__setitem__, ..., text)
        else:
            _write_array(functools.partial(group.create_array, name), value)


def save(obj: Any, path: str, durable: bool) -> None:
    """Ctrl-C waits for each call of zarr, whose own thread would write on after the folder had been cleared away.

    The metadata is not consolidated: zarr would then hide what a program adds or appends later, and write over it.
    """
    zarr, flat = extra("zarr", "zarr"), Flattened(obj, Style("Zarr", holds_array=is_text))
    if os.path.exists(path) and not (os.path.isdir(path) and (is_store(path) or not os.listdir(path))):
        raise FileExistsError(errno.EEXIST, "save: this is not a Zarr store, so it is not replaced", path)
    with new_folder(path, durable) as folder:
        store, attributes = zarr.storage.LocalStore(folder), {OUTLINE: flat.outline}
        if isinstance(obj, Tensor):
            _write_array(
                functools.partial(zarr.create_array, store, zarr_format=3), flat.contents["tensor"], **attributes
            )
        else:
            _fill(uninterrupted(zarr.create_group, store, zarr_format=3, attributes=attributes), flat.contents)
