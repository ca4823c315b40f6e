"""Seeds and the state of the default generator, which serves every device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ndtensor._core.tensor import Tensor
from ndtensor._methods.sampling import Generator, default_generator

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, and return it. The numbers are not PyTorch's for the same seed."""
    return default_generator().manual_seed(int(seed))


def seed() -> int:
    """Seed the default generator from the operating system, and return the seed."""
    return default_generator().seed()


def initial_seed() -> int:
    """The last seed of the default generator."""
    return default_generator().initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator, as a uint8 tensor."""
    return default_generator().get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Go on from where ``get_rng_state`` was called."""
    default_generator().set_state(new_state)


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True) -> Iterator[None]:
    """Put the default generator back as it was when the block ends. That covers any ``devices``."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)
