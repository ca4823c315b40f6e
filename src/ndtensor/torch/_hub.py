"""Downloading weights, and keeping them where PyTorch does."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import urllib.request
from typing import Any
from urllib.parse import urlparse

from ndtensor.serialization._errors import printable
from ndtensor.serialization._locations import MapLocation
from ndtensor.serialization._target import new_file
from ndtensor.torch.serialization import load

__all__ = ["HASH_REGEX", "download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_BLOCK, _PATIENCE_SECONDS = 1 << 20, 60
_chosen: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TORCH_HOME") or os.path.join(cache, "torch"))


def get_dir() -> str:
    """The folder for downloads: that of ``set_dir``, else ``hub`` in ``TORCH_HOME`` or in ``~/.cache/torch``."""
    return os.path.join(_get_torch_home(), "hub") if _chosen is None else _chosen


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the folder for downloads."""
    global _chosen
    _chosen = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download to a file, which appears only when it is whole and its SHA-256 starts with ``hash_prefix``.

    ``progress`` counts the mebibytes on a terminal.
    """
    request, digest, done = urllib.request.Request(url, headers={"User-Agent": "ndtensor"}), hashlib.sha256(), 0
    shows = progress and sys.stderr is not None and sys.stderr.isatty()
    with (
        urllib.request.urlopen(request, timeout=_PATIENCE_SECONDS) as response,
        new_file(os.path.expanduser(dst), False) as file,
    ):
        while block := response.read(_BLOCK):
            digest.update(block)
            done += file.write(block)
            if shows:
                print(f"{done / _BLOCK:.0f} MiB", end="\r", file=sys.stderr, flush=True)
        if done != (promised := int(response.headers.get("Content-Length", done))):
            raise OSError(f"download_url_to_file: {printable(url)} ended after {done} of {promised} bytes; try again")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"download_url_to_file: invalid hash value for {printable(url)}: expected {hash_prefix}, got "
                f"{digest.hexdigest()}. The file is damaged or has been replaced, and was not kept"
            )


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool | None = None,
) -> Any:
    """``load`` of a file that is downloaded once. ``check_hash`` takes the start of its SHA-256 from "name-hash.pth".

    Unlike PyTorch's, it lets the file run code only if it is given ``weights_only=False``.
    """
    name = os.path.basename(urlparse(url).path) if file_name is None else file_name
    if name in ("", ".", ".."):
        raise ValueError(f"load_state_dict_from_url: {printable(url)} does not end in a file's name; pass file_name")
    folder = os.path.join(get_dir(), "checkpoints") if model_dir is None else model_dir
    if not os.path.exists(path := os.path.join(folder, name)):
        found = HASH_REGEX.search(name) if check_hash else None
        os.makedirs(folder, exist_ok=True)
        if progress:
            print(f"Downloading {printable(url)} to {printable(path)}", file=sys.stderr)
        download_url_to_file(url, path, found and found[1], progress)
    return load(path, map_location, weights_only=weights_only)
