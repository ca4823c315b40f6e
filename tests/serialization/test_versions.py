"""One version of a file at a time: loads during saves, durable saves, and lazy tensors whose file is touched."""

import contextlib
import io
import os
import platform
import shutil
import signal
import stat
import threading
import time

import h5py
import numpy as np
import pytest
import zarr

import ndtensor as xp
from ndtensor.serialization import LoadError, _origins, _target, _zarr
from tests.serialization.samples import SUFFIXES
from tests.support import close

posix = pytest.mark.skipif(os.name != "posix", reason="uses links, modes, signals or fork")
LENGTH = 20_000
UNKEPT = 200_000  # more than a lazy tensor keeps, so that each use reads the file


def files_of(path):
    return [each for each in [path, *path.rglob("*")] if each.is_file()]


def replace_by_copy(path, copy):
    other = path.with_stem("copy")
    shutil.copytree(path, other, copy_function=copy) if path.is_dir() else copy(path, other)
    path.rename(path.with_stem("original"))
    other.rename(path)


def edit_one_element(path):
    """In place, with the size and the mtime kept."""
    (file,) = [each for each in files_of(path) if each.stat().st_size > LENGTH]
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(np.float64(12_345).tobytes(), bytes(8)))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(params=[".pt", ".safetensors", ".h5", ".zarr"])
def path(request, tmp_path):
    xp.save({"x": xp.arange(float(LENGTH))}, path := tmp_path / f"a{request.param}")
    return path


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large file is only sampled."""
    if request.param == "large":
        for name, value in {"HASHED_WHOLE": 1000, "_SAMPLE": 64}.items():
            monkeypatch.setattr(_origins, name, value)
    return request.param


@posix
def test_what_keeps_the_data_is_no_change(path, size, tmp_path):
    linked, protected, copied = (xp.load(path, "dask")["x"] for _ in range(3))
    for at, file in enumerate(files_of(path)):
        os.link(file, tmp_path / f"link{at}")
    close(linked, np.arange(LENGTH))
    for file in files_of(path):
        file.chmod(0o400)
    close(protected, np.arange(LENGTH))
    replace_by_copy(path, shutil.copy2 if size == "large" else shutil.copyfile)
    close(copied, np.arange(LENGTH))


@posix
@pytest.mark.parametrize("how", ["edited", "saved", "moved"])
def test_a_change_of_one_element_is_caught(path, size, how):
    values = xp.arange(float(LENGTH))
    values[12_345] = 0
    xp.save({"x": values}, older := path.with_stem("older"))
    x = xp.load(path, "dask")["x"]
    if how == "moved":
        path.rename(path.with_stem("aside"))
        older.rename(path)
    else:
        edit_one_element(path) if how == "edited" else xp.save({"x": values}, path)
    with pytest.raises(LoadError, match="load it again"):
        x.tolist()


@posix
def test_a_worker_with_a_copy_of_its_own(path, size, tmp_path, monkeypatch):
    for machine in ("client", "worker"):
        (tmp_path / machine).mkdir()
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, tmp_path / machine / path.name)
    for file in files_of(tmp_path / "worker"):
        os.utime(file, (1, 1))
    x, unread = (xp.load(tmp_path / "client" / path.name, "dask")["x"] for _ in range(2))
    (tmp_path / "client").rename(tmp_path / "unseen")
    (tmp_path / "worker").rename(tmp_path / "client")
    monkeypatch.setattr(platform, "node", lambda: "another machine")
    close(x[12_345], 12_345)
    edit_one_element(tmp_path / "client" / path.name)
    with pytest.raises(LoadError, match="load it again"):
        unread.tolist()


@posix
def test_a_link_does_not_excuse_a_later_write(path, size, tmp_path):
    xp.save({"x": xp.arange(float(UNKEPT))}, path)
    x = xp.load(path, "dask")["x"]
    for at, file in enumerate(files_of(path)):
        os.link(file, tmp_path / f"link{at}")
    close(x, np.arange(UNKEPT))
    for link in tmp_path.glob("link*"):
        link.unlink()
    close(x, np.arange(UNKEPT))
    for file in files_of(path):
        file.chmod(0o700)
    close(x, np.arange(UNKEPT))
    edit_one_element(path)
    with pytest.raises(LoadError, match="load it again"):
        x.tolist()


@posix
def test_a_write_on_a_mount_whose_clock_is_behind(path, size, monkeypatch):
    with monkeypatch.context() as client:
        client.setattr(platform, "node", lambda: "the client")
        client.setattr(time, "time_ns", lambda now=time.time_ns: now() + 60 * 10**9)
        x = xp.load(path, "dask")["x"]
    edit_one_element(path)
    for file in files_of(path):
        os.utime(file, (1, 1))
    with pytest.raises(LoadError, match="load it again"):
        x.tolist()


@posix
@pytest.mark.parametrize("way", ["link", "relative"])
def test_a_worker_that_has_only_the_path_as_it_was_given(path, way, tmp_path, monkeypatch):
    xp.save({"x": xp.arange(float(UNKEPT))}, path)
    for machine in ("client", "worker"):
        (tmp_path / machine).mkdir()
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, tmp_path / machine / path.name)
    (mount := tmp_path / "data").symlink_to("client")
    monkeypatch.chdir(tmp_path / "client")
    x = xp.load(mount / path.name if way == "link" else path.name, "dask")["x"]
    monkeypatch.chdir(tmp_path / "worker")
    shutil.rmtree(tmp_path / "client")
    mount.unlink()
    mount.symlink_to("worker")
    close(x, np.arange(UNKEPT))
    edit_one_element(tmp_path / "worker" / path.name)
    with pytest.raises(LoadError, match="load it again"):
        x.tolist()


def test_a_lazy_load_reads_little_of_a_large_file(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (4 * _origins.HASHED_WHOLE,))
    sizes = []

    class Counting(io.FileIO):
        def read(self, size):
            sizes.append(size)
            return super().read(size)

    monkeypatch.setattr(_origins, "open", Counting, raising=False)
    xp.load(tmp_path / "a.npy", "dask")
    assert 0 < sum(sizes) <= 1 << 20


def version(n):
    return {key: xp.full(3, n) for key in "abc"}


@posix
@pytest.mark.parametrize("options", [{}, {"weights_only": False}], ids=["guarded", "trusted"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_save_in_the_middle_of_a_load(suffix, options, tmp_path):
    xp.save(version(0), path := tmp_path / f"a{suffix}")
    with pytest.raises(LoadError, match="load it again") if suffix == ".zarr" else contextlib.nullcontext():
        got = xp.load(path, lambda storage, tag: xp.save(version(1), path), **options)
        assert [x.tolist() for x in got.values()] == [[0] * 3] * 3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_write_in_place_in_the_middle_of_a_load(suffix, tmp_path):
    xp.save(version(0), path := tmp_path / f"a{suffix}")
    xp.save(version(1), other := tmp_path / f"b{suffix}")
    for file in files_of(path):
        os.utime(file, (1, 1))

    def overwrite(storage, tag):
        if suffix == ".zarr":
            zarr.open_group(path)["c"][:] = 1
        else:
            path.write_bytes(other.read_bytes())

    with pytest.raises(LoadError, match="written to while it was being read"):
        xp.load(path, overwrite)


@posix
def test_hdf5_that_is_replaced_before_h5py_opens_it(tmp_path, monkeypatch):
    xp.save(version(0), path := tmp_path / "a.h5")
    xp.save({"z": xp.ones(99), **version(1)}, other := tmp_path / "b.h5")
    start = h5py.File.__init__
    monkeypatch.setattr(h5py.File, "__init__", lambda *arguments: (other.replace(path), start(*arguments))[1])
    with pytest.raises(LoadError, match="load it again"):
        xp.load(path, weights_only=False)


def test_a_store_that_is_swapped_and_swapped_back_during_a_lazy_read(tmp_path, monkeypatch):
    xp.save(version(0), path := tmp_path / "a.zarr")
    x, read = xp.load(path, "dask")["a"], _zarr._read_box

    def disturbed(*arguments):
        monkeypatch.undo()
        xp.save(version(1), path)
        out = read(*arguments)
        xp.save(version(0), path)
        return out

    monkeypatch.setattr(_zarr, "_read_box", disturbed)
    assert x.tolist() == [0] * 3


def test_a_load_between_the_two_steps_of_a_swap(tmp_path, monkeypatch):
    xp.save(version(0), path := tmp_path / "a.zarr")
    rename, messages = os.rename, []

    def then_load(old, new):
        rename(old, new)
        if not path.exists():
            with pytest.raises(LoadError) as caught:
                xp.load(path)
            messages.append(str(caught.value))

    monkeypatch.setattr(_target, "_exchange", lambda a, b: False)
    monkeypatch.setattr(os, "rename", then_load)
    xp.save(version(1), path)
    assert len(messages) == 1 and "a save is replacing it" in messages[0] and os.listdir(tmp_path) == ["a.zarr"]


@posix
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_durable_save_syncs_the_data_and_then_its_name(suffix, tmp_path, monkeypatch):
    import ndtensor.torch

    path, synced = tmp_path / f"a{suffix}", []

    def record(descriptor):
        status = os.fstat(descriptor)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        synced.append((status.st_ino, size, path.stat().st_ino, len(os.listdir(tmp_path))))

    monkeypatch.setattr(os, "fsync", record)
    xp.save(version(0), path)
    old = path.stat().st_ino
    assert not synced
    ndtensor.torch.save({"g": version(1)}, path, durable=True)
    parts = {(each.stat().st_ino, each.stat().st_size if each.is_file() else None) for each in [path, *path.rglob("*")]}
    assert set(synced[:-1]) == {(*part, old, 2) for part in parts}
    assert synced[-1] == (tmp_path.stat().st_ino, None, path.stat().st_ino, 1 + path.is_dir())  # the old store remains


@pytest.mark.parametrize("suffix", [".pt", ".zarr"])
def test_a_failed_sync_leaves_the_old_file(suffix, tmp_path, monkeypatch):
    def failing(descriptor):
        raise OSError(5, "Input/output error")

    xp.save(version(0), path := tmp_path / f"a{suffix}")
    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(OSError, match="Input/output"):
        xp.save(version(1), path, durable=True)
    assert xp.load(path)["a"].tolist() == [0] * 3 and os.listdir(tmp_path) == [path.name]


@posix
def test_what_is_written_in_place_cannot_be_durable(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for target in (stream := io.BytesIO(), tmp_path / "pipe"):
        with pytest.raises(ValueError, match="durable=True needs"):
            xp.save(1, target, durable=True)
    assert not stream.getvalue()


@posix
def test_a_child_forked_in_the_middle_of_another_threads_load(tmp_path, monkeypatch):
    xp.save(xp.ones(3), path := tmp_path / "a.npy")
    xp.load(path, "dask")
    inside, forked, digest = threading.Event(), threading.Event(), _origins._content_digest

    def waiting(*arguments):
        if not inside.is_set():
            inside.set()
            forked.wait()
        return digest(*arguments)

    monkeypatch.setattr(_origins, "_content_digest", waiting)
    (thread := threading.Thread(target=xp.load, args=(path, "dask"))).start()
    inside.wait()
    if not (child := os.fork()):
        signal.alarm(30)
        try:
            os._exit(xp.load(path, "dask").shape != (3,))
        finally:
            os._exit(1)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


@posix
@pytest.mark.parametrize("saving", [True, False], ids=["save", "load"])
def test_ctrl_c_in_each_call_that_hdf5_makes_to_a_file(saving):
    class Interrupting(io.BytesIO):
        name, left = "a.h5", -1

        def seek(self, *arguments):
            self.left -= 1
            if self.left == 0:
                signal.raise_signal(signal.SIGINT)
            return super().seek(*arguments)

    def attempt(file):
        return xp.save({"g": version(1), "n": 1}, file) if saving else xp.load(file)

    with h5py.File(content := io.BytesIO(), "w") as file:
        file.create_dataset("g/x", data=np.ones(4), chunks=(2,))
    attempt(counting := Interrupting(b"" if saving else content.getvalue()))
    assert counting.left < -5
    for left in range(1, -counting.left):
        file = Interrupting(b"" if saving else content.getvalue())
        file.left = left
        with pytest.raises(KeyboardInterrupt):
            attempt(file)
