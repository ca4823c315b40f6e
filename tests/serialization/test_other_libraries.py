"""Each format against its own library, in both directions."""

import h5py
import numpy as np
import pytest
import safetensors.numpy
import zarr

import ndtensor as xp
from ndtensor.serialization import LoadError
from tests.serialization.samples import DTYPES, bits, same, training_state
from tests.support import close

GRID = np.arange(12.0).reshape(3, 4)
WAYS = [{}, {"map_location": "dask"}, {"mmap": True}]


def test_safetensors(tmp_path):
    ours = {name: xp.arange(6).to(name).view(2, 3).T for name in DTYPES if name != "complex128"}
    ours |= {"none": xp.zeros((0, 2)), "one": xp.asarray(1.5)}
    xp.save(ours, tmp_path / "a.safetensors")
    theirs = safetensors.numpy.load_file(tmp_path / "a.safetensors")
    described = {name: (x.dtype, x.shape, x.tobytes()) for name, x in theirs.items()}
    assert described == {name: (x.dtype, x.shape, bits(x)) for name, x in ours.items()}
    safetensors.numpy.save_file(theirs, tmp_path / "b.bin", {"note": "text"})
    for way in WAYS:
        same(sorted(xp.load(tmp_path / "b.bin", **way).items()), sorted(ours.items()))


def test_nested_names_are_the_ones_that_users_expect(tmp_path):
    for suffix in ("safetensors", "npz", "h5", "zarr"):
        xp.save(training_state(), tmp_path / f"a.{suffix}")
    close(safetensors.numpy.load_file(tmp_path / "a.safetensors")["model.fc.tied"], GRID.T)
    close(zarr.open_group(tmp_path / "a.zarr")["model/fc.tied"][...], GRID.T)
    with np.load(tmp_path / "a.npz") as npz, h5py.File(tmp_path / "a.h5") as h5:
        close(npz["model/fc.tied"], GRID.T)
        close(h5["model/fc.tied"][...], GRID.T)
        assert (h5["epoch"][()], h5["name"].asstr()[()], h5["state/0/step"][()]) == (3, "größe", 7)
        assert all(isinstance(npz[name], np.ndarray) for name in npz)


@pytest.mark.parametrize("way", WAYS)
def test_numpy(way, tmp_path):
    arrays = {"c": GRID, "f": np.asfortranarray(GRID), "big": (GRID * 1j).astype(">c8"), "one": np.array(True)}
    for save in (np.savez, np.savez_compressed):
        save(tmp_path / "a.npz", **arrays, text=np.array(["a", "bc"]))
        got = xp.load(tmp_path / "a.npz", **way)
        assert got.pop("text").tolist() == ["a", "bc"]
        assert {name: x.tolist() for name, x in got.items()} == {name: x.tolist() for name, x in arrays.items()}
    for array in arrays.values():
        np.save(tmp_path / "a.npy", array)
        xp.save(xp.load(tmp_path / "a.npy", **way), tmp_path / "b.npy")
        assert np.load(tmp_path / "b.npy").tolist() == array.tolist()


def test_numpy_objects_need_trust(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]))
    with pytest.raises(LoadError, match="weights_only=False"):
        xp.load(tmp_path / "a.npy")
    assert xp.load(tmp_path / "a.npy", weights_only=False)[0] == {"a": 1}


def test_an_outline_too_long_for_a_zip_comment(tmp_path):
    xp.save(obj := {"x": xp.ones(2), "history": list(range(20_000))}, tmp_path / "a.npz")
    same(xp.load(tmp_path / "a.npz"), obj)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("userblock", [None, 512])
def test_what_h5py_users_write(way, userblock, tmp_path):
    with h5py.File(tmp_path / "data", "w", userblock_size=userblock) as file:
        file["g/plain"], file["big"], file["flags"], file["z"] = GRID, GRID.astype(">i2"), GRID > 4, GRID * 1j
        file.create_dataset("packed", data=GRID.astype(">f4"), chunks=(2, 3), compression="gzip", fletcher32=True)
        file.create_dataset("unwritten", (2,), "f4", fillvalue=7)
        file["scalar"], file["text"], file["texts"], file["table"] = 3, "é", ["a", "bc"], np.zeros(2, "i2,f4")
        file["none"], file["empty"], file["type"] = h5py.Empty("f4"), np.zeros((0, 2)), np.dtype("f4")
        file["soft"], file["dangling"], file["g/up"] = h5py.SoftLink("/g/plain"), h5py.SoftLink("/no"), file
    got = xp.load(tmp_path / "data", **way)
    want = {"big": GRID, "flags": GRID > 4, "z": GRID * 1j, "packed": GRID, "unwritten": [7, 7], "scalar": 3}
    for name, values in (want | {"soft": GRID, "empty": np.zeros((0, 2))}).items():
        close(got[name], values)
    assert (got["text"], got["texts"].tolist(), got["none"], got["table"].shape) == ("é", ["a", "bc"], None, (2,))
    assert got["g"]["up"] is got and got["g"]["plain"] is got["soft"]


@pytest.mark.parametrize("kind", ["link", "soft link", "storage", "virtual"])
def test_hdf5_reads_other_files_only_when_trusted(kind, tmp_path):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["x"] = GRID
    GRID.tofile(tmp_path / "raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if kind == "storage":
            file.create_dataset("x", (3, 4), "f8", external=[(str(tmp_path / "raw"), 0, GRID.nbytes)])
        elif kind == "virtual":
            layout = h5py.VirtualLayout((3, 4), "f8")
            layout[...] = h5py.VirtualSource(other, "x", (3, 4))
            file.create_virtual_dataset("x", layout)
        else:
            file["x" if kind == "link" else "z/far"] = h5py.ExternalLink(other, "x")
            file["y" if kind == "link" else "x"] = h5py.SoftLink("/z/far")
    with pytest.raises(LoadError, match="another file"):
        xp.load(tmp_path / "a.h5")
    close(xp.load(tmp_path / "a.h5", "dask", weights_only=False)["x"], GRID)


def test_changes_by_other_programs_are_seen(tmp_path):
    xp.save({"g": {"a": xp.ones(1), "b": xp.ones(1)}, "epoch": 1, "pair": [xp.ones(1), xp.ones(1)]}, tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["epoch"][()], file["g/new"] = 2, GRID
        del file["g/a"]
    got = xp.load(tmp_path / "a.h5")
    assert (list(got["g"]), got["epoch"], len(got["pair"])) == (["b", "new"], 2, 2)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        del file["pair/0"]
    assert list(xp.load(tmp_path / "a.h5")["pair"]) == ["1"]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("device", ["cpu", "dask"])
def test_what_zarr_users_write(version, device, tmp_path):
    group = zarr.create_group(tmp_path / "store", zarr_format=version)
    shards = {"shards": (2, 4)} if version == 3 else {}
    group.create_group("g").create_array("x", data=GRID.astype(">f4"), chunks=(1, 2), **shards)
    group.create_array("unwritten", shape=(2,), dtype="i1", fill_value=7)
    close(xp.load(tmp_path / "store", device)["g"]["x"], GRID)
    close(xp.load(tmp_path / "store" / "unwritten", device), [7, 7])


def test_zarr_refusals(tmp_path):
    import numcodecs

    zarr.create_array(tmp_path / "p", data=GRID, zarr_format=2, compressors=numcodecs.Pickle())
    with pytest.raises(LoadError, match="pickle"):
        xp.load(tmp_path / "p")
    xp.save(xp.asarray(GRID), tmp_path / "a.zarr")
    close(zarr.open_array(tmp_path / "a.zarr")[...], GRID)
    with pytest.raises(ValueError, match="dask"):
        xp.load(tmp_path / "a.zarr", mmap=True)
    chunk = tmp_path / "a.zarr" / "c" / "0" / "0"
    chunk.write_bytes(b"\1" + chunk.read_bytes()[1:])
    with pytest.raises(LoadError, match="checksum"):
        xp.load(tmp_path / "a.zarr")


def test_a_cut_hdf5_file(tmp_path):
    xp.save(training_state(), path := tmp_path / "a.h5")
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(LoadError, match="is truncated"):
        xp.load(path)


def test_bfloat16_outlives_another_programs_changes(tmp_path):
    x = xp.asarray([1.5, -2.0]).to(xp.bfloat16)
    for name in ("a.h5", "a.zarr"):
        xp.save({"g": {"x": x}, "pair": [x, x]}, tmp_path / name)
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file.move("g/x", "moved")
        del file["pair/0"]
    for way in WAYS:
        got = xp.load(tmp_path / "a.h5", **way)
        same([got["moved"].cpu(), got["pair"]["1"].cpu()], [x, x])
    same(xp.load(tmp_path / "a.zarr" / "g"), {"x": x})


@pytest.mark.parametrize("suffix", [".h5", ".npz", ".zarr"])
@pytest.mark.parametrize("dtype", ["U", "O", "T"])
def test_a_data_set_keeps_its_labels(suffix, dtype, tmp_path):
    path, labels = tmp_path / f"a{suffix}", np.array([["cat", ""], ["é\n", "日本"]], dtype).T
    xp.save({"labels": labels, "none": labels[:0], np.int64(3): np.str_("a"), np.str_("k"): 1}, path)
    got = xp.load(path)
    assert (got["labels"].tolist(), got["none"].shape, got[3], got["k"]) == (labels.tolist(), (0, 2), "a", 1)
    if suffix == ".zarr":
        assert zarr.open_group(path)["labels"][...].tolist() == labels.tolist()
    else:
        with h5py.File(path) if suffix == ".h5" else np.load(path) as file:
            assert (file["labels"].asstr()[...] if suffix == ".h5" else file["labels"]).tolist() == labels.tolist()
    xp.save(got, tmp_path / "a.pt")
    assert xp.load(tmp_path / "a.pt")["labels"].tolist() == labels.tolist()
    with pytest.raises(TypeError, match=r"cannot hold obj\['mixed'\]"):
        xp.save({"mixed": np.array(["a", 1], object)}, path)


def test_an_hdf5_name_that_is_not_utf8(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[b"temp\xe9rature"] = GRID
    close(xp.load(tmp_path / "a.h5")[b"temp\xe9rature"], GRID)


def test_a_missing_hdf5_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", (4,), "i4", chunks=(4,), compression=400, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"abcdefgh")
    with pytest.raises(LoadError, match="needs the HDF5 filter 400"):
        xp.load(tmp_path / "a.h5")


@pytest.mark.parametrize("dtype", [xp.float16, xp.bfloat16, xp.float64, xp.complex64, xp.int64, xp.uint8, xp.bool])
def test_a_lost_zarr_chunk_does_not_pass_for_zeros(dtype, tmp_path):
    xp.save(xp.zeros(4, dtype=dtype).to("dask", chunks=2), tmp_path / "a.zarr")
    (tmp_path / "a.zarr" / "c" / "1").unlink()
    for device in ("cpu", "dask"):
        with pytest.raises(LoadError, match=r"has 1 of its 2 chunks.*'ndtensor_complete'"):
            xp.load(tmp_path / "a.zarr", device)
    del zarr.open_array(tmp_path / "a.zarr").attrs["ndtensor_complete"]
    assert (xp.load(tmp_path / "a.zarr") != 0).tolist() == [False, False, dtype != xp.bool, dtype != xp.bool]


@pytest.mark.parametrize("lost", ["scalar/c", "text/c/0"])
def test_the_only_zarr_chunk_is_missed_too(lost, tmp_path):
    xp.save({"scalar": xp.asarray(0), "text": np.array(["", ""])}, path := tmp_path / "a.zarr")
    assert xp.load(path)["text"].tolist() == ["", ""]
    (path / lost).unlink()
    with pytest.raises(LoadError, match="has 0 of its 1 chunks"):
        xp.load(path)


def test_zeros_written_by_zarr_are_not_a_lost_chunk(tmp_path):
    xp.save(xp.arange(4), tmp_path / "a.zarr")
    zarr.open_array(tmp_path / "a.zarr")[:] = 0
    assert xp.load(tmp_path / "a.zarr").tolist() == [0] * 4
