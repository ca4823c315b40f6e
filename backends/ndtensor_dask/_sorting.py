"""Sorting. The sorted axis alone is brought into one block."""

from __future__ import annotations

import functools

from ndtensor_dask._blockwise import along

BY_NAME = {name: functools.partial(along, name) for name in ("argsort", "sort")}
