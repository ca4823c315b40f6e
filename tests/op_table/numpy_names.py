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

REAL, WHOLE = {"complex": False}, {"rows": False}


def with_gaps(xp, x):
    """NaN in the second column."""
    return xp.where(xp.arange(x.shape[1], device=x.device) == 1, xp.nan, x)


def put(xp, x, values):
    out = x * 1.0
    xp.put_along_axis(out, xp.asarray([[2, 0]], device=x.device), values, 1)
    return out


def windows(xp, x):
    return xp.lib.stride_tricks.sliding_window_view(x, 2, axis=1)


def knots(xp, x):
    return x / 8 + xp.arange(x.shape[0], dtype=x.dtype, device=x.device) - 1.5


def other(op, function, *shapes, label="", **traits):
    return Case(op, function, shapes, label, torch=False, **traits)


for op in ("nansum", "nanprod", "nancumsum", "nancumprod", "nanmean", "nanvar", "nanstd", "nanmax", "nanmin"):
    CASES.append(other(op, lambda xp, x, op=op: getattr(xp, op)(with_gaps(xp, x), axis=1), (B, 4), **REAL))
CASES += [
    other(
        "nanquantile",
        lambda xp, x, q: xp.nanquantile(with_gaps(xp, x), q, 1),
        (2, 5),
        (2,),
        label="q",
        between=(0.1, 0.9),
        **REAL,
    ),
    other("nan_to_num", lambda xp, x: xp.nan_to_num(with_gaps(xp, x), nan=2.0), (B, 3)),
    *(numpy_only(op, (B, 3), options={"axis": 1}) for op in ("cumsum", "cumprod")),
    numpy_only("ptp", (B, 3), options={"axis": 1}, **REAL),
    call("average", lambda f, x, w: f(x, 1, w), (B, 3), (3,), between=(0.5, 2)),
    numpy_only("cov", (2, 4), (4,)),
    call(
        "cov", lambda f, x, w: f(x, rowvar=False, aweights=w), (4, 2), (4,), label="weights", between=(0.5, 2), **REAL
    ),
    numpy_only("corrcoef", (3, 5)),
    other("bincount", lambda xp, w: xp.bincount(xp.asarray([3, 0, 3], device=w.device), w), (3,), **REAL),
    call(
        "histogram",
        lambda f, x, w: f(x, 2, weights=w, density=True),
        (5,),
        (5,),
        between=(0.5, 2),
        narrow=False,
        **REAL,
    ),
    *(numpy_only(op, (B, 3)) for op in ("copy", "atleast_1d", "atleast_2d", "atleast_3d", "exp2", "sinc")),
    numpy_only("sinc", (B, 3), label="small", between=(-0.1, 0.1)),
    *(numpy_only(op, (B, 3), **REAL) for op in ("cbrt", "deg2rad", "rad2deg")),
    numpy_only("around", (B, 3), options={"decimals": 1}, narrow=False),
    other("angle", lambda xp, x: xp.angle(x + 1j), (B, 3)),
    *(numpy_only(op, (B, 3), (3,), **REAL) for op in ("fmax", "fmin", "fmod", "heaviside")),
    *(numpy_only(op, (B, 3), **WHOLE) for op in ("ravel", "transpose", "rot90", "trace", "diagonal", "diag")),
    numpy_only("diag", (B,), options={"k": -1}, **WHOLE),
    call("swapaxes", lambda f, x: f(x, 1, -1), (B, 2, 3)),
    *(call(op, lambda f, x, y: f([x, y]), (3,), (3,)) for op in ("hstack", "vstack", "dstack", "column_stack")),
    numpy_only("append", (B, 2), (3,), **WHOLE),
    call("split", lambda f, x: f(x, [1, 3], axis=1), (B, 4)),
    call("array_split", lambda f, x: f(x, 3, axis=1), (B, 4)),
    other("sliding_window_view", windows, (B, 4)),
    other("put_along_axis", put, (B, 3), (B, 2)),
    other("select", lambda xp, x, y: xp.select([xp.real(x) > 1, xp.real(x) > -1], [x, y], 0.5), (B, 4), (4,)),
    numpy_only("dot", (B, 3), (2, 3, 2)),
    numpy_only("inner", (B, 3), (2, 3)),
    numpy_only("cross", (B, 3), (3,)),
    *(numpy_only(op, (2, 2), (4,)) for op in ("vdot", "outer", "kron")),
    numpy_only("linalg.norm", (B, 3, 2), options={"ord": 1, "axis": (2, 1)}),
    *(
        other(
            "linalg.lstsq", lambda xp, a, b: xp.linalg.lstsq(a, b)[:2], shape, shape[:1], label=str(shape), narrow=False
        )
        for shape in ((4, 2), (2, 3))
    ),
    call("logspace", lambda f, a, b: f(a, b, 3, base=2.0), (), ()),
    other("interp", lambda xp, x, at, f: xp.interp(x, knots(xp, at), f), (B, 5), (4,), (4,), narrow=False, **REAL),
    numpy_only("trapezoid", (B, 4), (4,)),
    numpy_only("gradient", (B, 4), options={"axis": 1, "edge_order": 2}),
    other("gradient", lambda xp, f, at: xp.gradient(f, knots(xp, at), axis=1, edge_order=2), (B, 4), (4,), **REAL),
    *(
        numpy_only(op, (2,), (5,), options={"mode": mode})
        for op in ("convolve", "correlate")
        for mode in ("full", "same", "valid")
    ),
    numpy_only("polyval", (3,), (B, 2)),
    numpy_only("vander", (B,), options={"N": 3}),
]
