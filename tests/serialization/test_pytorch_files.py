"""Files that PyTorch wrote, opened without it."""

import hashlib
import json
import struct

import numpy as np
import pytest

import ndtensor as xp
from ndtensor import serialization
from ndtensor.serialization import LoadError, _locations
from tests.serialization.samples import DTYPES, FROM_PYTORCH, bits, loaded, records, same, saved, zipped

EXPECTED = json.loads((FROM_PYTORCH / "expected.json").read_text(encoding="utf-8"))["files"]
CAUSES = {"needs_class": r"needs torch\.", "lfs_pointer": "Git LFS", "torchscript": "TorchScript", "html": "HTML page"}
WAYS = {"read": {}, "mapped": {"mmap": True}, "lazy": {"map_location": "dask"}, "trusted": {"weights_only": False}}


def follow(obj, path):
    for step in path:
        obj = getattr(obj, step["attr"]) if isinstance(step, dict) else obj[step]
    return obj


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", [name for name, entry in EXPECTED.items() if entry["expect"] == "load"])
def test_contents(name, way):
    obj, addresses = xp.load(FROM_PYTORCH / name, **{"map_location": "cpu", **WAYS[way]}), {}
    for want in EXPECTED[name]["tensors"]:
        x = follow(obj, want["path"])
        assert (x.dtype.name, list(x.shape), x.requires_grad) == (want["dtype"], want["shape"], want["requires_grad"])
        if want["layout"] != "strided":
            x = x.to_dense()
        elif x.size and not (want["conj"] or want["neg"] or want["storage_group"] is None):
            assert all(n == 1 or a == b for n, a, b in zip(x.shape, x.stride(), want["stride"]))
            address = x.untyped_storage().data_ptr()
            assert addresses.setdefault(want["storage_group"], address) == address
        assert hashlib.sha256(bits(x)).hexdigest() == want["sha256"]
    for want in EXPECTED[name]["leaves"]:
        assert "value" not in want or str(follow(obj, want["path"])) == str(want["value"])
    for want in EXPECTED[name]["containers"]:
        assert "_metadata" not in want or follow(obj, want["path"])._metadata == want["_metadata"]


@pytest.mark.parametrize("name", [name for name, entry in EXPECTED.items() if entry["expect"] == "error"])
def test_refusals(name):
    with pytest.raises(LoadError, match=CAUSES.get(EXPECTED[name]["error_kind"], "is truncated")):
        xp.load(FROM_PYTORCH / name, "cpu")


@pytest.mark.parametrize("dtype", DTYPES)
def test_big_endian(dtype, tmp_path):
    x = (xp.arange(6) * (1 + 2j if "complex" in dtype else 1)).to(dtype).view(2, 3)
    parts, width = records(saved(x)), x.dtype.itemsize // (2 if "complex" in dtype else 1)
    swapped = np.frombuffer(parts["archive/data/0"], f"u{width}").byteswap().tobytes()
    (tmp_path / "a").write_bytes(zipped(parts | {"archive/byteorder": b"big", "archive/data/0": swapped}))
    for options in WAYS.values():
        same(xp.load(tmp_path / "a", **options), x)


def test_a_legacy_window_on_a_storage():
    data = (FROM_PYTORCH.parent / "legacy-views.pt").read_bytes()
    second = data.rindex(b"K\3Nt")
    window = data[:second] + b"K\3(U\1wK\1K\2tt" + data[second + 4 :].replace(b"QK\1", b"QK\0", 1)
    whole, part = loaded(window)
    part[0] = 7
    assert (whole.tolist(), part.tolist()) == ([0, 7, 2], [7, 2])
    assert data.endswith(struct.pack("<3f", 0, 1, 2))


@pytest.fixture
def packages(monkeypatch):
    monkeypatch.setattr(_locations, "_packages", [])


def tagged(tag):
    x = xp.arange(3)
    serialization.register_package(1, lambda storage: tag, lambda storage, tag: None)
    data = saved([x, x[1:]])
    _locations._packages.clear()
    return data


def test_a_missing_device_names_map_location(packages):
    for tag in ("cuda:0", "mps"):
        with pytest.raises(LoadError, match=f"{tag}.*map_location"):
            loaded(tagged(tag))
    with pytest.raises(LoadError, match="map_location"):
        loaded(tagged("cuda:1"), {"cuda": "cpu"})
    for wrong, error in [("gpu", ValueError), (0, TypeError), (lambda storage, tag: 1, TypeError)]:
        with pytest.raises(error, match="map_location"):
            loaded(tagged("cpu"), wrong)


def test_each_form_of_map_location_keeps_views_together(packages):
    calls = []

    def keep(storage, tag):
        calls.append((tag, storage.tolist()[8]))
        return storage

    def copy_to_dask(storage, tag):
        return xp.asarray(storage.tolist(), dtype=xp.uint8, device="dask").untyped_storage()

    forms = ["cpu", xp.device("dask"), {"cuda:1": "dask", "dask": "cpu"}, keep, copy_to_dask]
    for form, device in zip(forms, ["cpu", "dask", "dask", "cpu", "dask"]):
        whole, part = loaded(tagged("cuda:1"), form)
        part += 1
        assert (whole.device, whole.tolist()) == (device, [0, 2, 3])
    assert calls == [("cuda:1", 1)]
    assert loaded(tagged("cpu"), lambda storage, tag: None)[0].device == "cpu"
    with pytest.raises(ZeroDivisionError):
        loaded(tagged("cpu"), lambda storage, tag: 1 / 0)


def test_registered_packages_go_by_priority(packages):
    data = tagged("tape")
    serialization.register_package(30, lambda storage: "late", lambda storage, tag: storage.fill_(1))
    serialization.register_package(30, lambda storage: None, lambda storage, tag: None)
    serialization.register_package(15, lambda s: None, lambda storage, tag: storage.fill_(0) if tag == "tape" else None)
    assert loaded(data)[0].tolist() == [0, 0, 0]
    assert loaded(saved(xp.arange(2))).tolist() == [0, 1]


def test_the_default_device_does_not_move_what_is_loaded():
    with xp.device("dask"):
        assert loaded(saved(xp.ones(2))).device == "cpu"


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".h5", ".zarr"])
def test_gpu_tensors(suffix, gpu, tmp_path):
    x = xp.arange(6, device=gpu).view(2, 3)
    xp.save([x, x.T, x[::-1]], path := tmp_path / f"a{suffix}")
    assert xp.load(path)[0].device == (gpu if suffix == ".pt" else "cpu")
    got = xp.load(path, gpu)
    assert got[1].device == gpu
    same(got, [x, x.T, x[::-1]])
