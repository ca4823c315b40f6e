"""Feeds damaged files to the readers that ndtensor has written itself: ``python -m tests.serialization.fuzz SECONDS``.

A case passes if it loads with every view inside its storage, or raises ``LoadError``. Checksums would stop most damage
at the door, so the parts of a file are also changed and packed again.
"""

import argparse
import collections
import contextlib
import datetime
import faulthandler
import io
import json
import pathlib
import pickletools
import random
import sys
import tempfile
import time
import warnings
import zipfile

import numpy as np

import ndtensor as xp
from ndtensor._cli import main as command
from ndtensor.serialization import LoadError, SparseTensor
from tests.serialization.samples import FROM_PYTORCH, records, saved, tensors_in, training_state, zipped

NUMBERS = [0, 1, -1, 2, 7, 255, 1 << 16, (1 << 31) - 1, 1 << 32, 1 << 40, (1 << 62), (1 << 63) - 1, 1 << 64]
JSON_VALUES = [*NUMBERS, None, True, 1.5, "", "F32", "BF16", [], {}, [0], [1 << 40, 0], [[]], {"name": "a"}]


def seeds(folder):
    found = [path.read_bytes() for path in sorted(FROM_PYTORCH.iterdir()) if path.suffix not in (".json", ".md")]
    csr = SparseTensor(xp.sparse_csr, [xp.asarray([0, 1, 2]), xp.asarray([1, 0]), xp.ones(2)], (2, 2))
    values = [
        *(csr, {1, (2, 3)}, frozenset("a"), collections.deque([1], 4), collections.defaultdict(list, a=[1])),
        *(collections.Counter("aab"), range(3), slice(1, 2), bytearray(b"ab"), 1j, argparse.Namespace(a=1)),
        *(datetime.datetime(2020, 1, 2), pathlib.PurePosixPath("a/b"), xp.ones(2).storage(), xp.float32),
        *(np.zeros(2, "i2,f4"), np.array(["ab"]), np.datetime64("2020"), np.ones((2, 2), ">f4").T),
    ]
    found += [saved(values, pickle_protocol=protocol) for protocol in (2, 2, 2, 4, 5)]
    for suffix in (".pt", ".safetensors", ".safetensors", ".npz", ".npz", ".npy"):
        xp.save(xp.ones((2, 3)) if suffix == ".npy" else training_state(), folder / f"seed{suffix}")
        found.append((folder / f"seed{suffix}").read_bytes())
    np.savez_compressed(folder / "seed.npz", a=np.ones((2, 3), order="F"), b=np.array(["x"]))
    return [*found, (folder / "seed.npz").read_bytes()]


def change_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, width, choice = rng.randrange(len(data) + 1), rng.choice([1, 2, 4, 8]), rng.random()
        if choice < 0.4:
            data[at : at + 1] = rng.randbytes(1)
        elif choice < 0.7:
            data[at : at + width] = (rng.choice(NUMBERS) % 256**width).to_bytes(width, "little")
        else:
            start = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, width])] = data[start : start + rng.choice([0, width, 40])]
    return bytes(data)


def opcodes(data):
    starts = [at for _, _, at in pickletools.genops(data)]
    return [data[a:b] for a, b in zip(starts, [*starts[1:], len(data)]) if data[a] != 0x95]  # without frames


def change_opcodes(data, pool, rng):
    codes = opcodes(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, choice = rng.randrange(len(codes)), rng.random()
        alike = [spot for spot, code in enumerate(codes) if code[:1] in (b"KMJ" if choice < 0.3 else b"c")]
        if choice < 0.3 and alike:
            codes[rng.choice(alike)] = b"\x8a\x09" + rng.choice(NUMBERS).to_bytes(9, "little", signed=True)
        elif choice < 0.45 and alike:
            codes[rng.choice(alike)] = rng.choice([code for code in pool if code[:1] == b"c"])
        elif choice < 0.6:
            codes[at] = b"h" + bytes([rng.randrange(40)])
        else:
            codes[at : at + rng.choice([0, 1, 1, 3])] = rng.choices(pool, k=rng.choice([0, 1, 1, 2]))
    return b"".join(codes)


def change_json(value, rng):
    if isinstance(value, str) and value.startswith("{"):
        return json.dumps(change_json(json.loads(value), rng))
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    key = next((each for each in ("__metadata__", "root") if each in value and rng.random() < 0.5), key)
    if isinstance(value, dict) or isinstance(key, int):
        value[key] = change_json(value[key], rng)
    return value


def damaged(data, pool, rng):
    if rng.random() < 0.75 and data[8:9] == b"{":
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.dumps(change_json(json.loads(data[8:end]), rng)).encode()
        return len(header).to_bytes(8, "little") + header + data[end:]
    if rng.random() < 0.75 and zipfile.is_zipfile(io.BytesIO(data)):
        parts = records(data)
        name = next((name for name in parts if name.endswith("data.pkl")), None)
        if name and rng.random() < 0.7:
            parts[name] = change_opcodes(parts[name], pool, rng)
        else:
            name = name if name and rng.random() < 0.6 else rng.choice(list(parts))
            parts[name] = change_bytes(parts[name], rng)
        return zipped(parts, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    return change_bytes(data, rng)


def check_views(obj):
    for x in tensors_in(obj):
        last = x.storage_offset() + sum((n - 1) * step for n, step in zip(x.shape, x.stride()))
        assert 0 in x.shape or (last >= 0 and (last + 1) * x.dtype.itemsize <= x.untyped_storage().nbytes())
        if 0 < x.size < 1000:
            x.tolist()


def attempt(path, way):
    if way == "inspect":
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return "refused" if command(["inspect", str(path)]) else "loaded"
    try:
        source = io.BytesIO(path.read_bytes()) if way == "stream" else path
        check_views(xp.load(source, "dask" if way == "lazy" else "cpu", mmap=way == "mmap"))
    except LoadError:
        return "refused"
    return "loaded"


def run(folder, seed, cases=None, seconds=None):
    """The count of each outcome, and the longest time that one case took. A failed case is left in the folder."""
    rng, samples, counts, slowest = random.Random(seed), seeds(folder), collections.Counter(), 0.0
    archives = [records(data) for data in samples if zipfile.is_zipfile(io.BytesIO(data))]
    pickles = [part for parts in archives for name, part in parts.items() if name.endswith("data.pkl")]
    pool = sorted({code for part in pickles for code in opcodes(part) if code[:1] not in b"Xq\x8c"})
    pool += [opcode.code.encode("latin1") for opcode in pickletools.opcodes if opcode.arg is None] * 3
    started, path = time.monotonic(), folder / "case"
    while counts.total() < cases if cases else time.monotonic() - started < seconds:
        path.unlink(missing_ok=True)
        path.write_bytes(damaged(rng.choice(samples), pool, rng))
        way, before = (
            rng.choices(["stream", "path", "mmap", "lazy", "inspect"], [30, 30, 30, 2, 2])[0],
            time.process_time(),
        )
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks on odd headers
            counts[attempt(path, way)] += 1
        slowest = max(slowest, time.process_time() - before)
    return counts, slowest


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    faulthandler.enable()
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    scratch = pathlib.Path(tempfile.mkdtemp(prefix="ndtensor-fuzz-"))
    print(f"the latest case is {scratch / 'case'}", flush=True)
    outcomes, longest = run(scratch, given.seed, seconds=given.seconds)
    print(f"{outcomes.total()} cases in {time.process_time():.0f} s of CPU: {dict(outcomes)}, slowest {longest:.2f} s")
    sys.exit(longest > 10)
