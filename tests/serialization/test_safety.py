"""Files that are damaged, or made to do harm."""

import argparse
import collections
import datetime
import io
import os
import pathlib
import pickle
import struct
import sys
import types
import zipfile

import numpy as np
import pytest

import ndtensor as xp
from ndtensor import serialization
from ndtensor.serialization import LoadError
from tests.serialization import fuzz
from tests.serialization.samples import DATA, checkpoint, loaded, records, same, saved, zipped
from tests.support import run_python


class Settings:
    def __init__(self, weight):
        self.weight = weight

    def __setstate__(self, state):
        self.total = state["weight"].sum().item()


class Call:
    """Pickles as any call, with a state and items."""

    def __init__(self, *parts):
        self.parts = parts

    def __reduce__(self):
        return self.parts


def code(value):
    return pickle.dumps(value, 2)[2:-1]


def tensor(offset=0, size=(2,), stride=(1,), count=2, kind=b"Float", grad=False):
    storage = b"(" + code("storage") + b"ctorch\n" + kind + b"Storage\n" + code("0") + code("cpu") + code(count) + b"tQ"
    return (
        b"ctorch._utils\n_rebuild_tensor_v2\n("
        + storage
        + b"".join(map(code, (offset, size, stride, grad, None)))
        + b"tR"
    )


EVERYDAY = [
    *({1, (2, "a")}, frozenset({3}), collections.deque([1, [2]], 5), collections.Counter("aab"), range(1, 9, 2)),
    *(collections.defaultdict(list, a=[1]), slice(1, None), bytearray(b"a"), bytearray(), b"", b"\xff", 1j, 10**700),
    *(argparse.Namespace(lr=0.1), types.SimpleNamespace(a=1), pathlib.Path("a/b"), pathlib.PureWindowsPath("c:/a")),
    *(datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), datetime.date(2020, 1, 2), datetime.timedelta(3), ...),
    *(np.float32(1.5), np.bool_(True), np.str_("ab"), np.str_(""), np.datetime64("2020-01"), np.dtype(">i4")),
    *(np.ones((2, 3)).T, np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2), np.zeros((0, 2)), np.array(["a", "bc"])),
    *(np.array([(1, 2.5)], "i2,f4"), np.array([3], "m8[s]"), np.random.RandomState(0).get_state()),
    *(xp.float32, xp.bfloat16, xp.device("cuda:1"), xp.strided, np.float32, np.bool_, slice(0.1, 0.2)),
    np.array([["a", "bc"], ["d", ""]], object).T,
]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_what_training_checkpoints_hold_is_allowed(protocol):
    same(loaded(saved(EVERYDAY, pickle_protocol=protocol)), EVERYDAY)


def test_names_from_other_systems_and_versions():
    array = code(np.arange(2)).replace(b"numpy._core", b"numpy.core")
    for trusted in (False, True):
        got = loaded(
            checkpoint(b"(" + array + b"cpathlib\nWindowsPath\nU\1a\x85RU\2\xc3\xa9t"), weights_only=not trusted
        )
        assert (got[0].tolist(), got[1].name, got[2]) == ([0, 1], "a", "é")
    assert loaded(checkpoint(b"U\1\xe9"), encoding="latin1") == "é"


@pytest.mark.parametrize("protocol", [2, 4])
def test_nothing_else_runs(protocol, tmp_path):
    marker = str(tmp_path / "ran")
    calls = [(os.mkdir, (marker,)), (eval, (f"open({marker!r}, 'w')",)), (getattr, (1, "real")), (np.load, (marker,))]
    for function, arguments in [*calls, (pickle.loads, (b"",)), (xp.load, (marker,))]:
        with pytest.raises(LoadError, match=rf"{function.__name__}.*weights_only=False"):
            loaded(saved([Call(function, arguments)], pickle_protocol=protocol))
    assert not os.path.exists(marker)
    loaded(saved(Call(os.mkdir, (marker,))), weights_only=False)
    assert os.path.exists(marker)


def test_a_refused_module_is_not_imported():
    for opcodes in (b"cthis\ns\n", b"(ithis\ns\n", b"U\4thisU\1s\x93", b"ctorch.storage\n_load_from_bytes\n"):
        with pytest.raises(LoadError, match="allow-list"):
            loaded(checkpoint(opcodes))
    assert "this" not in sys.modules


def test_a_class_can_be_allowed_and_sees_its_data():
    data = saved(Settings(xp.ones(3)))
    with serialization.safe_globals([Settings]):
        assert loaded(data).total == 3
    with pytest.raises(LoadError, match="Settings"):
        loaded(data)
    serialization.add_safe_globals([Settings])
    try:
        assert serialization.get_safe_globals() == [Settings] and loaded(data).total == 3
    finally:
        serialization.clear_safe_globals()
    assert loaded(data, weights_only=False).total == 3
    with pytest.raises(TypeError, match="list"):
        serialization.add_safe_globals(Settings)


START = np.zeros(0).__reduce__()[:2]
DEEP = 200_000
BOMB = b"K\0" + b"q\0h\0\x86" * 60
HARMFUL = {
    "bytearray": code(Call(bytearray, (1 << 40,))),
    "bytes": code(Call(bytes, (1 << 40,))),
    "bytearray opcode": b"\x96" + struct.pack("<Q", 1 << 40),
    "frame": b"\x95" + struct.pack("<Q", 1 << 40),
    "memo": b"Nr\xff\xff\xff\x7fh\5",
    "set of a range": code(Call(set, (range(1 << 40),))),
    "deque of a range": code(Call(collections.deque, (range(1 << 40),))),
    "codec": b"c_codecs\nencode\n" + code(("a", "hex")) + b"R",
    "ndarray": code(Call(np.ndarray, ((1 << 40,),))),
    "large start": code(Call(START[0], (np.ndarray, (1 << 40,), b"b"))),
    "large state": code(Call(*START, (1, (1 << 40,), np.dtype("f8"), False, b"x"))),
    "object array": code(np.array([None])),
    "object bytes": code(Call(*START, (1, (1,), np.dtype("O"), False, b"x" * 8))),
    "object scalar": code(Call(np.float32(1).__reduce__()[0], (np.dtype("O"), b"x" * 8))),
    "too few objects": code(Call(*START, (1, (3,), np.dtype("O"), False, ["a"]))),
    "called scalar type": code(Call(np.float32, (1,))),
    "object field": code(np.zeros(1, "O,f4")),
    "state of a class": b"cargparse\nNamespace\n" + code((None, {"a": 1})) + b"b",
    "state of a function": b"ctorch._utils\n_rebuild_parameter\n" + code({"a": 1}) + b"b",
    "state of a shared dtype": b"ctorch\nfloat32\n" + code(np.dtype(">f4").__reduce__()[2]) + b"b",
    "state of a tensor": tensor() + code((None, {"_data": 1})) + b"b",
    "item of a tensor": tensor() + b"K\0K\0s",
    "hidden method": code(Call(collections.OrderedDict, (), {"items": 1})),
    "extension": b"\x82\1",
    "deep lists": b"]" * DEEP + b"a" * (DEEP - 1),
    "deep key": b"})" + b"\x85" * DEEP + b"Ns",
    "deep deques": b"ccollections\ndeque\nq\0)Rq\1" + b"h\0)Rq\2h\1h\2a00h\2q\0010" * DEEP,
    "key that doubles": b"}" + BOMB + b"Ns",
    "set that doubles": b"c__builtin__\nset\n]" + BOMB + b"a\x85R",
    "colliding keys": b"}(" + b"".join(code(n * sys.hash_info.modulus) + b"N" for n in range(1, 30_000)) + b"u",
    "repeated copies": b"c__builtin__\nbytearray\nq\xf0" + code((b"x" * 500_000,)) + b"q\xf1" + b"h\xf0h\xf1R" * 20_000,
    "past the end": tensor(size=(3,)),
    "offset past the end": tensor(offset=1),
    "negative stride": tensor(offset=1, stride=(-1,)),
    "stride that wraps": tensor(size=(5,), stride=(1 << 62,)),
    "impossible size": tensor(size=(1 << 40, 1 << 40), stride=(0, 0)),
    "large count": tensor(count=1 << 40),
    "two classes": b"(" + tensor() + tensor(kind=b"Int") + b"t",
    "integer with grad": tensor(kind=b"Int", grad=True),
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_harmful_files_are_refused_under_a_memory_cap(tmp_path):
    import h5py
    import zarr

    folder = tmp_path / "harmful"
    folder.mkdir()
    for name, opcodes in HARMFUL.items():
        (folder / name).write_bytes(checkpoint(opcodes, bytes(8)))
    (folder / "inflating pickle").write_bytes(checkpoint(b"\x8f" * (8 << 20), compression=zipfile.ZIP_DEFLATED))
    lying = bytearray(checkpoint(tensor(count=1 << 28), os.urandom(1 << 20) * 2, compression=zipfile.ZIP_DEFLATED))
    struct.pack_into("<I", lying, lying.rindex(b"a/data/0") - 22, 1 << 30)
    (folder / "inflating record").write_bytes(lying)
    with open(folder / "large npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (1 << 40,)})
    with h5py.File(folder / "unwritten hdf5", "w") as file:
        file.create_dataset("x", (1 << 20, 1 << 20), "f4", chunks=(8, 8))
    zarr.create_array(folder / "unwritten zarr", shape=(1 << 40,), dtype="f4", chunks=(1 << 20,))
    program = """
        import os, resource, time, h5py, zarr, ndtensor as xp
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (500 << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
        for name in os.listdir():
            try:
                xp.load(name)
                print("accepted:", name)
            except xp.serialization.LoadError:
                pass
    """
    assert run_python(program, cwd=folder) == ""


def test_what_is_just_inside_the_limits_loads():
    assert loaded(checkpoint(tensor(), struct.pack("<2f", 1, 2))).tolist() == [1, 2]
    assert len(loaded(checkpoint(b"]" * 1000 + b"a" * 999))) == 1
    huge = loaded(checkpoint(tensor(size=(1 << 30, 1 << 20), stride=(0, 0)), bytes(8)))
    assert huge.shape == (1 << 30, 1 << 20)
    with pytest.raises((ValueError, RuntimeError), match=r"read-only|broadcast"):
        huge[0, 0] = 1
    pairs = [(n, -n) for n in range(200)]
    many = [dict.fromkeys(pairs) for _ in range(200)] + [{(n, n) for n in range(5000)}]
    assert loaded(saved(many)) == many


def test_a_dtype_cannot_claim_to_hold_objects():
    state = list(np.dtype("V8").__reduce__()[2])
    state[7] = 63
    got = loaded(
        checkpoint(code(Call(*START, (1, (1,), Call(np.dtype, ("V8", False, True), tuple(state)), False, b"x" * 8))))
    )
    assert not got.dtype.hasobject and got.tobytes() == b"x" * 8


def small_files(tmp_path):
    x = xp.asarray([[1.5, 2.5]], dtype=xp.float32)
    found = {"deflated": zipped(records(saved([x, x[0, 1]])), zipfile.ZIP_DEFLATED)}
    for suffix in ("pt", "npz", "npy", "safetensors"):
        xp.save(x if suffix == "npy" else {"a": x, "b": x + 1}, tmp_path / f"a.{suffix}")
        found[suffix] = (tmp_path / f"a.{suffix}").read_bytes()
    return found | {"legacy": (DATA / "legacy-views.pt").read_bytes()}


@pytest.mark.filterwarnings("ignore")  # NumPy remarks on odd headers
@pytest.mark.parametrize("name", ["pt", "deflated", "npz", "npy", "safetensors", "legacy"])
def test_every_cut_and_flip(name, tmp_path):
    data = small_files(tmp_path)[name]
    want = loaded(data, "cpu")
    for at in range(len(data)):
        with pytest.raises(LoadError):
            loaded(data[:at], "cpu")
        for mask in (0xFF, 1 << at % 8):
            try:
                got = loaded(data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :], "cpu")
            except LoadError:
                continue
            fuzz.check_views(got)
            if zipfile.is_zipfile(io.BytesIO(data)):
                same(got, want)


def test_fuzzing(tmp_path):
    counts, _ = fuzz.run(tmp_path, seed=1, cases=500)
    assert counts["loaded"] > 20 and counts["refused"] > 200


def test_checksums_of_zero_count_as_not_recorded():
    data = bytearray(saved(xp.arange(3)))
    at = 0
    while (at := data.find(b"PK\1\2", at + 1)) > 0:
        data[at + 16 : at + 20] = bytes(4)
    assert loaded(data).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n<HTML>", "HTML"),
        (b"\x1f\x8b\x08", "gzip"),
        (pickle.dumps({"a": 1}), "plain pickle"),
        (zipped({"notes.txt": b""}), "neither a checkpoint"),
        (b"\x1b[2Jhello", r"starts with '\\x1b\[2Jhello'"),
        (checkpoint(b"ctorch\ncomplex32\n"), "complex32, which ndtensor does not support"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(data, cause):
    with pytest.raises(LoadError, match=cause):
        loaded(data)


def test_bad_arguments(tmp_path):
    path, stream = tmp_path / "a.h5", io.BytesIO(saved(1))
    for error, cause, call in [
        (RuntimeError, "pickle_module", lambda: xp.load(stream, None, pickle, weights_only=True)),
        (ValueError, "needs a path", lambda: xp.load(stream, mmap=True)),
        (TypeError, "weights_only", lambda: xp.load(stream, weights_only="False")),
        (TypeError, "map_locaton", lambda: xp.load(stream, map_locaton="cpu")),
        (TypeError, "binary mode", lambda: xp.load(io.StringIO())),
        (TypeError, "BytesIO", lambda: xp.load(saved(1))),
        (FileNotFoundError, "a.h5", lambda: xp.load(path)),
        (LoadError, "folder", lambda: xp.load(tmp_path)),
        (TypeError, "object comes first", lambda: xp.save(path, xp.ones(1))),
        (TypeError, "path or a binary file", lambda: xp.save(xp.ones(1), 3)),
        (ValueError, "pickle_protocol", lambda: xp.save(1, stream, pickle_protocol=0)),
        (ValueError, "no pickle", lambda: xp.save({}, path, pickle_protocol=4)),
        (TypeError, r"obj\['a'\]\[0\] \(set\)", lambda: xp.save({"a": [set()]}, path)),
        (TypeError, "bfloat16", lambda: xp.save(xp.ones(1, dtype=xp.bfloat16), tmp_path / "a.npy")),
        (TypeError, "npz", lambda: xp.save({}, tmp_path / "a.npy")),
        (FileNotFoundError, "folder", lambda: xp.save(1, tmp_path / "no" / "a.pt")),
        (IsADirectoryError if os.name == "posix" else OSError, "", lambda: xp.save(1, tmp_path)),
    ]:
        with pytest.raises(error, match=cause or None):
            call()
    assert not list(tmp_path.iterdir())


def test_a_stream_that_was_not_rewound():
    xp.save(1, stream := io.BytesIO())
    with pytest.raises(LoadError, match=r"seek\(0\)"):
        xp.load(stream)


def test_a_checkpoint_that_an_archiver_has_added_to():
    assert loaded(zipped({"__MACOSX/._archive": b"x", **records(saved([1]))})) == [1]
