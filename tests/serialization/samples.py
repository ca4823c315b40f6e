"""What the tests of files share: objects to save, ways to compare them, and files made by hand."""

import collections
import io
import zipfile
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import ndtensor as xp
from ndtensor._cli import main
from ndtensor.serialization import SparseTensor

DATA = Path(__file__).parents[1] / "data"
FROM_PYTORCH = DATA / "pytorch-2.13"
DTYPES = [*xp.__array_namespace_info__().dtypes(), "float16", "bfloat16"]
SUFFIXES = [".pt", ".safetensors", ".h5", ".npz", ".zarr"]


def bits(x):
    return np.asarray(x.detach().to("cpu").clone().reshape(-1).view(xp.uint8)).tobytes() if x.size else b""


def same(got, want):
    """Equal in types, order, flags and bits."""
    assert type(got) is type(want), (got, want)
    if isinstance(want, xp.Tensor):
        assert (got.shape, got.dtype, got.requires_grad) == (want.shape, want.dtype, want.requires_grad)
        assert bits(got) == bits(want), (got, want)
    elif isinstance(want, SparseTensor):
        same((got.layout, got.shape, got._parts), (want.layout, want.shape, want._parts))
    elif isinstance(want, dict):
        same(list(got.items()), list(want.items()))
        assert getattr(got, "_metadata", None) == getattr(want, "_metadata", None)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), (got, want)
        for a, b in zip(got, want):
            same(a, b)
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tolist()) == (want.dtype, want.shape, want.tolist())
    else:
        assert got == want


def tensors_in(obj, seen=None):
    seen = set() if seen is None else seen
    if id(obj) in seen:
        return []
    seen.add(id(obj))
    if isinstance(obj, xp.Tensor | SparseTensor):
        return getattr(obj, "_parts", [obj])
    inside = obj.values() if isinstance(obj, dict) else obj if isinstance(obj, list | tuple) else ()
    return [x for each in inside for x in tensors_in(each, seen)]


def saved(obj, **options):
    stream = io.BytesIO()
    xp.save(obj, stream, **options)
    return stream.getvalue()


def loaded(data, *arguments, **options):
    return xp.load(io.BytesIO(data), *arguments, **options)


def run(capsys, *arguments):
    """The command's status, output and errors."""
    return main(list(map(str, arguments))), *capsys.readouterr()


def records(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(contents, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return stream.getvalue()


def checkpoint(opcodes, storage=b"", **options):
    """A checkpoint around a pickle that is written out by hand."""
    return zipped({"a/data.pkl": b"\x80\2" + opcodes + b".", "a/data/0": storage, "a/version": b"3"}, **options)


def training_state():
    """Something of everything that all the nested formats hold."""
    base = xp.arange(12, dtype=xp.float32).view(3, 4)
    model = collections.OrderedDict(
        [("fc.weight", base), ("fc.tied", base.T), ("half", xp.asarray([1.5, -2], dtype=xp.bfloat16))]
    )
    model._metadata = collections.OrderedDict([("", {"version": 1})])
    parts = xp.asarray([[0, 1, 1], [2, 0, 0]]), xp.asarray([1.0, 2.0, 3.0])
    return {
        "model": model,
        "state": {0: {"step": xp.asarray(7), "moment": xp.asarray([0.5, 0.25], requires_grad=True)}},
        "groups": [{"lr": 0.1, "betas": (0.9, 0.999), "fused": None}],
        "sparse": SparseTensor(xp.sparse_coo, parts, (2, 3)),
        "epoch": 3,
        "name": "größe",
        "best": np.float64(0.75),
        "mask": xp.asarray([True, False]),
    }


@st.composite
def views(draw, base):
    x = base
    for _ in range(draw(st.integers(0, 3))):
        step = draw(st.sampled_from(["slice", "slice", "index", "permute", "expand", "part"]))
        axis = draw(st.integers(0, max(x.ndim - 1, 0)))
        if step == "slice" and x.ndim:
            x = x[(slice(None),) * axis + (draw(st.slices(x.shape[axis] + 1)),)]
        elif step == "index" and x.ndim and x.shape[axis]:
            x = x[(slice(None),) * axis + (draw(st.integers(0, x.shape[axis] - 1)),)]
        elif step == "permute":
            x = xp.permute_dims(x, tuple(draw(st.permutations(range(x.ndim)))))
        elif step == "expand":
            x = xp.broadcast_to(x, (2, *x.shape))
        elif step == "part" and x.dtype.kind == "c":
            x = xp.imag(x)
    return x.detach().requires_grad_(x.dtype.kind in "fcV" and draw(st.booleans()))


@st.composite
def bases(draw, dtype, device="cpu"):
    shape = tuple(draw(st.lists(st.sampled_from([0, 1, 2, 3, 3, 4, 5]), max_size=3)))
    dtype, rng = getattr(xp, dtype), np.random.default_rng(draw(st.integers(0, 99)))
    raw = rng.integers(0, 2 if dtype == xp.bool else 256, np.prod(shape, dtype=int) * dtype.itemsize, np.uint8)
    return xp.asarray(raw.view(dtype).reshape(shape), device=device, copy=True)


KEYS = st.text(max_size=4) | st.sampled_from(
    ["a", "A", "a/b", "a.b", "0", 0, 1, ".", "..", "zarr.json", "__metadata__"]
)
VALUES = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4) | st.binary(max_size=2)
)


@st.composite
def objects(draw, dtype, device="cpu"):
    """Views of one storage and plain values, in nested containers."""
    tensors = views(draw(bases(dtype, device)))

    def containers(inner):
        mappings = st.dictionaries(KEYS, inner, max_size=3)
        lists = st.lists(inner, max_size=3)
        return mappings | mappings.map(collections.OrderedDict) | lists | lists.map(tuple)

    rest = draw(st.recursive(tensors | VALUES, containers, max_leaves=5))
    return draw(st.sampled_from([list, tuple, lambda parts: dict(zip("xyz", parts))]))(
        [draw(tensors), rest, draw(tensors)]
    )
