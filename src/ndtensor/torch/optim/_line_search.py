"""A line search for the strong Wolfe conditions: Algorithms 3.5 and 3.6 of Nocedal and Wright."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ndtensor._core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    """The function at one step along the line."""

    step: float
    loss: float
    slope: float
    gradient: Tensor


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where, within bounds, the cubic through two trials is least. Failing that, the middle."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        first = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        second = math.sqrt(first * first - a.slope * b.slope)
        found = b.step - (b.step - a.step) * (b.slope + second - first) / (b.slope - a.slope + 2 * second)
    except (ValueError, ZeroDivisionError):
        found = math.nan
    return (low + high) / 2 if math.isnan(found) else min(max(found, low), high)


def strong_wolfe(evaluate: Callable[[float], Trial], start: Trial, step: float, finest: float, most: int) -> Trial:
    """A trial that lowers the loss and flattens the slope enough, or the best of ``most + 1``."""

    def is_too_high(trial: Trial) -> bool:
        return not trial.loss <= start.loss + _DECREASE * trial.step * start.slope  # NaN is too

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    best, trial, count = start, evaluate(step), 0
    while not (is_too_high(trial) or (count > 1 and trial.loss >= best.loss)):
        if is_flat(trial) or count >= most:
            return trial
        if trial.slope >= 0:
            break
        step = _cubic_minimum(best, trial, trial.step + 0.01 * (trial.step - best.step), 10 * trial.step)
        best, trial, count = trial, evaluate(step), count + 1

    best, other = (trial, best) if trial.loss < best.loss else (best, trial)
    was_near_an_end = False
    while count < most and abs(other.step - best.step) >= finest:
        low, high = sorted((best.step, other.step))
        step, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_an_end = min(high - step, step - low) < margin
        if is_near_an_end and (was_near_an_end or not low < step < high):  # or the bracket would hardly shrink
            step, is_near_an_end = min(max(step, low + margin), high - margin), False
        trial, count, was_near_an_end = evaluate(step), count + 1, is_near_an_end
        if is_too_high(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.step - best.step) >= 0 else other
    return best
