from tests.op_table.case import B, Case, plain

CASES = []
for op in ["sum", "prod", "mean", "max", "min", "var", "std"]:
    real_only = {"complex": op not in ("max", "min")}
    CASES += [
        plain(op, (2, 3), **real_only),
        plain(op, (B, 3, 2), options={"axis": 1}, **real_only),
        plain(op, (B, 3, 2, 2), options={"axis": (-1, 1), "keepdims": True}, **real_only),
    ]
CASES += [
    plain("sum", (B, 3), options={"axis": 0}, rows=False),
    plain("prod", (B, 3), options={"axis": 0}, rows=False),
    plain("sum", (B, 3), options={"axis": ()}),
    plain("var", (B, 4), options={"axis": 1, "correction": 1}),
    plain("std", (B, 4), options={"axis": 1, "correction": 1.5}, torch=False),
    plain("diff", (B, 5), options={"n": 2}),
    Case("diff", lambda xp, x, a, b: xp.diff(x, prepend=a, append=b), ((B, 3), (B, 1), (B, 2)), "ends"),
]
for op in ("cumulative_sum", "cumulative_prod"):
    CASES += [
        plain(op, (B,), rows=False, torch=False),
        plain(op, (B, 5, 2), options={"axis": 1}),
        plain(op, (B, 3), options={"axis": -1, "include_initial": True}),
    ]
