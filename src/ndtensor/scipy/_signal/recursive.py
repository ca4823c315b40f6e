"""Recursive filters. SciPy runs them, and the adjoint of a filter is the same one backwards in time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.signal

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.memory.layout import chunks_of
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import SHARED, ArrayLike, Host, floats, namesake, refuse
from ndtensor.scipy._ndimage.images import along, correlated

_offered = namesake(scipy.signal)


def _reversed(x: Tensor) -> Tensor:
    return xp.flip(x, axis=-1)


def _moving_sum(b: Tensor, x: Tensor) -> Tensor:
    """The filter that has no poles."""
    return correlated(xp.pad(x, {-1: (len(b) - 1, 0)}), along(_reversed(b), x, x.ndim - 1))


def _lfilter_on_host(b: Host, a: Host, x: Host, state: Host | None = None) -> Any:
    return scipy.signal.lfilter(b, a, x) if state is None else scipy.signal.lfilter(b, a, x, zi=state)[0]


def _lengths(x: Tensor) -> tuple[int, ...]:
    """Of the chunks of the last axis."""
    return (chunks_of(x) or [x.shape[-1:]])[-1]


def _chunk_by_chunk(function: Callable[..., Any], coefficients: list[Tensor], x: Tensor, state: Tensor) -> Tensor:
    """``function`` gives a chunk of the output, and the state that the next one starts from."""
    parts, cores = [], [*[each.ndim for each in coefficients], 1, state.ndim - x.ndim + 1]
    for part in x.split(_lengths(x), -1):
        results = (part.shape[-1:], x.dtype), (state.shape[x.ndim - 1 :], x.dtype)
        y, state = on_host(function, [*coefficients, part, state], cores, *results, unbatched=len(coefficients))
        parts.append(y)
    return xp.concat(parts, axis=-1)


def _lfilter_from(b: Host, a: Host, x: Host, state: Host) -> Any:
    return scipy.signal.lfilter(b, a, x, zi=state)


def _lfilter(b: Tensor, a: Tensor, x: Tensor, state: Tensor | None) -> Tensor:
    if len(_lengths(x)) > 1 and (order := max(len(a), len(b)) - 1):
        return _chunk_by_chunk(
            _lfilter_from, [b, a], x, x.new_zeros((*x.shape[:-1], order)) if state is None else state
        )
    given = [b, a, x] if state is None else [b, a, x, state]
    out: Tensor = on_host(_lfilter_on_host, given, [1] * len(given), (x.shape[-1:], x.dtype), unbatched=2)
    return out


def _through_poles(g: Tensor, x2: Tensor, shared: list[Tensor]) -> Tensor:
    """The cotangent of the sum that the recursion starts from."""
    if not shared:
        shared.append(_reversed(_LFILTER(x2.new_ones(1), x2, _reversed(g), None)).contiguous())
    return shared[0]


def _lagged_products(h: Tensor, x: Tensor, count: int) -> Tensor:
    n, h = x.shape[-1], h.conj() if h.is_complex() else h
    return xp.stack([xp.vecdot(h[..., lag:], x[..., : max(n - lag, 0)]).sum() for lag in range(count)])


def _input_vjp(g: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    return _reversed(_LFILTER(x1, x2, _reversed(g), None))


def _state_vjp(g: Tensor, x1: Tensor, x2: Tensor, shared: list[Tensor]) -> Tensor:
    order = max(len(x1), len(x2)) - 1
    return xp.pad(_through_poles(g, x2, shared)[..., :order], {-1: (0, max(order - g.shape[-1], 0))})


_LFILTER: Composite = Composite(
    "lfilter",
    _lfilter,
    Rule(lambda g, x2, x3, x_shape, shared: _lagged_products(_through_poles(g, x2, shared), x3, x_shape[0])),
    Rule(lambda g, x2, y, shared: -_lagged_products(_through_poles(g, x2, shared), y, len(x2))),
    Rule(_input_vjp),
    Rule(_state_vjp),
    derived=SHARED,
    holomorphic=True,
)
"""The first element of the denominator must be the constant 1."""


def _sosfilt_on_host(sos: Host, x: Host) -> Any:
    return scipy.signal.sosfilt(sos.copy(), x)  # it refuses coefficients that are read-only


def _sosfilt_from(sos: Host, x: Host, state: Host) -> Any:
    y, state = scipy.signal.sosfilt(sos.copy(), x, zi=np.moveaxis(state, -2, 0))
    return y, np.moveaxis(state, 0, -2)


def _sosfilt(sos: Tensor, x: Tensor) -> Tensor:
    if len(_lengths(x)) > 1:
        return _chunk_by_chunk(_sosfilt_from, [sos], x, x.new_zeros((*x.shape[:-1], len(sos), 2)))
    out: Tensor = on_host(_sosfilt_on_host, (sos, x), (2, 1), (x.shape[-1:], x.dtype), unbatched=1)
    return out


_SOSFILT: Composite = Composite(
    "sosfilt",
    _sosfilt,
    None,
    Rule(lambda g, x1: _reversed(_SOSFILT(x1, _reversed(g)))),
    holomorphic=True,
)
"""All the sections in one pass, for constant coefficients."""


def _normalized(name: str, b: Tensor, a: Tensor) -> tuple[Tensor, Tensor]:
    b, a = xp.atleast_1d(b), xp.atleast_1d(a)
    if a.ndim != 1 or b.ndim != 1 or not (a.size and b.size):
        raise ValueError(f"{name}: b and a must be vectors that are not empty, got shapes {b.shape} and {a.shape}")
    raise_if(a[0] == 0, ValueError, f"{name}: the first coefficient of a must not be zero")
    return b / a[0], xp.concat([a.new_ones(1), a[1:] / a[0]])


def _filtered(b: Tensor, a: Tensor, x: Tensor, state: Tensor | None = None) -> Tensor:
    if not x.size:
        return x.clone()
    return _moving_sum(b, x) if len(a) == 1 and state is None else _LFILTER(b, a, x, state)


def _final_state(b: Tensor, a: Tensor, x: Tensor, y: Tensor, state: Tensor) -> Tensor:
    """What the last inputs and outputs, and any of the first state that is left, add to the coming outputs."""
    order, n = state.shape[-1], x.shape[-1]
    count = min(order, n)

    def carried(weights: Tensor, past: Tensor) -> Tensor:
        return _moving_sum(weights, xp.pad(past[..., n - count :], {-1: (0, order)}))[..., count:]

    return carried(b, x) - carried(a, y) + xp.pad(state[..., count:], {-1: (0, count)})


@_offered
def lfilter(b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike = None) -> Any:
    """The output of the filter ``b / a``, and with the initial state ``zi`` the final one too."""
    b, a, x, *given = floats("lfilter", b, a, x, *([] if zi is None else [zi]))
    (b, a), x = _normalized("lfilter", b, a), x.movedim(axis, -1)
    if not given:
        return _filtered(b, a, x).movedim(-1, axis)
    shape = (*x.shape[:-1], max(len(a), len(b)) - 1)
    if given[0].ndim != x.ndim or (state := given[0].movedim(axis, -1)).shape[-1] != shape[-1]:
        raise ValueError(
            f"lfilter: zi needs the axes of x, with {shape[-1]} along the filtered one; got {given[0].shape}"
        )
    checks.fits("lfilter", state.shape, shape)
    y = _filtered(b, a, x, state := state.expand(shape))
    return y.movedim(-1, axis), _final_state(b, a, x, y, state).movedim(-1, axis)


def _sections(name: str, sos: Tensor) -> Tensor:
    sos = xp.atleast_2d(sos)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError(f"{name}: sos must have shape (sections, 6), got {sos.shape}")
    raise_if(sos[:, 3] != 1, ValueError, f"{name}: sos[:, 3] must be all ones")
    return sos


def _cascade(sos: Tensor, x: Tensor) -> Tensor:
    if not is_recorded(sos) and x.size:
        return _SOSFILT(sos, x)
    for section in sos:
        x = _filtered(*_normalized("sosfilt", section[:3], section[3:]), x)
    return x


@_offered
def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: ArrayLike = None) -> Any:
    """``lfilter`` for a cascade of second-order sections."""
    sos, x, *given = floats("sosfilt", sos, x, *([] if zi is None else [zi]))
    sos, axis = _sections("sosfilt", sos), checks.axis_of("sosfilt", axis, x.ndim)
    if not given:
        return _cascade(sos, x.movedim(axis, -1)).movedim(-1, axis)
    if given[0].shape != (shape := (len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :])):
        raise ValueError(f"sosfilt: zi must have shape {shape}, got {given[0].shape}")
    states = []
    for section, state in zip(sos, given[0]):
        x, state = lfilter(section[:3], section[3:], x, axis, state)
        states.append(state)
    return x, xp.stack(states)


def _steady_state(b: Tensor, a: Tensor) -> Tensor:
    length = max(len(a), len(b))
    excess = xp.pad(b, (0, length - len(b))) - b.sum() / a.sum() * xp.pad(a, (0, length - len(a)))
    return _reversed(xp.cumulative_sum(_reversed(excess[1:]))).clone()


@_offered
def lfilter_zi(b: ArrayLike, a: ArrayLike) -> Tensor:
    """The state of ``lfilter`` after a long input of ones."""
    return _steady_state(*_normalized("lfilter_zi", *floats("lfilter_zi", b, a)))


@_offered
def sosfilt_zi(sos: ArrayLike) -> Tensor:
    """The state of ``sosfilt`` after a long input of ones."""
    level: Tensor | float = 1.0
    states = []
    for section in _sections("sosfilt_zi", *floats("sosfilt_zi", sos)):
        b, a = _normalized("sosfilt_zi", section[:3], section[3:])
        states.append(_steady_state(b, a) * level)
        level = level * b.sum() / a.sum()
    return xp.stack(states)


def extended_signal(x: Tensor, count: int, kind: str | None) -> Tensor:
    """With ``count`` more samples at each end of the last axis."""
    if kind in ("odd", "even"):
        return xp.pad(x, {-1: count}, "reflect", reflect_type=kind)  # type: ignore[arg-type]
    return x if kind is None else xp.pad(x, {-1: count}, "edge" if kind == "constant" else "constant")


def _both_ways(
    name: str, run: Callable[[Tensor], Tensor], gain: Tensor, x: Tensor, axis: int, padtype: str | None, padlen: int
) -> Tensor:
    """Each pass starts in the steady state of its first sample, which is to filter the difference from that."""
    checks.choice(name, "padtype", padtype, ("odd", "even", "constant", None))
    x, edge = x.movedim(axis, -1), 0 if padtype is None else checks.count(name, "padlen", padlen)
    if x.shape[-1] <= edge:
        raise ValueError(f"{name}: x must be longer than padlen, which is {edge}, but has {x.shape[-1]} samples")
    y = extended_signal(x, edge, padtype)
    for _ in range(2):
        first = y[..., :1]
        y = _reversed(run(y - first) + gain * first)
    return y[..., edge : edge + x.shape[-1]].movedim(-1, axis).contiguous()


@_offered
def filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Tensor:
    """``lfilter`` forwards and then backwards, which leaves no phase shift."""
    checks.choice("filtfilt", "method", method, ("pad", "gust"))
    if method == "gust":
        refuse("filtfilt", "method='gust'", "use method='pad'")
    b, a, x = floats("filtfilt", b, a, x)
    b, a = _normalized("filtfilt", b, a)
    padlen = 3 * max(len(a), len(b)) if padlen is None else padlen
    return _both_ways("filtfilt", lambda x: _filtered(b, a, x), b.sum() / a.sum(), x, axis, padtype, padlen)


@_offered
def sosfiltfilt(
    sos: ArrayLike, x: ArrayLike, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None
) -> Tensor:
    """``sosfilt`` forwards and then backwards."""
    sos, x = floats("sosfiltfilt", sos, x)
    sos = _sections("sosfiltfilt", sos)
    if padlen is None:
        padlen = 3 * (2 * len(sos) + 1 - int((sos[:, 2::3] == 0).sum(axis=0).min()))
    gain = (sos[:, :3].sum(axis=1) / sos[:, 3:].sum(axis=1)).prod()
    return _both_ways("sosfiltfilt", lambda x: _cascade(sos, x), gain, x, axis, padtype, padlen)
