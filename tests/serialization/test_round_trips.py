import io
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtensor as xp
from ndtensor.serialization import LoadError, SparseTensor, _pieces, _source, _zip
from tests.serialization.samples import (
    DATA,
    DTYPES,
    SUFFIXES,
    bases,
    bits,
    loaded,
    objects,
    records,
    same,
    saved,
    tensors_in,
    training_state,
    views,
)
from tests.support import close, run_python


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=3)
@given(data=st.data())
def test_nested_views(suffix, dtype, data, tmp_path):
    obj, path = data.draw(objects(dtype)), tmp_path / f"a{suffix}"
    if (suffix, dtype) == (".safetensors", "complex128"):
        with pytest.raises(TypeError, match="complex128"):
            xp.save([obj, xp.ones(1, dtype=dtype)], path)
        return
    xp.save(obj, path)
    same(xp.load(path), obj)
    same(xp.load(path, "dask") if suffix == ".zarr" or data.draw(st.booleans()) else xp.load(path, mmap=True), obj)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy"])
@settings(max_examples=12)
@given(data=st.data())
def test_one_tensor_from_any_device(suffix, data, device, tmp_path):
    dtype = data.draw(st.sampled_from([name for name in DTYPES if name not in ("bfloat16", "complex128")]))
    x = data.draw(views(data.draw(bases(dtype, device)))).detach()
    xp.save(x, tmp_path / f"a{suffix}", compact=data.draw(st.booleans()))
    same(xp.load(tmp_path / f"a{suffix}", "cpu"), x)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy"])
@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_files_of_a_release_open(suffix, release):
    want = xp.arange(6, dtype=xp.int16).view(2, 3) if suffix == ".npy" else training_state()
    same(xp.load(DATA / f"saved-{release}" / f"state{suffix}"), want)


@pytest.mark.parametrize("suffix", [".h5", ".npz", ".zarr", ".pt"])
@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_labels_of_a_release_open(suffix, release):
    got = xp.load(DATA / f"saved-{release}" / f"labels{suffix}")
    assert (got["labels"].tolist(), got["x"].dtype, got["x"].tolist()) == (["cat", "é"], xp.bfloat16, [1.5, -2])


def positions(x):
    steps = [np.arange(n) * step for n, step in zip(x.shape, x.stride())]
    first = x.data_ptr() + np.asarray(sum(np.ix_(*steps)), int).reshape(-1) * x.dtype.itemsize
    return (first[:, None] + np.arange(x.dtype.itemsize)).reshape(-1)


@settings(max_examples=150)
@given(data=st.data(), compact=st.booleans(), protocol=st.integers(2, 5))
def test_elements_that_were_shared_still_are(data, compact, protocol):
    base = data.draw(bases(data.draw(st.sampled_from(["int16", "complex64"]))))
    before = [x for x in data.draw(st.lists(views(base), min_size=1, max_size=4)) if min(x.stride(), default=0) >= 0]
    file = saved(before, compact=compact, pickle_protocol=protocol)
    after = loaded(file)
    same(after, before)
    old, new = (np.concatenate([[0], *map(positions, each)]) for each in (before, after))
    assert len(set(old)) == len(set(new)) == len(set(zip(old, new)))
    stored = sum(len(part) for name, part in records(file).items() if "/data/" in name)
    assert stored <= base.nbytes
    if compact and len(before) == 1:
        assert stored == len(set(old)) - 1
    for a, b in zip(before, after):
        assert compact or not a.size or (a.stride(), a.storage_offset()) == (b.stride(), b.storage_offset())


def test_compact_stores_what_the_views_use():
    x = xp.arange(10_000, dtype=xp.int32).view(100, 100)
    for parts, count in [([x[0], x[-1]], 200), ([x[:, 0], x[:, 1]], 200), ([x[:, :2], x[:, 1], x[3, :2]], 200)]:
        stored = [part for name, part in records(saved(parts, compact=True)).items() if "/data/" in name]
        assert sum(map(len, stored)) == 4 * count


def test_one_tensor_twice_and_cycles_keep_their_identity():
    x = xp.ones(2)
    ring = [x, x, x.storage(), x.untyped_storage()]
    ring.append(ring)
    got = loaded(saved(ring))
    got[2][0] = 5
    assert got[0] is got[1] and got[4] is got and got[0].tolist() == [5, 1] and got[3].nbytes() == 16


def test_a_result_comes_back_as_a_leaf():
    got = loaded(saved(xp.ones(2, requires_grad=True) * 2))
    assert got.is_leaf and got.requires_grad and got.tolist() == [2, 2]


def test_saving_gives_the_same_aligned_bytes_each_time():
    data = saved(training_state())
    assert data == saved(training_state())
    archive = _zip.Archive(_source.Source(io.BytesIO(data)))
    assert {archive.extent(name).start % 64 for name in archive.entries} == {0}
    assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None


@pytest.mark.parametrize("module", ["pickle", "cloudpickle"])
def test_other_picklers(module):
    module = pytest.importorskip(module)
    same(loaded(saved(training_state(), pickle_module=module), pickle_module=pickle), training_state())


@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".h5", ".npz", ".npy"])
def test_file_objects_are_used_from_their_position(suffix, tmp_path):
    x = xp.arange(5)
    with open(tmp_path / f"a{suffix}", "wb") as file:
        file.write(b"before")
        xp.save(x, file)
    with open(tmp_path / f"a{suffix}", "rb") as file:
        file.read(6)
        same(xp.load(file, "dask"), x)
        assert file.read() == b""


def test_a_target_needs_only_write_and_may_take_a_few_bytes_at_a_time():
    class Trickle(io.RawIOBase):
        taken = b""

        def write(self, data):
            self.taken += bytes(data[:7])
            return len(data[:7])

    xp.save(training_state(), target := Trickle())
    same(loaded(target.taken), training_state())


def test_legacy_checkpoints_follow_each_other():
    stream = io.BytesIO((DATA / "pytorch-2.13" / "legacy_state_dict.pth").read_bytes() * 2)
    same(xp.load(stream, "cpu"), xp.load(stream, "cpu"))


@pytest.mark.parametrize("count", [1, 2])
def test_records_of_many_pieces_are_summed_and_checked(count, threads, monkeypatch, tmp_path):
    threads(count)
    for module, name, size in [(_source, "_SHARE", 1000), (_source, "_STEP", 300), (_pieces, "PIECE", 512)]:
        monkeypatch.setattr(module, name, size)
    monkeypatch.setattr(_zip, "_WORTH_A_THREAD", 1)
    x = xp.arange(1001, dtype=xp.int32).view(7, 11, 13)
    for path in (tmp_path / "a.pt", tmp_path / "a.npz"):
        xp.save([x, x.permute(2, 0, 1)[::-1]], path)
        same(xp.load(path), [x, x.permute(2, 0, 1)[::-1]])
        path.write_bytes(path.read_bytes().replace(bits(x[3, 3]), bits(x[3, 4])))
        with pytest.raises(LoadError, match="checksum"):
            xp.load(path)


def test_sparse_tensors():
    values = xp.asarray([1.0, 2.0, 3.0], requires_grad=True)
    coo = SparseTensor(xp.sparse_coo, [xp.asarray([[0, 1, 1], [2, 0, 0]]), values], (2, 3))
    csr = SparseTensor(xp.sparse_csr, [xp.asarray([0, 1, 3]), xp.asarray([2, 0, 0]), values], (2, 3))
    for got, layout in zip(loaded(saved([coo, csr])), [xp.sparse_coo, xp.sparse_csr]):
        assert (got.layout, got.shape, got.dtype, got.requires_grad) == (layout, (2, 3), xp.float64, True)
        close(got.to_dense(), [[0, 0, 1], [5, 0, 0]])
    xp.sum(coo.to_dense() ** 2).backward()
    close(values.grad, [2, 10, 10])
    with pytest.raises(TypeError, match="sparse_csr"):
        coo.crow_indices()
    with pytest.raises(ValueError, match="do not fit"):
        SparseTensor(xp.sparse_coo, [xp.asarray([[0]]), values], (2,))
    for index in (-1, 2):
        with pytest.raises(LoadError, match="outside"):
            loaded(saved(SparseTensor(xp.sparse_coo, [xp.asarray([[index]]), xp.ones(1)], (2,))))


def test_loaded_tensors_are_ordinary():
    got = loaded(saved(training_state()))
    weight, w = got["model"]["fc.weight"], xp.ones((), dtype=xp.float32, requires_grad=True)
    loss = xp.sum(weight * w)
    got["model"]["fc.tied"].zero_()
    loss.backward()
    assert (w.grad.item(), weight.sum().item()) == (66, 0)
    assert all(x.device == "cpu" for x in tensors_in(got))


def test_the_formats_load_on_first_use_and_name_their_extra(tmp_path):
    code = """
        import atexit, sys, ndtensor as xp
        print(sorted({"h5py", "zarr", "ndtensor.serialization._formats"} & set(sys.modules)))
        xp.save(xp.ones(2), "a.pt"), xp.load("a.pt")
        print(sorted({"h5py", "zarr", "dask", "ml_dtypes", "torch"} & set(sys.modules)))
        sys.modules["h5py"] = sys.modules["zarr"] = None
        for name in ("a.h5", "a.zarr"):
            try:
                xp.save({}, name)
            except ImportError as error:
                print(str(error).split()[-1])
    """
    assert run_python(code, cwd=tmp_path).split() == ["[]", "[]", "ndtensor[hdf5]", "ndtensor[zarr]"]
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]


def test_a_first_save_works_while_the_interpreter_exits(tmp_path):
    run_python(
        "import atexit, ndtensor as xp; x = xp.ones(3 << 20); atexit.register(lambda: xp.save(x, 'a.pt'))", cwd=tmp_path
    )
    assert xp.load(tmp_path / "a.pt").sum().item() == 3 << 20
