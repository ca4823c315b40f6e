"""What PyTorch programs do beyond calling one function as documented today."""

import pickle

import numpy as np
import pytest

import ndtensor.torch as T
from ndtensor._methods import unsupported
from tests.torch_front.function_table import evaluate

IDIOMS = [
    # The factor before the operands
    "x.clone().add_(-0.1, y).sub_(2, y)",
    "T.add(x, 2, y) + T.sub(x, 0.5, y)",
    "x.clone().addcmul_(0.5, y, y).addcdiv_(-2, x, y)",
    "M.clone().addmm_(3, -2, M, M.T) + M.addmm(3, M, M)",
    # A flat view of a result
    "c.permute(2, 1, 0).sum(1).view(-1)",
    "c.permute(2, 1, 0).mean(1).view(-1)",
    "c.permute(2, 1, 0).norm(dim=1).view(-1)",
    "c.permute(2, 1, 0).tril().view(-1)",
    "c[:, [2, 0], :].view(-1)",
    "c[..., i[0] > 0].view(-1)",
    "x.T.index_select(1, q).view(-1)",
    "x.T.cumsum(0).view(-1)",
    "x.T.roll(1, 0).view(-1)",
    "x.T.masked_fill(x.T > 0, 0).view(-1)",
    # Listed tensors are numbers
    "T.tensor([i[0, :1], i[1, :1]])",
    "T.tensor([[i[:1, :1]]])",
    "T.as_tensor([i[0, :1]])",
    "T.FloatTensor([i[0, :1], i[1, :1]])",
    "i.new_tensor([i[0, :1]])",
    # Other spellings
    "reversed(x)",
    "x.inner(other=y).kron(other=M)",
    "x.T.double(memory_format=T.preserve_format).cpu(memory_format=T.preserve_format)",
    "i.to('cpu', T.int32, True, True).type_as(other=i)",
    "x.cummax(axis=0).values + x.diff(axis=0).sum() + x.quantile(0.3, axis=0)",
    "T.tensor([x.is_meta, x.is_mps, x.is_nested, x.is_quantized, x.is_sparse, x.is_conj(), x.is_neg()])",
    "T.tensor([T.__version__ >= '2.2', T.__version__ < '2.9.1', T.__version__ > (1, 12), T.__version__ <= '10'])",
]


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:This overload:UserWarning")
@pytest.mark.parametrize("code", IDIOMS)
def test_an_idiom_gives_what_pytorch_does(code):
    import torch

    (ours, our_leaves), (theirs, their_leaves) = evaluate(code, T), evaluate(code, torch)
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-12, 1e-12, strict=True)
    if theirs.requires_grad:
        grads = T.autograd.grad(ours.square().sum(), our_leaves)
        for got, want in zip(grads, torch.autograd.grad(theirs.square().sum(), their_leaves)):
            np.testing.assert_allclose(got.numpy(), want.numpy(), 1e-10, 1e-10)


@pytest.mark.parametrize("make", [T.Tensor, T.FloatTensor, T.as_tensor, T.ones(1).new])
def test_listed_tensors_leave_their_graph_with_a_warning(make):
    w = T.tensor([1.0, 2.0], requires_grad=True)
    with pytest.warns(UserWarning, match="use stack") as caught:
        made = make([w[1], w[0]])
    assert (made.tolist(), made.requires_grad, caught[0].filename) == ([2, 1], False, __file__)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [1, 2, 50])
@pytest.mark.parametrize("kind", ["distinct", "ties", "nan", "ascending"])
def test_topk_of_long_lanes_is_the_start_of_a_stable_sort(kind, k, largest):
    rng = np.random.default_rng(0)
    data = rng.integers(0, 300, (2, 4999, 2)) if kind == "ties" else rng.standard_normal((2, 4999, 2))
    if kind == "nan":
        data[rng.random(data.shape) < 0.004] = np.nan
    x = T.tensor(np.sort(data, 1) if kind == "ascending" else data)
    found, whole = x.topk(k, 1, largest), x.sort(1, largest)
    np.testing.assert_array_equal(found.indices.numpy(), whole.indices[:, :k].numpy())
    np.testing.assert_array_equal(found.values.numpy(), whole.values[:, :k].numpy())


def test_a_missing_method_is_not_found_but_a_subclass_may_have_it():
    x, own = T.ones(1), T.nn.Parameter(T.ones(1))
    assert not [name for name in unsupported.NAMES if hasattr(x, name) or hasattr(T.Tensor, name) or name in dir(x)]
    own.volatile = True
    assert own.volatile and "volatile" in dir(own)


def test_the_version_is_saved_as_plain_text():
    assert type(pickle.loads(pickle.dumps(T.__version__))) is str
