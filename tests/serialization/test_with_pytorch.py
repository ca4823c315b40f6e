"""Both ways through the real PyTorch."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtensor as xp
from ndtensor._cli import main
from ndtensor.serialization import LoadError
from tests.serialization.samples import DTYPES, bits, loaded, objects, same, saved, tensors_in, training_state
from tests.support import close

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def by_pytorch(torch, obj, **options):
    stream = io.BytesIO()
    torch.save(obj, stream, **options)
    return stream.getvalue()


def theirs_in(torch, obj):
    inside = obj.values() if isinstance(obj, dict) else obj if isinstance(obj, list | tuple) else ()
    return [obj] if isinstance(obj, torch.Tensor) else [x for each in inside for x in theirs_in(torch, each)]


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=20)
@given(data=st.data(), compact=st.booleans(), legacy=st.booleans(), protocol=st.integers(2, 5))
def test_there_and_back(torch, dtype, data, compact, legacy, protocol):
    obj = data.draw(objects(dtype))
    theirs = torch.load(io.BytesIO(saved(obj, compact=compact)))
    for a, b in zip(tensors_in(obj), {id(x): x for x in theirs_in(torch, theirs)}.values(), strict=True):
        assert (f"torch.{a.dtype}", a.shape, a.requires_grad) == (str(b.dtype), tuple(b.shape), b.requires_grad)
        flat = torch.empty(b.numel(), dtype=b.dtype).copy_(b.detach().reshape(-1))
        assert not a.size or bits(a) == flat.view(torch.uint8).numpy().tobytes()
    if len({x.dtype for x in tensors_in(obj)}) == 1:  # else PyTorch will not save them
        back = by_pytorch(torch, theirs, pickle_protocol=protocol, _use_new_zipfile_serialization=not legacy)
        same(loaded(back), obj)


def test_pytorch_maps_our_files_and_knows_our_values(torch, tmp_path):
    x = xp.arange(6, dtype=xp.float32)
    values = [xp.bfloat16, xp.device("cuda:1"), xp.strided, b"", x.size]
    xp.save([x, x[2:], values, training_state() | {"best": 0}], tmp_path / "ä.pt")
    whole, part, theirs, state = torch.load(tmp_path / "ä.pt", mmap=True)
    part[0] = 9
    assert whole[2] == 9 and theirs == [torch.bfloat16, torch.device("cuda:1"), torch.strided, b"", 6]
    assert state["sparse"].to_dense().tolist() == [[0, 0, 1], [5, 0, 0]]
    assert state["model"]._metadata == {"": {"version": 1}}


@pytest.mark.parametrize("legacy", [False, True])
def test_what_pytorch_saves(torch, legacy):
    z, noted = torch.tensor([1 + 2j, 3 - 4j]), torch.ones(2)
    noted.note = "dropped"
    tensors = [z.conj(), z.conj().imag, z.conj().expand(2, 2), noted, torch.nn.Buffer(torch.ones(1))]
    tensors += [torch.nn.Parameter(torch.ones(2)), torch.arange(5.0).unfold(0, 2, 1)]
    values = [torch.Size([2, 3]), torch.__version__, torch.device("mps"), torch.float16]
    for x in tensors:
        got = loaded(by_pytorch(torch, x, _use_new_zipfile_serialization=not legacy))
        assert (got.tolist(), got.requires_grad) == (x.tolist(), x.requires_grad)
    got = loaded(by_pytorch(torch, values, _use_new_zipfile_serialization=not legacy))
    assert got == [(2, 3), str(torch.__version__), "mps", xp.float16]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_both_ways(torch):
    dense = torch.tensor(np.arange(24.0).reshape(2, 3, 4) % 2)
    kinds = [dense.to_sparse(), dense.to_sparse(2), dense.to_sparse_csr(), dense[0].to_sparse_csr()]
    kinds += [dense.to_sparse_csr(dense_dim=1), torch.zeros(2, 2).to_sparse(), torch.tensor(2.0).to_sparse()]
    for x in [*kinds, dense.to_sparse().requires_grad_(), torch.nn.Parameter(dense.to_sparse())]:
        got = loaded(by_pytorch(torch, x))
        close(got.to_dense(), x.detach().to_dense().numpy())
        back = torch.load(io.BytesIO(saved(got)))
        flag = torch.load(io.BytesIO(by_pytorch(torch, x))).requires_grad
        assert (back.layout, got.requires_grad, back.requires_grad) == (x.layout, flag, flag)
        assert back.to_dense().equal(x.to_dense())


@pytest.mark.filterwarnings("ignore")
def test_what_is_not_supported_is_named(torch):
    for x, cause in [
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(2).to(torch.complex32), "complex32"),
        (torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "qtensor"),
        (torch.eye(2).to_sparse_csc(), "sparse_csc"),
    ]:
        with pytest.raises(LoadError, match=f"{cause}.*does not support"):
            loaded(by_pytorch(torch, x))


def test_parameters_both_ways(torch):
    from ndtensor.torch import nn

    theirs = torch.load(io.BytesIO(saved([nn.Parameter(xp.ones(2)), nn.Buffer(xp.ones(2))])))
    assert [(type(x), x.requires_grad) for x in theirs] == [(torch.nn.Parameter, True), (torch.Tensor, False)]
    assert type(loaded(by_pytorch(torch, theirs))[0]) is nn.Parameter


@pytest.mark.parametrize("device", ["cpu", "dask"])
@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_float8_is_widened_exactly(name, device, torch, tmp_path):
    import safetensors.torch

    every = torch.arange(256).to(torch.uint8).view(getattr(torch, f"float8_{name}")).view(16, 16)
    theirs = {"every": every, "view": every.T[3::2, 1:], "one": every[7, 1], "none": every[:0]}
    theirs |= {"parameter": torch.nn.Parameter(every, False), "bits": every.view(torch.uint8)}
    torch.save(theirs | {"dtype": every.dtype}, tmp_path / "a.pt")
    safetensors.torch.save_file({key: x.contiguous().clone() for key, x in theirs.items()}, tmp_path / "a.safetensors")
    for path, options in [("a.safetensors", {}), ("a.pt", {"weights_only": False}), ("a.pt", {"mmap": True})]:
        got = xp.load(tmp_path / path, device, **options)
        for key, x in theirs.items():
            assert (got[key].device, got[key].shape) == (device, x.shape)
            np.testing.assert_array_equal(got[key].numpy(), x.to(torch.float64).numpy())
    got["every"][1, 3] = 2
    assert (got["view"][0, 0].item(), got["dtype"]) == (2, f"float8_{name}")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_an_odd_tensor_does_not_block_the_command(zipped, torch, tmp_path, capsys):
    odd = {
        "quantized": torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint32),
        "csc": torch.eye(2).to_sparse_csc(),
        "meta": torch.ones(2, device="meta"),
        "half": torch.ones(2).to(torch.complex32),
        "sparse half": torch.sparse_coo_tensor([[0]], torch.ones(1).to(torch.complex32), (2,)),
        "nested": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    }
    source, target = str(tmp_path / "a.pt"), str(tmp_path / "b.npy")
    torch.save(odd | {"w": torch.arange(3)}, source, _use_new_zipfile_serialization=zipped)
    assert main(["inspect", source]) == 0 and "1 tensor," in capsys.readouterr().out
    for trust in ([], ["--trust"]):
        assert main(["convert", source, target, "--key", "w", *trust]) == 0 and np.load(target).tolist() == [0, 1, 2]
    for key in odd:
        assert main(["convert", source, target, "--key", key, "--tensors-only"]) == 1
        assert "does not support" in capsys.readouterr().err
