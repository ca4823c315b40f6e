"""``check=True``: a derivative against finite differences, in one random direction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.grad_mode import no_grad
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.modes import is_batched, pooled
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo
from ndtensor._transforms import containers
from ndtensor.autograd._trace import Trace

_STEPS = (1, 30, 1 / 30)
"""In units of the usual step. A right derivative agrees at one of them."""


def _direction(x: Tensor, rng: np.random.Generator) -> Tensor:
    """In proportion to each element, so that a small one keeps its sign."""
    parts = rng.uniform(0.5, 1, (2, *x.shape)) * rng.choice([-1, 1], (2, *x.shape))
    numbers = asarray(parts[0] + 1j * parts[1] if x.is_complex() else parts[0], device=x.device).to(x.dtype)
    return numbers * x.abs().where(x != 0, 1.0)


def _wide(x: Tensor) -> Tensor:
    return x.detach().to("cpu", dtypes.complex128 if x.is_complex() else dtypes.float64)


@no_grad
def check_derivative(trace: Trace, blocks: Sequence[Sequence[Tensor]]) -> None:
    """``blocks`` has the Jacobian of each result for each argument."""
    rng = np.random.default_rng(0)
    directions = [_direction(x, rng) for x in trace.point]
    eps = max([float(finfo(x.dtype).eps) for x in (*trace.point, *trace.outputs)])
    slopes, sizes = list[Any](), list[Any]()
    for y, row in zip(trace.outputs, blocks):
        terms = [
            (_wide(block).conj() * _wide(v)).real.reshape(y.numel(), v.numel()) for block, v in zip(row, directions)
        ]
        slopes.append(sum([each.sum(axis=1) for each in terms]))
        sizes.append(sum([each.abs().sum(axis=1) for each in terms]))
    agrees, estimates = list[Any]([False] * len(slopes)), list[Tensor]()
    for step in [factor * eps ** (1 / 3) for factor in _STEPS if factor * eps ** (1 / 3) < 0.25]:
        with np.errstate(all="ignore"):
            sides = [trace.call([x + h * v for x, v in zip(trace.point, directions)])[0] for h in (step, -step)]
            for at, pair in enumerate(zip(*map(containers.leaves, sides))):
                high, low = (_wide(asarray(each)).reshape(-1) for each in pair)
                estimates.append(estimate := (high - low) / (2 * step))
                slack = max(30 * math.sqrt(eps), 1e-5) * sizes[at] + 10 * eps * (high.abs() + low.abs()) / step
                agrees[at] = agrees[at] | (((slopes[at] - estimate).abs() <= slack) & slack.isfinite())
        if all(pooled(each.all(), "all") for each in agrees):
            return
    at = next(at for at, each in enumerate(agrees) if not pooled(each.all(), "all"))
    raise RuntimeError(
        f"{trace.name}: check=True has found a wrong derivative. {_details(at, agrees[at], slopes[at], estimates[at])}"
        "The function may take a special-case branch or have a kink at this point, as at 0 or a tie; or it is random, "
        "or part of it leaves the graph. Try a point nearby"
    )


def _details(result: int, agrees: Tensor, slopes: Tensor, estimates: Tensor) -> str:
    if is_batched(agrees):
        return f"Result {result} disagrees with finite differences for some element of the batch. "
    at = int((~agrees).nonzero()[0, 0])
    where = f"element {at} of result {result}" if agrees.numel() > 1 or result else "the result"
    return (
        f"Along a random direction, autograd gives {where} the slope {slopes[at].item():.6g}, "
        f"and finite differences {estimates[at].item():.6g}. "
    )
