"""Modes and settings that ``ndtensor`` has under another name."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ndtensor import cuda
from ndtensor._core import checks
from ndtensor._core.autograd.grad_mode import enable_grad, no_grad

__all__ = [
    "are_deterministic_algorithms_enabled", "get_num_interop_threads", "inference_mode",
    "set_float32_matmul_precision", "set_num_interop_threads",
    "set_printoptions", "use_deterministic_algorithms",
]  # fmt: skip

_PRINT_PROFILES = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": 2**62, "edgeitems": 3, "linewidth": 80},
}
_is_deterministic = False


def inference_mode(mode: Any = True) -> Any:
    """``no_grad``, for a ``with`` block or as a decorator; ``enable_grad`` if ``mode`` is false."""
    if callable(mode):
        return no_grad(mode)
    checks.flag("inference_mode", "mode", mode)
    return no_grad() if mode else enable_grad()


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for repeatable results, which the CPU always gives. With a GPU this raises, or warns with ``warn_only``."""
    if mode and cuda.is_available():
        problem = "use_deterministic_algorithms: a GPU adds at repeated indices in no fixed order"
        if not warn_only:
            raise NotImplementedError(f"{problem}; pass warn_only=True, or hide the GPUs with CUDA_VISIBLE_DEVICES")
        warnings.warn(problem, stacklevel=2)
    global _is_deterministic
    _is_deterministic = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    """What ``use_deterministic_algorithms`` was last given."""
    return _is_deterministic


def _assert(condition: Any, message: str) -> None:
    """``assert``, in the form that libraries use so that they can be traced."""
    if not condition:
        raise AssertionError(message)


def get_num_interop_threads() -> int:
    """Always 1: each op runs when it is called, in the caller's thread."""
    return 1


def set_num_interop_threads(num_threads: int, /) -> None:
    """Limit how many ops run side by side. Every limit is met, since they run one at a time."""
    checks.count("set_num_interop_threads", "the count", num_threads, 1)


def set_float32_matmul_precision(precision: str) -> None:
    """Set the least precision that a product may have. Every level is met, since each is computed in full."""
    checks.choice("set_float32_matmul_precision", "precision", precision, ("highest", "high", "medium"))


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. They use NumPy's print options, so arrays change too."""
    checks.choice("set_printoptions", "profile", profile, (None, *_PRINT_PROFILES))
    if sci_mode:
        raise ValueError("set_printoptions: sci_mode=True is not offered; format the numbers yourself")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    options: dict[str, Any] = dict(_PRINT_PROFILES.get(profile or "", {}))
    options.update({key: value for key, value in given.items() if value is not None})
    np.set_printoptions(**options, suppress=None if sci_mode is None else True)
