"""Files and entries that are not read: each is named, and none blocks the rest or is lost."""

import argparse
import bz2
import collections
import gzip
import io
import json
import lzma
import os
import pickle
import sys
import tarfile
import types
import zipfile

import h5py
import joblib
import numcodecs
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import zarr

import ndtensor as xp
import ndtensor.torch
from ndtensor.serialization import LoadError
from tests.serialization.samples import SUFFIXES, bits, loaded, records, run, saved, zipped

X = np.arange(3.0)


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def netcdf3(stream):
    file = scipy.io.netcdf_file(stream, "w")
    file.flush()
    file.fp = io.BytesIO()  # it closes this


def tarred_hdf5(stream):
    data = written(lambda inner: h5py.File(inner, "w").close())
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        member = tarfile.TarInfo("a.h5")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))


NPZ = written(lambda stream: np.savez(stream, x=X))
OTHERS = [
    (written(netcdf3), "netCDF3"),
    (written(lambda stream: scipy.io.savemat(stream, {"x": X})), "MATLAB"),
    (written(lambda stream: scipy.io.savemat(stream, {"x": X}, format="4")), "MATLAB"),
    (written(lambda stream: joblib.dump({"x": X}, stream)), "joblib"),
    (written(lambda stream: joblib.dump({"x": X}, stream, compress=3)), "zlib.*joblib"),
    (written(tarred_hdf5), "tar archive"),
    *[(pickle.dumps({"x": X}, protocol), "plain pickle") for protocol in range(6)],
    (gzip.compress(NPZ), "gzip"),
    (bz2.compress(NPZ), "bzip2"),
    (lzma.compress(NPZ), "xz"),
    (lzma.compress(NPZ, lzma.FORMAT_ALONE), "lzma"),
    (b"GGUF\3\0\0\0" + bytes(16), "GGUF"),
    (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "ONNX"),
    (b"PAR1\x15\0PAR1", "Parquet"),
    (b"a,b\n1,2\n", "text"),
    (b'{"hidden_size": 8}', "JSON, but no index"),
    (bytes(range(128, 0, -3)), "no known format"),
    (zipped({"config.json": b"{}", "model.weights.h5": b""}), "Keras"),
    (zipped(records(NPZ), zipfile.ZIP_BZIP2), "bzip2"),
    (zipped(records(saved(1)), zipfile.ZIP_LZMA), "lzma"),
    (saved(1) + saved(2), "several saves"),
    (written(lambda stream: (np.savez(stream, x=X), np.savez(stream, y=X))), "several saves"),
    (saved(1) + written(lambda stream: np.save(stream, np.ones(9000))), "several saves"),
    (written(lambda stream: np.save(stream, np.zeros(1, [(f"f{n}", "u1") for n in range(900)]))), "more fields"),
]


@pytest.mark.parametrize(("data", "name"), OTHERS, ids=[name for _, name in OTHERS])
def test_a_valid_file_is_named(data, name):
    with pytest.raises(LoadError, match=name) as caught:
        loaded(data)
    assert "corrupt" not in str(caught.value) and "truncated" not in str(caught.value)


def test_several_saves_at_a_path(tmp_path, capsys):
    for suffix in (".safetensors", ".npy"):
        with open(tmp_path / f"a{suffix}", "wb") as file:
            xp.save(xp.ones(1), file), xp.save(xp.ones(2), file)
        assert "several saves" in run(capsys, "convert", file.name, tmp_path / "b.pt")[2]


def test_a_stream_is_left_where_the_next_save_starts():
    stream = io.BytesIO(saved(1) + written(lambda stream: np.save(stream, X)))
    assert (xp.load(stream), xp.load(stream).tolist()) == (1, X.tolist())


def odd_npz(path):
    np.savez(path, w=X, objects={"lr": 1}, damaged=np.full(99, 7.0))
    path.write_bytes(path.read_bytes().replace(bits(xp.full(99, 7.0)), bytes(8 * 99)))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("squeezed.npy", records(NPZ)["x.npy"], zipfile.ZIP_BZIP2)
        archive.writestr("README", "notes")
    return {"objects": "dtype object", "squeezed": "bzip2", "damaged": "checksum"}


def odd_hdf5(path):
    with h5py.File(path, "w") as file:
        file["w"], file["link"] = X, h5py.ExternalLink("other.h5", "x")
        for name, dtype in [("filtered", "i4"), ("text", "S4")]:
            dataset = file.create_dataset(name, (4,), dtype, chunks=(4,), compression=32015, allow_unknown_filter=True)
            dataset.id.write_direct_chunk((0,), b"abcdefgh")
        h5py.h5d.create(file.id, b"time", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((2,)))
    return {"link": "another file", "filtered": "32015 (zstd)", "text": "32015", "time": "h5py does not read"}


def odd_zarr(path):
    group = zarr.create_group(path, zarr_format=2)
    for name in ("w", "codec", "dtype"):
        group.create_array(name, data=X)
    group.create_array("pickled", data=X, compressors=numcodecs.Pickle())
    for name, change in [("codec", {"compressor": {"id": "imagecodecs_jpegxl"}}), ("dtype", {"dtype": "bfloat16"})]:
        file = path / name / ".zarray"
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
    return {"pickled": "pickle codec", "codec": "imagecodecs_jpegxl", "dtype": "bfloat16"}


def odd_zarr3(path):
    xp.save(dict.fromkeys(["w", "codec", "lost"], xp.asarray(X)), path)
    (path / "lost" / "c" / "0").unlink()
    for file in (path / "zarr.json", path / "codec" / "zarr.json"):
        file.write_text(file.read_text().replace("crc32c", "novel"))
    return {"codec": "novel", "lost": "0 of its 1 chunks"}


def odd_checkpoint(path):
    objects, nested = np.array([None, 1]), np.zeros(1, [("a", "i1,i1")])
    odd = {"objects": objects, "again": objects, "nested": nested, "hidden": argparse.Namespace(__x__=1)}
    odd |= {"slice": slice([1], 2), "queue": collections.deque([objects]), "damaged": xp.full(99, 7.0)}
    path.write_bytes(saved({"w": xp.asarray(X), **odd}).replace(bits(xp.full(99, 7.0)), bytes(8 * 99)))
    causes = dict.fromkeys(["objects", "again", "queue"], "dtype object")
    return causes | {"nested": "nested NumPy", "hidden": "special attribute", "damaged": "checksum"}


@pytest.mark.parametrize(
    ("make", "name"),
    [(odd_npz, "a.npz"), (odd_hdf5, "a.h5"), (odd_zarr, "a.zarr"), (odd_zarr3, "a.zarr"), (odd_checkpoint, "a.pt")],
)
def test_an_entry_blocks_only_itself(make, name, tmp_path, capsys):
    causes, source, target = make(tmp_path / name), tmp_path / name, tmp_path / "out.npy"
    status, out, _ = run(capsys, "inspect", source)
    assert status == 0 and all(f"\n{key}" in out for key in causes)
    for key, cause in causes.items():
        status, _, errors = run(capsys, "convert", source, tmp_path / "out.pt", "--key", key)
        assert status == 1 and cause in errors and ("corrupt" not in errors or key == "damaged")
    for flags in ([], ["--tensors-only"]):
        assert run(capsys, "convert", source, tmp_path / "out.pt", *flags)[0] == 1
    for flags in ([], ["--trust"]):
        assert run(capsys, "convert", source, target, "--key", "w", *flags)[0] == 0
        assert np.load(target).tolist() == X.tolist()
    assert sorted(os.listdir(tmp_path)) == [name, "out.npy"]


def test_trust_does_not_need_the_classes_of_other_entries(tmp_path, capsys, monkeypatch):
    module = types.ModuleType("gone")
    module.Config = type("Config", (), {"__module__": "gone"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gone", module)
        xp.save({"w": xp.ones(1), "config": module.Config()}, source := tmp_path / "a.pt")
    assert run(capsys, "convert", source, tmp_path / "b.npy", "--key", "w", "--trust")[0] == 0
    assert "'gone'" in run(capsys, "convert", source, tmp_path / "b.pt", "--key", "config", "--trust")[2]


@pytest.mark.skipif(os.name != "posix", reason="uses links")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_convert_never_writes_over_its_input(suffix, tmp_path, capsys):
    xp.save({"a": xp.ones(1)}, outer := tmp_path / "outer.zarr")
    xp.save({"a": xp.ones(1), "b": xp.ones(2)}, source := outer / f"in{suffix}")
    (link := tmp_path / f"link{suffix}").symlink_to(source)
    other = source / "b.npy" if source.is_dir() else tmp_path / f"hard{suffix}"
    if not source.is_dir():
        os.link(source, other)
    for pair in [(source, source), (source, link), (link, source.as_uri()), (source, other), (link, outer)]:
        status, _, errors = run(capsys, "convert", *pair, "--key", "a")
        assert status == 1 and "would change the input" in errors
    assert list(xp.load(source)) == ["a", "b"]


def test_convert_rewrites_only_a_file_that_it_has_read_whole(tmp_path, capsys):
    xp.save({"a": xp.ones(1), "epoch": 3}, path := tmp_path / "a.pt")
    assert run(capsys, "convert", path, path)[0] == 0 and xp.load(path)["epoch"] == 3
    xp.save({"a": xp.ones(1), "unread": np.array([None])}, path)
    safetensors.numpy.save_file({"a": np.ones(1)}, other := tmp_path / "a.safetensors", {"author": "x"})
    for source in (path, other):
        before = source.read_bytes()
        assert "would change the input" in run(capsys, "convert", source, source, "--tensors-only")[2]
        assert source.read_bytes() == before


@pytest.mark.parametrize(("value", "forced"), [("1", True), ("Yes", True), ("TRUE", True), ("0", False), ("on", False)])
def test_the_environment_can_force_weights_only(value, forced, monkeypatch):
    data = saved(np.array([None]))
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", value)
    for options in ({"weights_only": False}, {"pickle_module": pickle}):
        if forced:
            with pytest.raises(RuntimeError, match="TORCH_FORCE_WEIGHTS_ONLY_LOAD is set"):
                ndtensor.torch.load(io.BytesIO(data), **options)
        else:
            assert ndtensor.torch.load(io.BytesIO(data), **options)[0] is None
    assert ndtensor.torch.load(io.BytesIO(saved(1)), weights_only=False) == 1
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(RuntimeError, match="both set" if forced else "dtype object"):
        ndtensor.torch.load(io.BytesIO(data))


def test_an_entry_over_the_limit_blocks_no_later_one(tmp_path, capsys):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("huge", (10**9,), "S10", chunks=(10,))
        file["labels"] = ["p", "q"]
    assert run(capsys, "convert", tmp_path / "a.h5", tmp_path / "a.npz", "--key", "labels")[0] == 0
    assert xp.load(tmp_path / "a.npz").tolist() == ["p", "q"]


def test_text_that_mentions_a_format_is_not_corrupt():
    with pytest.raises(LoadError, match="it is text"):
        loaded(b"checkpoint: run/data.pkl\n")


def test_names_in_an_npz_that_look_like_other_records(tmp_path):
    arrays = {"q": X, "q.npy": X + 1, "__MACOSX/a": X + 2}
    np.savez(tmp_path / "a.npz", **arrays)
    assert {key: x.tolist() for key, x in xp.load(tmp_path / "a.npz").items()} == {
        key: x.tolist() for key, x in arrays.items()
    }


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_convert_sees_its_input_behind_a_cache(suffix, tmp_path, capsys):
    xp.save({"x": X}, path := tmp_path / f"a{suffix}")
    status, _, message = run(capsys, "convert", f"simplecache::file://{path}", path)
    assert status == 1 and "would change the input" in message


def test_a_spare_argument_cannot_steer_the_terminal(capsys):
    with pytest.raises(SystemExit):
        run(capsys, "inspect", "a.pt", "\x1b[2Jb.pt")
    assert "unrecognized arguments: \\x1b[2Jb.pt" in capsys.readouterr().err
