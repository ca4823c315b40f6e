"""Linear systems and inverses."""

from __future__ import annotations

import functools
from typing import Any

import scipy.linalg

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg import lu, triangular
from ndtensor._ops.linalg.matrices import adjoint, matrices, whole_matrices
from ndtensor._ops.linalg.products import columns
from ndtensor.scipy._linalg.operands import by_columns, mirrored, operands, square
from ndtensor.scipy._namesakes import SHARED, ArrayLike, namesake

_offered = namesake(scipy.linalg)
_SYNONYMS = {"gen": "general", "sym": "symmetric", "her": "hermitian", "pos": "positive definite", None: "general"}
_STRUCTURES: dict[str, Any] = {
    "general": lambda a, lower: a,
    "banded": lambda a, lower: a,
    "diagonal": lambda a, lower: a.tril().triu(),
    "tridiagonal": lambda a, lower: a.tril(1).triu(-1),
    "upper triangular": lambda a, lower: a.triu(),
    "lower triangular": lambda a, lower: a.tril(),
    "symmetric": lambda a, lower: mirrored(a, lower, conjugate=False),
    "hermitian": mirrored,
    "positive definite": mirrored,
}


def _solver(name: str, a: Tensor, assume_a: str | None, lower: bool, transposed: bool = False) -> Any:
    checks.choice(name, "assume_a", assume_a, (*_SYNONYMS, *_STRUCTURES))
    structure = _SYNONYMS.get(assume_a, assume_a or "")
    a = _STRUCTURES[structure](a, lower)
    a = a.mT if transposed else a
    if structure == "positive definite":
        return functools.partial(triangular.cholesky_solve, factor=xp.linalg.cholesky(a), upper=False)
    return functools.partial(xp.linalg.solve, a)


@_offered
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Tensor:
    """The solution of ``a @ x = b``. Only the part of ``a`` that ``assume_a`` names is read."""
    a, b = operands("solve", check_finite, a, b)
    a = square("solve", a)
    return by_columns("solve", a.shape[-1], b, _solver("solve", a, assume_a, lower, transposed))


@_offered
def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Tensor:
    """The inverse."""
    a = square("inv", *operands("inv", check_finite, a))
    if assume_a in (None, "gen", "general"):
        return xp.linalg.inv(a)
    return _solver("inv", a, assume_a, lower)(xp.eye(a.shape[-1], dtype=a.dtype, device=a.device))


def _transposition(name: str, trans: Any) -> int:
    checks.choice(name, "trans", trans, (0, 1, 2, "N", "T", "C"))
    return "NTC".index(trans) if isinstance(trans, str) else int(trans)


@_offered
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """``solve`` for one triangle of ``a``, or for its transpose or adjoint."""
    name = "solve_triangular"
    (a, b), form = operands(name, check_finite, a, b), _transposition(name, trans)
    a = square(name, a)
    a, upper = (adjoint(a) if form == 2 else a.mT if form else a), bool(lower) == bool(form)
    solver = functools.partial(triangular.solve_triangular, a, upper=upper, unitriangular=unit_diagonal)
    return by_columns(name, a.shape[-1], b, solver)


@_offered
def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """``solve``, given what ``cho_factor`` returns."""
    (factor, b), lower = operands("cho_solve", check_finite, c_and_lower[0], b), xp.asarray(c_and_lower[1])
    solver = functools.partial(triangular.cholesky_solve, factor=square("cho_solve", factor), upper=not lower.all())
    return by_columns("cho_solve", factor.shape[-1], b, solver)


@_offered
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """``solve``, given what ``lu_factor`` returns."""
    (packed, b), form = operands("lu_solve", check_finite, lu_and_piv[0], b), _transposition("lu_solve", trans)
    pivots = xp.asarray(lu_and_piv[1], device=b.device) + 1
    solver = functools.partial(lu.lu_solve, packed.conj() if form == 1 else packed, pivots, adjoint=bool(form))
    return by_columns("lu_solve", packed.shape[-1], b, solver)


def _banded(bands: Tensor, b: Tensor, below: int, above: int) -> Tensor:
    function = functools.partial(scipy.linalg.solve_banded, (below, above), check_finite=False)
    out: Tensor = on_host(function, (bands, b), (2, 2), (b.shape[-2:], b.dtype), unbatched=2)
    return out


def _transposed_bands(bands: Tensor, above: int) -> Tensor:
    """What wraps round lands in the corners, which are not read."""
    rows = [xp.roll(row, at - above, axis=-1) for at, row in enumerate(bands.unbind(-2))]
    return xp.stack(rows[::-1], axis=-2)


def _banded_adjoint(g: Tensor, x1: Tensor, below: int, above: int, shared: list[Tensor]) -> Tensor:
    if not shared:
        shared.append(BANDED(_transposed_bands(x1, above), g, below=above, above=below))
    return shared[0]


def _bands_vjp(g: Tensor, x1: Tensor, y: Tensor, below: int, above: int, shared: list[Tensor]) -> Tensor:
    padded, n = xp.pad(_banded_adjoint(g, x1, below, above, shared), {-2: (above, below)}), y.shape[-2]
    return -xp.stack([(padded[..., at : at + n, :] * y).sum(axis=-1) for at in range(below + above + 1)], axis=-2)


BANDED: Composite = Composite(
    "solve_banded",
    _banded,
    Rule(_bands_vjp, reach=whole_matrices),
    Rule(_banded_adjoint, reach=columns),
    derived=SHARED,
    holomorphic=True,
)


def _solve_bands(name: str, bands: Tensor, b: Tensor, below: int, above: int) -> Tensor:
    if matrices(name, bands).shape[-2] != below + above + 1:
        raise ValueError(f"{name}: {below} lower and {above} upper diagonals do not fit ab of shape {bands.shape}")
    return by_columns(name, bands.shape[-1], b, functools.partial(BANDED, bands, below=below, above=above))


@_offered
def solve_banded(
    l_and_u: tuple[int, int],
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """``solve`` for the matrix with ``a[i, j] = ab[u + i - j, j]``."""
    below, above = (checks.count("solve_banded", "a number of diagonals", each) for each in l_and_u)
    bands, b = operands("solve_banded", check_finite, ab, b)
    return _solve_bands("solve_banded", bands, b, below, above)


@_offered
def solveh_banded(
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """``solve_banded`` for a Hermitian matrix, given the diagonals of one triangle."""
    bands, b = operands("solveh_banded", check_finite, ab, b)
    width = matrices("solveh_banded", bands).shape[-2] - 1
    other = _transposed_bands(bands, 0 if lower else width).conj()
    top, bottom = (other, bands) if lower else (bands, other)
    whole = xp.concat([top[..., :-1, :], top[..., -1:, :].real, bottom[..., 1:, :]], axis=-2)
    return _solve_bands("solveh_banded", whole, b, width, width)


@_offered
def solve_circulant(
    c: ArrayLike,
    b: ArrayLike,
    singular: str = "raise",
    tol: float | None = None,
    caxis: int = -1,
    baxis: int = 0,
    outaxis: int = 0,
) -> Tensor:
    """``solve`` for the circulant matrix whose first column is ``c``, by FFT."""
    checks.choice("solve_circulant", "singular", singular, ("raise", "lstsq"))
    c, b = map(xp.atleast_1d, operands("solve_circulant", False, c, b))
    c, b = c.movedim(caxis, -1), b.movedim(baxis, -1)
    if c.shape[-1] != b.shape[-1]:
        raise ValueError(f"solve_circulant: c has {c.shape[-1]} elements along its axis, but b has {b.shape[-1]}")
    spectrum = xp.fft.fft(c)
    sizes = spectrum.detach().abs()
    is_zero = sizes <= (sizes.max(axis=-1, keepdims=True) * c.shape[-1] * 2.0**-52 if tol is None else tol)
    if singular == "raise":
        raise_if(is_zero, xp.linalg.LinAlgError, "solve_circulant: near singular circulant matrix")
    out = xp.fft.ifft(xp.where(is_zero, 0.0, xp.fft.fft(b) / xp.where(is_zero, 1.0, spectrum)))
    return (out if c.is_complex() else out.real).movedim(-1, outaxis).contiguous()
