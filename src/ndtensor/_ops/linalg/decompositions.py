"""Matrix decompositions, and what is computed from them."""

from __future__ import annotations

from typing import Any, Literal

from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.op import Op, Rule, RuleFunction
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg import decomposition_vjps as rules
from ndtensor._ops.linalg.matrices import adjoint, matrices, square_matrices, whole_matrices
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.linalg.results import EigResult, QRResult, SVDResult
from ndtensor._ops.reductions.standard import widened


def _factorization(name: str, rule: RuleFunction) -> Op:
    return Op(name, Rule(rule, reach=rules.reach_of_parts), kernel=f"linalg.{name}")


_EIG, _EIGH = _factorization("eig", rules.eig), _factorization("eigh", rules.eigh)
_QR, _SVD = _factorization("qr", rules.qr), _factorization("svd", rules.svd)
_EIGVALS, _EIGVALSH, _SVDVALS = (Op(name, kernel=f"linalg.{name}") for name in ("eigvals", "eigvalsh", "svdvals"))
_CHOLESKY = Op("cholesky", Rule(rules.cholesky, reach=whole_matrices), kernel="linalg.cholesky")
_PINV = Op("pinv", Rule(rules.pinv, reach=whole_matrices), kernel="linalg.pinv")


def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The lower factor ``L`` of ``x = L @ L^H``, or the upper one. Only that triangle of ``x`` is read."""
    x = square_matrices("cholesky", x)
    return _CHOLESKY(x.mT).mT if upper else _CHOLESKY(x)


def qr(x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """``Q`` with orthonormal columns and upper triangular ``R``, with ``x = Q @ R``.

    With ``mode="complete"``, ``Q`` is square.
    """
    checks.choice("qr", "mode", mode, ("reduced", "complete"))
    return QRResult(*_QR.several(matrices("qr", x), mode=mode))


def eigh(x: Tensor, /) -> EigResult:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, read from its lower triangle."""
    return EigResult(*_EIGH.several(square_matrices("eigh", x)))


def eigvalsh(x: Tensor, /) -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix, read from its lower triangle."""
    x = square_matrices("eigvalsh", x)
    return eigh(x).eigenvalues if is_recorded(x) else _EIGVALSH(x)


def eig(x: Tensor, /) -> EigResult:
    """The eigenvalues and unit eigenvectors of a square matrix, both complex."""
    return EigResult(*_EIG.several(square_matrices("eig", x)))


def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues of a square matrix, as complex numbers."""
    x = square_matrices("eigvals", x)
    return eig(x).eigenvalues if is_recorded(x) else _EIGVALS(x)


def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult:
    """``U``, the descending singular values ``S``, and ``Vh``. ``full_matrices`` makes ``U`` and ``Vh`` square."""
    return SVDResult(*_SVD.several(matrices("svd", x), full_matrices=full_matrices))


def svdvals(x: Tensor, /) -> Tensor:
    """The singular values, in descending order."""
    x = matrices("svdvals", x)
    return svd(x, full_matrices=False).S if is_recorded(x) else _SVDVALS(x)


def _tolerance(name: str, x: Tensor, rtol: Any) -> Tensor:
    if rtol is None:
        rtol = max(x.shape[-2:]) * finfo(widened(x)).eps
    tolerance = asarray(rtol, device=x.device, requires_grad=False)
    checks.broadcast(name, tolerance.shape, x.shape[:-2])
    return tolerance


def _significant(values: Tensor, tolerance: Tensor) -> Tensor:
    return values > values[..., :1] * tolerance[..., None]


def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """How many singular values exceed ``rtol`` times the largest. The default is ``max(M, N) * eps``."""
    x = widened(matrices("matrix_rank", x).detach())
    return _significant(svdvals(x), _tolerance("matrix_rank", x, rtol)).sum(axis=-1)


def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """The pseudo-inverse. Singular values up to ``rtol`` times the largest count as zero."""
    x = matrices("pinv", x)
    tolerance = _tolerance("pinv", x, rtol)
    if rtol is not None and is_recorded(x):
        values = svdvals(widened(x.detach()))
        kept = _significant(values, tolerance)
        if anywhere(_significant(values, _tolerance("pinv", x, None)) & ~kept):
            # The usual rule holds only if what is cut off is zero.
            u, s, vh = svd(x, full_matrices=False)
            return matmul(where(kept[..., None, :], adjoint(vh) / where(kept, s, 1.0)[..., None, :], 0.0), adjoint(u))
    return _PINV.dispatch(x._kind, (x,), {"rtol": tolerance.detach().clone()})
