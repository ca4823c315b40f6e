"""Sharded weights, zipped Zarr, float8 and URLs."""

import io
import json
import os
import pickle
import shutil
import zipfile

import fsspec
import h5py
import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import ndtensor as xp
from ndtensor.serialization import LoadError
from tests.serialization.samples import SUFFIXES, run, same, training_state
from tests.support import close

GRID = np.arange(24.0).reshape(4, 6)
WEIGHTS = {"b.w": xp.ones(2), "a.w": xp.arange(3), "c.w": xp.zeros((1, 2))}


def sharded(folder, suffix=".safetensors", **changes):
    names = dict(zip(WEIGHTS, [f"model-{n}{suffix}" for n in (1, 2, 1)]))
    for shard in names.values():
        xp.save({key: x for key, x in WEIGHTS.items() if names[key] == shard}, folder / shard)
    (index := folder / f"model{suffix}.index.json").write_text(json.dumps({"weight_map": names | changes}))
    return index


@pytest.mark.parametrize("way", [{}, {"mmap": True}, {"map_location": "dask"}])
@pytest.mark.parametrize("suffix", [".safetensors", ".bin"])
def test_shards(suffix, way, tmp_path):
    got = xp.load(sharded(tmp_path, suffix), **way)
    same(got, WEIGHTS)
    assert got["a.w"].device == way.get("map_location", "cpu")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_an_editor_has_saved(encoding, tmp_path):
    index = sharded(tmp_path)
    index.write_text("\n" + json.dumps(json.loads(index.read_text()), indent=1), encoding, newline="\r\n")
    same(xp.load(index), WEIGHTS)


@pytest.mark.skipif(os.name != "posix", reason="uses links")
def test_shards_in_hugging_faces_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    name = sharded(blobs).name
    for at, file in enumerate(list(blobs.iterdir())):
        (tmp_path / file.name).symlink_to(file.rename(blobs / str(at)))
    same(xp.load(tmp_path / name), WEIGHTS)


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("gone.safetensors", "1 of its 3 shards missing: gone.safetensors"),
        ("model-1.safetensors", "puts 'x' in the shard 'model-1.safetensors', which lacks it"),
        ("model.safetensors.index.json", "its shard 'model.safetensors.index.json'"),
        *[(name, "outside its folder") for name in ("../a", "a/../../a", "/a", "..\\a", "C:a", "", "a\0")],
        (3, "must give the name of a file"),
    ],
)
def test_a_bad_index(shard, cause, tmp_path):
    with pytest.raises(LoadError, match=cause):
        xp.load(sharded(tmp_path, x=shard))


def test_shards_and_the_command(tmp_path, capsys):
    index = sharded(tmp_path, x="gone.safetensors")
    assert "3 tensors" in run(capsys, "inspect", index)[1]
    assert run(capsys, "convert", index, tmp_path / "a.npy", "--key", "a.w")[0] == 0
    assert "missing" in run(capsys, "convert", index, tmp_path / "a.npz", "--tensors-only")[2]
    assert "would change the input" in run(capsys, "convert", sharded(tmp_path), tmp_path / "model-2.safetensors")[2]
    for source, cause in [(io.BytesIO(index.read_bytes()), "pass its path"), (tmp_path, f"such as {index.name}")]:
        with pytest.raises(LoadError, match=cause):
            xp.load(source)


def test_a_shard_that_is_saved_during_the_load(tmp_path):
    with pytest.raises(LoadError, match="load it again"):
        xp.load(sharded(tmp_path), lambda *_: xp.save({"a.w": xp.zeros(9)}, tmp_path / "model-2.safetensors"))


@pytest.mark.parametrize(
    ("code", "bits", "values"),
    [
        ("F8_E4M3", [0x01, 0x7E, 0x7F, 0xB8], [2.0**-9, 448, np.nan, -1]),
        ("F8_E4M3FNUZ", [0x01, 0x7F, 0x80, 0xC0], [2.0**-10, 240, np.nan, -1]),
        ("F8_E5M2", [0x01, 0x7B, 0x7F, 0xFC], [2.0**-16, 57344, np.nan, -np.inf]),
        ("F8_E5M2FNUZ", [0x01, 0x7F, 0x80, 0xC0], [2.0**-17, 57344, np.nan, -1]),
        ("F8_E8M0", [0x00, 0xFE, 0xFF, 0x7F], [2.0**-127, 2.0**127, np.nan, 1]),
    ],
)
def test_float8_at_its_extremes(code, bits, values, tmp_path, capsys):
    header = json.dumps({"x": {"dtype": code, "shape": [4], "data_offsets": [0, 4]}}).encode()
    (path := tmp_path / "a").write_bytes(len(header).to_bytes(8, "little") + header + bytes(bits))
    for device in ("cpu", "dask"):
        np.testing.assert_array_equal(xp.load(path, device)["x"].tolist(), values)
    assert "stored as float8_" in run(capsys, "inspect", path)[1]


def fill(store, version):
    group = zarr.create_group(store, zarr_format=version)
    group.create_group("g").create_array("x", data=GRID, chunks=(1, 3), **{"shards": (4, 6)} if version == 3 else {})
    group.create_array("unwritten", shape=(2,), dtype="i1", fill_value=7).attrs["units"] = "m"


def check(source):
    for device in ("cpu", "dask"):
        got = xp.load(source() if callable(source) else source, device)
        close(pickle.loads(pickle.dumps(got["g"]["x"][1:2, 4:])), GRID[1:2, 4:])
        close(got["g"]["x"], GRID)
        assert (got["unwritten"].tolist(), got["unwritten"].device) == ([7, 7], device)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("version", [2, 3])
def test_zipped_zarr(version, compression, tmp_path):
    with zarr.storage.ZipStore(path := tmp_path / "a.zip", mode="w", compression=compression) as store:
        fill(store, version)
    check(path)
    check(lambda: io.BytesIO(path.read_bytes()))


def test_a_store_that_an_archiver_has_zipped(tmp_path):
    xp.save(training_state(), tmp_path / "a.zarr")
    path = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.zarr")
    same(xp.load(path), training_state())
    lazy = xp.load(path, "dask")["mask"]
    xp.save(1, path)
    with pytest.raises(LoadError, match="load it again"):
        lazy.tolist()


@pytest.fixture
def upload(tmp_path):
    """Copies the test's folder into fsspec's memory, and gives its URL."""
    system = fsspec.filesystem("memory")

    def copy():
        for file in tmp_path.rglob("*"):
            if file.is_file():
                system.pipe(f"/files/{file.relative_to(tmp_path).as_posix()}", file.read_bytes())
        return "memory://files"

    yield copy
    system.rm("/files", recursive=True)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_urls(suffix, upload, tmp_path):
    xp.save(training_state(), (path := tmp_path / f"a{suffix}").as_uri())
    url = f"{upload()}/{path.name}"
    for source in (url, path.as_uri()):
        same(xp.load(source), training_state())
    lazy = xp.load(url, "dask")["model"]
    close(lazy["fc.tied"][0], [0, 4, 8])
    xp.save(training_state() | {"more": xp.ones(2)}, path)
    upload()
    with pytest.raises(LoadError, match="load it again"):
        lazy["half"].tolist()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_other_programs_stores_at_a_url(version, upload, tmp_path):
    fill(tmp_path / "a", version)
    check(f"{upload()}/a")
    zarr.consolidate_metadata(tmp_path / "a")
    shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a")
    check(f"{upload()}/a/")
    check(f"{upload()}/a.zip")


def test_shards_and_compressed_hdf5_at_a_url(upload, tmp_path):
    index = sharded(tmp_path)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=GRID, compression="gzip")
    same(xp.load(f"{upload()}/{index.name}", "dask"), WEIGHTS)
    close(xp.load(f"{upload()}/a.h5", "dask")["x"], GRID)


def test_a_server_that_ignores_ranges(upload, tmp_path, monkeypatch):
    fill(tmp_path / "a", 3)
    xp.save(x := xp.arange(50_000), tmp_path / "a.pt")
    monkeypatch.setattr(MemoryFileSystem, "cat_file", lambda self, path, **limits: self.open(path).getvalue())
    check(f"{upload()}/a")
    same(xp.load(f"{upload()}/a.pt"), x)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_of_the_network_is_not_damage(suffix, upload, tmp_path, monkeypatch):
    xp.save({"x": xp.ones(100_000)}, tmp_path / f"a{suffix}")
    url = f"{upload()}/a{suffix}"
    lazy = xp.load(url, "dask")["x"]

    def failing(*arguments, **options):
        raise OSError("the service is unavailable")

    monkeypatch.setattr(MemoryFileSystem, "cat_file", failing)
    for read in (lazy.tolist, lambda: xp.load(url)):
        with pytest.raises(OSError, match="unavailable"):
            read()


def test_what_a_url_cannot_do(upload, tmp_path):
    xp.save(1, tmp_path / "a.pt")
    url = upload()
    for error, cause, call in [
        (FileNotFoundError, "none", lambda: xp.load(f"{url}/none")),
        (LoadError, "folder", lambda: xp.load(url)),
        (ValueError, "mmap", lambda: xp.load(f"{url}/a.pt", mmap=True)),
        (ValueError, "is a URL", lambda: xp.save(1, f"{url}/b.pt")),
        (ValueError, "only to a URL", lambda: xp.load(tmp_path / "a.pt", storage_options={"anon": True})),
    ]:
        with pytest.raises(error, match=cause):
            call()


@pytest.mark.parametrize(("suffix", "name"), [(".safetensors", "safetensors"), (".h5", "HDF5"), (".npz", "NumPy")])
def test_the_suffix_of_fsspecs_open_file_counts(suffix, name, tmp_path, capsys):
    with fsspec.open(url := f"memory://{tmp_path.name}/a{suffix}", "wb") as file:
        xp.save({"x": xp.ones(2)}, file)
    assert json.loads(run(capsys, "inspect", url, "--json")[1])["format"].startswith(name)
