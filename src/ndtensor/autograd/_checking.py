"""``check=True``: a derivative against finite differences, in one random direction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.grad_mode import enable_grad, no_grad
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.modes import is_batched
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo
from ndtensor._ops.shape.manipulation import concat
from ndtensor._transforms import containers
from ndtensor.autograd._trace import Trace, traced_argument

_STEPS = (1, 1 / 30, 30, 1e-3, 1e3, 3e4)
"""In units of the usual step. A right derivative agrees at one of them."""


def _direction(x: Tensor, rng: np.random.Generator) -> Tensor:
    """In proportion to each element, so that a small one keeps its sign. A symmetric matrix stays so."""
    parts = rng.uniform(0.5, 1, (2, *x.shape)) * rng.choice([-1, 1], (2, *x.shape))
    numbers = asarray(parts[0] + 1j * parts[1] if x.is_complex() else parts[0], device=x.device).to(x.dtype)
    if x.ndim > 1 and x.shape[-1] == x.shape[-2]:
        half = numbers.tril(-1) + numbers.tril().triu().real / 2
        numbers = (half + half.mH).where((x == x.mH).all(), numbers)
    return numbers * x.abs().where(x != 0, 1.0).where(x.isfinite(), 0.0)


def _flat(tensors: Sequence[Any]) -> Tensor:
    return concat([_wide(asarray(x)).reshape(-1) for x in tensors])


def _wide(x: Tensor) -> Tensor:
    return x.detach().to("cpu", dtypes.complex128 if x.is_complex() else dtypes.float64)


def _difference(trace: Trace, directions: Sequence[Tensor], step: float) -> Tensor:
    sides = []
    for signed in (step, -step):
        inputs = [traced_argument(trace.name, x + signed * v) for x, v in zip(trace.point, directions)]
        with enable_grad():  # the function may differentiate in turn
            returned = trace.call(inputs)[0]
        sides.append(_flat(containers.leaves(returned)))
    return (sides[0] - sides[1]) / (2 * step)


@no_grad
@np.errstate(all="ignore")
def check_derivative(trace: Trace, blocks: Sequence[Sequence[Tensor]]) -> None:
    """``blocks`` has the Jacobian of each result for each argument."""
    rng, values, slopes, squares = np.random.default_rng(0), _flat(trace.outputs), [], []
    directions = [_direction(x, rng) for x in trace.point]
    for y, row in zip(trace.outputs, blocks):
        terms = [(_wide(block).conj() * v).real.where(v != 0, 0.0) for block, v in zip(row, map(_wide, directions))]
        terms = [each.reshape(y.numel(), v.numel()) for each, v in zip(terms, directions)]
        slopes.append(sum([each.sum(axis=1) for each in terms]))
        squares.append(sum([each.square().sum(axis=1) for each in terms]))
    slope, eps = _flat(slopes), max([float(finfo(x.dtype).eps) for x in (*trace.point, *trace.outputs)])
    tolerance, differs, usual = max(eps**0.25, 1e-5) * _flat(squares).sqrt(), values.isfinite(), values
    for factor in _STEPS:
        if (step := factor * eps ** (1 / 3)) > 0.25 or step < 100 * eps:
            continue
        near, far = _difference(trace, directions, step), _difference(trace, directions, 2 * step)
        estimate, slack = (4 * near - far) / 3, tolerance
        if factor == 1:  # only here do the errors of truncation and rounding count as an excuse
            usual, slack = estimate, slack + (near - far).abs() + 4 * eps * values.abs() / step
        differs = differs & ~(((slope - estimate).abs() <= slack) & slack.isfinite())
        if not anywhere(differs):
            return
    raise RuntimeError(
        f"{trace.name}: check=True has found a wrong derivative. {_details(differs, slope, usual)} "
        "The function may take a special-case branch or have a kink at this point, as at 0 or a tie; or it is random, "
        "or part of it leaves the graph. Try a point nearby"
    )


def _details(differs: Tensor, slopes: Tensor, estimates: Tensor) -> str:
    if is_batched(differs):
        return "Finite differences disagree for some element of the batch."
    at = int(differs.nonzero()[0, 0])
    where = f"element {at} of the flattened results" if differs.numel() > 1 else "the result"
    return (
        f"Along a random direction, autograd gives {where} the slope {slopes[at].item():.6g}, "
        f"and finite differences {estimates[at].item():.6g}."
    )
