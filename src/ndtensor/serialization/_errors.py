"""The one error that a refused file gives."""

from __future__ import annotations

import contextlib
import importlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any


class LoadError(pickle.UnpicklingError, RuntimeError):
    """A file is damaged, is in no known format, or holds something that is not allowed or not supported."""

    __module__ = "ndtensor.serialization"


def corrupt(cause: str) -> LoadError:
    return LoadError(f"the file is corrupt: {cause}")


def truncated(cause: str) -> LoadError:
    return LoadError(f"the file is truncated: {cause}; copy or download it again")


def changed(path: str, advice: str = "") -> LoadError:
    message = f"{path!r} has been changed, replaced or removed since this tensor was loaded; load it again"
    return LoadError(f"{message}. {advice}" if advice else message)


def changed_during_load() -> LoadError:
    return LoadError("it was replaced or written to while it was being read; load it again")


def require(condition: object, cause: str) -> None:
    if not condition:
        raise corrupt(cause)


def printable(text: str, limit: int = 200) -> str:
    """Text from a file, in a form that cannot steer a terminal."""
    shown = text[:limit]
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    return shown + "..." * (len(text) > limit)


@contextlib.contextmanager
def parsing(what: str) -> Iterator[None]:
    """Whatever a parser raises on bad bytes becomes a ``LoadError``. Faults of the machine pass."""
    try:
        yield
    except (LoadError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # C code that goes on after a failed callback wraps it
            raise error.__cause__ from None
        if (isinstance(error, OSError) and error.errno) or vars(error).get("_is_users_own"):
            raise
        raise corrupt(f"{what} cannot be read ({type(error).__name__}: {printable(str(error))})") from error


@contextlib.contextmanager
def users_own() -> Iterator[None]:
    """What the user's own code raises says nothing about the file, so ``parsing`` lets it pass."""
    try:
        yield
    except Exception as error:
        vars(error)["_is_users_own"] = True
        raise


@contextlib.contextmanager
def one_version(has_changed: Callable[[], bool]) -> Iterator[None]:
    """Around a load. If a writer has been at work, neither the result nor an error says anything about the file."""
    try:
        yield
    except Exception as error:
        if has_changed():
            raise changed_during_load() from error
        raise
    if has_changed():
        raise changed_during_load()


def extra(module: str, name: str) -> Any:
    """An optional library."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        advice = f"run `pip install {package}`, or add the extra ndtensor[{name}]"
        raise ImportError(f"this format needs {package}; {advice}") from error
