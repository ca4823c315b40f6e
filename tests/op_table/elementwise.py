from tests.op_table.case import B, Case, plain

POSITIVE, UNIT = (0.3, 2.5), (-0.9, 0.9)


def _each(ops, **traits):
    return dict.fromkeys(ops.split(), traits)


UNARY = {
    **_each("abs asinh conj cos cosh exp expm1 negative positive real sign sin sinh square tanh"),
    **_each("acos asin atanh tan", between=UNIT),
    **_each("atan log log10 log1p log2 reciprocal sqrt", between=POSITIVE),
    **_each("ceil floor round trunc", complex=False),
    "acosh": {"between": (1.2, 3.0)},
}
BINARY = {
    **_each("add multiply subtract"),
    **_each("divide pow", between=POSITIVE),
    **_each("atan2 copysign hypot logaddexp maximum minimum nextafter remainder", complex=False),
    "floor_divide": {"complex": False, "torch": False},
}

CASES = [plain(op, (B, 3), **traits) for op, traits in UNARY.items()]
CASES += [plain(op, (), label="0d", **traits) for op, traits in UNARY.items()]
for op, traits in BINARY.items():
    scalar = {**traits, "torch": False}
    CASES += [
        plain(op, (B, 3), (B, 3), **traits),
        plain(op, (B, 1, 3), (2, 1), label="broadcast", **traits),
        plain(op, (), (B, 2), label="0d", **traits),
        Case(op, lambda xp, x, op=op: getattr(xp, op)(x, 1.3), ((B, 3),), "scalar", **scalar),
        Case(op, lambda xp, x, op=op: getattr(xp, op)(1.3, x), ((B, 3),), "reflected", **scalar),
    ]
CASES += [
    *(Case("pow", lambda xp, x, n=n: x**n, ((B, 3),), f"integer{n}", between=(-2.0, -0.5)) for n in (-2, 0, 1, 2, 3)),
    Case("imag", lambda xp, x: xp.imag(x * (1 + 2j)), ((B, 3),)),
    Case("clip", lambda xp, x: xp.clip(x, -0.5, 1.0), ((B, 6),), "scalars", complex=False),
    Case("clip", lambda xp, x, lo, hi: xp.clip(x, lo - 2.1, hi + 2.1), ((B, 9), (9,), (B, 1)), complex=False),
    Case("where", lambda xp, x, y: xp.where(xp.real(x) > 0, x, y), ((B, 4), (4,))),
    Case("where", lambda xp, x: xp.where(xp.real(x) > 0, 2.0, x), ((B, 4),), "scalar"),
    Case("astype", lambda xp, x: xp.astype(x, xp.complex128), ((B, 3),)),
]
