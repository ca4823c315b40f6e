"""The distributions of vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import scipy.stats

import ndtensor as xp
from ndtensor import special
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.triangular import solve_triangular
from ndtensor.scipy._linalg.operands import mirrored
from ndtensor.scipy._namesakes import ArrayLike, doubles, refuse
from ndtensor.scipy._stats.distribution import Distribution

_LOG_TWO_PI = math.log(2 * math.pi)


def _ellipsoid(
    name: str, centre: ArrayLike, spread: ArrayLike, allow_singular: bool, *others: ArrayLike
) -> list[Tensor]:
    """The centre, the lower Cholesky factor, and the other arguments as tensors."""
    spread = spread.covariance if isinstance(spread, scipy.stats.Covariance) else 1.0 if spread is None else spread
    mean, matrix, *rest = doubles(name, 0.0 if centre is None else centre, spread, *others)
    n = mean.size if centre is not None else len(matrix) if matrix.ndim > 1 else 1
    mean, matrix = mean.reshape(-1).expand(n), matrix.reshape(()) if matrix.size == 1 and n == 1 else matrix
    if matrix.shape not in ((), (n,), (n, n)):
        raise ValueError(f"{name}: a matrix of shape {matrix.shape} does not fit a mean of length {n}")
    try:
        return [
            mean,
            xp.linalg.cholesky(mirrored(matrix, True) if matrix.ndim == 2 else xp.diag(matrix.expand(n))),
            *rest,
        ]
    except xp.linalg.LinAlgError:
        if allow_singular:
            refuse(name, "a singular matrix", "add a small multiple of the identity")
        raise xp.linalg.LinAlgError(f"{name}: the matrix must be symmetric and positive definite") from None


def _squared_distances(name: str, x: Tensor, mean: Tensor, factor: Tensor) -> Tensor:
    x = x.reshape(-1, 1) if x.ndim < 2 and len(mean) == 1 else xp.atleast_1d(x)
    if x.shape[-1] not in (1, len(mean)):
        raise ValueError(f"{name}: points of shape {x.shape} do not have {len(mean)} coordinates along the last axis")
    whitened = solve_triangular(factor.mT, (x - mean).reshape(-1, len(mean)), upper=True, left=False)
    return whitened.square().sum(axis=-1).reshape(x.shape[:-1]).squeeze()


def _half_log_det(factor: Tensor) -> Tensor:
    return xp.log(xp.diagonal(factor)).sum()


def _normal_logpdf(x: ArrayLike, mean: ArrayLike = None, cov: ArrayLike = 1, allow_singular: bool = False) -> Tensor:
    mean, factor, x = _ellipsoid("multivariate_normal", mean, cov, allow_singular, x)
    return _squared_distances("multivariate_normal", x, mean, factor) / -2 - (
        _half_log_det(factor) + len(mean) / 2 * _LOG_TWO_PI
    )


def _normal_entropy(mean: ArrayLike = None, cov: ArrayLike = 1, allow_singular: bool = True) -> Tensor:
    mean, factor = _ellipsoid("multivariate_normal", mean, cov, allow_singular)
    return _half_log_det(factor) + len(mean) / 2 * (_LOG_TWO_PI + 1)


def _t_logpdf(
    x: ArrayLike, loc: ArrayLike = None, shape: ArrayLike = 1, df: ArrayLike = 1, allow_singular: bool = False
) -> Tensor:
    mean, factor, x, df = _ellipsoid("multivariate_t", loc, shape, allow_singular, x, 1 if df is None else df)
    raise_if(~(df > 0), ValueError, "multivariate_t: df must be greater than zero")
    n, squares, own = len(mean), _squared_distances("multivariate_t", x, mean, factor), df.where(df.isfinite(), 1.0)
    out = xp.log(special.poch(own / 2, n / 2) ** (2 / n) / (own * math.pi)) * (n / 2) - (own + n) / 2 * xp.log1p(
        squares / own
    )
    return xp.where(df.isinf(), (squares + n * _LOG_TWO_PI) / -2, out) - _half_log_det(factor)


def _concentrations(alpha: Tensor) -> Tensor:
    if alpha.ndim != 1:
        raise ValueError(f"dirichlet: alpha must be a vector, got shape {alpha.shape}")
    raise_if(alpha <= 0, ValueError, "dirichlet: all of alpha must be greater than 0")
    return alpha


def _dirichlet_logpdf(x: ArrayLike, alpha: ArrayLike) -> Tensor:
    x, alpha = doubles("dirichlet", x, alpha)
    if x.ndim not in (1, 2) or len(_concentrations(alpha)) - len(x) not in (0, 1):
        raise ValueError(
            f"dirichlet: x needs {len(alpha)} entries along its first axis, or one fewer; got shape {x.shape}"
        )
    x = x if len(x) == len(alpha) else xp.concat([x, 1 - x.sum(axis=0, keepdims=True)])
    is_wrong = (x < 0) | (x > 1) | ((x.sum(axis=0) - 1).abs() > 1e-9)
    raise_if(is_wrong, ValueError, "dirichlet: the entries of x must lie between 0 and 1, and add up to 1")
    scale = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return (special.xlogy(alpha - 1, x.movedim(0, -1)).sum(axis=-1) + scale).squeeze()


def _dirichlet_mean(alpha: ArrayLike) -> Tensor:
    alpha = _concentrations(*doubles("dirichlet", alpha))
    return alpha / alpha.sum()


def _multinomial_logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Tensor:
    """As in SciPy, the last chance is what the others leave, unless they add up to 1 as it is."""
    x, n, p = doubles("multinomial", x, n, p)
    if not x.ndim or x.shape[-1:] != p.shape[-1:]:
        raise ValueError(f"multinomial: x and p must have the same last length, got shapes {x.shape} and {p.shape}")
    x, n, rest = x.detach(), n.detach().trunc(), 1 - p[..., :-1].sum(axis=-1, keepdims=True)
    p = xp.concat(
        [p[..., :-1], xp.where((rest - p[..., -1:]).abs() > 10 * xp.finfo(p).eps, rest, p[..., -1:])], axis=-1
    )
    out = special.gammaln(n + 1) + (special.xlogy(x, p) - special.gammaln(x + 1)).sum(axis=-1)
    is_possible = ((x >= 0) & (x == x.floor())).all(axis=-1) & (x.sum(axis=-1) == n)
    return xp.where(((p < 0) | (p > 1)).any(axis=-1) | (n < 0), math.nan, xp.where(is_possible, out, -math.inf))


def _with_density(logarithm: Callable[..., Tensor], name: str = "pdf") -> dict[str, Callable[..., Tensor]]:
    return {f"log{name}": logarithm, name: lambda *args, **kwargs: xp.exp(logarithm(*args, **kwargs))}


class _Elliptical(Distribution):
    """SciPy's frozen ones do not call the methods of the others, so ``install`` must reach theirs too."""

    __module__ = Distribution.__module__

    def _replacements(self) -> Iterator[tuple[type, str, Callable[..., Any]]]:
        yield from super()._replacements()
        keys = [key for key in self._signature.parameters if key not in ("allow_singular", "seed")]
        for method in ("logpdf", "pdf"):

            def call(frozen: Any, x: ArrayLike, method: str = method) -> Any:
                return self._call(method, x, **{key: getattr(frozen, key) for key in keys})

            yield type(self._theirs()()), method, call


multivariate_normal = _Elliptical(
    "multivariate_normal",
    {**_with_density(_normal_logpdf), "entropy": _normal_entropy},
    lambda mean=None, cov=1, allow_singular=False, seed=None: None,
)
multivariate_t = _Elliptical(
    "multivariate_t", _with_density(_t_logpdf), lambda loc=None, shape=1, df=1, allow_singular=False, seed=None: None
)
dirichlet = Distribution(
    "dirichlet", {**_with_density(_dirichlet_logpdf), "mean": _dirichlet_mean}, lambda alpha, seed=None: None
)
multinomial = Distribution("multinomial", _with_density(_multinomial_logpmf, "pmf"), lambda n, p, seed=None: None)
