"""What programs ask about PyTorch's optional libraries. None of them is used here."""

from __future__ import annotations

from typing import Any

from ndtensor.torch._offer import not_offered


class _Absent:
    """A library that is not used. Its flags can be set, and choose nothing, as in a PyTorch built without it."""

    allow_tf32: bool

    def __init__(self, name: str, **flags: object) -> None:
        self._name = name
        vars(self).update(flags)

    def is_available(self) -> bool:
        """Always false."""
        return False

    is_built = is_available

    def __getattr__(self, name: str) -> Any:
        return not_offered(f"ndtensor.torch.backends.{vars(self).get('_name')}", name)


def is_available() -> bool:
    """Always false."""
    return False
