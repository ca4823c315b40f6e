"""scipy.fft, xarray, einops, Matplotlib and pandas on tensors."""

import io
import itertools
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import einops
import einops.array_api
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import fft, signal
from xarray.namedarray import parallelcompat

import ndtensor as xp
from tests.support import close, differences, leaf, run_python

DATA = np.random.default_rng(2).normal(size=(4, 6))


def check(call, data, device):
    x = xp.asarray(data, device=device, requires_grad=True)
    y = call(x)
    assert isinstance(y, xp.Tensor) and y.device == device
    close(y, call(data))
    np.nansum(np.sin(y)).backward()
    close(x.grad, differences(lambda x: np.nansum(np.sin(call(x))), data), 1e-6)


@pytest.mark.parametrize(("name", "form"), list(itertools.product(["dct", "idct", "dst", "idst"], [1, 2, 3, 4])))
def test_cosine_and_sine_transforms(name, form, device):
    one, several = getattr(fft, name), getattr(fft, f"{name}n")
    x = xp.asarray(DATA, device=device, requires_grad=True)
    for norm, orthogonalize in itertools.product([None, "ortho", "forward"], [None, False, True]):
        options = {"norm": norm, "orthogonalize": orthogonalize}
        close(one(x, form, 3, **options), one(DATA, form, 3, **options))
    close(one(x=x * (1 + 2j), type=form, axis=0), one(DATA * (1 + 2j), form, axis=0))
    check(lambda x: several(x, form, s=(5, -1), norm="ortho"), DATA, device)


def test_transforms_of_plain_tensors_keep_their_input_and_precision():
    x = xp.asarray(DATA, dtype=xp.float32)
    for y in (fft.dct(x, overwrite_x=True), fft.dct(leaf(x))):
        assert y.dtype == xp.float32
        close(y, fft.dct(DATA), 1e-5)
    close(x, DATA, 1e-6)


@pytest.mark.parametrize("order", ["ndtensor as xp, scipy.fft, einops", "scipy.fft, einops, ndtensor as xp"])
def test_either_order_of_imports(order):
    code = f"""
        import gc, {order}
        gc.collect()
        print(xp.grad(lambda x: einops.reduce(scipy.fft.dct(x)[:1], "n ->", "sum"))(xp.ones(2)).tolist())
        print(type(einops.__loader__).__name__, type(scipy.fft.__spec__.loader).__name__)
    """
    assert run_python(code, SCIPY_ARRAY_API="") == "[2.0, 2.0]\nSourceFileLoader SourceFileLoader"


def test_a_refusal_names_the_library_and_the_remedies():
    message = r"scipy\.signal.*lfilter left the Array API.*detach\(\).*autograd\.Function"
    with pytest.raises(RuntimeError, match=message):
        signal.lfilter(xp.asarray([1.0]), xp.asarray([1.0, 0.5]), leaf(DATA[0]))


@pytest.mark.parametrize("setting", ["", "1"])
def test_a_refusal_names_the_switch_that_was_forgotten(setting):
    code = """
        import os, ndtensor as xp
        from scipy import stats
        from sklearn.preprocessing import normalize
        os.environ["SCIPY_ARRAY_API"] = "1"  # too late
        for function in (stats.levy.cdf, normalize):
            try:
                function(xp.ones((2, 2), requires_grad=True))
            except RuntimeError as error:
                print("SCIPY_ARRAY_API=1" in str(error), "array_api_dispatch=True" in str(error))
    """
    assert run_python(code, SCIPY_ARRAY_API=setting) == f"{not setting} False\n{not setting} True"


XARRAY = """
2 * a + a.mean("t"); np.exp(a); a.sum("t"); a.std("x", ddof=1); a.var(skipna=False); a.max("t"); a.min(); a.prod("x")
a.median("t"); a.quantile([0.2, 0.5], "t"); a.cumsum("t"); a.cumprod("x", skipna=False); a.sum("t", min_count=6)
a.fillna(0).dot(a.fillna(1), dim="t"); a.rolling(t=3).mean(); a.rolling(t=2, center=True, min_periods=1).max()
a.rolling(t=3).sum(); a.rolling(t=3).std(); a.rolling(t=2).construct("w"); a.groupby("g").mean(); a.groupby("g").sum()
a.groupby("g") - a.groupby("g").mean(); a.coarsen(t=2).mean(); a.weighted(a.t + 1.0).mean("t"); a.T; a.shift(t=1)
a.isel(t=[0, 2], x=1); a.sel(t=slice(1, 3)); a.where(a > 0); a.diff("t"); a.roll(t=1); a.pad(t=1); a.clip(0, 1)
a.stack(z=("x", "t")); xr.concat([a, a], "x"); a.integrate("t"); a.differentiate("t"); a.cumulative_integrate("t")
a.sortby("g"); a.expand_dims(k=2); a.copy(); a.astype(float); abs(a); a + np.ones(6); a.reindex(t=[1, 9]); a.round()
xr.zeros_like(a) + a; a.persist()
"""


@pytest.fixture(autouse=True)
def chunk_managers(monkeypatch):
    """Those of pyproject.toml, which an editable install may be behind."""
    group = "xarray.chunkmanagers"
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = [EntryPoint(name, value, group) for name, value in project["entry-points"][group].items()]
    for name, manager in parallelcompat.load_chunkmanagers(declared).items():
        monkeypatch.setitem(parallelcompat.list_chunkmanagers(), name, manager)


def test_a_data_array_on_the_cpu_has_no_chunks():
    a = xr.DataArray(xp.ones((2, 3)), dims=("x", "t"))
    assert (a.chunks, dict(a.chunksizes), hasattr(a.data, "chunks")) == (None, {}, False)
    assert dict(a.variable.chunksizes) in ({}, {"x": (2,), "t": (3,)})


@pytest.mark.filterwarnings("ignore:Degrees of freedom")  # from NumPy, which older xarray lets through
@pytest.mark.parametrize("text", XARRAY.strip().replace("\n", "; ").split("; "))
def test_a_data_array_keeps_the_tensor_and_its_gradient(text, device):
    def call(x):
        a = xr.DataArray(x, dims=("x", "t"), coords={"t": np.arange(6), "g": ("t", [0, 1, 0, 2, 1, 0])})
        return eval(text, {"np": np, "xr": xr, "a": a}).data

    data = DATA[:2].copy()
    data[0, 1] = np.nan
    x = xp.asarray(data, device=device, requires_grad=True)
    y = call(x)
    assert isinstance(y, xp.Tensor) and y.device == device
    close(y, call(data))
    y[~y.isnan()].sin().sum().backward()
    known = ~np.isnan(data)
    step = np.where(known, DATA[2:], 0) * 1e-6
    rise = np.nansum(np.sin(call(data + step))) - np.nansum(np.sin(call(data - step)))
    close((x.grad * step)[known].sum() * 1e6, rise / 2e-6, 1e-6)


def test_xarray_chunks_and_computes_a_tensor_in_its_graph():
    x = xp.asarray(DATA, device="cpu", requires_grad=True)
    lazy = xr.DataArray(x, dims=("x", "t")).chunk(t=2, chunked_array_type="ndtensor")
    assert lazy.data.device == "dask" and lazy.chunks == ((4,), (2, 2, 2))
    assert lazy.chunk(t=3, chunked_array_type="ndtensor").chunks == ((4,), (3, 3))
    done = xr.Dataset({"square": lazy**2, "sum": lazy.sum()}).compute()
    total = done["square"].data.sum() + done["sum"].data + lazy.mean().load().data
    assert total.device == "cpu"
    total.backward()
    close(x.grad, 2 * DATA + 1 + 1 / DATA.size)
    with pytest.raises(TypeError, match="scheduler="):
        lazy.compute(scheduler="threads")
    with pytest.raises(RuntimeError, match="lose its gradient"):
        xr.apply_ufunc(np.sin, lazy, dask="parallelized")


def test_a_data_array_of_a_tracked_tensor_can_be_shown():
    a = xr.DataArray(leaf(DATA))
    assert "Tensor" in repr(a) and "Tensor" in a._repr_html_()
    assert isinstance((xp.ones(6) * a).data, xp.Tensor) and isinstance(np.add(xp.ones(6), a).data, xp.Tensor)


@pytest.mark.parametrize("module", [einops, einops.array_api], ids=["plain", "array_api"])
def test_einops(module, device):
    check(lambda x: module.rearrange(x, "a (b c) -> c (b a)", c=2), DATA, device)
    check(lambda x: module.rearrange([x, x * 2], "k a b -> a (k b)"), DATA, device)
    check(lambda x: module.repeat(x, "a b -> a k b", k=2), DATA, device)
    check(lambda x: module.pack([x, x[:, 0]], "a *")[0], DATA, device)
    for how in ("mean", "max", "prod"):
        check(lambda x, how=how: module.reduce(x, "a (b c) -> b", how, c=2), DATA, device)
    check(lambda x: einops.einsum(x, x, "row k, column k -> row column"), DATA, device)


PLOTS = """
plot(v, v); plot(m); scatter(v, v, c=v, s=v); bar(v, v); hist(v); hist(m); imshow(m); contourf(m); pcolormesh(m)
errorbar(v, v, v); fill_between(v, v, 0); boxplot(m); step(v, v); quiver(m, m); axhline(v[0]); stackplot(v, v, v)
"""


@pytest.mark.parametrize("text", PLOTS.strip().replace("\n", "; ").split("; "))
def test_matplotlib_draws_what_it_draws_for_arrays(text):
    pictures = []
    for convert in (np.asarray, xp.asarray):
        figure, picture = Figure(figsize=(1, 1)), io.BytesIO()
        axes = figure.subplots()
        axes.set_axis_off()
        eval(f"axes.{text}", {"axes": axes, "m": convert(DATA), "v": convert(abs(DATA[0]))})
        figure.savefig(picture, format="raw")
        pictures.append(picture.getvalue())
    assert pictures[0] == pictures[1]


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda m: pd.DataFrame(m, columns=list("abcdef")),
        lambda m: pd.DataFrame({"a": m[0], "b": m[1]}),
        lambda m: pd.DataFrame({"a": range(6)}).assign(b=m[0]),
        lambda m: pd.Series(m[0], index=m[1]).to_frame(),
        lambda m: (pd.Series(DATA[1]) + m[0]).to_frame(),
    ],
)
def test_pandas_takes_plain_tensors(make):
    pd.testing.assert_frame_equal(make(xp.asarray(DATA)), make(DATA))
