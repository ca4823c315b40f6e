"""What the table of functions cannot say: refusals, settings, aliasing, and where PyTorch differs."""

import io

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as T
from ndtensor._methods import Methods
from tests.support import run_python
from tests.torch_front import names_page
from tests.torch_front.function_table import evaluate

REFUSED = {
    "T.zeros(2, names=None)": (TypeError, "names"),
    "T.zeros(2, layout='sparse')": (ValueError, "strided"),
    "T.zeros(2, dtype=T.long, requires_grad=True)": (TypeError, "floating"),
    "T.empty(2, memory_format=T.channels_last)": (ValueError, "4 dimensions"),
    "T.from_numpy([1])": (TypeError, "torch.tensor"),
    "T.FloatTensor(x.shape)": (TypeError, "shape or data"),
    "T.FloatTensor(2, device='dask')": (ValueError, "on cpu"),
    "T.sin([1.0])": (TypeError, "sin: needs a tensor"),
    "T.add(x)": (TypeError, "other"),
    "T.sum(x, dim=0, axis=0)": (TypeError, "not both"),
    "T.div(x, y, rounding_mode='up')": (ValueError, "trunc"),
    "x.add(y, y)": (TypeError, "too many"),
    "x.add(2, y, alpha=3)": (TypeError, "once"),
    "M.addmm(1, 2, M, M, M)": (TypeError, "too many"),
    "x.sort(axis=0)": (TypeError, "axis"),
    "x.to_sparse_bsr(1)": (AttributeError, "not offered"),
    "T.set_float32_matmul_precision('low')": (ValueError, "highest"),
    "T.clamp(x)": (TypeError, "min or max"),
    "T.cat(x)": (TypeError, "list or tuple"),
    "T.stack([x, 1])": (TypeError, "item 1"),
    "T.split(x, [1, 1])": (ValueError, "add up"),
    "T.narrow(x, 0, 2, 2)": (IndexError, "do not fit"),
    "x.repeat(2)": (ValueError, "each axis"),
    "x.unfold(0, 4, 1)": (ValueError, "does not fit"),
    "T.gather(x, 1, k - 1)": (IndexError, "negative"),
    "T.gather(x, 0, k + 1)": (IndexError, "gather"),
    "T.gather(x, 0, q)": (ValueError, "dimensions"),
    "T.gather(x, 0, k, sparse_grad=True)": (NotImplementedError, "sparse"),
    "T.index_select(x, 0, v)": (TypeError, "integer"),
    "T.index_add(x, 0, q, y)": (ValueError, r"shape \(2, 4\)"),
    "T.scatter(x, 0, k, y[:1])": (ValueError, "cover"),
    "T.scatter_reduce(x, 0, k, y, 'max')": (ValueError, "amax"),
    "T.masked_fill(x, i, 0)": (TypeError, "boolean"),
    "T.masked_fill(x, b, y)": (ValueError, "0-d"),
    "T.masked_scatter(x, b, v)": (ValueError, "picks 6"),
    "(v * 1).masked_fill_(b, 0)": (ValueError, "does not fit"),
    "T.topk(x, 5)": (ValueError, "k must be"),
    "T.mm(c, d)": (ValueError, "matmul"),
    "T.bmm(c[:1], d)": (ValueError, "broadcast"),
    "T.addmm(c, x, y.T)": (ValueError, "broadcast"),
    "T.linalg.inv(M * 0)": (T.linalg.LinAlgError, "inv"),
    "T.linalg.lu_factor(M * 0)": (T.linalg.LinAlgError, "singular"),
    "T.stft(g, 8)": (TypeError, "return_complex"),
    "T.istft(z, 4, 5)": (ValueError, "uncovered"),
    "x.t_()": (RuntimeError, "leaf"),
    "(x * 1).resize_(2)": (RuntimeError, "requires grad"),
    "T.multinomial(v, 1)": (ValueError, "not negative"),
    "T.multinomial(u, 5)": (ValueError, "without replacement"),
    "T.bernoulli(p)": (ValueError, "from 0 to 1"),
    "T.rand(2, dtype=T.long)": (TypeError, "floating"),
    "T.randint(3, 4)": (TypeError, "size"),
    "T.rand(2, generator=3)": (TypeError, "Generator"),
    "T.set_rng_state(T.zeros(5056, dtype=T.uint8))": (ValueError, "manual_seed"),
    "T.set_default_dtype(T.long)": (TypeError, "floating"),
    "T.set_num_interop_threads(0)": (ValueError, "at least 1"),
    "T.autograd.grad(x.sum(), x, only_inputs=False)": (ValueError, "only_inputs"),
    "T.tensor([1, 2], out=3)": (TypeError, "out"),
}


@pytest.mark.parametrize("code", REFUSED)
def test_bad_input_is_named(code):
    error, words = REFUSED[code]
    with pytest.raises(error, match=words):
        evaluate(code, T)


def test_a_negative_index_is_refused_on_every_device(device):
    with T.device(device), pytest.raises(IndexError):
        T.gather(T.ones(3), 0, T.tensor([0, -1])).tolist()


@pytest.mark.parametrize(
    ("out", "error"),
    [
        ("T.ones(3), T.ones(2).long()", ValueError),
        ("T.ones(2), T.ones(2).bool()", TypeError),
        ("T.ones(2), T.ones(2, requires_grad=True)", RuntimeError),
        ("T.ones(2), T.ones(2, device='dask')", RuntimeError),
        ("T.ones(2),", TypeError),
    ],
)
def test_a_refused_out_is_left_as_it_was(out, error):
    out = eval(out)
    with pytest.raises(error, match="max"):
        T.max(T.zeros(2, 2), 0, out=out)
    assert all((x == 1).all() for x in out)


def test_out_may_be_an_operand_or_a_view_and_carries_the_gradient():
    x, w = T.ones(2, 2), T.tensor([2.0, 3.0], requires_grad=True)
    T.mul(x[0], w, out=x[1])
    assert T.mm(x, x, out=x) is x
    x[1, 0].backward()
    assert (x.tolist(), w.grad.tolist()) == ([[3, 4], [8, 11]], [4, 2])


def test_reshaping_in_place_keeps_views_and_gradients():
    w = T.arange(6.0).view(2, 3).requires_grad_()
    x = w * 1
    row = x[1]
    with T.no_grad():
        assert x.t_().unsqueeze_(0) is x
    column = x[0, 2].unsqueeze_(1)
    row.mul_(2)
    column.mul_(3)
    (x * T.arange(1.0, 7).view(3, 2)).sum().backward()
    assert (x.tolist(), w.grad.tolist()) == ([[[0, 6], [1, 8], [6, 30]]], [[1, 3, 15], [4, 8, 36]])


def test_a_leaf_reshaped_in_place_gets_gradients_of_its_new_shape():
    w = T.ones(2, 3, requires_grad=True)
    w.sum().backward()
    with T.no_grad():
        w.t_()
    w.sum().backward()
    assert w.grad.shape == (3, 2)


def test_which_results_share_memory():
    x = T.zeros(2, 4)
    views = x.narrow(1, 0, 1), x.chunk(2, 1)[1], x.unfold(1, 1, 3), T.as_tensor(x), T.Tensor(x), T.autograd.Variable(x)
    copies = x.flip(0), x.rot90(), x.repeat(1, 1), x.diag(), x.roll(0, 0), T.cat([x]), T.tensor(x), x.sort().values
    for part in (*views, *copies):
        x.zero_()
        part.fill_(1)
        assert bool(x.any()) == any(part is view for view in views)


@pytest.fixture
def defaults():
    yield
    T.set_default_tensor_type(T.FloatTensor)


def test_each_vocabulary_has_its_own_default_dtype(defaults):
    T.set_default_dtype(T.half)
    made = (
        T.ones(1),
        T.tensor(0.5),
        T.Tensor(1),
        T.rand(1),
        T.sqrt(T.tensor(4)),
        T.div(T.tensor(1), 2),
        T.linspace(0, 1, 2),
    )
    assert {x.dtype for x in made} == {T.half}
    assert xp.ones(1).dtype == xp.float64
    T.set_default_tensor_type(T.DoubleTensor)
    assert T.tensor(1j).dtype == T.cdouble


def test_the_gpu_types(gpu):
    made = [
        T.cuda.BFloat16Tensor, T.cuda.BoolTensor, T.cuda.ByteTensor, T.cuda.CharTensor, T.cuda.DoubleTensor,
        T.cuda.FloatTensor, T.cuda.HalfTensor, T.cuda.IntTensor, T.cuda.LongTensor, T.cuda.ShortTensor,
    ]  # fmt: skip
    with T.cuda.device(gpu):
        for kind in made:
            for x in (kind([1, 0]), T.ones(2).type(kind)):
                assert (x.device, x.dtype, isinstance(x, kind)) == (gpu, getattr(T, kind.__name__).dtype, True)
    assert T.cuda.current_device() == 0


def test_inference_mode():
    x = T.ones(1, requires_grad=True)
    with T.inference_mode():
        assert not (x * 2).requires_grad
        with T.inference_mode(False):
            assert (x * 2).requires_grad


def test_anomaly_detection_as_a_switch():
    def backward():
        T.zeros(1, requires_grad=True).sqrt().cos().backward()

    with T.autograd.set_detect_anomaly(True):
        with pytest.raises(RuntimeError, match="NaN"):
            backward()
        T.autograd.set_detect_anomaly(False)
        backward()
    backward()


def test_once_differentiable():
    class Double(T.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(T.autograd.function.once_differentiable(lambda ctx, g: g * 2))

    x = T.ones((), requires_grad=True)
    assert T.autograd.grad(Double.apply(x), x)[0] == 2
    with pytest.raises(RuntimeError, match="once_differentiable"):
        T.autograd.grad(Double.apply(x), x, create_graph=True)


def test_determinism_is_not_promised_for_a_gpu(gpu):
    with pytest.raises(NotImplementedError, match="warn_only"):
        T.use_deterministic_algorithms(True)
    with pytest.warns(UserWarning, match="no fixed order"):
        T.use_deterministic_algorithms(True, warn_only=True)


def test_lu_without_pivoting():
    A = T.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert [x.tolist() for x in T.linalg.lu(A, pivot=False)] == [[], [[1, 0], [3, 1]], [[1, 2], [0, -2]]]
    with pytest.raises(ValueError, match="pivot=True"):
        T.linalg.lu(A - 1, pivot=False)


def test_settings():
    T.use_deterministic_algorithms(True)
    T.set_num_interop_threads(4)
    assert T.get_num_interop_threads() == 1
    assert not (T.backends.cudnn.is_available() or T.backends.mps.is_available())
    assert repr(T.memory_format["channels_last"]) == "torch.channels_last"
    with np.printoptions():
        T.set_printoptions(profile="short", sci_mode=False)
        assert "[0.33, 0.  ]" in repr(T.tensor([1 / 3, 1e-9]))


def test_assert_close():
    T.testing.assert_close(T.tensor(2 + 1e-6), T.tensor(2.0))
    with pytest.raises(AssertionError, match="values differ"):
        T.testing.assert_close(T.tensor(2.001), T.tensor(2.0))


def test_a_size_can_be_saved():
    stream = io.BytesIO()
    T.save(T.ones(2, 3).size(), stream)
    stream.seek(0)
    assert T.load(stream) == (2, 3)
    code = """
        import io, ndtensor as xp
        from ndtensor.serialization import load, save
        save(xp.ones(2).size(), stream := io.BytesIO())
        print(*load(io.BytesIO(stream.getvalue())))
    """
    assert run_python(code) == "2"


def test_the_import_loads_no_layers_and_no_heavy_package():
    code = """
        import sys, ndtensor.torch as torch
        torch.randn(2).softmax(0)
        print(sorted({"dask", "scipy", "ml_dtypes", "torch", "ndtensor.torch.nn"} & set(sys.modules)))
    """
    assert run_python(code) == "[]"


def test_the_page_of_names_is_current():
    assert names_page.PAGE.read_text(encoding="utf-8") == names_page.text(), f"run {names_page.COMMAND}"


@pytest.mark.torch
def test_every_method_is_pytorchs_or_listed():
    import torch

    own = {
        "astype",
        "conjugate",
        "copy",
        "flat",
        "strides",
        "to_numpy",
        "chunks",
        "compute",
        "persist",
        "rechunk",
        "to_device",
        "unwrap",
    }
    assert {name for name in dir(Methods) if name[0] != "_" and not hasattr(torch.Tensor, name)} == own


# Each difference of docs/torch.md that one line can show: the line, our outcome, and PyTorch's.
DIFFERENCES = [
    ("(i / 2).dtype", "float64", "torch.float32"),
    ("j.sqrt().dtype", "float64", "torch.float32"),
    ("(x.float() * s).dtype", "float64", "torch.float32"),
    ("(x.float() @ y.T).dtype", "float64", "RuntimeError"),
    ("T.mean(i).dtype", "float32", "RuntimeError"),
    ("len(x.max(axis=0))", "4", "2"),
    ("round(v.std(axis=0).item() / v.std(dim=0).item(), 3)", "0.866", "1.0"),
    ("x.shape", "(3, 4)", "torch.Size([3, 4])"),
    ("x.shape.numel()", "AttributeError", "12"),
    ("T.FloatTensor((2, 3)).tolist()", "TypeError", "[2.0, 3.0]"),
    ("x.type()", "ndtensor.DoubleTensor", "torch.DoubleTensor"),
    ("setattr(x, 'note', 1)", "AttributeError", "None"),
    ("c.T.shape", "ValueError", "torch.Size([4, 3, 2])"),
    ("z.float().dtype", "TypeError", "torch.float32"),
    ("T.sigmoid(z).dtype", "TypeError", "torch.complex128"),
    ("T.autograd.grad(T.cholesky_inverse(M).sum(), M)[0].triu(1).any().item()", "False", "True"),
    ("x.dtype.is_floating_point", "AttributeError", "True"),
    ("c[0, :, [0, 1]].shape[0]", "2", "3"),
    ("len(x[T.tensor([1, 0, 1], dtype=T.uint8)])", "3", "2"),
    ("x[[[0, 1], [1, 2]]].ndim", "3", "1"),
    ("x + r", "ValueError", "RuntimeError"),
    ("i[0][::-1].tolist()", "[12, 0, 3, -7]", "ValueError"),
    ("x.T.clone().stride()", "(3, 1)", "(1, 4)"),
    ("i[0].clone().unfold(0, 2, 1).zero_().sum().item()", "ValueError", "0"),
    ("T.conj(z).data_ptr() == z.data_ptr()", "False", "True"),
    ("T.manual_seed(0) and T.randperm(5).tolist() == [4, 0, 1, 3, 2]", "False", "True"),
    ("T.normal(x, 1).requires_grad", "False", "True"),
    ("T.autograd.grad(x.exp().add_(1).sum(), x)[0].equal(x.exp())", "True", "RuntimeError"),
    ("T.autograd.grad(T.where(t > 0, t.sqrt(), 0).sum(), t)[0].isnan().any().item()", "False", "True"),
    (
        "T.autograd.grad(t[1, :1].scatter_reduce(0, q[1:], t[1, 1:2], 'amax', include_self=False), t)[0].sum().item()",
        "1.0",
        "0.5",
    ),
]


def outcome(code, library):
    try:
        with np.errstate(all="ignore"):
            return str(evaluate(code, library)[0])
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        return type(error).__name__


@pytest.mark.parametrize(("code", "ours"), [row[:2] for row in DIFFERENCES])
def test_our_side_of_each_difference(code, ours):
    assert outcome(code, T) == ours


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("code", "theirs"), [row[::2] for row in DIFFERENCES])
def test_pytorchs_side_of_each_difference(code, theirs):
    import torch

    assert outcome(code, torch) == theirs


def test_a_file_maps_as_a_storage(tmp_path):
    (path := tmp_path / "numbers").write_bytes(np.arange(3, dtype=np.int32).tobytes())
    for shared, after in ((False, 1), (True, 7)):
        x = T.asarray(T.UntypedStorage.from_file(path, shared, 12)[4:], dtype=T.int32)
        assert x.tolist() == [1, 2]
        x[0] = 7
        assert np.fromfile(path, np.int32)[1] == after
    assert T.asarray(T.UntypedStorage.from_file(path, nbytes=12)[4:], dtype=T.int64).item() == 7 + (2 << 32)
    with pytest.raises(ValueError, match="has 12 bytes"):
        T.UntypedStorage.from_file(path, nbytes=13)
    assert T.UntypedStorage.from_file(tmp_path / "new", True, 2).tolist() == [0, 0]


def test_a_capsule_shares_memory():
    x = T.zeros(2)
    T.from_dlpack(T.utils.dlpack.to_dlpack(x))[0] = 1
    assert x.tolist() == [1, 0]


def test_queries_tell_what_is_absent():
    asked = [T.accelerator, T.distributed, T.mps, T.xpu, T.backends.cudnn]
    assert not any([*(each.is_available() for each in asked), T.jit.is_scripting(), T.cuda.is_bf16_supported()])
    assert not any([(x := T.ones(1)).is_xpu, x.is_xla, x.is_mkldnn, x.is_sparse_csr])
    for mode in (True, False):
        T.use_deterministic_algorithms(mode)
        assert T.are_deterministic_algorithms_enabled() is mode
    assert T.accelerator.current_accelerator() is None
