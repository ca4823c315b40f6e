"""The zip container of checkpoints and ``.npz`` files.

``zipfile`` parses the directory. The data is read and written here, because it would copy each record, and sum it on
the thread that does the writing.
"""

from __future__ import annotations

import contextlib
import functools
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from ndtensor._core.interrupts import uninterrupted
from ndtensor.backend import get_num_threads
from ndtensor.serialization._errors import LoadError, parsing, printable, require, truncated
from ndtensor.serialization._remote import Remote
from ndtensor.serialization._signatures import several_saves, starts_a_save
from ndtensor.serialization._source import Extent, Source
from ndtensor.serialization._threads import helpers

_LOCAL = struct.Struct("<4s5H3I2H")
_CENTRAL = struct.Struct("<4s6H3I5H2I")
_END = struct.Struct("<4s4H2IH")
_END64 = struct.Struct("<4sQ2H2I4Q")
_LOCATOR = struct.Struct("<4sIQI")
_FULL = 0xFFFFFFFF
_ENCRYPTED, _SIZES_FOLLOW, _UTF8 = 0x1, 0x8, 0x800
_FIRST_DAY = 0x21
_ALIGNMENT = 64
_BEST_DEFLATION = 1040
_WORTH_A_THREAD = 1 << 19
_SEARCHED = 16 << 20
_METHODS = {1: "shrink", 6: "implode", 9: "deflate64", 12: "bzip2", 14: "lzma", 93: "zstd", 95: "xz", 98: "PPMd"}
LONGEST_COMMENT = 0xFFFF


def _is_followed(source: Source) -> bool:
    """Whether a zip archive ends early in the file, and another save starts there."""
    data = source.read(source.start, min(source.end - source.start, _SEARCHED))
    for found in re.finditer(rb"(?s)PK\x05\x06.{16}(..)", data):
        end = found.end() + int.from_bytes(found[1], "little")
        if starts_a_save(data[end : end + 32]):
            return True
    return False


def _entries(source: Source) -> list[zipfile.ZipInfo]:
    """Not to be interrupted, because ``ZipFile.__del__`` would swallow Ctrl-C."""
    with zipfile.ZipFile(source.file) as parsed:
        return parsed.infolist()


class Archive:
    """The records of a zip file, by name."""

    def __init__(self, source: Source) -> None:
        self.source = source
        size = min(source.end - source.start, _END.size + LONGEST_COMMENT)
        tail = source.read(source.end - size, size)
        at = tail.rfind(b"PK\5\6")
        if at < 0 or at + _END.size > size or at + _END.size + _END.unpack_from(tail, at)[-1] > size:
            if _is_followed(source):
                raise several_saves()
            raise truncated("the directory at the end of the zip archive is missing")
        after = tail[at + _END.size + _END.unpack_from(tail, at)[-1] :]
        if starts_a_save(after):
            source.end, tail = source.end - len(after), tail.removesuffix(after)
        try:
            with parsing("the zip directory"):
                entries, self.comment = uninterrupted(_entries, source), tail[at + _END.size :]
        except (OSError, MemoryError) as error:  # a seek to a position that cannot be
            if isinstance(source.location, Remote) and isinstance(error, OSError):
                raise
            raise LoadError(f"the file is corrupt: the zip directory cannot be read ({error})") from error
        stated = _END.unpack_from(tail, at)[4]
        require(stated in (len(entries) & 0xFFFF, 0xFFFF), "the zip directory has lost entries")
        self.entries = {entry.orig_filename: entry for entry in entries}
        self.has_repeats = len(self.entries) < len(entries)
        require(sum(entry.compress_size for entry in entries) <= source.end - source.start, "zip records overlap")
        first = min((entry.header_offset for entry in entries), default=source.start)
        if first > source.start and starts_a_save(source.read(first, max(min(32, source.end - first), 0))):
            before = source.read(start := max(first - _END.size - LONGEST_COMMENT, source.start), first - start)
            if b"PK\5\6" in before:
                raise several_saves()
        require(first == source.start, "the zip directory belongs to another archive")
        self._summed = any(entry.CRC for entry in entries)  # PyTorch can be told to write zeros
        for name in [name for name, entry in self.entries.items() if name.endswith("/") and not entry.file_size]:
            del self.entries[name]

    def extent(self, name: str) -> Extent:
        record = f"the record '{printable(name)}'"
        require(name in self.entries, f"{record} is missing")
        entry, source = self.entries[name], self.source
        spelled = name.encode("utf-8" if entry.flag_bits & _UTF8 else "cp437")
        header = source.read(entry.header_offset, _LOCAL.size + len(spelled))
        magic, _, flags, method, *_, name_size, extra_size = _LOCAL.unpack_from(header)
        agrees = magic == b"PK\3\4" and name_size == len(spelled) and header.endswith(spelled)
        is_plain = not entry.flag_bits & _ENCRYPTED and entry.compress_type in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        )
        confirmed = is_plain or (method == entry.compress_type and not (flags ^ entry.flag_bits) & _ENCRYPTED)
        require(agrees and confirmed, f"the header of {record} disagrees with the directory")
        if not is_plain:
            how = "encrypted" if flags & _ENCRYPTED else f"compressed with {_METHODS.get(method, f'method {method}')}"
            raise LoadError(f"{record} is {how}, which ndtensor does not read; zip it again, stored or with deflate")
        start, packed = entry.header_offset + len(header) + extra_size, entry.compress_type == zipfile.ZIP_DEFLATED
        source.check(start, entry.compress_size)
        possible = entry.file_size <= entry.compress_size * _BEST_DEFLATION
        require(possible if packed else entry.file_size == entry.compress_size, f"the sizes of {record} disagree")
        crc = entry.CRC if self._summed else None
        return Extent(name, start, entry.file_size, crc, entry.compress_size if packed else None)

    def read(self, name: str, trusted: bool = False) -> bytes:
        """A record that will be parsed, and so take many times its size."""
        extent = self.extent(name)
        if not trusted and extent.packed is not None and extent.size > (1 << 20) + 100 * extent.packed:
            raise LoadError(
                f"the record '{printable(name)}' would inflate from {extent.packed:,} to {extent.size:,} bytes, "
                "over the limit; if you trust the file, pass weights_only=False"
            )
        return self.source.contents(extent)


class ArchiveWriter(contextlib.AbstractContextManager["ArchiveWriter"]):
    """Writes uncompressed, aligned records front to back, so that the target need not seek."""

    def __init__(self, write: Callable[[Any], object], comment: bytes = b"") -> None:
        self._write, self._comment = write, comment
        self._position = 0
        self._directory: list[bytes] = []
        self._open = contextlib.ExitStack()
        self._start = self._open.enter_context(helpers(min(get_num_threads() - 1, 1)))

    def _put(self, data: bytes | memoryview) -> None:
        self._write(data)
        self._position += len(data)

    def _put_and_sum(self, piece: bytes | memoryview, crc: int) -> int:
        checksum: Callable[[], int] = functools.partial(zlib.crc32, piece, crc)
        if len(piece) >= _WORTH_A_THREAD:
            checksum = self._start(checksum)
        self._put(piece)
        return checksum()

    def add(self, name: str, size: int, pieces: Iterable[bytes | memoryview]) -> None:
        spelled, offset, large = name.encode(), self._position, size >= _FULL
        if len(spelled) > 0xFFFF:
            raise ValueError(f"save: the name '{printable(name, 40)}' is too long for a zip archive")
        extra = struct.pack("<2H2Q", 1, 16, 0, 0) if large else b""
        padding = -(offset + _LOCAL.size + len(spelled) + len(extra) + 4) % _ALIGNMENT
        extra += struct.pack("<2sH", b"FB", padding) + bytes(padding)
        version = 45 if large or offset >= _FULL else 20
        common = version, _UTF8 | _SIZES_FOLLOW, zipfile.ZIP_STORED, 0, _FIRST_DAY
        unknown = _FULL if large else 0
        self._put(_LOCAL.pack(b"PK\3\4", *common, 0, unknown, unknown, len(spelled), len(extra)) + spelled + extra)
        crc, start = 0, self._position
        for piece in pieces:
            crc = self._put_and_sum(piece, crc)
            del piece  # before the next is made
        assert self._position - start == size
        self._put(struct.pack("<4sI2Q" if large else "<4s3I", b"PK\7\x08", crc, size, size))
        wide = [number for number in (size, size, offset) if number >= _FULL]
        extra = struct.pack(f"<2H{len(wide)}Q", 1, 8 * len(wide), *wide) if wide else b""
        sizes = min(size, _FULL), min(size, _FULL), len(spelled), len(extra)
        header = _CENTRAL.pack(b"PK\1\2", version, *common, crc, *sizes, 0, 0, 0, 0, min(offset, _FULL))
        self._directory.append(header + spelled + extra)

    def add_bytes(self, name: str, data: bytes) -> None:
        self.add(name, len(data), [data])

    def __exit__(self, failure: object, *details: object) -> None:
        self._open.close()
        if failure is not None:
            return
        start, count, directory = self._position, len(self._directory), b"".join(self._directory)
        self._put(directory)
        if self._position >= _FULL or count >= 0xFFFF:
            end = _END64.pack(b"PK\6\6", _END64.size - 12, 45, 45, 0, 0, count, count, len(directory), start)
            self._put(end + _LOCATOR.pack(b"PK\6\7", 0, self._position, 1))
        sizes = min(count, 0xFFFF), min(count, 0xFFFF), min(len(directory), _FULL), min(start, _FULL)
        self._put(_END.pack(b"PK\5\6", 0, 0, *sizes, len(self._comment)) + self._comment)
