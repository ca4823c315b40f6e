"""Optimizers in half precision, at overflow, and when a step raises."""

import io
import pickle

import numpy as np
import pytest

import ndtensor.torch as torch
from ndtensor.torch import optim
from tests.support import close, host
from tests.torch_front.test_optim import DECOUPLED, FULLEST

KINDS = [*FULLEST, ("Adam", DECOUPLED[0])]
HALVES = [torch.float16, torch.bfloat16]
GRADIENT = [0, 1e-6, 2e-3, -3, 6e4]  # in float16 the squares underflow and overflow


def start(name, options, dtype, device="cpu"):
    x = torch.full((len(GRADIENT),), 0.01, device=device).to(dtype).requires_grad_()
    return x, getattr(optim, name)([x], **options)


def run(x, optimizer, steps):
    for step in range(steps):
        x.grad = x.new_tensor(GRADIENT) / (1 + step % 2)
        optimizer.step()
    return snapshot(optimizer)


def snapshot(optimizer):
    state = optimizer.state_dict()["state"]
    parameters = [x.tolist() for group in optimizer.param_groups for x in group["params"]]
    return parameters, {(at, key): value.tolist() for at in state for key, value in state[at].items()}


@pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(("name", "options"), KINDS)
def test_a_half_step_is_a_float64_step_rounded_once(name, options, dtype, device):
    options = options | {"lr": 1e-2}
    (x, optimizer), (wide, reference) = start(name, options, dtype, device), start(name, options, torch.float64)
    for _ in range(8 if device == "cpu" else 2):
        x.grad = x.new_tensor(GRADIENT)
        wide.data, wide.grad = x.detach().cpu().double(), x.grad.cpu().double()
        optimizer.step()
        reference.step()
        np.testing.assert_allclose(host(x.double()), host(wide), rtol=torch.finfo(dtype).eps / 1.9, atol=1e-7)
    for key, want in reference.state[wide].items():
        assert optimizer.state[x][key].dtype == torch.float32
        np.testing.assert_allclose(host(optimizer.state[x][key]), host(want), rtol=1e-5)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_slow_averages_and_long_sums_do_not_stall(dtype):
    x, y = (torch.zeros(1, dtype=dtype) for _ in range(2))
    adam, adagrad = optim.Adam([x]), optim.Adagrad([y], initial_accumulator_value=4096)
    for step in range(100):
        x.grad, y.grad = torch.full_like(x, step == 0), torch.ones_like(y)
        adam.step()
        adagrad.step()
    close(adam.state[x]["exp_avg_sq"] * 1000, [0.999**99], 1e-5)
    assert adagrad.state[y]["sum"].item() == 4196


def test_the_count_of_steps_passes_the_integers_of_float32():
    x, optimizer = start("Adagrad", {}, torch.float32)
    optimizer.state[x]["step"].fill_(2**24 - 1)
    assert run(x, optimizer, 3)[1][0, "step"] == 2**24 + 2


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(("name", "options"), FULLEST)
def test_a_half_run_resumes_exactly(name, options, dtype):
    first, file = start(name, options, dtype), io.BytesIO()
    run(*first, 4)
    torch.save(first[1].state_dict(), file)
    loaded = start(name, {}, dtype)
    loaded[0].data = first[0].detach().clone()
    loaded[1].load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    pickled = pickle.loads(pickle.dumps(first))
    assert run(*loaded, 2) == run(*pickled, 2) == run(*first, 2)


@pytest.mark.parametrize(("name", "options"), FULLEST)
def test_state_in_half_and_state_of_a_model_that_is_cast_become_float32(name, options):
    layer = torch.nn.Linear(1, 1, bias=False)
    optimizer = getattr(optim, name)(layer.parameters(), **options)
    for change in (layer.float, layer.half, layer.double, layer.bfloat16):
        change()
        layer.weight.grad = torch.ones_like(layer.weight)
        optimizer.step()
    state = optimizer.state[layer.weight]
    buffers = [key for key in state if state[key].ndim]
    assert {state[key].dtype for key in buffers} == {torch.float32}
    state.update({key: state[key].bfloat16() for key in buffers})  # as release 0.1 kept it
    optimizer.step()
    assert {state[key].dtype for key in buffers} == {torch.float32} and layer.weight.isfinite()


@pytest.mark.torch
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("name", "options"), FULLEST)
def test_half_state_goes_both_ways(name, options, dtype, whole):
    pytorch = pytest.importorskip("torch")

    def step(optimizer):
        (x,) = optimizer.param_groups[0]["params"]
        x.grad = x.new_tensor([1.0, -2.0])
        optimizer.step()
        return x.tolist()

    for source, target in [(torch, pytorch), (pytorch, torch)]:
        first, file = (
            getattr(source.optim, name)([source.zeros(2, dtype=getattr(source, dtype))], **options),
            io.BytesIO(),
        )
        reached = [step(first) for _ in range(3)][-1]
        source.save(first if whole else first.state_dict(), file)
        second = target.load(io.BytesIO(file.getvalue()), weights_only=False)
        if not whole:
            state, second = second, getattr(target.optim, name)([target.tensor(reached, dtype=getattr(target, dtype))])
            second.load_state_dict(state)
        assert isinstance(second, target.optim.Optimizer)
        np.testing.assert_allclose(step(second), step(first), rtol=0.03)


def test_a_centered_variance_is_never_negative():
    x = torch.zeros(50)
    x.grad, optimizer = torch.linspace(0.1, 7, 50), optim.RMSprop([x], alpha=0.3, centered=True)
    for _ in range(30):
        optimizer.step()
    assert (x < 0).all()


@pytest.mark.parametrize("size", [2, 1 << 18])
def test_an_overflow_is_reported_when_the_step_is_whole(size):
    x, y = torch.zeros(size), torch.zeros(1)
    x.grad, y.grad, optimizer = torch.ones(size), torch.ones(1), optim.Adam([x, y], lr=0.5)
    x.grad[-1] = 1e30
    with np.errstate(over="raise"), pytest.warns(RuntimeWarning, match="overflowed"):
        optimizer.step()
    close([x[0].item(), y.item()], [-0.5, -0.5], 1e-6)
    with np.errstate(over="ignore"):
        optimizer.step()


def test_a_division_by_an_underflowed_square_is_reported(device):
    x = torch.zeros(2, device=device)
    x.grad = torch.full_like(x, 1e-25)
    with pytest.warns(RuntimeWarning):
        optim.Adam([x], eps=0).step()


def read_only(y, optimizer):
    y.data = torch.zeros(1).expand(2)


def resized_gradient(y, optimizer):
    y.grad.data = torch.ones(3)


def text_for_a_rate(y, optimizer):
    optimizer.param_groups[1]["lr"] = "1e-3"


def failing_lazy_gradient(y, optimizer):
    y.data = y.detach().to("dask")
    with np.errstate(divide="raise"):
        y.grad = 1 / torch.zeros(2, device="dask")


@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("spoil", [read_only, resized_gradient, text_for_a_rate, failing_lazy_gradient])
@pytest.mark.parametrize(("name", "options"), KINDS)
def test_a_step_that_raises_changes_nothing(name, options, spoil, steps):
    x, y = torch.ones(2), torch.ones(2)
    x.grad, y.grad = torch.ones(2), torch.ones(2)
    optimizer = getattr(optim, name)([{"params": x}, {"params": y}], **options)
    for _ in range(steps):
        optimizer.step()
    spoil(y, optimizer)
    before = snapshot(optimizer)
    with pytest.raises((ValueError, TypeError, FloatingPointError)):
        optimizer.step()
    assert snapshot(optimizer) == before


def test_no_memory_for_the_copy_of_a_saved_parameter_changes_nothing(monkeypatch):
    x, y = (torch.ones(2, requires_grad=True) for _ in range(2))
    x.grad, y.grad, loss = torch.ones(2), torch.ones(2), (y * y).sum()
    optimizer = optim.AdamW([x, y])

    def fail(*arguments):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(type(y._kind.backend), "copy", fail)
        optimizer.step()
    assert snapshot(optimizer) == ([[1, 1], [1, 1]], {}) and loss.item() == 2


def test_a_parameter_that_a_group_holds_twice_takes_two_steps():
    (x, twice), y = start("NAdam", {}, torch.float32), start("NAdam", {}, torch.float32)[0]
    with pytest.warns(UserWarning, match="duplicate"):
        doubled = optim.NAdam([y, y])
    x.grad, y.grad = torch.ones(5), torch.ones(5)
    for optimizer in (twice, twice, doubled):
        optimizer.step()
    assert x.tolist() == y.tolist() and doubled.state[y]["step"] == 2
