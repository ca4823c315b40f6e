"""PyTorch's spelling of ``ndtensor.autograd.checkpoint``."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ndtensor import autograd
from ndtensor._core import checks

__all__ = ["checkpoint", "checkpoint_sequential"]

R = TypeVar("R")


def checkpoint(
    function: Callable[..., R],
    /,
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    early_stop: bool = True,
    **options: Any,
) -> R:
    """Call ``function``, and let backward compute its intermediate values again instead of keeping them.

    The function runs once and backward repeats its kernels, so the gradients are always those of the plain call.
    That meets every setting of the four named options.
    """
    checks.choice("checkpoint", "determinism_check", determinism_check, ("default", "none"))
    if options.pop("context_fn", None) is not None or options.pop("debug", False):
        raise ValueError("checkpoint: context_fn and debug are not offered, since the function never runs again")
    return autograd.checkpoint(function, *args, **options)


def _in_turn(functions: list[Callable[[Any], Any]], x: Any) -> Any:
    for function in functions:
        x = function(x)
    return x


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run a ``Sequential`` or a list of functions in ``segments`` parts, with each but the last checkpointed."""
    steps = list(functions)
    size = len(steps) // checks.count("checkpoint_sequential", "segments", segments, 1)
    if not size:
        raise ValueError(f"checkpoint_sequential: cannot cut {len(steps)} functions into {segments} segments")
    for _ in range(segments - 1):
        input, steps = autograd.checkpoint(_in_turn, steps[:size], input), steps[size:]
    return _in_turn(steps, input)
