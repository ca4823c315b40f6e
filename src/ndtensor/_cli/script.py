"""``ndtensor run``: a script, as ``python`` would run it after ``install()`` of ``ndtensor.scipy`` or ``torch``."""

from __future__ import annotations

import argparse
import importlib
import os
import runpy
import sys
from collections.abc import Sequence

from ndtensor._cli.reading import tell


def existing(path: str) -> str:
    if not os.path.isfile(path):
        raise argparse.ArgumentTypeError(f"there is no file {path!r}")
    return path


def run(path: str, arguments: Sequence[str], as_torch: bool) -> int:
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        importlib.import_module("ndtensor.torch" if as_torch else "ndtensor.scipy").install()
    except ImportError as error:
        tell(str(error))
        return 1
    sys.argv[:] = [path, *arguments]
    runpy.run_path(path, run_name="__main__")
    return 0
