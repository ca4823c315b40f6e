"""xarray on lazy tensors, against xarray on NumPy."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ndtensor as xp
from tests.backends.on_dask.watching import Source, Watch
from tests.support import close, leaf

DATA = np.random.default_rng(0).normal(size=(12, 5))
DATA[3, 2] = np.nan
DAYS = pd.date_range("2000-01-01", periods=12)


def labelled(data):
    coordinates = {"t": np.arange(12.0) * 2, "x": np.arange(5), "day": ("t", DAYS), "group": ("t", np.arange(12) % 3)}
    return xr.DataArray(data, coordinates, ("t", "x"), "v")


METHODS = {
    "ufunc": lambda a: xr.apply_ufunc(np.divmod, a, a.t + 1, output_core_dims=[[], []], dask="parallelized")[1],
    "gufunc": lambda a: xr.apply_ufunc(np.nanmax, a, input_core_dims=[["x"]], kwargs={"axis": -1}, dask="parallelized"),
    "interp": lambda a: a.interp(t=[1.0, 5.5], x=[0.5]),
    "idxmax": lambda a: a.idxmax("t"),
    "first": lambda a: a.groupby("group").first(),
    "rolling": lambda a: a.rolling(t=3, x=2, center=True, min_periods=1).mean(),
    "quantile": lambda a: a.quantile([0.2, 0.5], "t"),
    "unify_chunks": lambda a: xr.unify_chunks(a, a)[0],
}


@pytest.mark.parametrize("name", METHODS)
def test_methods_stay_lazy(name):
    source = Source(DATA, 4)
    got = METHODS[name](labelled(source.tensor())).data
    assert got.device == "dask" and (name == "idxmax" or not source.reads)  # it checks for NaN at the call
    np.testing.assert_allclose(got.cpu().numpy(), METHODS[name](labelled(DATA)).data)


def test_the_date_of_a_maximum():
    found = labelled(Source(DATA, 4).tensor()).fillna(0).swap_dims(t="day").idxmax("day", skipna=False)
    np.testing.assert_array_equal(found, DAYS[np.nanargmax(DATA, axis=0)])


@pytest.mark.parametrize("compute", [True, False])
def test_netcdf_there_and_back(compute, tmp_path):
    packing = {"v": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -9999}}
    later = labelled(Source(DATA, 4).tensor() * leaf(1.0)).to_netcdf(
        tmp_path / "a.nc", encoding=packing, compute=compute
    )
    dask.compute(later)
    with Watch() as watch, xr.open_dataset(tmp_path / "a.nc", chunks={"t": 6}, chunked_array_type="ndtensor") as file:
        assert file.v.data.chunks == ((6, 6), (5,)) and isinstance(file.v.data, xp.Tensor) and not watch.tasks
        np.testing.assert_allclose(file.load().v.data.numpy(), DATA, atol=0.001)
        np.testing.assert_array_equal(file.day, DAYS)


def test_zarr_appends_and_writes_regions(tmp_path):
    a, options = labelled(Source(DATA, 4).tensor()), {"store": tmp_path / "a.zarr", "consolidated": False}
    a[:4].to_zarr(**options)
    a[4:].to_zarr(**options, append_dim="t")
    (a[4:8] * 2).drop_vars("x").to_zarr(**options, region={"t": slice(4, 8)})
    np.testing.assert_array_equal(xr.open_zarr(**options).v, np.concatenate([DATA[:4], DATA[4:8] * 2, DATA[8:]]))


def test_writing_anomalies_holds_few_chunks(tmp_path):
    source = Source(data := np.random.default_rng(0).normal(size=(24 * 512, 16)), 512)
    a = xr.DataArray(source.tensor(), dims=("t", "x"), name="v")
    with dask.config.set(scheduler="synchronous"), Watch() as watch:
        (a - a.mean("t")).to_netcdf(tmp_path / "a.nc")
    assert watch.held < 8 * source.chunk_bytes
    close(xr.load_dataarray(tmp_path / "a.nc").data, data - data.mean(0))
