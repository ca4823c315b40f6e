"""``scipy.linalg`` with gradients."""

from ndtensor.scipy._linalg.decompositions import (
    cho_factor,
    cholesky,
    det,
    eig,
    eigh,
    eigh_tridiagonal,
    eigvals,
    eigvalsh,
    lu,
    lu_factor,
    norm,
    orthogonal_procrustes,
    polar,
    qr,
    rq,
    svd,
    svdvals,
)
from ndtensor.scipy._linalg.equations import solve_continuous_lyapunov, solve_discrete_lyapunov, solve_sylvester
from ndtensor.scipy._linalg.functions import expm, expm_frechet, logm, sqrtm
from ndtensor.scipy._linalg.least_squares import lstsq, pinv, pinvh
from ndtensor.scipy._linalg.solvers import (
    cho_solve,
    inv,
    lu_solve,
    solve,
    solve_banded,
    solve_circulant,
    solve_triangular,
    solveh_banded,
)
from ndtensor.scipy._linalg.structured import (
    block_diag,
    circulant,
    companion,
    convolution_matrix,
    fiedler,
    hankel,
    khatri_rao,
    leslie,
    matmul_toeplitz,
    solve_toeplitz,
    toeplitz,
)
from ndtensor.scipy._namesakes import offer as _offer

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "circulant", "companion", "convolution_matrix", "det", "eig",
    "eigh", "eigh_tridiagonal", "eigvals", "eigvalsh", "expm", "expm_frechet", "fiedler", "hankel", "inv", "khatri_rao",
    "leslie", "logm", "lstsq", "lu", "lu_factor", "lu_solve", "matmul_toeplitz", "norm", "orthogonal_procrustes",
    "pinv", "pinvh", "polar", "qr", "rq", "solve", "solve_banded", "solve_circulant", "solve_continuous_lyapunov",
    "solve_discrete_lyapunov", "solve_sylvester", "solve_toeplitz", "solve_triangular", "solveh_banded", "sqrtm", "svd",
    "svdvals", "toeplitz",
]  # fmt: skip

__getattr__ = _offer(__name__)
