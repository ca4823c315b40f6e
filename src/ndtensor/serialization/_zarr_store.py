"""A Zarr store over a function that fetches bytes. Importing this module imports zarr."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, NoReturn

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store


def _part(request: Any) -> slice:
    if request is None:
        return slice(None)
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    return slice(request.offset if isinstance(request, OffsetByteRequest) else -request.suffix, None)


class Fetching(Store):  # type: ignore[misc]
    """``fetch(key, part)`` gives ``None`` for a key that is absent.

    zarr's ``ZipStore`` takes no file object and inflates without limit, and through its ``FsspecStore`` a failure of
    the network could not be told from a damaged chunk.
    """

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, fetch: Callable[[str, slice], bytes | None]) -> None:
        super().__init__(read_only=True)
        self._fetch = fetch

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._fetch, key, _part(byte_range))
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._fetch, key, slice(0, 1)) is not None

    def _refuse(self, *arguments: object) -> NoReturn:
        raise NotImplementedError("this store only fetches")

    set = delete = list = list_dir = list_prefix = _refuse
