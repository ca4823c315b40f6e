"""Naming a file that is not read, by its first bytes or its records."""

from __future__ import annotations

import re
from collections.abc import Collection

from ndtensor.serialization._errors import LoadError, corrupt, printable, truncated
from ndtensor.serialization._source import Source

HDF5, NPY, ZIP, EMPTY_ZIP = b"\x89HDF\r\n\x1a\n", b"\x93NUMPY", b"PK\3\4", b"PK\5\6"
LEGACY = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_SEARCHED = 1 << 20

_PACKERS = {
    rb"\x1f\x8b": "gzip", rb"BZh": "bzip2", rb"\xfd7zXZ": "xz", rb"\x28\xb5\x2f\xfd": "zstd", rb"\x04\x22M\x18": "lz4",
    rb"\x5d\0\0..(\xff{8}|....\0{4})": "lzma", rb"\x78[\x01\x5e\x9c\xda]": "zlib", rb"7z\xbc\xaf\x27\x1c": "7-Zip",
    rb"Rar!\x1a\x07": "RAR", rb"\x1f\x9d": "Unix compress",
}  # fmt: skip
_FORMATS = [  # a pattern for the first bytes, what it is, and what reads it
    (rb"CDF[\x01\x02\x05]", "a netCDF3 (classic) file", "xarray, or turn it into netCDF4 with `nccopy -k nc4`"),
    (rb"\x0e\x03\x13\x01", "an HDF4 file", "pyhdf, or turn it into HDF5 with `h4toh5`"),
    (rb"GGUF", "a GGUF model", "the package gguf"),
    (rb"lmgg|fmgg|tjgg", "a GGML model", "llama.cpp or whisper.cpp"),
    (rb"\x08[\x01-\x20](\x12.[ -~]|\x12\0|[\x1a\x22\x28\x32\x3a\x42])", "an ONNX model or another protobuf", "onnx"),
    (rb"....TFL3", "a TensorFlow Lite model", "LiteRT"),
    (rb"....ET\d\d", "an ExecuTorch program", "executorch"),
    (rb"PAR[1E]", "a Parquet table", "pyarrow or pandas"),
    (rb"ARROW1|FEA1|\xff{4}..\0\0\x10\0\0\0", "an Arrow (Feather) table", "pyarrow"),
    (rb"Obj\x01", "an Avro file", "fastavro"),
    (rb"SQLite format 3\0", "an SQLite database", "sqlite3"),
    (rb"MATLAB \d|.{124}(\0\x01IM|\x01\0MI)", "a MATLAB file from before version 7.3", "scipy.io.loadmat"),
    (rb"[\0\x0a\x14\x1e\x28\x32-\x34]\0{3}.{8}[\0\x01]\0{3}[\x02-\x40]\0{3}[A-Za-z]", "a MATLAB 4 file", "scipy.io"),
    (rb"%%MatrixMarket", "a Matrix Market file", "scipy.io.mmread"),
    (rb"GRIB...[\x01\x02]", "a GRIB file", "cfgrib"),
    (rb"SIMPLE  =", "a FITS file", "astropy"),
    (rb".{344}n[+i]1\0|....n[+i]2\0", "a NIfTI image", "nibabel"),
    (rb".{128}DICM", "a DICOM image", "pydicom"),
    (rb"II[*+]\0|MM\0[*+]", "a TIFF image", "tifffile"),
    (rb"\x89PNG\r\n", "a PNG image", "Pillow"),
    (rb"\xff\xd8\xff", "a JPEG image", "Pillow"),
    (rb"GIF8[79]a", "a GIF image", "Pillow"),
    (rb"RIFF....WAVE", "a WAV sound", "scipy.io.wavfile"),
    (rb"%PDF-", "a PDF document", "a PDF reader"),
    (rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]\0", "an IDX file, as MNIST uses", "numpy.fromfile"),
    (rb"([\x81-\x8f]|\xde..)[\xa1-\xbf][A-Za-z_]", "a MessagePack file, as Flax writes", "flax.serialization"),
]
_ARCHIVES = {  # a record that gives a zip archive away
    "model.weights.h5": "a Keras model; unpack it, and load its model.weights.h5",
    "archive_format": "a program of torch.export (.pt2); in PyTorch, save torch.export.load(path).state_dict",
    "serialized_exported_program.json": "a program of torch.export; in PyTorch, save its state_dict",
    "extern_modules": "a torch.package archive; in PyTorch, save the state_dict() of its model",
    "schema.json": "a skops model; open it with skops.io",
    "[Content_Types].xml": "an Office document, such as an Excel workbook; open a table with pandas",
}


def starts_a_save(head: bytes) -> bool:
    """Whether these are the first bytes of a file that ``save`` or PyTorch writes."""
    return head.startswith((ZIP, NPY, HDF5)) or LEGACY in (head[2:14], head[11:23]) or head[4:10] == b'\0\0\0\0{"'


def several_saves() -> LoadError:
    return LoadError(
        "it holds several saves, one after another; give each its own file or io.BytesIO, or save them as one list"
    )


def other_archive(names: Collection[str]) -> LoadError:
    for name in names:
        if (found := _ARCHIVES.get(name.rpartition("/")[2])) is not None:
            return LoadError(f"it is {found}")
    held = printable(", ".join(list(names)[:5]) + ", ..." * (len(names) > 5))
    return LoadError(f"it is a zip archive that is neither a checkpoint, an .npz file nor Zarr; unpack it: {held}")


def _is_text(head: bytes) -> bool:
    return not re.search(rb"[\x00-\x08\x0e-\x1f]", head) and "\ufffd" not in head.decode(errors="replace")[:-1]


def other_file(source: Source, head: bytes) -> LoadError:
    """Only a file that shows signs of a format that is read is called corrupt."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return LoadError("the file is empty")
    if text.startswith(b"version https://git-lfs"):
        return LoadError("it is a Git LFS pointer, not the data; fetch that with `git lfs pull`")
    if text.startswith(b"/annex/objects/"):
        return LoadError("it is a git-annex pointer, not the data; fetch that with `git annex get`")
    if text.startswith(b"<") and any(tag in text for tag in (b"<!doctype html", b"<html", b"<head", b"<body")):
        return LoadError("it is an HTML page, probably from a download that failed or asked for a login")
    if any(magic.startswith(head) for magic in (ZIP, HDF5, NPY, b"\x80\x02" + LEGACY)):
        return truncated(f"it has only {len(head)} bytes")
    if head[257:262] == b"ustar":
        return LoadError("it is a tar archive; unpack it, or if it is a checkpoint of PyTorch 0.1, save it again there")
    for pattern, name in _PACKERS.items():
        if re.match(pattern, head, re.DOTALL):
            return LoadError(f"it is compressed with {name}; unpack it first, or if joblib wrote it, use joblib.load")
    size = min(source.end - source.start, _SEARCHED)
    if re.match(rb"\x80\x02\x8a\x0a.{10}\.\x80\x02|.{14}\.\x80\x02M\xe9\x03\.", head, re.DOTALL):
        return corrupt("the signature of the checkpoint is damaged")
    if re.match(rb"\x80[\x02-\x05]|\(?[dl]p\d+\n|c[\w.]+\n\w+\n[pq]|[\]}]q[\0\x01]", head):
        if b"joblib.numpy_pickle" in source.read(source.start, size):
            return LoadError("it is a pickle that joblib wrote; if you trust it, open it with joblib.load")
        return LoadError("it is a plain pickle, not a checkpoint; if you trust it, open it with pickle.load")
    for pattern, name, reader in _FORMATS:
        if re.match(pattern, head, re.DOTALL):
            return LoadError(f"it is {name}, which ndtensor does not read; open it with {reader}")
    start = f"it starts with '{printable(head[:16].decode('latin1'))}'"
    if _is_text(head) and b'"weight_map"' in head and text[:1] != b"{":
        return LoadError(f"it looks like an index of sharded weights, but is not plain JSON; {start}")
    if _is_text(head):
        kind = "JSON, but no index of sharded weights" if text[:1] in b"{[" else "text, such as CSV (see numpy.loadtxt)"
        return LoadError(f"it is {kind}; {start}")
    tail = source.read(source.end - min(size, 22), min(size, 22))
    if tail.startswith(EMPTY_ZIP) or b"data.pkl" in head[:256] or b'"data_offsets"' in head or b"'descr':" in head:
        return corrupt(f"its first bytes are damaged; {start}")
    return LoadError(f"it is in no known format, or its first bytes are damaged; {start}")
