"""Lazy reads, maps, streamed saves, and saves that fail."""

import gc
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import tracemalloc
import weakref
from unittest import mock

import dask
import dask.array
import numpy as np
import pytest
import zarr

import ndtensor as xp
from ndtensor.serialization import LoadError, _pieces, _source, _target, _zarr
from tests.serialization.samples import SUFFIXES, loaded, same
from tests.support import close, run_python

GRID = np.arange(64 * 48.0).reshape(64, 48)


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    """A file whose tensor is lazily read in several chunks."""
    with dask.config.set({"ndtensor.chunk-size": GRID.nbytes // 8}):
        xp.save({"x": xp.asarray(GRID).to("dask", chunks=(8, 48))}, tmp_path / f"a{request.param}")
        yield tmp_path / f"a{request.param}"


def test_a_slice_reads_only_its_chunks(path, monkeypatch):
    sizes = []

    def counting(read):
        return lambda *arguments: (sizes.append((out := read(*arguments)).nbytes), out)[1]

    monkeypatch.setattr(_source.Layout, "read_box", counting(_source.Layout.read_box))
    monkeypatch.setattr(_zarr, "_read_box", counting(_zarr._read_box))
    monkeypatch.chdir(path.parent)
    x = xp.load(path.name, "dask")["x"]
    monkeypatch.chdir(path.parent.parent)
    assert (x.device, sizes) == ("dask", [])
    close(x[2:4, 5], GRID[2:4, 5])
    assert 0 < sum(sizes) <= GRID.nbytes // 8
    close(x.rechunk((9, 7)), GRID)


@pytest.mark.parametrize("change", ["replaced", "rewritten", "removed"])
def test_a_lazy_tensor_never_gives_another_files_values(path, change):
    xp.save({"x": xp.asarray(GRID + 1).to("dask", chunks=(8, 48))}, other := path.with_stem("b"))
    x = xp.load(path, "dask")["x"]
    if change == "replaced":
        xp.save({"x": xp.asarray(GRID + 1)}, path)
    elif change == "removed":
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    elif path.is_dir():
        zarr.open_group(path)["x"][9] = 0
    else:
        before = path.stat()
        path.write_bytes(other.read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (os.name == "nt") * 1000))
    with pytest.raises(LoadError, match="load it again"):
        x.tolist()
    if change != "removed":
        assert xp.load(path, "dask")["x"][9, 0].item() != GRID[9, 0]


def test_saving_onto_a_tensors_own_source(path):
    x = xp.load(path, "dask")["x"]
    xp.save({"x": x[::-1] - xp.mean(x)}, path)
    close(xp.load(path)["x"], GRID[::-1] - GRID.mean())
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name == "nt", reason="Windows does not replace a mapped file")
@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".h5", ".npz"])
def test_a_map_is_copy_on_write_and_outlives_its_file(suffix, tmp_path):
    xp.save([xp.ones(1 << 20)], path := tmp_path / f"a{suffix}")
    xp.load(path)
    tracemalloc.start()
    (x,) = xp.load(path, mmap=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    x[0] = 5
    assert peak < x.nbytes / 8 and xp.load(path)[0][0].item() == 1
    xp.save([x[:2].clone()], path)
    assert x.sum().item() == (1 << 20) + 4 and xp.load(path)[0].tolist() == [5, 1]


@pytest.mark.parametrize("options", [{}, {"weights_only": False}], ids=["guarded", "trusted"])
@pytest.mark.parametrize("suffix", [".pt", ".safetensors", ".h5", ".npz"])
def test_memory_and_maps_are_freed_without_the_collector(suffix, options, tmp_path):
    gc.disable()
    try:
        values = np.ones(9)
        xp.save([xp.asarray(values)], path := tmp_path / f"a{suffix}")
        saved, values = weakref.ref(values), None
        assert saved() is None
        memory = xp.load(path, mmap=True, **options)[0].numpy()
        while isinstance(memory, np.ndarray):
            memory = memory.base
        mapped, memory = weakref.ref(memory.obj), None
        assert mapped() is None
    finally:
        gc.enable()


def test_lazy_reads_and_streamed_saves_on_a_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    import h5py

    with h5py.File(tmp_path / "packed.h5", "w") as file:
        file.create_dataset("x", data=GRID, chunks=(8, 8), compression="gzip")
    for suffix in (".pt", ".zarr"):
        xp.save({"x": xp.asarray(GRID)}, tmp_path / f"a{suffix}")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ),  # a cluster leaves its settings there
        distributed.LocalCluster(processes=True, **options) as cluster,
        distributed.Client(cluster),
        dask.config.set({"ndtensor.chunk-size": GRID.nbytes // 4}),
    ):
        for path in sorted(tmp_path.iterdir()):
            x, stale = xp.load(path, "dask")["x"], xp.load(path, "dask")["x"]
            close(x[3:20, 1], GRID[3:20, 1])
            xp.save({"x": x - xp.mean(x)}, path)
            close(xp.load(path, "dask")["x"], GRID - GRID.mean())
            with pytest.raises(LoadError, match="load it again"):
                stale.tolist()


@pytest.mark.parametrize("chunks", [(1, 5, 7), (2, 5, 7), (1, 2, 7), (4, 5, 1), (3, 2, 3), ((1, 3), (4, 1), 7)])
@pytest.mark.parametrize("suffix", [".pt", ".h5"])
def test_any_chunks_are_computed_once_each(chunks, suffix, monkeypatch, tmp_path):
    monkeypatch.setattr(_pieces, "PIECE", 24)
    values, calls = np.arange(140.0).reshape(4, 5, 7), []
    source = dask.array.from_array(values, chunks).map_blocks(lambda block: (calls.append(1), block)[1], meta=values)
    xp.save(xp.asarray(source), tmp_path / f"a{suffix}")
    got = xp.load(tmp_path / f"a{suffix}")
    assert (got.device, len(calls)) == ("cpu", source.npartitions)
    close(got, values)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy"])
def test_a_save_holds_only_a_few_pieces(suffix, monkeypatch, threads, tmp_path):
    threads(2)
    monkeypatch.setattr(_pieces, "PIECE", 1 << 17)
    base = xp.ones((2048, 1024))
    xp.save(xp.ones(1), tmp_path / f"a{suffix}")
    lazy = xp.asarray(dask.array.ones(base.shape, chunks=(32, 1024)))
    tiled = xp.asarray(dask.array.ones(base.shape, chunks=(128, 256)))
    for x in (base, lazy) if suffix == ".zarr" else (base, base[::-1], lazy, tiled):
        tracemalloc.start()
        xp.save(x, tmp_path / f"a{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < base.nbytes / 3


def failing(block):
    raise ZeroDivisionError


def test_a_failed_save_leaves_the_old_file(path):
    broken = xp.asarray(dask.array.ones(4, chunks=2).map_blocks(failing, meta=GRID[0]))
    for obj, error in [(threading.Lock(), TypeError), (broken, ZeroDivisionError)]:
        with pytest.raises(error):
            xp.save({"x": xp.ones(9), "y": obj}, path)
        close(xp.load(path)["x"], GRID)
        assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")
def test_a_full_disk_and_a_kill_leave_the_old_files(tmp_path):
    names = [f"a{suffix}" for suffix in SUFFIXES]
    for name in names:
        xp.save([xp.arange(3)], tmp_path / name)
    full = f"""
        import resource, signal, h5py, zarr, ndtensor as xp
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        for limit in (100, 100_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            for name in {names}:
                try:
                    xp.save([xp.ones(100_000)], name)
                except OSError as error:
                    print(error.errno)
    """
    assert run_python(full, cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1").split() == ["27"] * 2 * len(names)
    assert sorted(os.listdir(tmp_path)) == sorted(names)
    killed = (
        "import os, sys, ndtensor as xp; from ndtensor.serialization._pieces import progress; sizes = []\n"
        "progress.set(lambda size: os.kill(os.getpid(), 9) if sizes else sizes.append(size))\n"
        "xp.save([xp.ones(100_000), xp.ones(2)], sys.argv[1])"
    )
    for name in ("a.pt", "a.zarr"):
        assert subprocess.run([sys.executable, "-c", killed, name], cwd=tmp_path).returncode == -9
    for name in names:
        same(xp.load(tmp_path / name), [xp.arange(3)])


@pytest.mark.skipif(os.name != "posix", reason="uses links, modes and pipes")
def test_links_modes_and_pipes_are_kept(tmp_path):
    xp.save(1, tmp_path / "real.pt")
    (tmp_path / "real.pt").chmod(0o640)
    (tmp_path / "link.pt").symlink_to("real.pt")
    xp.save(2, tmp_path / "link.pt")
    assert (xp.load(tmp_path / "real.pt"), stat.S_IMODE((tmp_path / "real.pt").stat().st_mode)) == (2, 0o640)
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=xp.save, args=(3, tmp_path / "pipe"))
    writer.start()
    assert loaded((tmp_path / "pipe").read_bytes()) == 3
    writer.join()


def test_only_a_store_is_replaced_by_a_store(tmp_path, monkeypatch):
    monkeypatch.setattr(_target, "_exchange", lambda a, b: False)
    for value in (1, 2):
        xp.save({"a": value}, tmp_path / "a.zarr")
    assert xp.load(tmp_path / "a.zarr") == {"a": 2} and os.listdir(tmp_path) == ["a.zarr"]
    (tmp_path / "b.zarr" / "precious").mkdir(parents=True)
    with pytest.raises(FileExistsError):
        xp.save({}, tmp_path / "b.zarr")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_path_to_an_open_file_that_has_no_name(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        xp.save([1], f"/proc/self/fd/{file.fileno()}")
        assert (xp.load(file), os.listdir(tmp_path)) == ([1], [])


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_and_group_are_kept(path):
    os.chown(path, 1234, 5678)
    xp.save({"x": xp.ones(1)}, path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
