"""netCDF4, HDF5 and Zarr data with a scale, an offset or a fill value, against xarray; and our stores in xarray."""

import h5py
import numpy as np
import pytest
import zarr

import ndtensor as xp
from ndtensor.serialization import LoadError
from tests.serialization.samples import run, training_state

xarray = pytest.importorskip("xarray", "2025.9")  # much older ones do not work with zarr 3.1

f32 = np.float32
ENCODINGS = {
    "all": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 100, "_FillValue": -32767},
    "single": {"dtype": "i2", "scale_factor": f32(0.5), "add_offset": f32(3), "_FillValue": 0},
    "wide": {"dtype": "i4", "scale_factor": f32(0.25), "add_offset": f32(1), "_FillValue": -1},
    "scale": {"dtype": "u1", "scale_factor": 2.0, "_FillValue": 255},
    "offset": {"dtype": "i1", "add_offset": 100.0, "missing_value": -128},
    "fill": {"dtype": "i2", "_FillValue": -9},
    "float fill": {"dtype": "f4", "_FillValue": 1e20},
    "float missing": {"dtype": "f8", "missing_value": -999.9, "_FillValue": None},
    "long": {"dtype": "i8", "_FillValue": 2 - 2**63},
    "unsigned": {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1},
    "signed": {"dtype": "u2", "_Unsigned": "false", "_FillValue": 9, "scale_factor": -0.5},
}
VALUES = np.array([[1, 200, np.nan], [130, 4, 66]])


@pytest.fixture(scope="module", params=["netCDF4", 2, 3])
def packed(request, tmp_path_factory):
    """A file as xarray writes it, and what xarray reads from it with and without decoding."""
    data = xarray.Dataset(dict.fromkeys([*ENCODINGS, "plain"], (("y", "x"), VALUES)) | {"count": ("y", [0, 1])})
    path = tmp_path_factory.mktemp("packed") / "data"
    if request.param == "netCDF4":
        data.to_netcdf(path, encoding=ENCODINGS | {"all": ENCODINGS["all"] | {"zlib": True}}, engine="h5netcdf")
        options = {"engine": "h5netcdf"}
    else:
        data.to_zarr(path, encoding=ENCODINGS, zarr_format=request.param, consolidated=False)
        options = {"engine": "zarr", "consolidated": False}
    return path, *(xarray.load_dataset(path, mask_and_scale=flag, **options) for flag in (True, False))


@pytest.mark.parametrize("device", ["cpu", "dask"])
def test_decoding_agrees_with_xarray(packed, device):
    path, want, _ = packed
    got = xp.load(path, device, decode=True)
    for name in want:
        assert got[name].device == device
        np.testing.assert_array_equal(got[name].numpy(), want[name].values, name, strict=True)


def test_stored_numbers_come_with_a_warning(packed):
    path, _, want = packed
    with pytest.warns(UserWarning, match="'all'.*decode=True") as caught:
        got = xp.load(path)
    (warning,) = caught
    assert all(name in str(warning.message) for name in ("scale_factor", "add_offset", "_FillValue", "_Unsigned"))
    assert warning.filename == __file__
    for name, quiet in xp.load(path, decode=False).items():
        if name in want.data_vars:
            np.testing.assert_array_equal(got[name].numpy(), want[name].values, strict=True)
            np.testing.assert_array_equal(quiet.numpy(), want[name].values, strict=True)


def test_the_command_never_hides_packing(packed, capsys, tmp_path):
    path, want, _ = packed
    assert "packed by scale_factor, add_offset, _FillValue" in run(capsys, "inspect", path)[1]
    for flags in ([], ["--tensors-only"], ["--key", "all"]):
        assert "--decode" in run(capsys, "convert", path, tmp_path / "a.npz", *flags)[2]
    assert "--decode" not in run(capsys, "convert", path, tmp_path / "a.npz", "--key", "plain")[2]
    assert "scale_factor" not in run(capsys, "convert", path, tmp_path / "a.npy", "--key", "all", "--decode")[2]
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), want["all"].values)


@pytest.mark.parametrize(
    ("stored", "attributes", "want"),
    [
        (np.array([1, 2, 3], ">i2"), {"scale_factor": [2], "missing_value": [1, 3]}, [np.nan, 4, np.nan]),
        (np.int16(700), {"scale_factor": "0.5", "_FillValue": 70_000}, 350),
        (np.array([-1, -2], "i1"), {"_Unsigned": np.bytes_("True"), "missing_value": 255}, [np.nan, 254]),
        (np.array([-1], "i1"), {"_Unsigned": "true"}, [255]),
        (np.array([1e20, 1], "f4"), {"missing_value": 1e20, "scale_factor": f32(2.0**100)}, [np.nan, 2.0**100]),
        (np.array([2**62, 2**62 + 1]), {"_FillValue": 2**62 + 1}, [2.0**62, np.nan]),
        (np.zeros((0, 2), "i2"), {"add_offset": 1.0}, np.zeros((0, 2))),
    ],
)
def test_attributes_as_other_programs_write_them(stored, attributes, want, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("g/x", data=stored).attrs.update(attributes)
    for way in ({}, {"mmap": True}, {"map_location": "dask"}):
        np.testing.assert_array_equal(xp.load(tmp_path / "a.h5", decode=True, **way)["g"]["x"].numpy(), want)


@pytest.mark.parametrize("value", ["much", [1.0, 2.0], h5py.Empty("f4")])
def test_an_attribute_that_makes_no_sense(value, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=[1]).attrs["scale_factor"] = value
    with pytest.warns(UserWarning, match="scale_factor"):
        assert xp.load(tmp_path / "a.h5")["x"].tolist() == [1]
    with pytest.raises(LoadError, match=r"'x' cannot be decoded.*scale_factor"):
        xp.load(tmp_path / "a.h5", decode=True)


def test_an_attribute_that_h5py_does_not_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=[1])
        h5py.h5a.create(dataset.id, b"add_offset", h5py.h5t.UNIX_D32LE, h5py.h5s.create(h5py.h5s.SCALAR))
    with pytest.warns(UserWarning, match="add_offset"):
        assert xp.load(tmp_path / "a.h5")["x"].tolist() == [1]


def test_xarray_passes_our_stores_on_to_netcdf(tmp_path):
    xp.save({"x": xp.arange(2.0)}, tmp_path / "a.zarr")
    xarray.load_dataset(tmp_path / "a.zarr", consolidated=False).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    assert xp.load(tmp_path / "a.nc")["x"].tolist() == [0, 1]


def test_zarr_sees_what_it_adds_to_our_stores(tmp_path):
    xp.save({"x": xp.zeros(1)}, path := tmp_path / "a.zarr")
    for value in (1.0, 2.0):
        zarr.open_group(path)["x"].append(np.array([value]))
    zarr.open_group(path).create_array("y", data=np.ones(1))
    assert {name: x[:].tolist() for name, x in zarr.open_group(path).arrays()} == {"x": [0, 1, 2], "y": [1]}


def test_zarrs_own_default_fill_value_is_data(tmp_path):
    zarr.create_array(tmp_path / "a", data=np.arange(2), zarr_format=2, attributes={"add_offset": 1.0})
    assert xp.load(tmp_path / "a", decode=True).tolist() == [1, 2]


def test_our_stores_open_in_xarray(tmp_path):
    flat = {
        "a": np.ones((2, 2)),
        "b": np.arange(3),
        "c": np.float32(2),
        "d": np.array(["p", "q"]),
        "e": np.ones((0, 2)),
    }
    xp.save(flat, tmp_path / "a.zarr")
    with xarray.open_zarr(tmp_path / "a.zarr", consolidated=False) as data:
        assert {name: data[name].values.tolist() for name in data} == {name: x.tolist() for name, x in flat.items()}
    xp.save(state := training_state() | {"empty": {}}, tmp_path / "a.zarr")
    with xarray.open_datatree(tmp_path / "a.zarr", engine="zarr", consolidated=False) as tree:
        assert tree["model/fc.tied"].values.tolist() == state["model"]["fc.tied"].tolist()
        assert (tree["state/0/step"].item(), tree["mask"].values.tolist()) == (7, [True, False])
