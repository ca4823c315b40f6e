import collections
import fractions
import json
import shutil
import subprocess
import sys

import dask
import h5py
import pytest

import ndtensor as xp
from ndtensor.serialization import _source
from tests.serialization.samples import DATA, FROM_PYTORCH, SUFFIXES, bits, records, run, same, training_state, zipped


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_inspect(suffix, capsys):
    status, out, _ = run(capsys, "inspect", DATA / "saved-0.1" / f"state{suffix}")
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert not status and rows[-1] == "7 tensors, 37 elements, 198 B"
    assert {"model.fc.tied (4, 3) float32 48 B", "model.half (2,) bfloat16 4 B", "epoch 3"} <= set(rows)


def test_inspect_reads_no_data_and_runs_no_class(capsys, monkeypatch):
    monkeypatch.delattr(_source.Source, "promise")
    entries = json.loads(run(capsys, "inspect", "--json", FROM_PYTORCH / "whole_model.pt")[1])["entries"]
    assert {"key": "4", "value": "<torch.nn.modules.linear.Linear>"} in entries
    assert {"key": "4.weight", "shape": [5, 16], "dtype": "float32", "bytes": 320, "kind": "strided"} in entries


def test_inspect_keeps_text_from_steering_the_terminal(capsys, tmp_path):
    ring = {"\x1b[2J\n": "\x1b]0;title\a"}
    ring["self"] = ring
    xp.save(ring, tmp_path / "a.pt")
    out = run(capsys, "inspect", tmp_path / "a.pt")[1]
    assert "\x1b" not in out and r"\x1b[2J\n" in out and "<dict of 2>" in out


def test_convert_through_every_format(capsys, tmp_path):
    source = DATA / "saved-0.1" / "state.pt"
    for suffix in SUFFIXES[::-1]:
        status, _, bar = run(capsys, "convert", source, source := tmp_path / f"a{suffix}")
        assert not status and "100%" in bar
    same(xp.load(source), training_state())


def test_convert_drops_nothing_unless_told_to(capsys, tmp_path):
    source, target = FROM_PYTORCH / "training_full.pth.tar", tmp_path / "a.safetensors"
    status, _, message = run(capsys, "convert", source, target)
    assert status == 1 and "Namespace" in message and "--tensors-only" in message and not target.exists()
    run(capsys, "convert", source, target, "--key", "model")
    same(xp.load(target), xp.load(source)["model"])
    run(capsys, "convert", FROM_PYTORCH / "whole_model.pt", target, "--tensors-only")
    assert xp.load(target)["4.weight"].shape == (5, 16)


def test_convert_does_not_launder_damage(capsys, tmp_path):
    xp.save(x := xp.arange(100), path := tmp_path / "a.pt")
    path.write_bytes(path.read_bytes().replace(bits(x[50:52]), bits(x[60:62])))
    with dask.config.set({"ndtensor.chunk-size": 80}):
        status, _, message = run(capsys, "convert", path, tmp_path / "b.npy")
    assert status == 1 and "checksum" in message


def test_errors_take_one_line(capsys, tmp_path):
    good = shutil.copy(FROM_PYTORCH / "state_dict.pth", tmp_path)
    for arguments, cause in [
        (["inspect", tmp_path / "none.pt"], "No such file"),
        (["inspect", FROM_PYTORCH / "lfs_pointer.bin"], "LFS"),
        (["convert", good, tmp_path / "a.safetensor"], "names no format"),
        (["convert", good, tmp_path / "a.pt", "--key", "nope"], "0.weight"),
        (["convert", FROM_PYTORCH / "whole_model.pt", tmp_path / "a.pt"], "--trust"),
    ]:
        status, out, message = run(capsys, *arguments)
        assert (status, out, message.count("\n")) == (1, "", 1) and cause in message


def test_info():
    out = subprocess.check_output([sys.executable, "-m", "ndtensor", "info"], text=True)
    rows = {" ".join(line.split()) for line in out.splitlines()}
    assert {"dask dask", f"ndtensor {xp.get_num_threads()}", f"ndtensor {xp.__version__}"} <= rows


def test_convert_names_the_attributes_that_it_leaves(capsys, tmp_path):
    xp.save({"x": xp.ones(2, dtype=xp.bfloat16)}, source := tmp_path / "a.h5")
    assert "attributes" not in run(capsys, "convert", source, tmp_path / "b.npz")[2]
    with h5py.File(source, "a") as file:
        file["x"].attrs["units"], file.attrs["site"] = "m", "north"
    status, _, errors = run(capsys, "convert", source, tmp_path / "b.npz")
    assert status == 0 and "not carried over: site, units" in errors
    before = source.read_bytes()
    assert run(capsys, "convert", source, source)[0] == 1 and source.read_bytes() == before


@pytest.mark.parametrize("target", ["b.pt", "b.npz"])
def test_convert_needs_no_trust_for_what_it_leaves_out(target, capsys, tmp_path):
    others = {"config": collections.defaultdict(fractions.Fraction, a=xp.ones(1)), "keyed": {fractions.Fraction(1): 1}}
    xp.save({"model": {"w": xp.ones(2)}, **others}, source := tmp_path / "a.pt")
    assert "config.a" in run(capsys, "inspect", source)[1]
    assert run(capsys, "convert", source, tmp_path / target, "--key", "model")[0] == 0
    for key in others:
        assert run(capsys, "convert", source, tmp_path / target, "--key", key)[0] == 1
    same(xp.load(tmp_path / target), {"w": xp.ones(2)})


@pytest.mark.parametrize(
    ("name", "old", "new"), [("a.safetensors", b'"U16"', b'"F8_"'), ("a.pt", b"\nuint16\n", b"\ncomplex32\n")]
)
def test_an_unsupported_tensor_is_listed_and_never_dropped(name, old, new, capsys, tmp_path):
    xp.save({"odd": xp.ones(2, dtype=xp.uint16), "w": xp.ones(2)}, source := tmp_path / name)
    data = source.read_bytes()
    if name == "a.pt":
        source.write_bytes(zipped({key: record.replace(old, new) for key, record in records(data).items()}))
    else:
        source.write_bytes(data.replace(old, new))
    assert "unsupported tensor" in run(capsys, "inspect", source)[1]
    status, _, errors = run(capsys, "convert", source, tmp_path / "b.npz", "--tensors-only")
    assert status == 1 and "'odd'" in errors and "does not support" in errors and not (tmp_path / "b.npz").exists()
    assert run(capsys, "convert", source, tmp_path / "b.npz", "--key", "w")[0] == 0
