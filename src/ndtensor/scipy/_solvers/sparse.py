"""Sparse linear systems. The gradient solves the transposed one, and is sampled where the matrix has its values."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse.linalg

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.devices import Place
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.dispatch.modes import current
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.products import columns
from ndtensor._ops.sparse.algebra import Entries
from ndtensor._ops.sparse.pattern import Pattern, to_scipy
from ndtensor._ops.sparse.products import is_sparse, sampled_product
from ndtensor._ops.sparse.tensor import entries_of
from ndtensor.scipy._namesakes import SHARED, ArrayLike, Host, floats, on_the_host, place_of

Solver = Callable[[bool, Host, Host], Any]
"""From whether to transpose, the values and a matrix of right-hand sides."""


def _solve(
    values: Tensor, b: Tensor, known: Tensor | None, pattern: Pattern, solver: Solver, transposed: bool
) -> Tensor:
    if known is not None:
        return known.clone()
    out: Tensor = on_host(
        lambda *arrays: solver(transposed, *arrays), (values, b), (1, 2), (b.shape, b.dtype), unbatched=2
    )
    return out


def _adjoint(g: Tensor, x1: Tensor, pattern: Pattern, solver: Solver, transposed: bool, shared: list[Tensor]) -> Tensor:
    if not shared:
        shared.append(SOLVE(x1, g, None, pattern=pattern, solver=solver, transposed=not transposed))
    return shared[0]


def _values_vjp(
    g: Tensor, x1: Tensor, y: Tensor, pattern: Pattern, solver: Solver, transposed: bool, shared: list[Tensor]
) -> Tensor:
    multipliers = -_adjoint(g, x1, pattern, solver, transposed, shared)
    return sampled_product(y, multipliers, pattern) if transposed else sampled_product(multipliers, y, pattern)


SOLVE: Composite = Composite(
    "sparse solve",
    _solve,
    Rule(_values_vjp),
    Rule(_adjoint, reach=columns),
    None,
    derived=SHARED,
    holomorphic=True,
)


class _Factors:
    """SuperLU's factors, which are kept for as long as the values are the same."""

    def __init__(self, pattern: Pattern, **options: Any) -> None:
        self._pattern, self._options = pattern, options
        self._last: tuple[Host, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def of(self, values: Host) -> Any:
        if (last := self._last) is None or last[0].dtype != values.dtype or not np.array_equal(last[0], values):
            last = self._last = (
                values.copy(),
                scipy.sparse.linalg.splu(to_scipy(values, self._pattern).tocsc(), **self._options),
            )
        return last[1]

    def __call__(self, transposed: bool, values: Host, b: Host) -> Any:
        try:
            factors = self.of(values)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            warnings.warn("Matrix is exactly singular", scipy.sparse.linalg.MatrixRankWarning, stacklevel=1)
            return np.full_like(b, math.nan)
        return factors.solve(b, "T" if transposed else "N")


def square(name: str, entries: Entries) -> Entries:
    if entries[1].shape[0] != entries[1].shape[1]:
        raise ValueError(f"{name}: the matrix must be square, got shape {entries[1].shape}")
    return entries


def solved(
    entries: Entries, b: ArrayLike, name: str = "spsolve", solver: Solver | None = None, transposed: bool = False
) -> Tensor:
    """The solution, with the shape of ``b``."""
    (values, b), pattern = floats(name, entries[0], b), entries[1]
    if b.shape[:1] != pattern.shape[:1]:
        raise ValueError(f"{name}: a matrix of shape {pattern.shape} does not fit a right-hand side of shape {b.shape}")
    options = {"pattern": pattern, "solver": solver or _Factors(pattern), "transposed": transposed}
    return SOLVE(values, b.reshape(len(b), math.prod(b.shape[1:])), None, **options).reshape(b.shape)


def spsolve(A: Any, b: ArrayLike, permc_spec: str | None = None, use_umfpack: bool = True) -> Tensor:
    """The solution of ``A @ x = b`` for a dense ``b``, by SuperLU. The gradient uses the same factors."""
    if is_sparse(b):
        raise NotImplementedError("spsolve: the right-hand side must be dense here; call b.toarray()")
    entries = square("spsolve", entries_of("spsolve", A, place_of("spsolve", A, b)))
    out = solved(entries, b, "spsolve", _Factors(entries[1], permc_spec=permc_spec))
    return out[:, 0] if out.shape[1:] == (1,) else out


class Factorization:
    """What ``splu`` gives. It keeps the values that the matrix had."""

    def __init__(self, entries: Entries, solver: Solver) -> None:
        self._entries, self._factors, self.shape = entries, solver, entries[1].shape

    @classmethod
    def of_constant(cls, factors: Any, dtype: Any, place: Place) -> Factorization:
        """From SciPy's ``SuperLU``."""
        nothing = xp.zeros(0, dtype=dtype, device=place.device), Pattern(factors.shape, (np.zeros(0), np.zeros(0)))
        return cls(nothing, lambda transposed, _, b: factors.solve(b, "T" if transposed else "N"))

    def solve(self, rhs: ArrayLike, trans: str = "N") -> Tensor:
        """The solution for the matrix, or with ``"T"`` or ``"H"`` for its transpose or adjoint."""
        checks.choice("solve", "trans", trans, ("N", "T", "H"))
        b = xp.asarray(rhs, device=self._entries[0].device)
        out = solved(self._entries, b.conj() if trans == "H" else b, "solve", self._factors, trans != "N")
        return out.conj() if trans == "H" else out


def splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: Any = None,
) -> Factorization:
    """An object whose ``solve`` takes one right-hand side after another."""
    values, pattern = square("splu", entries_of("splu", A))
    (values,) = floats("splu", values.clone())
    factors = _Factors(
        pattern,
        permc_spec=permc_spec,
        diag_pivot_thresh=diag_pivot_thresh,
        relax=relax,
        panel_size=panel_size,
        options=options,
    )
    if not current():  # it raises if the matrix is singular; under a transform, the first solve warns
        factors.of(on_the_host(values))
    return Factorization((values, pattern), factors)


def factorized(A: Any) -> Callable[..., Tensor]:
    """``splu(A).solve``."""
    return splu(A).solve
