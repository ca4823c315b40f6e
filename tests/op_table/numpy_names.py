"""NumPy's names beyond the standard."""

from tests.op_table.case import B, Case, plain


def call(op, function, *shapes, label="", **traits):
    """``function(xp.<op>, *inputs)``, which PyTorch spells in another way."""
    return Case(op, lambda xp, *arrays: function(getattr(xp, op), *arrays), shapes, label, torch=False, **traits)


def numpy_only(op, *shapes, **traits):
    return plain(op, *shapes, torch=False, **traits)


CASES = [
    call("pad", lambda f, x, v: f(x, ((0, 0), (1, 2)), constant_values=v), (B, 3), ()),
    call("pad", lambda f, x: f(x, ((0, 0), (5, 1)), "reflect", reflect_type="odd"), (B, 3), label="odd"),
    *(
        call("pad", lambda f, x, m=mode: f(x, ((0, 0), (4, 1), (0, 2)), m), (B, 3, 2), label=mode, complex=False)
        for mode in ("edge", "wrap", "symmetric", "linear_ramp", "mean")
    ),
    call("einsum", lambda f, x, y: f("bij,bjk->bki", x, y), (B, 2, 3), (B, 3, 2)),
    call("einsum", lambda f, x, y, z: f("...ii,ij,k->...j", x, y, z), (B, 2, 2), (2, 3), (2,), label="three"),
    *(numpy_only(op, (2, 4), options={"axis": 1}, complex=False) for op in ("median", "nanmedian")),
    *(
        numpy_only(op, (2, 4), options={"q": [0.3, 1.0], "axis": 1}, complex=False)
        for op in ("quantile", "nanquantile", "percentile", "nanpercentile")
    ),
]
