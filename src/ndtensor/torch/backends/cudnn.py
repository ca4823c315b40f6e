"""cuDNN, which is not used."""

from ndtensor.torch import _backends
from ndtensor.torch._offer import offer as _offer

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available", "is_built", "version"]

allow_tf32, benchmark, deterministic, enabled = True, False, False, True


def version() -> None:
    """Always ``None``."""


is_available = is_built = _backends.is_available

_offer(globals())
