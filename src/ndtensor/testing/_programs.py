"""Small programs that between them reach every kernel. Each takes two 3 x 3 tensors with elements in (0, 1)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import ndtensor as xp
from ndtensor import Tensor

Program: TypeAlias = Callable[[Tensor, Tensor], Any]


def _each(names: str, call: Callable[[Any, Tensor, Tensor], Any], module: Any = xp) -> dict[str, Program]:
    return {name: functools.partial(call, getattr(module, name)) for name in names.split()}


def _regular(x: Tensor) -> Tensor:
    return x @ x.mT.conj() + xp.eye(3, dtype=x.dtype, device=x.device)


def _assigned(x: Tensor, y: Tensor) -> Tensor:
    out = x * 1
    out.T[::-1][0] *= y[1]
    out[[0, 2, 0], 1] = y[0]
    out[1:] += out[:-1]
    return out


def _rebuilt(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    """Factors are unique only up to signs, so their products are compared."""
    (q, r), (u, s, vh), (w, v) = xp.linalg.qr(x), xp.linalg.svd(x), xp.linalg.eigh(_regular(x))
    values, vectors = xp.linalg.eig(x)
    return q @ r, s, (u * s) @ vh, w, (v * w) @ v.mT.conj(), (vectors * values) @ xp.linalg.inv(vectors)


COMPLEX_TOO: dict[str, Program] = {
    **_each("abs acos asin asinh atan atanh conj cos cosh exp expm1 imag log log10 log1p log2", lambda f, x, y: f(x)),
    **_each("negative positive real reciprocal round sign sin sinh sqrt square tan tanh", lambda f, x, y: f(x)),
    **_each("add divide multiply pow subtract", lambda f, x, y: (f(x, y[0]), f(x, 1.5), f(2, y))),
    **_each("prod sum", lambda f, x, y: (f(x), f(x, axis=0), f(x, axis=1, keepdims=True), f(x[:0], axis=0))),
    **_each("cumulative_prod cumulative_sum", lambda f, x, y: (f(x, axis=0), f(x.T, axis=1))),
    **_each("concat stack", lambda f, x, y: (f([x, y.T]), f([x, y], axis=1))),
    **_each("matmul vecdot", lambda f, x, y: (f(x, y.T), f(x[0], y[1]), f(x[None], xp.stack([x, y])))),
    **_each("cholesky det inv pinv slogdet", lambda f, x, y: f(_regular(x)), xp.linalg),
    **_each("fftn ifftn irfftn", lambda f, x, y: (f(x), f(x, s=(4,), axes=(0,), norm="ortho")), xp.fft),
    "acosh": lambda x, y: xp.acosh(x + 1),
    "solve": lambda x, y: xp.linalg.solve(_regular(x), xp.stack([x, y])),
    "factors": _rebuilt,
    "roll": lambda x, y: xp.roll(x, (1, -1), axis=(0, 1)),
    "repeat": lambda x, y: xp.repeat(x, xp.asarray([2, 0, 1], device=x.device), axis=0),
    "where": lambda x, y: (xp.where(x.real > 0.5, x, y), xp.where(x.real > 0.5, 2, y)),
    "views": lambda x, y: (x.T[::-1, 1:], x.diagonal(), x[0].expand(2, 3), x.as_strided((2, 2), (1, 2), 1)),
    "gather": lambda x, y: (x[[2, -1, 0]], x[x.real > 0.5], x[None, :, [[0], [2]]], x[[0, 0], None, [1, 1]]),
    "assignment": _assigned,
}

REAL_ONLY: dict[str, Program] = {
    **_each("ceil floor trunc", lambda f, x, y: f(5 * x - 2)),
    **_each("atan2 copysign floor_divide hypot logaddexp maximum minimum remainder", lambda f, x, y: f(x - 0.5, y)),
    **_each("max min", lambda f, x, y: (f(x), f(x, axis=0, keepdims=True))),
    "sort": lambda x, y: (xp.sort(x), xp.sort(x, axis=0, descending=True)),
    "rfftn": lambda x, y: xp.fft.rfftn(x),
    "expit": lambda x, y: xp.special.expit(y - 0.5),
}

# These take tensors of any real dtype, booleans included, with repeated values.
EXACT: dict[str, Program] = {
    **_each("equal greater greater_equal less less_equal not_equal", lambda f, x, y: (f(x, y), f(x, 1), f(x, 300))),
    **_each("add isin logical_and logical_or logical_xor matmul maximum minimum multiply", lambda f, x, y: f(x, y)),
    **_each("isfinite isinf isnan logical_not nonzero", lambda f, x, y: f(x)),
    **_each("unique_all unique_counts unique_inverse", lambda f, x, y: f(x)),
    **_each("all any argmax argmin max min prod sum", lambda f, x, y: (f(x), f(x, axis=0, keepdims=True))),
    **_each("argsort sort", lambda f, x, y: (f(x), f(x, axis=0, descending=True))),
    "cumulative_sum": lambda x, y: xp.cumulative_sum(x, axis=1),
    "searchsorted": lambda x, y: xp.searchsorted(xp.sort(x[0]), y, side="right"),
    "astype": lambda x, y: [x.to(dtype) for dtype in (xp.bool, xp.uint8, xp.int64, xp.float32, xp.complex64)],
}

INTEGER_ONLY: dict[str, Program] = {
    **_each("bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor pow", lambda f, x, y: f(x, y)),
    **_each("floor_divide remainder subtract", lambda f, x, y: f(x + 5, y + 1)),
    **_each("abs bitwise_invert ceil floor round sign square trunc", lambda f, x, y: f(x)),
}


DRAWS: dict[str, tuple[Any, tuple[float, ...]]] = {
    **{
        f"random.{name}": (xp.float32, ())
        for name in ("gumbel", "laplace", "logistic", "random", "standard_cauchy", "standard_exponential")
    },
    "random.standard_normal": (xp.float32, ()),
    **{f"random.{name}": (xp.float32, (2.0,)) for name in ("chisquare", "standard_gamma", "standard_t")},
    "random.beta": (xp.float32, (2.0, 3.0)),
    "random.binomial": (xp.int64, (3, 0.5)),
    "random.geometric": (xp.int64, (0.5,)),
    "random.integers": (xp.int64, (0, 3)),
    "random.negative_binomial": (xp.int64, (3, 0.5)),
    "random.poisson": (xp.int64, (2.0,)),
    "random.sample": (xp.int64, (3,)),
}
"""A dtype and valid parameters for each random kernel."""
