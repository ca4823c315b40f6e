"""The special functions whose arguments in SciPy are not those of ``ndtensor.special``."""

from __future__ import annotations

from typing import Any

import scipy.special

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, doubles, floats, namesake, place_of, refuse

_offered = namesake(scipy.special)


@_offered
def logsumexp(
    a: ArrayLike, axis: Any = None, b: ArrayLike = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """``log(sum(b * exp(a)))``, with the right gradient at ties and at weights of zero."""
    x, *weights = floats("logsumexp", a, *([] if b is None else [b]))
    options: dict[str, Any] = {"axis": axis, "keepdims": keepdims, "return_sign": return_sign}
    return xp.special.logsumexp(xp.atleast_1d(x), b=weights[0] if weights else None, **options)


@_offered
def softmax(x: ArrayLike, axis: Any = None) -> Tensor:
    """``exp(x)``, scaled to sum to 1 over axes, or over all."""
    return xp.special.softmax(floats("softmax", x)[0], axis)


@_offered
def log_softmax(x: ArrayLike, axis: Any = None) -> Tensor:
    """The logarithm of ``softmax``."""
    return xp.special.log_softmax(floats("log_softmax", x)[0], axis)


@_offered
def factorial(n: ArrayLike, exact: bool = False, extend: str = "zero") -> Tensor:
    """``gamma(n + 1)``. It is 0 for a negative ``n``, unless ``extend="complex"``."""
    if exact:
        refuse("factorial", "exact=True", "leave it out")
    checks.choice("factorial", "extend", extend, ("zero", "complex"))
    (x,) = floats("factorial", n, least=xp.float64)
    return xp.special.factorial(x) if extend == "zero" else xp.special.gamma(x + 1)


@_offered
def comb(N: ArrayLike, k: ArrayLike, *, exact: bool = False, repetition: bool = False) -> Tensor:
    """The number of ways to choose ``k`` of ``N`` things."""
    if exact:
        refuse("comb", "exact=True", "leave it out")
    n, chosen = doubles("comb", N, k)
    return xp.special.comb(n, chosen, repetition=repetition)


@_offered
def sph_harm_y(n: ArrayLike, m: ArrayLike, theta: ArrayLike, phi: ArrayLike, *, diff_n: int = 0) -> Tensor:
    """The spherical harmonic of degree ``n`` and order ``m``."""
    if diff_n:
        refuse("sph_harm_y", "diff_n", "take the derivatives with grad")
    device = place_of("sph_harm_y", n, m, theta, phi).device
    return xp.special.sph_harm_y(
        xp.asarray(n, device=device), xp.asarray(m, device=device), *floats("sph_harm_y", theta, phi)
    )
