"""Functions of a square matrix. No gradient here divides by a gap between eigenvalues."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

import ndtensor as xp
from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.matrices import whole_matrices
from ndtensor._ops.linalg.matrix_functions import matrix_exp
from ndtensor.scipy._linalg.equations import SYLVESTER
from ndtensor.scipy._linalg.operands import operands, square
from ndtensor.scipy._namesakes import ArrayLike, Host, namesake

_offered = namesake(scipy.linalg)
_WORST_CONDITION = 1e3
"""Of the eigenvectors. The error of a derivative that is found in their basis grows with its square."""


def _size(x: Tensor) -> Tensor:
    size = x.detach().abs().sum(axis=(-2, -1), keepdims=True)
    return size.where(size > 0, 1.0)


def _by_blocks(function: Callable[[Tensor], Tensor], a: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """The value and the Fréchet derivative, which are blocks of the function of ``[[a, direction], [0, a]]``."""
    (a, direction), n = xp.broadcast_arrays(a, direction), a.shape[-1]
    scale = _size(a) / _size(direction) / 16
    top, bottom = xp.concat([a, direction * scale], axis=-1), xp.concat([xp.zeros_like(a), a], axis=-1)
    whole = function(xp.concat([top, bottom], axis=-2))
    return whole[..., :n, :n].clone(), whole[..., :n, n:] / scale


def _divided_differences(name: str, values: Host) -> Any:
    if name == "sqrtm":
        roots = np.emath.sqrt(values)
        return 1 / (roots[:, None] + roots)
    gaps = np.subtract.outer(*[np.emath.log(values)] * 2)
    return np.divide(gaps, np.expm1(gaps), out=np.ones_like(gaps), where=gaps != 0) / values


def _frechet_on_host(name: str, a: Host, direction: Host) -> Any:
    """In the basis of the eigenvectors if that is safe, which is several times quicker."""
    if np.array_equal(a, a.conj().T):
        values, vectors = np.linalg.eigh(a)
        inverse = vectors.conj().T
    else:
        values, vectors = np.linalg.eig(a)
        if np.linalg.cond(vectors) > _WORST_CONDITION:
            with xp.device("cpu"), xp.no_grad():
                return _frechet(name, xp.asarray(a).to(direction.dtype), xp.asarray(direction)).numpy()
        inverse = np.linalg.inv(vectors)
    out = vectors @ (inverse @ direction @ vectors * _divided_differences(name, values)) @ inverse
    return out if direction.dtype.kind == "c" else out.real


def _frechet(name: str, a: Tensor, direction: Tensor) -> Tensor:
    if name == "logm":
        return _by_blocks(functools.partial(_FUNCTION, name=name), a, direction)[1]
    root = _FUNCTION(a, name=name).to(direction.dtype)
    return SYLVESTER(root, root, direction)


def _function_vjp(g: Tensor, x: Tensor, name: str) -> Tensor:
    if enabled.get():
        return _frechet(name, x.mT, g)
    function = functools.partial(_frechet_on_host, name)
    out: Tensor = on_host(function, (x.mT, g), (2, 2), (g.shape[-2:], g.dtype), unbatched=2)
    return out


def _function(a: Tensor, name: str) -> Tensor:
    wide = a.to(dtypes.promote(a.dtype, dtypes.float64, name))  # SciPy's logm warns of single precision's error
    out: Tensor = on_host(
        getattr(scipy.linalg, name), (wide,), (2,), (a.shape[-2:], dtypes.complex_of(a.dtype)), unbatched=1
    )
    return out if a.is_complex() or anywhere(out.imag != 0) else out.real.clone()


_FUNCTION: Composite = Composite(
    "matrix function", _function, Rule(_function_vjp, reach=whole_matrices), holomorphic=True
)


@_offered
def expm(A: ArrayLike) -> Tensor:
    """The matrix exponential."""
    return matrix_exp(square("expm", *operands("expm", False, A)))


@_offered
def expm_frechet(
    A: ArrayLike, E: ArrayLike, method: str | None = None, compute_expm: bool = True, check_finite: bool = True
) -> Any:
    """``expm(A)``, and its derivative in the direction ``E``."""
    checks.choice("expm_frechet", "method", method, (None, "SPS", "blockEnlarge"))
    a, direction = (square("expm_frechet", x) for x in operands("expm_frechet", check_finite, A, E))
    if a.shape[-1] != direction.shape[-1]:
        raise ValueError(f"expm_frechet: A has shape {a.shape}, but E has shape {direction.shape}")
    found = _by_blocks(matrix_exp, a, direction)
    return found if compute_expm else found[1]


@_offered
def sqrtm(A: ArrayLike) -> Tensor:
    """The principal square root. It is complex only if it has to be."""
    return _FUNCTION(square("sqrtm", *operands("sqrtm", False, A)), name="sqrtm")


@_offered
def logm(A: ArrayLike) -> Tensor:
    """The principal logarithm. It is complex only if it has to be."""
    return _FUNCTION(square("logm", *operands("logm", True, A)), name="logm")
