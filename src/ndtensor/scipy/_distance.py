"""Distances between rows. Where a distance of zero has no derivative, its gradient is 0."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.spatial.distance

import ndtensor as xp
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import root
from ndtensor.scipy._namesakes import ArrayLike, constant, doubles, namesake, refuse

_offered = namesake(scipy.spatial.distance)


def _differences(a: Tensor, b: Tensor) -> Tensor:
    return a[:, None] - b


def _squared(a: Tensor, b: Tensor) -> Tensor:
    if not a._kind.place.is_cpu:
        return _differences(a, b).square().sum(axis=-1)
    function = functools.partial(scipy.spatial.distance.cdist, metric="sqeuclidean")
    out: Tensor = on_host(function, (a, b), (2, 2), ((len(a), len(b)), a.dtype), unbatched=2)
    return out


def _squared_vjp(g: Tensor, own: Tensor, other: Tensor) -> Tensor:
    centre = other.detach()[:1] if len(other) else 0.0  # so that the two terms do not cancel
    return 2 * ((own - centre) * g.sum(axis=1, keepdims=True) - g @ (other - centre))


_SQUARED = Composite(
    "cdist",
    _squared,
    Rule(lambda g, x1, x2: _squared_vjp(g, x1, x2), reach=lambda mask: mask.any(axis=1, keepdims=True)),
    Rule(lambda g, x1, x2: _squared_vjp(g.mT, x2, x1), reach=lambda mask: mask.any(axis=0)[:, None]),
)


def _total(terms: Tensor, w: Tensor | None) -> Tensor:
    return terms.sum(axis=-1) if w is None else terms @ w


def _sqeuclidean(a: Tensor, b: Tensor, w: Tensor | None = None) -> Tensor:
    return _SQUARED(a, b) if w is None else _differences(a, b).square() @ w


def _chebyshev(a: Tensor, b: Tensor, w: Tensor | None = None) -> Tensor:
    sizes = _differences(a, b).abs()
    return (sizes if w is None else sizes.where(w > 0, 0.0)).max(axis=-1)


def _minkowski(a: Tensor, b: Tensor, p: Any = 2.0, w: Tensor | None = None) -> Tensor:
    if not p > 0:
        raise ValueError(f"minkowski: p must be greater than 0, got {p}")
    if p == math.inf:
        return _chebyshev(a, b, w)
    if not isinstance(p, Tensor) and p == 2:
        return root(_sqeuclidean(a, b, w))
    sizes = _differences(a, b).abs()
    total = _total(xp.where(sizes == 0, 0.0, sizes**p), w)
    return xp.where(total == 0, 0.0, total ** (1 / p))


def _cosine(a: Tensor, b: Tensor, w: Tensor | None = None) -> Tensor:
    a, b = (x / _total(x * x, w).sqrt()[:, None] for x in (a, b))
    out = 1 - (a if w is None else a * w) @ b.mT
    return out + (out.clip(0, 2) - out).detach()  # which only undoes rounding


def _correlation(a: Tensor, b: Tensor, w: Tensor | None = None) -> Tensor:
    a, b = (x - (x.mean(axis=1) if w is None else x @ w / w.sum())[:, None] for x in (a, b))
    return _cosine(a, b, w)


def _canberra(a: Tensor, b: Tensor, w: Tensor | None = None) -> Tensor:
    sizes = a.abs()[:, None] + b.abs()
    return _total(_differences(a, b).abs() / sizes.where(sizes != 0, 1.0), w)


def _mahalanobis(a: Tensor, b: Tensor, VI: Tensor) -> Tensor:
    return root((_differences(a, b) * _differences(a @ VI, b @ VI)).sum(axis=-1))


def _jensenshannon(a: Tensor, b: Tensor) -> Tensor:
    p, q = (x / x.sum(axis=1, keepdims=True) for x in (a, b))
    middle = (p[:, None] + q) / 2
    return root((xp.special.rel_entr(p[:, None], middle) + xp.special.rel_entr(q, middle)).sum(axis=-1).clip(min=0) / 2)


_METRICS: dict[str, Callable[..., Tensor]] = {
    "braycurtis": lambda a, b, w=None: _total(_differences(a, b).abs(), w) / _total((a[:, None] + b).abs(), w),
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": lambda a, b, w=None: _total(_differences(a, b).abs(), w),
    "correlation": _correlation,
    "cosine": _cosine,
    "euclidean": lambda a, b, w=None: root(_sqeuclidean(a, b, w)),
    "jensenshannon": _jensenshannon,
    "mahalanobis": _mahalanobis,
    "minkowski": _minkowski,
    "seuclidean": lambda a, b, V: root(_SQUARED(a / V.sqrt(), b / V.sqrt())),
    "sqeuclidean": _sqeuclidean,
}


def _distances(name: str, given: list[ArrayLike], metric: Any, options: dict[str, Any]) -> Tensor:
    """Between the rows of the first matrix and those of the last."""
    arrays = {key: x for key in ("w", "V", "VI") if (x := options.pop(key, None)) is not None}
    found = doubles(name, *given, *arrays.values())
    sets, arrays = found[: len(given)], dict(zip(arrays, found[len(given) :]))
    if any(x.ndim != 2 or x.shape[1] != sets[0].shape[-1] for x in sets):
        raise ValueError(f"{name}: needs matrices with the same number of columns, got {[x.shape for x in sets]}")
    if callable(metric) or (metric := str(metric).lower()) not in _METRICS:
        refuse(name, f"the metric {metric!r}", f"use one of {', '.join(_METRICS)}")
    for key, x in arrays.items():
        if x.shape != (shape := sets[0].shape[1:] * (1 + (key == "VI"))):
            raise ValueError(f"{name}: {key} must have shape {shape}, got {x.shape}")
    if "w" in arrays:
        raise_if(arrays["w"] < 0, ValueError, f"{name}: the weights must not be negative")
    if metric == "seuclidean" and "V" not in arrays:
        arrays["V"] = xp.var(xp.concat(sets), axis=0, correction=1)
    if metric == "mahalanobis" and "VI" not in arrays:
        arrays["VI"] = xp.linalg.inv(xp.atleast_2d(xp.cov(xp.concat(sets).mT)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return _METRICS[metric](sets[0], sets[-1], **arrays, **options)


def _stored(name: str, result: Tensor, out: Any) -> Tensor:
    if out is None:
        return result
    if not isinstance(out, Tensor):
        refuse(name, "a NumPy array as out", "give a tensor")
    if out.shape != result.shape:
        raise ValueError(f"{name}: out has shape {out.shape}, but needs {result.shape}")
    return out.copy_(result)


def _above_diagonal(n: int, like: Tensor) -> Tensor:
    """Positions in a flattened square."""
    return constant(np.flatnonzero(~np.tri(n, dtype=bool)), like)


@_offered
def cdist(XA: ArrayLike, XB: ArrayLike, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Tensor:
    """The distance from each row of ``XA`` to each row of ``XB``."""
    return _stored("cdist", _distances("cdist", [XA, XB], metric, kwargs), out)


@_offered
def pdist(X: ArrayLike, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any) -> Tensor:
    """The distance between each pair of rows, as a vector."""
    square = _distances("pdist", [X], metric, kwargs)
    return _stored("pdist", xp.take(square, _above_diagonal(len(square), square)), out)


@_offered
def squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> Tensor:
    """The symmetric matrix for what ``pdist`` gives, or the reverse."""
    x = xp.asarray(X)
    if x.ndim != {"tomatrix": 1, "tovector": 2}.get(force.lower(), x.ndim) or x.ndim not in (1, 2):
        raise ValueError(f"squareform: cannot convert a tensor of shape {x.shape} with force={force!r}")
    n = len(x) if x.ndim == 2 else math.ceil(math.sqrt(2 * len(x))) or 1
    if x.shape not in ((n, n), (n * (n - 1) // 2,)):
        raise ValueError(f"squareform: needs a square matrix or n * (n - 1) / 2 distances, got shape {x.shape}")
    if x.ndim == 2:
        if checks:
            is_wrong = (x != x.mT) | (xp.diagonal(x) != 0)
            raise_if(is_wrong, ValueError, "squareform: the matrix must be symmetric, with zeros on its diagonal")
        return xp.take(x, _above_diagonal(n, x))
    upper = x.new_zeros(n * n)
    upper[_above_diagonal(n, x)] = x
    return upper.reshape(n, n) + upper.reshape(n, n).mT
