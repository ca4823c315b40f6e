import numpy as np

from tests.scipy_front.table.case import Constant, a, case, complex_normal, normal, positive_definite

A, B, V, TALL, WIDE = normal(4, 4), normal(4, 2), normal(4), normal(5, 3), normal(3, 5)
P, Q, Z, EYE, ZERO = positive_definite(4), positive_definite(4), complex_normal(4, 4), np.eye(4), np.zeros((4, 4))
H, STACK, BOTH = Z @ Z.conj().T + EYE, normal(2, 4, 4), [False, True]
STRUCTURES = [None, "gen", "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular", "lower triangular"]
JORDAN = 2 * EYE + np.eye(4, k=1)

case("linalg.solve", P + A / 9, V, each={"assume_a": STRUCTURES, "lower": BOTH})
case("linalg.solve", A, B, transposed=True)
case("linalg.solve", H + Z / 9, B, each={"assume_a": [None, "sym", "her", "pos"]})
case("linalg.solve", STACK, V)
case("linalg.solve", EYE, np.zeros(4))
case("linalg.inv", P + A / 9, each={"assume_a": [None, "pos", "sym", "upper triangular"]})
case("linalg.inv", EYE)
case("linalg.solve_triangular", Z + 3 * EYE, B, each={"trans": [0, "T", 2], "lower": BOTH, "unit_diagonal": BOTH})
case("linalg.solve_triangular", positive_definite(40), normal(40))
for x in (P + A / 9, H, EYE, positive_definite(3, 2)):
    case("linalg.cholesky", x, each={"lower": BOTH})
case("linalg.cho_factor", P + A / 9, each={"lower": BOTH})
case(
    "linalg.cho_solve",
    H,
    V,
    f=lambda s, x, b, **k: s.linalg.cho_solve(s.linalg.cho_factor(x, **k), b),
    each={"lower": BOTH},
)
for x in (A, TALL, WIDE, Z, EYE, STACK):
    case("linalg.lu_factor", x)
    case("linalg.lu", x)
case("linalg.lu", A, permute_l=True)
case("linalg.lu", TALL, p_indices=True)
case(
    "linalg.lu_solve",
    Z,
    B,
    f=lambda s, x, b, **k: s.linalg.lu_solve(s.linalg.lu_factor(x), b, **k),
    each={"trans": [0, 1, 2]},
)
for below, above in ((1, 1), (2, 0), (0, 1), (1, 2)):
    case(
        "linalg.solve_banded",
        (below, above),
        normal(below + above + 1, 4) + 5 * np.eye(below + above + 1, 1, -above),
        B,
    )
case("linalg.solve_banded", (1, 1), complex_normal(2, 3, 4) + a([0], [5], [0]), V)
case("linalg.solveh_banded", complex_normal(3, 4) / 2 + a([0], [0], [5]), V)
case("linalg.solveh_banded", normal(2, 4) + a([5], [0]), B, lower=True)
case("linalg.solve_circulant", V + a(4, 0, 0, 0), B)
case("linalg.solve_circulant", complex_normal(2, 4), V, outaxis=-1)
case("linalg.solve_toeplitz", V + a(4, 0, 0, 0), B)
case("linalg.solve_toeplitz", (V + a(4, 0, 0, 0), normal(4)), V)
case("linalg.matmul_toeplitz", (V, normal(3)), normal(3, 2))
for x, b in ((TALL, normal(5)), (TALL, normal(5, 2)), (WIDE, normal(3)), (A, B), (complex_normal(5, 3), normal(5))):
    case("linalg.lstsq", x, b)
case("linalg.lstsq", EYE, V, f=lambda s, x, b: s.linalg.lstsq(x, b)[0])
case("linalg.lstsq", TALL * a(1, 1, 0.01), normal(5), cond=0.1)
for x in (TALL, WIDE, Z, EYE):
    case("linalg.pinv", x)
case("linalg.pinv", TALL * a(1, 1, 0.01), return_rank=True, each={"atol": [None, 0.1], "rtol": [0.05]})
case("linalg.pinvh", A, each={"lower": BOTH})
for x in (A, Z, EYE, np.ones((4, 4)), np.diag(a(1, 2, 0)), STACK):
    case("linalg.det", x)
case("linalg.norm", A, each={"ord": [None, 1, 2, "nuc"]})
case("linalg.norm", A, ord=3, axis=1, keepdims=True)

case("linalg.solve_sylvester", P, positive_definite(2), B)
case("linalg.solve_sylvester", Z + 4 * EYE, H, complex_normal(4, 4))
case("linalg.solve_sylvester", EYE, EYE, ZERO)
for x, q in ((A - 4 * EYE, normal(4, 4)), (Z - 4 * EYE, complex_normal(4, 4)), (-EYE, EYE)):
    case("linalg.solve_continuous_lyapunov", x, q)
    case("linalg.solve_discrete_lyapunov", x / 9, q, each={"method": [None, "bilinear"]})
case("linalg.solve_discrete_lyapunov", ZERO, P)

case("linalg.eigh", A, driver="evd", each={"lower": BOTH})
case("linalg.eigh", A, f=lambda s, x: s.linalg.eigh(x)[1] ** 2)  # the signs of the default driver change with rounding
case("linalg.eigh", A, P, each={"type": [1, 2, 3], "lower": BOTH})
case("linalg.eigh", A, subset_by_index=(1, 2))
case("linalg.eigh", P, subset_by_value=(2.0, 100.0))
case("linalg.eigh", Z, H, f=lambda s, x, b: abs(s.linalg.eigh(x, b)[1]))
case("linalg.eigvalsh", Z, H, type=2)
case("linalg.eigvalsh", STACK, subset_by_index=(0, 1))
case("linalg.eigvalsh", EYE, P, f=lambda s, x, b: s.linalg.eigvalsh(x, b).sum())
case("linalg.eigh_tridiagonal", V, normal(3), each={"eigvals_only": BOTH})
case("linalg.eigh_tridiagonal", V, normal(3), select="i", select_range=(1, 2))
case("linalg.eig", P + A / 9)
case("linalg.eig", A, right=False)
case("linalg.eigvals", Z)
for x in (A, TALL, WIDE):
    case("linalg.svd", x, full_matrices=False)
    case("linalg.qr", x, each={"mode": ["economic", "r"], "pivoting": BOTH})
    case("linalg.rq", x, each={"mode": ["economic", "r"]})
case("linalg.qr", A)
case("linalg.rq", A)
case("linalg.svd", Z, compute_uv=False)
case("linalg.svdvals", TALL)
for x in (A, TALL, WIDE, Z, EYE, np.eye(4, 3), 2 * EYE[::-1]):
    case("linalg.polar", x, each={"side": ["right", "left"]})
case("linalg.orthogonal_procrustes", TALL, normal(5, 3))
case("linalg.orthogonal_procrustes", EYE, EYE)

for x in (A, Z, ZERO, EYE, JORDAN, STACK, 8 * A):
    case("linalg.expm", x)
case("linalg.expm_frechet", A, P)
case("linalg.expm_frechet", ZERO, ZERO, compute_expm=False)
for x in (
    P,
    P + A / 3,
    H + Z,
    EYE,
    JORDAN,
    np.diag(a(2, 2, 5, 5)),
    positive_definite(3, 2),
    a([1, -3], [3, 1]),
    a([-1, 1], [0, 2]),
):
    case("linalg.sqrtm", x)
    case("linalg.logm", x)

case("linalg.toeplitz", complex_normal(4))
case("linalg.toeplitz", normal(2, 4), normal(3))
case("linalg.hankel", V, each={"r": [None, normal(3)]})
case("linalg.circulant", V)
case("linalg.companion", V)
case("linalg.leslie", V, normal(3))
case("linalg.fiedler", V)
case("linalg.convolution_matrix", V, each={"n": [2, 6], "mode": ["full", "same", "valid"]})
case("linalg.block_diag", A, Constant(B), V)
case("linalg.block_diag", STACK, B)
case("linalg.khatri_rao", B, normal(3, 2))
