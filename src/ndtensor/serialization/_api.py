"""``save`` and ``load``: their arguments, and the choice of a format. The formats are imported on first use."""

from __future__ import annotations

import io
import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ndtensor.serialization._errors import LoadError, printable
from ndtensor.serialization._locations import Locator, MapLocation

if TYPE_CHECKING:
    from ndtensor._core.tensor import Tensor
    from ndtensor.serialization._decoding import Packing
    from ndtensor.serialization._stored import Stored

FileLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes]

SUFFIXES = {
    ".h5": "hdf5", ".hdf5": "hdf5", ".hdf": "hdf5", ".safetensors": "safetensors", ".npy": "npy", ".npz": "npz",
    ".zarr": "zarr",
}  # fmt: skip

_IN_PLACE_OF = {  # the keywords of NumPy's, safetensors' and Dask's readers
    "allow_pickle": "; for a file that you trust, pass weights_only=False",
    "chunks": '; pass map_location="dask", and call rechunk on the tensors',
    "device": "; pass map_location",
    "mmap_mode": "; pass mmap=True",
}


def _ignore(*arguments: object) -> None:
    return None


class Request(NamedTuple):
    """How a file is to be loaded."""

    locator: Locator
    trusted: bool = False
    mapped: bool = False
    stand_ins: bool = False  # an entry that cannot be loaded is replaced, not refused
    pickle_module: Any = None
    pickle_options: Mapping[str, Any] = {}
    decode: bool = False
    storage_options: Mapping[str, Any] | None = None
    only_lists: bool = False  # no lazy tensor will be computed
    # Each of these is told something as the file is read:
    skipped: Callable[[Iterable[str]], object] = _ignore  # attributes, which are not read
    opened: Callable[[str], object] = _ignore  # each path that holds some of the data
    made: Callable[[Tensor, Stored], object] = _ignore  # each tensor, with the array that it comes from
    left_packed: Callable[[Stored, Packing], object] = _ignore  # each array that is not decoded
    remark: Callable[[str], object] = _ignore  # what else the file holds


def _path_or_file(caller: str, f: Any, methods: tuple[str, ...]) -> str | IO[bytes]:
    if isinstance(f, str | bytes | os.PathLike):
        if isinstance(f, bytes) and (b"\0" in f or len(f) > 4096):
            raise TypeError(f"{caller}: got the bytes of a file in place of its path; wrap them in io.BytesIO")
        if not os.fspath(f):
            raise FileNotFoundError(f"{caller}: the path is empty")
        return os.fsdecode(f)
    if isinstance(f, io.TextIOBase):
        raise TypeError(f"{caller}: the file is open as text; open it in binary mode")
    if not all(hasattr(f, method) for method in methods):
        wanted = ", ".join(methods)
        raise TypeError(f"{caller}: f must be a path or a binary file with {wanted}, got a {type(f).__name__}")
    file: IO[bytes] = f
    return file


def _flag(caller: str, name: str, value: object) -> bool:
    if value not in (None, True, False):
        raise TypeError(f"{caller}: {name} must be True or False, got {value!r}")
    return bool(value)


def format_for(name: object) -> str:
    """The format that a name asks for."""
    suffix = os.path.splitext(name.rstrip("/" + os.sep))[1] if isinstance(name, str) else ""
    return SUFFIXES.get(suffix.lower(), "torch")


def save(
    obj: Any,
    f: FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    *,
    compact: bool = False,
    durable: bool = False,
) -> None:
    """Write an object that holds tensors to a path or a binary file.

    The suffix chooses the format: ``.safetensors``, ``.h5`` or ``.hdf5``, ``.npy``, ``.npz`` or ``.zarr``. Any other
    gets PyTorch's zip checkpoint, which holds whatever can be pickled and keeps views together. It stores a view's
    whole storage, unless ``compact`` is true. A path is replaced in one step, so a failed save leaves the old file.
    With ``durable``, that holds through a power cut too, and the new file is on the disk when the call returns.

    ``pickle_module`` and ``pickle_protocol`` apply only to PyTorch's format.
    """
    from ndtensor.serialization import _formats

    if isinstance(obj, str | os.PathLike) and not (isinstance(f, str | bytes | os.PathLike) or hasattr(f, "write")):
        raise TypeError("save: the object comes first and the path second, as in save(x, path)")
    target = _path_or_file("save", f, ("write",))
    kind = format_for(getattr(target, "name", None) or getattr(target, "path", target))  # fsspec's have a path
    if not hasattr(pickle_module, "Pickler"):
        raise TypeError(f"save: pickle_module must be a module with a Pickler, got {pickle_module!r}")
    if type(pickle_protocol) is not int or pickle_protocol not in (-1, *range(2, pickle.HIGHEST_PROTOCOL + 1)):
        raise ValueError(f"save: pickle_protocol must be from 2 to {pickle.HIGHEST_PROTOCOL}, got {pickle_protocol!r}")
    if kind != "torch" and (pickle_module is not pickle or pickle_protocol != 2):
        raise ValueError(f"save: the {kind} format holds no pickle, so leave out pickle_module and pickle_protocol")
    compact, durable = _flag("save", "compact", compact), _flag("save", "durable", durable)
    if durable and not isinstance(target, str):
        raise ValueError("save: durable=True needs a path, because a file object is written in place")
    protocol = pickle.HIGHEST_PROTOCOL if pickle_protocol < 0 else pickle_protocol
    _formats.write(kind, obj, target, pickle_module, protocol, compact, durable)


def load(
    f: FileLike,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    decode: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read a file in any format that ``save`` writes, or PyTorch's legacy one. The content decides, not the name.

    ``f`` is a path, a binary file, or a URL that fsspec opens with ``storage_options``. It may also be netCDF4, a
    zipped Zarr store, or the index of sharded Hugging Face weights.

    ``map_location`` is a device for all tensors, a dict from saved tags to devices, or a function of a CPU storage and
    its tag. With ``"dask"`` and a path, nothing is read until it is needed. ``mmap=True`` maps the file copy-on-write.

    HDF5, netCDF4 and Zarr arrays may be packed. ``decode=True`` applies their ``scale_factor`` and ``add_offset``, and
    turns fill values into NaN. Otherwise the stored numbers come back, with a warning unless ``decode=False``.

    Nothing in the file runs code unless ``weights_only=False`` or a ``pickle_module`` is given. A file that is refused
    or damaged raises ``serialization.LoadError``. Other keywords, such as ``encoding``, go to the unpickler.
    """
    return load_for_caller(
        f, map_location, pickle_module, weights_only, mmap, decode, storage_options, pickle_load_args
    )


def load_for_caller(
    f: FileLike,
    map_location: MapLocation,
    pickle_module: Any,
    weights_only: bool | None,
    mmap: bool | None,
    decode: bool | None,
    storage_options: Mapping[str, Any] | None,
    pickle_load_args: Mapping[str, Any],
) -> Any:
    """The body of each public ``load``. A warning points at the line that called that."""
    if _flag("load", "weights_only", weights_only) and pickle_module is not None:
        raise RuntimeError("load: a pickle_module can run any code, so it cannot go with weights_only=True")
    if pickle_module is not None and not hasattr(pickle_module, "Unpickler"):
        raise TypeError(f"load: pickle_module must be a module with an Unpickler, got {pickle_module!r}")
    if pickle_module is None and (unknown := pickle_load_args.keys() - {"encoding", "errors"}):
        name = min(unknown)
        raise TypeError(f"load: unexpected keyword {name!r}{_IN_PLACE_OF.get(name, '')}")
    trusted = pickle_module is not None or (weights_only is not None and not weights_only)
    options = {"encoding": "utf-8", **pickle_load_args}
    packed: list[Packing] = []
    request = Request(
        Locator(map_location),
        trusted,
        _flag("load", "mmap", mmap),
        pickle_module=pickle_module,
        pickle_options=options,
        decode=_flag("load", "decode", decode),
        storage_options=storage_options,
        left_packed=lambda stored, packing: packed.append(packing),
    )
    found = read(f, request)[1]
    if packed and decode is None:
        advice = "pass decode=True for the values, or decode=False to keep the stored numbers with no warning"
        warnings.warn(f"load: {still_packed(packed)}; {advice}", stacklevel=3)
    return found


def still_packed(packed: list[Packing]) -> str:
    arrays = ", ".join(f"'{printable(each.array, 60)}'" for each in packed[:5]) + ", ..." * (len(packed) > 5)
    attributes = ", ".join(dict.fromkeys(name for each in packed for name in each.attributes))
    return f"the numbers in {arrays} are as stored, without their {attributes} applied"


def read(f: FileLike, request: Request) -> tuple[str, Any]:
    """The name of a file's format, and its contents."""
    from ndtensor.serialization import _formats, _remote

    source = _path_or_file("load", f, ("read", "seek", "tell"))
    if request.storage_options and not isinstance(source, str):
        raise ValueError("load: storage_options apply only to a URL, not to a file object")
    location = _remote.resolve(source, request.storage_options) if isinstance(source, str) else source
    if request.mapped and not isinstance(location, str):
        raise ValueError("load: mmap=True needs a path, not a file object or a URL")
    try:
        return _formats.read(location, request)
    except LoadError as error:
        error.args = (f"load: {repr(source) if isinstance(source, str) else 'the stream'}: {error}",)
        raise
