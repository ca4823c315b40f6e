import numpy as np
import scipy.sparse.linalg

from tests.scipy_front.table.case import Constant, a, case, complex_normal, normal

ROW, COL = np.array([0, 2, 1, 3, 0, 2, 3, 0]), np.array([1, 2, 0, 3, 1, 0, 1, 3])  # with a repeat
DATA, X, DENSE = normal(8), normal(4), normal(4, 4)
FIXED = Constant(scipy.sparse.diags_array([-np.ones(3), np.full(4, 5.0), -2 * np.ones(3)], offsets=[-1, 0, 1]).tocsr())
KINDS = [f"{format}_{kind}" for format in ("coo", "csr", "csc") for kind in ("array", "matrix")]


def dense(x):
    return x.toarray() if hasattr(x, "toarray") else np.asarray(x) if isinstance(x, np.matrix) else x


def algebra(kind):
    def f(s, data, x, matrix, k, fixed):
        m = getattr(s.sparse, kind)((data, (ROW, COL)), shape=(4, 4))
        found = [m, m.T, m @ x, x @ m, m @ matrix, matrix @ m, m * k, k * m, m / k, -m, abs(m), m.power(2), m.conj()]
        found += [
            m + m.T,
            m - fixed,
            fixed + m,
            m + matrix,
            m @ m,
            fixed @ m,
            m.T @ fixed,
            m * m,
            m * x,
            fixed * m,
            m**2,
        ]
        found += [m.multiply(matrix), m.multiply(x[:, None]), m.multiply(m.T), m.sum(), m.sum(axis=0), m.mean(axis=1)]
        found += [m.diagonal(), m.diagonal(-2), m.trace(), m.tocsr().data, m.tocsc().data, m.tocsr()[1:, [0, 3]]]
        return [dense(each) for each in [*found, m.tocsr()[0, 1], m.dot(x), m.tocsr().indices, m.tocsc().indptr]]

    return f


for kind in KINDS:
    case(f"sparse.{kind}", DATA, X, DENSE, a(1.7), FIXED, f=algebra(kind))
case("sparse.csr_array", complex_normal(8), complex_normal(4), DENSE, a(1.7), FIXED, f=algebra("csr_array"))
case("sparse.csr_array", np.zeros(8), X, f=lambda s, data, x: s.sparse.csr_array((data, (ROW, COL))) @ x)


def built(name, *args, **options):
    case(f"sparse.{name}", *args, f=lambda s, *args, **k: dense(getattr(s.sparse, name)(*args, **k)), **options)


for name in ("csr_array", "csc_array"):
    built(name, (normal(4), np.array([2, 0, 1, 1]), np.array([0, 2, 2, 4])))
built("csr_array", np.diag(a(1, 0, 2)))
built("diags_array", X)
built("diags_array", [normal(3), X, normal(2)], offsets=[-1, 0, 2], format="csc")
built("diags", [a(1), a(0), a(-2)], [-1, 0, 1], shape=(3, 5))
built("spdiags", normal(2, 4), [0, -1], 4, 4)
built("eye_array", 3, 5, k=1, _has_gradient=False)


def arranged(name, arrange):
    def f(s, data, fixed):
        return dense(getattr(s.sparse, name)(*arrange(s.sparse.coo_array((data, (ROW, COL))), fixed)))

    case(f"sparse.{name}", DATA, FIXED, f=f)


arranged("kron", lambda m, fixed: (m, fixed[:2]))
arranged("kronsum", lambda m, fixed: (m @ m.T, fixed @ fixed.T))
case(
    "sparse.issparse",
    normal(2, 2),
    f=lambda sp, x: x * sp.sparse.issparse(sp.sparse.csr_array(x)) + sp.sparse.issparse(x),
)
for name in ("hstack", "vstack", "block_diag"):
    arranged(name, lambda m, fixed: ([m, fixed, m.T],))
for name in ("block_array", "bmat"):
    arranged(name, lambda m, fixed: ([[m, None], [fixed, m]],))
for name in ("tril", "triu"):
    arranged(name, lambda m, fixed: (m, 1))


def system(solve):
    def f(s, data, b, fixed, **options):
        m = s.sparse.csc_array((data, (ROW, COL)))
        return solve(s.sparse.linalg, (m + fixed).tocsc(), b, **options)

    return f


for data, b in ((DATA, X), (DATA, normal(4, 2)), (complex_normal(8), X), (np.zeros(8), np.zeros(4))):
    case("sparse.linalg.spsolve", data, b, FIXED, f=system(lambda s, m, b: s.spsolve(m, b)))
case("sparse.linalg.spsolve", FIXED, normal(4, 1), permc_spec="NATURAL")
case(
    "sparse.linalg.splu",
    complex_normal(8),
    complex_normal(4),
    FIXED,
    f=system(lambda s, m, b, **k: s.splu(m).solve(b, **k)),
    each={"trans": "NTH"},
)
case("sparse.linalg.factorized", DATA, X, FIXED, f=system(lambda s, m, b: s.factorized(m)(b)))
TIGHT = {"rtol": 1e-13, "_step": 1e-5}
for name in ("gmres", "bicgstab"):
    for data in (DATA, complex_normal(8) / 2):
        case(
            f"sparse.linalg.{name}",
            data,
            X,
            FIXED,
            f=system(lambda s, m, b, name=name, **k: getattr(s, name)(m, b, **k)),
            **TIGHT,
        )
case("sparse.linalg.gmres", DENSE + 6 * np.eye(4), X, x0=Constant(X), restart=3, M=Constant(np.eye(4) / 5), **TIGHT)
case("sparse.linalg.gmres", Constant(scipy.sparse.linalg.aslinearoperator(FIXED.value)), X, **TIGHT)
case("sparse.linalg.cg", DATA, X, FIXED, f=system(lambda s, m, b, **k: s.cg(m.T @ m, b, **k)), **TIGHT)
case("sparse.linalg.cg", Constant(FIXED.value + FIXED.value.T), np.zeros(4), **TIGHT)
