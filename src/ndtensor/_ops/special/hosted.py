"""Special functions that no backend has as a kernel. SciPy gives their values, on the host or chunk by chunk."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_tensor, asarray
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Rule, RuleFunction, unchanged
from ndtensor._core.operands import FLOATING, REAL_FLOATING, Domain, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_tensors
from ndtensor._ops.elementwise.miscellaneous import sinc
from ndtensor._ops.elementwise.transcendental import cos, exp, sin
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.declare import doubled, series
from ndtensor._ops.special.gamma import binom, gamma
from ndtensor._ops.special.normal import erf, erfcx

_ROOT_PI = math.sqrt(math.pi)
_FAR = 12.0
_ASYMPTOTIC = [math.prod(range(1, 2 * k + 2, 2)) for k in range(18)]


def _scipy(name: str) -> Any:
    try:
        import scipy.special
    except ImportError:
        raise ImportError(
            f"special.{name} needs SciPy; run `pip install scipy`, or add the extra ndtensor[scipy]"
        ) from None
    return getattr(scipy.special, name)


def _values(name: str, part: int | None, *arrays: Any) -> Any:
    found = _scipy(name)(*arrays)
    return found if part is None else found[part]


def _hosted(
    name: str, *rules: RuleFunction | None, domain: Domain = FLOATING, part: int | None = None
) -> Callable[..., Tensor]:
    def forward(*operands: Tensor) -> Tensor:
        function = functools.partial(_values, name, part)
        out: Tensor = on_host(function, operands, [0] * len(operands), ((), operands[0].dtype))
        return out

    op = Composite(name, forward, *[rule and Rule(rule, reach=unchanged) for rule in rules], holomorphic=True)

    def call(*operands: Any) -> Tensor:
        tensors, dtype = wide_tensors(name, operands, domain)
        checks.broadcast(name, *[x.shape for x in tensors])
        return narrowed(op(*tensors), dtype)

    return call


def _far_slope(z: Tensor, far: Tensor) -> Tensor:
    """The derivative of Dawson's integral by its asymptotic series, where ``1 - 2 z y`` would cancel."""
    t = 0.5 / where(far, z, _FAR) ** 2
    return -t * series(t, _ASYMPTOTIC)


def _dawsn_rule(g: Tensor, x: Tensor) -> Tensor:
    z = doubled(x)
    far = (z.real.abs() > _FAR) & (z.real.abs() > 2 * z.imag.abs())
    near = where(far, 0.0, z)
    return g * where(far, _far_slope(z, far), 1 - 2 * near * _dawsn(near))


def _wofz_rule(g: Tensor, x: Tensor) -> Tensor:
    z = doubled(x)
    far = (z.abs() > _FAR) & (z.imag >= 0)
    near = where(far, 0.0, z)
    return g * where(far, 2j / _ROOT_PI * _far_slope(z, far), 2j / _ROOT_PI - 2 * near * _wofz(near))


_dawsn, _wofz = _hosted("dawsn", _dawsn_rule), _hosted("wofz", _wofz_rule)
_fresnel_s = _hosted("fresnel", lambda g, x: g * sin(math.pi / 2 * doubled(x) ** 2), part=0)
_fresnel_c = _hosted("fresnel", lambda g, x: g * cos(math.pi / 2 * doubled(x) ** 2), part=1)
_si = _hosted("sici", lambda g, x: g * sinc(doubled(x) / math.pi), part=0)
_ci = _hosted("sici", lambda g, x: g * cos(x) / x, part=1)
_owens_t = _hosted(
    "owens_t",
    lambda g, x1, x2: g * exp(x1 * x1 / -2) * erf(x1 * x2 * math.sqrt(0.5)) / (-2 * math.sqrt(2) * _ROOT_PI),
    lambda g, x1, x2: g * exp(x1 * x1 * (1 + x2 * x2) / -2) / (2 * math.pi * (1 + x2 * x2)),
    domain=REAL_FLOATING,
)
ndtri_exp = _hosted(
    "ndtri_exp", lambda g, y: g * erfcx(y * -math.sqrt(0.5)) * (_ROOT_PI * math.sqrt(0.5)), domain=REAL_FLOATING
)


def _gauss_values(a: Any, b: Any, c: Any, z: Any) -> Any:
    if any(np.iscomplex(x).any() for x in (a, b, c)):
        raise ValueError("hyp2f1: a, b and c must be real")
    return _scipy("hyp2f1")(a.real, b.real, c.real, z)


def _gauss_rule(g: Tensor, x1: Tensor, x2: Tensor, x3: Tensor, x4: Tensor) -> Tensor:
    is_constant = x1 * x2 == 0
    return g * where(is_constant, 0.0, x1 * x2 / x3 * _HYP2F1(x1 + 1, x2 + 1, x3 + 1, x4))


_HYP2F1: Composite = Composite(
    "hyp2f1",
    lambda *operands: on_host(_gauss_values, operands, [0] * 4, ((), operands[0].dtype)),
    *[None] * 3,
    Rule(_gauss_rule, reach=unchanged),
    holomorphic=True,
)


def dawsn(x: Tensor, /) -> Tensor:
    """Dawson's integral."""
    return _dawsn(x)


def wofz(z: Tensor, /) -> Tensor:
    """The Faddeeva function, ``exp(-z**2) * erfc(-1j * z)``. It is complex."""
    return _wofz(as_tensor(z, "wofz", FLOATING) + 0j)


def fresnel(x: Tensor, /) -> tuple[Tensor, Tensor]:
    """The Fresnel integrals ``S`` and ``C``."""
    return _fresnel_s(x), _fresnel_c(x)


def sici(x: Tensor, /) -> tuple[Tensor, Tensor]:
    """The sine and cosine integrals."""
    return _si(x), _ci(x)


def owens_t(h: Operand, a: Operand, /) -> Tensor:
    """Owen's T function."""
    return _owens_t(h, a)


def hyp2f1(a: Operand, b: Operand, c: Operand, z: Operand, /) -> Tensor:
    """Gauss's hypergeometric function. There is no derivative in ``a``, ``b`` and ``c``."""
    tensors, dtype = wide_tensors("hyp2f1", (a, b, c, z), FLOATING)
    checks.broadcast("hyp2f1", *[x.shape for x in tensors])
    return narrowed(_HYP2F1(*tensors), dtype)


def _harmonic(n: Tensor, m: Tensor, theta: Tensor, phi: Tensor) -> Tensor:
    def values(n: Any, m: Any, theta: Any, phi: Any) -> Any:
        return _scipy("sph_harm_y")(n.astype(np.int64), m.astype(np.int64), theta, phi)

    out: Tensor = on_host(values, (n, m, theta, phi), [0] * 4, ((), dtypes.complex_of(theta.dtype)))
    return out


def _harmonic_by_polar(g: Tensor, x1: Tensor, x2: Tensor, x3: Tensor, x4: Tensor) -> Tensor:
    """By the ladder operators, which have no pole at the poles."""
    n, m, turn = x1, x2, exp(1j * x4)
    up = ((n - m) * (n + m + 1)).clip(min=0).sqrt() * _SPH_HARM(n, m + 1, x3, x4) / turn
    down = ((n + m) * (n - m + 1)).clip(min=0).sqrt() * _SPH_HARM(n, m - 1, x3, x4) * turn
    return g * (up - down).conj() / 2


_SPH_HARM: Composite = Composite(
    "sph_harm_y",
    _harmonic,
    None,
    None,
    Rule(_harmonic_by_polar, reach=unchanged),
    Rule(lambda g, x2, y: g * (1j * x2 * y).conj(), reach=unchanged),
)


def sph_harm_y(n: Operand, m: Operand, theta: Operand, phi: Operand, /) -> Tensor:
    """The spherical harmonic of degree ``n`` and order ``m``, at the polar angle ``theta`` and the azimuth ``phi``."""
    if any(asarray(x)._kind.floating for x in (n, m)):
        raise TypeError("sph_harm_y: the degree and the order must be integers")
    tensors, _ = wide_tensors("sph_harm_y", (n, m, theta, phi), REAL_FLOATING)
    checks.broadcast("sph_harm_y", *[x.shape for x in tensors])
    return _SPH_HARM(*tensors)


def bernoulli(n: int) -> Tensor:
    """The Bernoulli numbers from ``B[0]`` to ``B[n]``."""
    return cast(asarray(_scipy("bernoulli")(checks.count("bernoulli", "n", n))), dtypes.get_default_dtype())


def factorial(n: Operand, /) -> Tensor:
    """``gamma(n + 1)``, and 0 for a negative ``n``."""
    x = as_tensor(n, "factorial", REAL_FLOATING)
    return where(x < 0, 0.0, gamma(x + 1))


def comb(N: Operand, k: Operand, *, repetition: bool = False) -> Tensor:
    """The number of ways to choose ``k`` of ``N`` things: ``binom``, but 0 unless ``0 <= k <= N``."""
    (n, chosen), dtype = wide_tensors("comb", (N, k), REAL_FLOATING)
    if repetition:
        return narrowed(where((chosen == 0) & (n >= 0), 1.0, comb(n + chosen - 1, chosen)), dtype)
    return narrowed(where((chosen < 0) | (chosen > n), 0.0, binom(n, chosen)), dtype)
