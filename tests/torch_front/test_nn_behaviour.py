"""What the table of ``nn`` cannot hold: random draws, errors, the tools, and promises beyond PyTorch's."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import ndtensor as xp
import ndtensor.torch as torch
import ndtensor.torch.nn.functional as F
from ndtensor.autograd import checkpoint, gradcheck, gradgradcheck
from ndtensor.torch import nn
from tests.support import close, host


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def follows(draws, distribution):
    return stats.kstest(host(draws).ravel(), distribution.cdf).pvalue > 1e-3


def between(bound):
    return stats.uniform(-bound, 2 * bound)


@pytest.mark.parametrize(
    ("fill", "distribution"),
    [
        (lambda x: nn.init.uniform_(x, -1, 3), stats.uniform(-1, 4)),
        (lambda x: nn.init.normal_(x, 1, 3), stats.norm(1, 3)),
        (lambda x: nn.init.xavier_uniform_(x, 2), between(2 * math.sqrt(6 / 500))),
        (nn.init.xavier_normal_, stats.norm(0, math.sqrt(2 / 500))),
        (lambda x: nn.init.kaiming_uniform_(x, math.sqrt(5)), between(0.1)),
        (lambda x: nn.init.kaiming_normal_(x, mode="fan_out", nonlinearity="relu"), stats.norm(0, math.sqrt(2 / 400))),
        (lambda x: nn.init.trunc_normal_(x, std=0.02), stats.norm(0, 0.02)),
        *[
            (lambda x, a=a, b=b: nn.init.trunc_normal_(x, a=a, b=b), stats.truncnorm(a, b))
            for a, b in ((-2, 2), (-0.5, 1), (1, 4), (-math.inf, -9), (5, 5.1), (-0.1, math.inf))
        ],
        (lambda x: nn.Conv1d(20, 80, 5).weight, between(0.1)),
        (lambda x: nn.ConvTranspose1d(80, 20, 5).weight, between(0.1)),
        (lambda x: nn.Linear(4, 2000).bias, between(0.5)),
        (lambda x: nn.LSTM(20, 25).weight_ih_l0, between(0.2)),
        (lambda x: nn.MultiheadAttention(24, 2).in_proj_weight, between(0.25)),
        (lambda x: nn.Embedding(50, 50).weight, stats.norm()),
        (lambda x: F.rrelu(-torch.ones(2000), 0.1, 0.3, training=True), stats.uniform(-0.3, 0.2)),
    ],
)
def test_random_values_follow_their_distribution(fill, distribution):
    assert follows(fill(nn.Parameter(torch.empty(80, 20, 5))), distribution)


def test_structured_starting_values(device):
    for shape in ((3, 5), (6, 2, 2)):
        rows = nn.init.orthogonal_(torch.empty(shape, device=device), 2).flatten(1)
        close(rows @ rows.T if len(rows) < 5 else rows.T @ rows, 4 * np.eye(min(rows.shape)), 1e-5)
    close(nn.init.eye_(torch.empty(2, 3, device=device)), np.eye(2, 3))
    x = torch.randn(1, 4, 5, device=device)
    close(F.conv1d(x, nn.init.dirac_(torch.empty(4, 2, 3, device=device), 2), padding=1, groups=2), host(x))
    assert (nn.init.sparse_(torch.empty(10, 3, device=device), 0.25) == 0).sum(0).tolist() == [3, 3, 3]
    assert nn.Embedding(3, 2, -1, device=device).weight[2].tolist() == [0, 0]


def test_a_generator_repeats_the_starting_values():
    first, second = (
        nn.init.trunc_normal_(torch.empty(9), generator=torch.Generator().manual_seed(1)) for _ in range(2)
    )
    assert torch.equal(first, second)


def test_dropout_keeps_the_mean_and_backward_uses_the_same_draw(device):
    x = torch.ones(40, 50, 3, device=device, requires_grad=True)
    for drop in (nn.Dropout(0.25), nn.Dropout1d(0.25)):
        out = drop(x)
        (slope,) = torch.autograd.grad(out.sum(), x)
        values = host(out)
        assert set(values.ravel()) == {0, np.float32(4 / 3)} and abs(values.mean() - 1) < 0.05
        assert (values == values[..., :1]).all() == (type(drop) is nn.Dropout1d)
        close(slope, values)
        assert drop.eval()(x) is x


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("rank", [2, 3, 4, 5, 6])
@pytest.mark.filterwarnings("ignore:dropout.d. Received")
@pytest.mark.torch
def test_channel_dropout_shares_its_draws_along_pytorchs_axes(axes, rank):
    import torch as pytorch

    def constant_axes(library):
        library.manual_seed(0)
        drop = getattr(library.nn.functional, f"dropout{axes}d")
        values = np.stack([drop(library.ones((3,) * rank)).numpy() for _ in range(8)])
        return [axis for axis in range(1, rank + 1) if not np.ptp(values, axis).any()]

    assert constant_axes(torch) == constant_axes(pytorch)


def test_alpha_dropout_keeps_the_moments():
    out = nn.AlphaDropout(0.3)(torch.randn(20000))
    assert abs(out.mean().item()) < 0.03 and abs(out.std().item() - 1) < 0.03


def test_gumbel_softmax_draws_from_the_softmax():
    logits = torch.tensor([0.2, 0.5, 0.3]).log().requires_grad_()
    draws = F.gumbel_softmax(logits[:, None].expand(3, 4000), hard=True, dim=0)
    assert set(host(draws).ravel()) == {0, 1}
    close(draws.mean(1), [0.2, 0.5, 0.3], 0.03)
    draws[0].sum().backward()
    assert logits.grad[0] > 0 > logits.grad[1]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.hardsigmoid, [(5,)]),
        (lambda x: F.softplus(x, 2, 1), [(5,)]),
        (F.prelu, [(2, 3), (3,)]),
        (lambda x: F.multi_margin_loss(x, torch.tensor([0, 2]), p=2), [(2, 3)]),
        (lambda x, b: F.layer_norm(x, 3, None, b), [(2, 3), (3,)]),
        (lambda x, b: F.group_norm(x, 2, None, b), [(1, 4, 2), (4,)]),
        (lambda x, b: F.batch_norm(x, None, None, None, b, True), [(4, 2), (2,)]),
    ],
)
def test_second_derivatives_that_pytorch_cannot_check(function, shapes):
    assert gradcheck(function, leaves(*shapes)) and gradgradcheck(function, leaves(*shapes))


def test_gradients_scaled_by_frequency_can_be_differentiated():
    indices = torch.tensor([[0, 2, 2], [2, 1, 0]])
    assert gradgradcheck(lambda w: F.embedding(indices, w, 1, scale_grad_by_freq=True), leaves((4, 2)))


def test_the_second_derivative_of_a_clamped_cross_entropy_is_that_of_its_gradient():
    def slopes(values):
        x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
        loss = F.binary_cross_entropy(x, torch.zeros_like(x), reduction="sum")
        return x, torch.autograd.grad(loss, x, create_graph=True)[0]

    x, first = slopes([0.0, 1e-14])
    first.sum().backward()
    difference = (slopes([1e-15, 1.1e-14])[1] - first).detach() / 1e-15
    np.testing.assert_allclose(host(x.grad), host(difference), 1e-6)


def test_complex_linear_has_right_gradients():
    assert gradcheck(F.linear, leaves((2, 3), (2, 3), (2,), dtype=torch.complex128))


def small_model():
    return nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(True), nn.Flatten(), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3)
    )


def gradients(loss, model):
    return np.concatenate([host(g).ravel() for g in torch.autograd.grad(loss, list(model.parameters()))])


def test_weights_on_the_cpu_train_on_lazy_data(device):
    model, x, y = small_model().double(), torch.randn(6, 1, 4, 4), torch.randint(3, (6,))
    want, mean = gradients(F.cross_entropy(model(x), y), model), host(model[1].running_mean)
    close(gradients(F.cross_entropy(model(x.to(device)), y.to(device)), model), want)
    close(model[1].running_mean, 1.9 * mean)
    assert model[1].running_mean.device == "cpu"


def test_checkpointing_and_later_writes_leave_gradients_alone():
    model, x, y = small_model().double(), torch.randn(6, 1, 4, 4), torch.randint(3, (6,))
    want = gradients(F.cross_entropy(model(x), y), model)
    close(gradients(checkpoint(lambda x: F.cross_entropy(model(x), y), x), model), want)
    loss = F.cross_entropy(model(x), y)
    for each in (x, y, *model.parameters()):
        each.data.zero_()
    close(gradients(loss, model), want)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rows_that_do_not_reach_the_loss_cannot_spoil_gradients():
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.SiLU(), nn.Linear(4, 2)).double()
    x, y = torch.randn(3, 3), torch.tensor([0, -100, 1])
    want = gradients(F.cross_entropy(model(x), y), model)
    x[1] = math.nan
    close(gradients(F.cross_entropy(model(x), y), model), want)
    (z,) = leaves((8,))
    assert torch.autograd.grad(F.relu(z).sqrt().sum(), z)[0].isfinite().all()


def test_layers_cast_input_to_their_weights():
    wide = xp.ones((2, 4, 4))
    for layer in (nn.Linear(4, 2), nn.Conv1d(4, 2, 1), nn.BatchNorm1d(4), nn.LayerNorm(4), nn.PReLU(), nn.GRU(4, 2)):
        assert layer(wide)[0].dtype == torch.float32


def test_inplace_activations_return_their_input():
    for function in (F.relu, F.leaky_relu, F.silu, F.hardtanh):
        x = torch.tensor([-2.0, 3.0])
        want = function(x)
        assert function(x, inplace=True) is x and torch.equal(x, want)


def test_a_query_with_no_key_gets_zeros(device):
    (x,) = leaves((1, 2, 4))
    attention, barred = nn.MultiheadAttention(4, 2, batch_first=True), torch.ones(1, 2, dtype=torch.bool)
    out, weights = attention(*[x.to(device)] * 3, key_padding_mask=barred)
    assert not out.any() and not weights.any() and not torch.autograd.grad(out.sum(), x)[0].any()


@pytest.mark.parametrize("fault", ["running_var", "num_batches_tracked", "result", "variance", 1, 2, 3])
def test_batch_norm_that_raises_leaves_its_statistics_alone(fault, monkeypatch):
    """A buffer is read-only, an overflow is an error, or Ctrl-C comes after one of the writes."""
    layer, x = nn.BatchNorm1d(2).half(), torch.tensor([[1.0, 2], [1, 4], [7, 9]]).half()
    writes, copy = itertools.count(1), torch.Tensor.copy_

    def interrupted(target, value):
        copy(target, value)
        if next(writes) == fault:
            raise KeyboardInterrupt

    if fault == "result":
        layer.weight.data.fill_(6e4)
    elif fault == "variance":
        x = x * 5000
    elif isinstance(fault, str):
        setattr(layer, fault, getattr(layer, fault).flatten()[0].expand(2))
    before = [each.tolist() for each in layer.buffers()]
    monkeypatch.setattr(torch.Tensor, "copy_", interrupted)
    with pytest.raises((ValueError, RuntimeWarning, KeyboardInterrupt)):
        layer(x)
    assert [each.tolist() for each in layer.buffers()] == before


def test_running_statistics_follow_huge_values(device):
    layer, data = nn.BatchNorm1d(2, device=device), np.array([[1e19, 3e38], [6e19, 3e38]], "float32")
    layer(torch.tensor(data, device=device))
    close(layer.running_mean, 0.1 * data.astype(float).mean(0), 1e-6)
    close(layer.running_var, 0.9 + 0.1 * data.astype(float).var(0, ddof=1), 1e-6)


def test_two_masks_of_the_lowest_number_rule_out_a_key():
    x, mask = torch.randn(2, 4), torch.tensor([0, float(torch.finfo(torch.float32).min)])
    assert nn.MultiheadAttention(4, 2)(x, x, x, mask, attn_mask=mask.expand(2, 2))[1].tolist() == [[1, 0]] * 2


def test_is_causal_needs_no_mask():
    layer, x = nn.TransformerEncoderLayer(4, 2, 4, 0.0), torch.randn(3, 2, 4)
    assert torch.equal(layer(x, is_causal=True), layer(x, nn.Transformer.generate_square_subsequent_mask(3)))
    assert not torch.equal(layer(x, is_causal=True), layer(x))


def test_lazy_probabilities_out_of_range_give_nan():
    losses = F.binary_cross_entropy(torch.tensor([0.5, 2.0]).to("dask"), torch.ones(2), reduction="none")
    assert losses.isnan().tolist() == [False, True]


def ones(*shape):
    return torch.ones(shape)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Linear(3, 2)(ones(2, 4)), ValueError, r"\(2, 4\).*in_features"),
        (lambda: nn.Linear(3, 2)(ones(3).long()), TypeError, "int64"),
        (lambda: nn.Linear(3, 2)(np.ones(3)), TypeError, "must be a tensor"),
        (lambda: nn.Conv2d(3, 2, 1)(ones(1, 2, 4, 4)), ValueError, "3 channels"),
        (lambda: nn.Conv2d(3, 2, 1)(ones(4, 4)), ValueError, "3D .* or 4D"),
        (lambda: nn.Conv2d(3, 2, 1, groups=2), ValueError, "divisible"),
        (lambda: nn.Conv2d(3, 2, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: nn.Conv2d(3, 2, (1, 2, 3)), ValueError, "kernel_size"),
        (lambda: nn.ConvTranspose1d(1, 1, 2, 2)(ones(1, 1, 3), [9]), ValueError, r"from \[6\] to \[7\]"),
        (lambda: F.max_pool2d(ones(1, 4, 4), 2, padding=2), ValueError, "half"),
        (lambda: nn.BatchNorm2d(3)(ones(2, 3)), ValueError, "4D input"),
        (lambda: nn.BatchNorm1d(3)(ones(1, 3)), ValueError, "more than 1 value"),
        (lambda: nn.BatchNorm1d(1).eval()(ones(2, 3)), ValueError, r"shape \(3,\)"),
        (lambda: nn.LayerNorm(3)(ones(3, 1)), ValueError, "normalized_shape"),
        (lambda: nn.Embedding(3, 2)(torch.tensor([3])), IndexError, "3 rows"),
        (lambda: nn.Embedding(3, 2)(torch.tensor([-1])), IndexError, "from -1"),
        (lambda: nn.Embedding(3, 2)(torch.tensor([-1]).to("dask")).tolist(), IndexError, "out of"),
        (lambda: nn.Embedding(3, 2)(ones(1)), TypeError, "long"),
        (lambda: nn.Embedding(3, 2, sparse=True)(torch.tensor([1])), ValueError, "sparse"),
        (lambda: F.one_hot(torch.tensor([3]), 3), ValueError, "0 to 2"),
        (lambda: F.cross_entropy(ones(1, 3), torch.tensor([3])), IndexError, "target 3 is out of bounds"),
        (lambda: F.nll_loss(ones(1, 3), torch.tensor([-1])), IndexError, "target -1 is out of bounds"),
        (lambda: F.cross_entropy(ones(2, 3), torch.tensor([0])), ValueError, "does not match"),
        (lambda: F.cross_entropy(ones(2, 3), ones(2)), TypeError, "long"),
        (lambda: F.binary_cross_entropy(ones(2) * 2, ones(2)), ValueError, "with_logits"),
        (lambda: F.binary_cross_entropy_with_logits(ones(2, 1), ones(2)), ValueError, "target size"),
        (lambda: F.mse_loss(ones(2, 1), ones(2)), UserWarning, "broadcast"),
        (lambda: nn.MSELoss(reduction="average")(ones(2), ones(2)), ValueError, "reduction"),
        (lambda: F.softmax(ones(2, 3)), UserWarning, "dim=1"),
        (lambda: nn.MSELoss()(ones(2), ones(2), ones(1)), TypeError, "a call takes .input, target., got 3"),
        (lambda: nn.L1Loss()(ones(2), ones(2), reduce=False), TypeError, "options go to the constructor"),
        (lambda: nn.GRU(2, 2, dropout=0.5), UserWarning, "no effect with num_layers=1"),
        (lambda: nn.InstanceNorm1d(2)(ones(1, 3, 2)), UserWarning, "3 channels, but num_features is 2"),
        (lambda: nn.Dropout(1.5), ValueError, "probability"),
        (lambda: F.pad(ones(1, 3), (3, 0), "reflect"), ValueError, "too much"),
        (lambda: F.interpolate(ones(1, 1, 3), 2, 2.0), ValueError, "exactly one"),
        (lambda: F.interpolate(ones(1, 1, 3), 2, mode="bilinear"), ValueError, "does not fit"),
        (lambda: nn.LSTM(2, 3)(ones(4, 1, 2), ones(1, 1, 3)), ValueError, "hidden state"),
        (lambda: nn.MultiheadAttention(4, 2)(*[ones(3, 1, 4)] * 3, ones(3, 1)), ValueError, "key_padding_mask"),
        (lambda: nn.utils.rnn.pack_padded_sequence(ones(3, 2), [1, 3]), ValueError, "enforce_sorted"),
    ],
)
def test_bad_input_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("order", [1, 2, "inf"])
def test_gradient_clipping(order, device):
    weights = [torch.zeros(2, device=device, requires_grad=True) for _ in range(3)]
    weights[0].grad, weights[1].grad = torch.tensor([[3.0, 0], [-4, 12]], device=device)
    total = np.linalg.norm([3, 4, 12], float(order))
    close(nn.utils.clip_grad_norm_(iter(weights), 100, order), total, 1e-6)
    close(nn.utils.clip_grad_norm_(iter(weights), total / 2, order), total, 1e-6)
    nn.utils.clip_grad_value_(weights, 1.75)
    close(nn.utils.parameters_to_vector(x.grad for x in weights[:2]), [1.5, 0, -1.75, 1.75], 1e-6)
    weights[0].grad[0] = math.inf
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(weights, 1, order, error_if_nonfinite=True)


def test_clipping_a_spent_generator_warns():
    parameters = nn.Linear(1, 1).parameters()
    nn.utils.clip_grad_norm_(parameters, 1.0)
    with pytest.warns(UserWarning, match="empty generator"):
        nn.utils.clip_grad_norm_(parameters, 1.0)


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 1)
    nn.utils.vector_to_parameters(torch.arange(3.0), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1]], [2])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences_match_each_sequence_alone(kind):
    rnn, layer = nn.utils.rnn, kind(2, 3, 2, bidirectional=True).double()
    sequences, first = leaves((2, 2), (4, 2), (1, 2)), leaves((4, 3, 3), (4, 3, 3))[: 1 + (kind is nn.LSTM)]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    assert packed.batch_sizes.tolist() == [3, 2, 1, 1] and packed.sorted_indices.tolist() == [1, 0, 2]
    out, last = layer(packed, first)
    padded, lengths = rnn.pad_packed_sequence(out, batch_first=True, padding_value=7)
    alone = [layer(x, [part[:, at] for part in first]) for at, x in enumerate(sequences)]
    want = rnn.pad_sequence([each for each, _ in alone], True, 7)
    assert lengths.tolist() == [2, 4, 1]
    close(padded, host(want))
    close(gradients(padded.sum(), layer), gradients(want.sum(), layer))
    close(last[1][..., 0, :], host(alone[0][1][1]))
