from tests.op_table.case import B, Case, plain


def ints(xp, x, values):
    return xp.asarray(values, device=x.device)


def assigned(xp, x, key, value):
    out = x * 1.0
    out[key] = value
    return out


def through_view(xp, x, value):
    out = x * 1.0
    view = xp.permute_dims(out, (0, 2, 1))[:, 1:]
    view *= value
    return out, view


CASES = [
    Case("asarray", lambda xp, x: xp.asarray(x, copy=True), ((B, 3),), torch=False),
    Case("from_dlpack", lambda xp, x: xp.from_dlpack(x), ((B, 3),), torch=False),
    Case("full", lambda xp, x: xp.full((2, 3), x), ((),), torch=False),
    Case("full_like", lambda xp, x, y: xp.full_like(x, y) * x, ((B, 2), ()), torch=False),
    Case("linspace", lambda xp, a, b: xp.linspace(a, b, 4), ((), ()), torch=False),
    Case("arange", lambda xp, a, s: xp.arange(a, 9.0, s)[:3], ((), ()), between=(1, 2), complex=False, torch=False),
    plain("meshgrid", (B,), (3,), (2,), rows=False, torch=False),
    plain("meshgrid", (B,), (3,), options={"indexing": "ij"}, rows=False),
    plain("tril", (B, 3, 4), options={"k": 1}),
    plain("triu", (B, 4, 3), options={"k": -1}),
    plain("broadcast_arrays", (B, 1), (3,)),
    Case("broadcast_to", lambda xp, x: xp.broadcast_to(x, (x.shape[0], 4, 3)), ((B, 1, 3),)),
    Case("concat", lambda xp, x, y: xp.concat([x, y, x], axis=-1), ((B, 2), (B, 3))),
    Case("concat", lambda xp, x, y: xp.concat([x, y], axis=None), ((B, 2), (3,)), "flat", rows=False),
    Case("stack", lambda xp, x, y: xp.stack([x, y, x], axis=1), ((B, 2), (B, 2))),
    plain("unstack", (B, 3, 2), options={"axis": 1}),
    plain("expand_dims", (B, 3), options={"axis": -1}),
    plain("squeeze", (B, 1, 3), options={"axis": 1}),
    plain("flip", (B, 3, 2), options={"axis": (1, 2)}),
    plain("matrix_transpose", (B, 2, 3)),
    Case("moveaxis", lambda xp, x: xp.moveaxis(x, (1, 2), (3, 1)), ((B, 2, 3, 4),)),
    Case("permute_dims", lambda xp, x: xp.permute_dims(x, (0, 3, 1, 2)), ((B, 2, 3, 4),)),
    Case("reshape", lambda xp, x: xp.reshape(x, (x.shape[0], 3, 2)), ((B, 2, 3),)),
    Case("repeat", lambda xp, x: xp.repeat(x, 2, axis=1), ((B, 3),), torch=False),
    Case("repeat", lambda xp, x: xp.repeat(x, ints(xp, x, [2, 0, 3]), axis=1), ((B, 3),), "counts", torch=False),
    Case("roll", lambda xp, x: xp.roll(x, (1, -2), axis=(1, 2)), ((B, 3, 4),)),
    Case("roll", lambda xp, x: xp.roll(x, 2), ((B, 3),), "flat", rows=False),
    Case("tile", lambda xp, x: xp.tile(x, (2, 3)), ((B, 2, 2),)),
    Case("tile", lambda xp, x: xp.tile(x, (2, 1, 3)), ((B, 2),), "more-axes", rows=False),
    Case("take", lambda xp, x: xp.take(x, ints(xp, x, [2, 0, 2, -1]), axis=1), ((B, 4),)),
    Case("take_along_axis", lambda xp, x: xp.take_along_axis(x, ints(xp, x, [[2, 0, 2]]), axis=1), ((B, 4),)),
    plain("sort", (B, 5), complex=False),
    plain("sort", (B, 3, 2), options={"axis": 1, "descending": True}, complex=False),
    plain("unique_values", (B, 3), rows=False, complex=False, torch=False),
    *(
        Case(op, lambda xp, x, op=op: getattr(xp, op)(x).values, ((B, 3),), rows=False, complex=False, torch=False)
        for op in ("unique_all", "unique_counts", "unique_inverse")
    ),
    Case("getitem", lambda xp, x: x[:, None, 1:, -1], ((B, 3, 2),), "basic"),
    Case("getitem", lambda xp, x: x[..., ::-2], ((B, 5),), "backwards", torch=False),
    Case("getitem", lambda xp, x: x[:, ints(xp, x, [[1], [1]]), ints(xp, x, [0, 1, 0])], ((B, 3, 2),), "arrays"),
    Case("getitem", lambda xp, x: x[xp.real(x) > 0], ((B, 5),), "mask", rows=False),
    Case("getitem", lambda xp, x: xp.reshape(x, (x.shape[0], 2, 3)).mT[:, 1:][:, 0], ((B, 6),), "chain"),
    Case("setitem", lambda xp, x, v: assigned(xp, x, (..., slice(1, 3)), v), ((B, 4), (2,)), "slice"),
    Case("setitem", lambda xp, x, v: assigned(xp, x, xp.real(x) > 0, v), ((B, 4), ()), "mask"),
    Case("setitem", lambda xp, x, v: assigned(xp, x, (..., ints(xp, x, [1, 3, 1])), v), ((B, 4), (B, 3)), torch=False),
    Case("setitem", through_view, ((B, 2, 3), (2,)), "view", torch=False),
]


def windows(xp, x):
    """Overlapping windows over each row."""
    x = x * 1.0
    if hasattr(x, "as_strided"):
        x = x.contiguous()
        return x.as_strided((len(x), 3, 2), (4, 1, 1))
    return xp.stack([x[:, :3], x[:, 1:]], axis=-1)


CASES.append(Case("as_strided", windows, ((B, 4),)))
