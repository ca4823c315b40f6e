"""What takes the place of an entry that cannot be loaded, so that the command can still list and convert the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from ndtensor.serialization._errors import LoadError, parsing, printable

UNSUPPORTED_TENSOR = "unsupported tensor"


class StandIn:
    """Takes the place of an object whose class is not allowed, or that has a ``cause`` not to load. It does nothing."""

    def __init__(self, name: str, *contents: Any, cause: str | None = None, is_tensor: bool = False) -> None:
        self.name, self.contents, self.cause = name, list(contents), cause
        self.is_tensor = is_tensor or name.startswith((UNSUPPORTED_TENSOR, "torch._utils._rebuild"))  # or it may be

    def __reduce__(self) -> NoReturn:
        raise self.error()

    def holding(self, *contents: Any) -> StandIn:
        """One for an object that is made from this one."""
        return StandIn(self.name, *contents, cause=self.cause, is_tensor=self.is_tensor)

    def as_tensor(self) -> StandIn:
        """One for a tensor that is made from this one."""
        name = (
            self.name
            if self.cause or self.name.startswith(UNSUPPORTED_TENSOR)
            else f"{UNSUPPORTED_TENSOR}: {self.name}"
        )
        return StandIn(name, cause=self.cause, is_tensor=True)

    def error(self) -> LoadError:
        return refusal(self.name) if self.cause is None else LoadError(self.cause)


def refusal(name: str) -> LoadError:
    if name.rpartition(".")[0] in ("torch", "torch._utils") or name.startswith(UNSUPPORTED_TENSOR):
        return LoadError(f"it uses {printable(name)}, which ndtensor does not support")
    return LoadError(
        f"it needs {printable(name)}, which is not on the allow-list, and could run code. If you trust the file, pass "
        "weights_only=False, or allow that name with ndtensor.serialization.add_safe_globals"
    )


def entry(stand_ins: bool, read: Callable[..., Any], *arguments: Any, is_tensor: bool = True) -> Any:
    """What ``read`` gives. With ``stand_ins``, its failure is kept for whoever asks for this entry."""
    if not stand_ins:
        return read(*arguments)
    try:
        with parsing("an entry"):
            return read(*arguments)
    except (LoadError, ImportError) as error:
        return StandIn("unread", cause=str(error), is_tensor=is_tensor)
