"""Factors are combined so that the signs, phases and orders which a library may choose do not matter."""

import math

from tests.op_table.case import B, Case, plain


def adjoint(xp, x):
    return xp.conj(x.mT)


def regular(xp, x):
    return x + 5 * xp.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def hermitian(xp, x):
    return x + adjoint(xp, x)


def definite(xp, x):
    return regular(xp, x @ adjoint(xp, x))


def eigh(xp, x):
    values, vectors = xp.linalg.eigh(hermitian(xp, x))
    return values, vectors[..., :1] @ adjoint(xp, vectors[..., :1]), xp.abs(vectors)


def eig(xp, x):
    values, vectors = xp.linalg.eig(x)
    function = vectors * xp.exp(values / 3)[..., None, :] @ xp.linalg.inv(vectors)
    return function, xp.sum(xp.abs(vectors) ** 2 * xp.abs(values)[..., None, :], axis=-1)


def svd(xp, x, full):
    u, s, vh = xp.linalg.svd(x, full_matrices=full)
    rank = s.shape[-1]
    rest_u, rest_v = u[..., rank:], vh[..., rank:, :]
    parts = s, u[..., :rank] @ vh[..., :rank, :], u[..., :1] @ vh[..., :1, :], xp.abs(u[..., :rank])
    return (*parts, rest_u @ adjoint(xp, rest_u), adjoint(xp, rest_v) @ rest_v)


def complete_qr(xp, x):
    q, r = xp.linalg.qr(x, mode="complete")
    rest = q[..., x.shape[-1] :]
    return q[..., : x.shape[-1]], r, rest @ adjoint(xp, rest)


SQUARE, TALL, WIDE = (B, 3, 3), (B, 4, 2), (B, 2, 4)
CASES = []
for prefix in ("", "linalg."):
    CASES += [
        plain(f"{prefix}matmul", (B, 2, 3), (B, 3, 4)),
        plain(f"{prefix}vecdot", (B, 3, 2), (3, 1), options={"axis": -2}, torch=False),
        plain(f"{prefix}tensordot", (B, 3, 2), (3, 2, 4)),
    ]
CASES += [
    plain("matmul", (B, 3), (3, 2), label="matrices"),
    plain("matmul", (B, 2, 3), (3, 4), label="stack-matrix"),
    plain("matmul", (2, 3), (B, 3, 4), label="matrix-stack"),
    plain("matmul", (B, 1, 2, 3), (2, 3, 2), label="broadcast"),
    plain("matmul", (B, 3), (3,), label="matrix-vector"),
    plain("matmul", (3,), (B, 3, 2), label="vector-stack"),
    plain("matmul", (B,), (B,), label="vectors", rows=False),
    plain("vecdot", (B, 3), (B, 3)),
    plain("tensordot", (B, 3, 2), (2, 4, 3), options={"axes": ((1, 2), (2, 0))}),
    plain("linalg.matrix_transpose", WIDE),
    plain("linalg.outer", (B,), (3,)),
    plain("linalg.cross", (B, 3), (3,)),
    plain("linalg.diagonal", (B, 3, 4), options={"offset": 2}),
    plain("linalg.trace", (B, 4, 3), options={"offset": -1}),
    plain("linalg.det", SQUARE),
    plain("linalg.slogdet", SQUARE),
    Case("linalg.inv", lambda xp, x: xp.linalg.inv(regular(xp, x)), (SQUARE,)),
    Case("linalg.solve", lambda xp, a, b: xp.linalg.solve(regular(xp, a), b), (SQUARE, (3, 2))),
    Case("linalg.solve", lambda xp, a, b: xp.linalg.solve(regular(xp, a), b), ((3, 3), (B, 3, 2)), "shared"),
    Case("linalg.solve", lambda xp, a, b: xp.linalg.solve(regular(xp, a), b), (SQUARE, (3,)), "vector"),
    *(
        Case("linalg.matrix_power", lambda xp, x, n=n: xp.linalg.matrix_power(regular(xp, x) / 5, n), (SQUARE,), str(n))
        for n in (-2, 1, 5)
    ),
    Case("linalg.matrix_power", lambda xp, x: xp.linalg.matrix_power(x, 0), (SQUARE,), "0", torch=False),
    Case("linalg.cholesky", lambda xp, x: xp.linalg.cholesky(definite(xp, x)), (SQUARE,)),
    Case("linalg.cholesky", lambda xp, x: xp.linalg.cholesky(definite(xp, x), upper=True), (SQUARE,), "upper"),
    Case("linalg.eigh", eigh, (SQUARE,)),
    Case("linalg.eigvalsh", lambda xp, x: xp.linalg.eigvalsh(hermitian(xp, x)), (SQUARE,)),
    Case("linalg.eig", eig, (SQUARE,)),
    Case("linalg.eigvals", lambda xp, x: xp.sum(xp.exp(xp.linalg.eigvals(x)), axis=-1), (SQUARE,)),
    Case("linalg.qr", complete_qr, (TALL,), "complete", torch=False),
    Case("linalg.pinv", lambda xp, x, y: xp.linalg.pinv(x @ y, rtol=1e-9), (TALL, (2, 3)), "deficient", narrow=False),
    plain("linalg.pinv", (B, 4, 3), options={"rtol": 0.55}, torch=False),
    plain("linalg.vector_norm", (2, 3)),
    *(
        plain("linalg.vector_norm", (B, 3, 2), options={"axis": (1, 2), "ord": order, "keepdims": True})
        for order in (2, 1, 3, 0.5, -1, math.inf, -math.inf)
    ),
    plain("linalg.vector_norm", (B, 3), options={"axis": 1, "ord": 0}, torch=False),
    *(
        plain("linalg.matrix_norm", (B, 3, 2), options={"ord": order})
        for order in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    ),
]
for label, shape in {"square": SQUARE, "tall": TALL, "wide": WIDE}.items():
    CASES += [
        *(plain(f"linalg.{op}", shape, label=label) for op in ("qr", "svdvals", "pinv")),
        Case("linalg.svd", lambda xp, x: svd(xp, x, False), (shape,), label),
        Case("linalg.svd", lambda xp, x: svd(xp, x, True), (shape,), f"{label}-full", torch=False),
    ]
