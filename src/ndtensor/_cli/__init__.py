"""The ``ndtensor`` command."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import ndtensor
from ndtensor._cli import convert, info, inspect, script
from ndtensor._cli.contents import in_flags
from ndtensor._cli.reading import tell
from ndtensor.serialization import LoadError
from ndtensor.serialization._errors import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """It quotes the arguments, which a wildcard may have filled with the names of files."""
        super().error(printable(message, 1000))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ndtensor", description="Look into tensor files, convert between them, and run scripts.")
    parser.add_argument("--version", action="version", version=f"ndtensor {ndtensor.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    looking = command("inspect", "list a file's keys, shapes, dtypes and sizes, without reading the data")
    looking.add_argument("file")
    looking.add_argument("--json", action="store_true", help="print the list as JSON")
    looking.set_defaults(run=lambda given: inspect.run(given.file, given.json))

    moving = command("convert", "write a file's contents in another format, a piece at a time")
    moving.add_argument("source", metavar="IN")
    moving.add_argument("target", metavar="OUT", help=f"its suffix chooses the format: {convert.SUFFIX_LIST}")
    moving.add_argument("--key", action="append", default=[], help="take only this entry; repeat it to go deeper")
    moving.add_argument("--tensors-only", action="store_true", help="keep only the tensors, under dotted names")
    moving.add_argument("--trust", action="store_true", help="let the file run code, as weights_only=False does")
    moving.add_argument("--decode", action="store_true", help="apply the scale, offset and fill value of packed data")
    moving.set_defaults(
        run=lambda given: convert.run(
            given.source, given.target, given.key, given.tensors_only, given.trust, given.decode
        )
    )

    running = command("run", "run a Python script whose calls of SciPy take tensors and have gradients")
    running.add_argument("--as-torch", action="store_true", help="instead, run a PyTorch script without PyTorch")
    running.add_argument("script", type=script.existing)
    running.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")

    command("info", "show the devices, threads and versions").set_defaults(run=lambda given: info.run())
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    given = _parser().parse_args(arguments)
    if "script" in given:  # its errors and its output are its own
        return script.run(given.script, given.arguments, given.as_torch)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        given.run(given)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (LoadError, OSError, ValueError, TypeError, ImportError, MemoryError) as error:
        message = str(error).removeprefix("load: ").removeprefix("save: ") or type(error).__name__
        tell(in_flags(message))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
