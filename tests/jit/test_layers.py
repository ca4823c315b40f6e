"""Layers that eager code runs as generated loops, against the plain path, which other tests hold to their oracles."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._ops.nn.linear import stacked_product
from ndtensor._transforms.record import layers
from ndtensor.torch import nn
from ndtensor.torch.nn import functional as F

ROWS, WIDTH = 131, 133
CLASSES = torch.arange(ROWS) % WIDTH
LAYERS = {
    "gelu": lambda x, w, b: F.gelu(x),
    "gelu by tanh": lambda x, w, b: F.gelu(x, approximate="tanh"),
    "silu": lambda x, w, b: F.silu(x),
    "mish": lambda x, w, b: F.mish(x),
    "softplus": lambda x, w, b: F.softplus(x, 2.0, 5.0),
    "leaky_relu": lambda x, w, b: F.leaky_relu(x, 0.2),
    "relu": lambda x, w, b: F.relu(x.repeat(1, 4)),
    "stacked product": lambda x, w, b: stacked_product(x.expand(2, -1, -1), w.expand(2, -1, -1))[1],
    "relu6": lambda x, w, b: F.relu6(x),
    "softmax": lambda x, w, b: F.softmax(x, -1),
    "softmax down columns": lambda x, w, b: F.softmax(x, 0),
    "log_softmax": lambda x, w, b: F.log_softmax(x, -1),
    "logsumexp": lambda x, w, b: torch.logsumexp(x, 1),
    "cross_entropy": lambda x, w, b: F.cross_entropy(x, CLASSES, reduction="none"),
    "layer_norm": lambda x, w, b: F.layer_norm(x, (WIDTH,), w[0], b),
    "batch_norm": lambda x, w, b: F.batch_norm(x, None, None, w[0], b, training=True),
    "linear": F.linear,
    "linear without bias": lambda x, w, b: F.linear(x, w),
}
LAYOUTS = {"contiguous": lambda x: x, "transposed": lambda x: x.T.contiguous().T, "reversed": lambda x: xp.flip(x)}


@pytest.fixture(autouse=True)
def library(native, monkeypatch):
    monkeypatch.setattr(layers, "_library", fresh := layers._Library())
    return fresh


@pytest.fixture
def both_ways(library, monkeypatch):
    def check(function, tolerance):
        found = function()
        assert any(library._kept.values())
        monkeypatch.setenv("NDTENSOR_NATIVE", "0")
        for ours, plain in zip(found, function(), strict=True):
            ours, plain = ours.numpy(force=True), plain.numpy(force=True)
            assert ours.dtype == plain.dtype
            scale = np.abs(plain[np.isfinite(plain)]).max(initial=0)
            np.testing.assert_allclose(ours, plain, tolerance, tolerance * scale)

    return check


def normal(*shape, seed=0, dtype="float64"):
    return xp.asarray(np.random.default_rng(seed).normal(size=shape).astype(dtype))


def operands(dtype="float64"):
    x = normal(ROWS, WIDTH, dtype=dtype) * 3
    x[0], x[1, ::2], x[2, :2] = 0.0, 6.0, xp.asarray([80.0, -80.0])
    return [each.requires_grad_() for each in (x, normal(WIDTH, WIDTH, seed=1, dtype=dtype), x[5].clone())]


def with_gradients(y, leaves, **options):
    found = torch.autograd.grad(y, leaves, normal(*y.shape, seed=2).to(y.dtype), allow_unused=True, **options)
    return [y, *[g for g in found if g is not None]]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("dtype", "layout"), [("float32", "contiguous"), ("float64", "transposed"), ("float64", "reversed")]
)
def test_values_and_gradients(name, dtype, layout, both_ways):
    x, *rest = leaves = operands(dtype)
    tolerance = 2e-5 if dtype == "float32" else 1e-13
    both_ways(lambda: with_gradients(LAYERS[name](LAYOUTS[layout](x), *rest), leaves), tolerance)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_rows_that_are_not_finite_and_not_selected(name, both_ways):
    x, *rest = leaves = operands()
    x.detach()[-3:, 4] = xp.asarray([np.nan, np.inf, -np.inf])
    both_ways(lambda: [y := LAYERS[name](x * 1, *rest), *with_gradients(y[:-3], leaves)], 1e-13)


@pytest.mark.parametrize("name", ["gelu", "softmax", "layer_norm", "linear", "cross_entropy"])
def test_second_derivatives(name, both_ways):
    def second(leaves=operands()):  # noqa: B008
        first = with_gradients(LAYERS[name](*leaves) ** 2, leaves, create_graph=True)[1]
        return with_gradients(first, leaves)

    both_ways(second, 1e-12)


@pytest.mark.parametrize("name", LAYERS)
def test_the_result_has_the_strides_of_the_plain_path(name, monkeypatch):
    x, *rest = operands()
    found = LAYERS[name](x := x.T.contiguous().T, *rest).stride()
    monkeypatch.setenv("NDTENSOR_NATIVE", "0")
    assert found == LAYERS[name](x, *rest).stride()


def test_against_scipy():
    x = normal(ROWS, WIDTH) * 8
    np.testing.assert_allclose(F.softmax(x, -1).numpy(), special.softmax(x.numpy(), -1), 1e-13)
    np.testing.assert_allclose(F.gelu(x).numpy(), x.numpy() * special.ndtr(x.numpy()), 1e-12)


@pytest.mark.parametrize("name", ["softmax down columns", "layer_norm", "batch_norm", "linear"])
def test_every_call_and_thread_count_gives_the_same_bits(name, threads):
    leaves, found = operands("float32"), set()
    for count in (1, 2, 3):
        threads(count)
        found.add(b"".join([x.numpy(force=True).tobytes() for x in with_gradients(LAYERS[name](*leaves), leaves)]))
    assert len(found) == 1


def test_errors_and_warnings_are_those_of_the_plain_path():
    x, w, b = operands("float32")
    F.cross_entropy(x, CLASSES), F.linear(x, w, b)
    with pytest.raises(IndexError):
        F.cross_entropy(x, CLASSES + 10)
    with pytest.warns(RuntimeWarning, match="overflow"), np.errstate(invalid="ignore"):  # some BLAS add inf to -inf
        F.linear(x * 1e30, w * 1e30, b)


def test_a_write_after_the_call_does_not_change_the_gradient():
    x, w, b = leaves = operands()
    expected = with_gradients(F.gelu(F.linear(x, w, b)), leaves)[1:]
    y = F.gelu(inner := F.linear(given := x.clone(), w, b))
    given.detach().zero_(), inner.detach().zero_(), y.detach().zero_()
    assert all(map(torch.equal, with_gradients(y, leaves)[1:], expected))


def test_shapes_that_keep_changing_stop_being_compiled(library):
    library._credit = 3 * layers._COST
    for rows in [*range(200, 210)] * 2:
        x = normal(rows, 100)
        np.testing.assert_allclose(F.softmax(x, -1).numpy(), special.softmax(x.numpy(), -1), 1e-13)
    assert [bool(each) for each in library._kept.values()] == [True] * 3 + [False] * 7


RECURRENT = {
    "LSTM": lambda: nn.LSTM(5, 48, bidirectional=True),
    "LSTM with projection": lambda: nn.LSTM(5, 48, proj_size=7, bias=False, batch_first=True),
    "GRU": lambda: nn.GRU(5, 56, num_layers=2),
    "RNN": lambda: nn.RNN(5, 160, nonlinearity="relu"),
}


@pytest.mark.parametrize("name", RECURRENT)
@pytest.mark.parametrize("used", ["outputs", "last state", "nothing"])
def test_recurrent_layers(name, used, both_ways):
    torch.manual_seed(0)
    layer, x = RECURRENT[name]().double(), normal(10, 11, 5).requires_grad_()

    def run():
        with torch.set_grad_enabled(used != "nothing"):
            outputs, state = layer(x, layer(x)[1])
        last = state[-1] if isinstance(state, tuple) else state
        if used == "nothing":
            return outputs, last
        return with_gradients(outputs if used == "outputs" else last, [x, *layer.parameters()])

    both_ways(run, 1e-12)


def test_the_second_derivative_of_a_recurrent_layer(both_ways):
    torch.manual_seed(0)
    layer, x = nn.GRU(5, 56).double(), normal(10, 11, 5).requires_grad_()
    leaves = [x, *layer.parameters()]
    both_ways(lambda: with_gradients(with_gradients(layer(x)[0], leaves, create_graph=True)[1], leaves), 1e-12)


def test_a_jacobian_through_compiled_layers(both_ways):
    torch.manual_seed(0)
    layer, x = nn.GRU(5, 56).double(), normal(30, 11, 5)

    def function(scales):
        return F.softmax(layer(x * scales)[0], -1)[-1, 0, :3]

    both_ways(lambda: [xp.jacobian(function, mode=mode)(normal(5)) for mode in ("forward", "reverse")], 1e-12)


TRAINING = """
import sys
if sys.argv[1] == "absent":
    sys.modules["llvmlite"] = None
import ndtensor.torch as torch
from ndtensor.torch import nn
torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2),
    nn.TransformerEncoderLayer(144, 2, 256, 0.0, "gelu", batch_first=True), nn.Flatten(0, 1),
)
x, optimizer = torch.randn(16, 3, 26, 26), torch.optim.SGD(model.parameters(), 0.1, 0.9)
for _ in range(3):
    optimizer.zero_grad()
    (loss := nn.functional.cross_entropy(model(x), torch.arange(256) % 144)).backward()
    optimizer.step()
print(loss.item(), "llvmlite.binding" in sys.modules)
"""


def test_training_without_llvmlite():
    plain, compiled = (
        subprocess.check_output([sys.executable, "-c", TRAINING, state], text=True).split()
        for state in ("absent", "present")
    )
    assert (plain[1], compiled[1]) == ("False", "True")
    assert float(plain[0]) == pytest.approx(float(compiled[0]), rel=1e-4)
