"""Optimizers: against PyTorch over their options, and their own promises."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import ndtensor.torch as torch
from ndtensor.torch import optim
from tests.support import close, host

SHARED = [{}, {"lr": 0.05, "weight_decay": 0.1}, {"maximize": True, "weight_decay": 0.1}, {"foreach": True}]
MOMENTS = [{"betas": (0.5, 0.8), "eps": 0.01}, {"betas": (0.0, 0.0)}]
DECOUPLED = [{"weight_decay": 0.3, "decoupled_weight_decay": True, "lr": 0.1}]
OPTIONS = {
    "SGD": [
        {"momentum": 0.9, "lr": 0.1},
        {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1},
        {"momentum": 0.5, "nesterov": True, "maximize": True, "lr": 0.1},
    ],
    "Adam": [*MOMENTS, *DECOUPLED, {"amsgrad": True, "betas": (0.5, 0.5)}],
    "AdamW": [*MOMENTS, {"amsgrad": True, "betas": (0.5, 0.5), "weight_decay": 0}],
    "Adamax": MOMENTS,
    "NAdam": [*MOMENTS, *DECOUPLED, {"momentum_decay": 0.5}],
    "RAdam": [*MOMENTS, *DECOUPLED],
    "RMSprop": [{"alpha": 0.5, "eps": 0.1}, {"momentum": 0.9}, {"centered": True}, {"centered": True, "momentum": 0.5}],
    "Adagrad": [{"lr_decay": 0.1, "eps": 0.1}, {"initial_accumulator_value": 2.0}],
    "Adadelta": [{"rho": 0.5, "eps": 0.1}],
}
TABLE = [pytest.param(name, each, id=f"{name}{each}") for name, own in OPTIONS.items() for each in SHARED + own]
FULLEST = [(name, own[-1]) for name, own in OPTIONS.items()]


@pytest.fixture
def pytorch():
    return pytest.importorskip("torch")


def values(seed, dtype):
    rng = np.random.default_rng(seed)
    found = [rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in [(3, 2), (), (4,)]]
    return [np.array(x if dtype.startswith("complex") else x.real, dtype) for x in found]


def make(library, name, options, dtype="float64", start=None, device="cpu"):
    parameters = [library.tensor(x, requires_grad=True, device=device) for x in start or values(99, dtype)]
    groups = [{"params": parameters[:2]}, {"params": parameters[2], "lr": 0.02}]
    return parameters, getattr(library.optim, name)(groups, **options)


def run(library, parameters, optimizer, steps, dtype="float64"):
    for step in steps:
        optimizer.zero_grad()
        for at, (parameter, gradient) in enumerate(zip(parameters, values(step, dtype))):
            if (step + at) % 4:  # a parameter with no gradient keeps its own count of steps
                parameter.grad = library.tensor(gradient, device=parameter.device)
        optimizer.step()
    return [np.array(x.detach().cpu().numpy()) for x in parameters]


def converted(tree, leaf):
    if isinstance(tree, dict):
        return {key: converted(value, leaf) for key, value in tree.items()}
    return leaf(tree.numpy()) if hasattr(tree, "numpy") else tree


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("name", "options"), TABLE)
def test_steps_and_state_are_pytorchs(pytorch, name, options, dtype):
    ours, theirs = make(torch, name, options, dtype), make(pytorch, name, options, dtype)
    tol = 2e-5 if dtype == "float32" else 1e-10
    for got, want in zip(run(torch, *ours, range(12), dtype), run(pytorch, *theirs, range(12), dtype)):
        assert got.dtype == want.dtype
        close(got, want, tol)
    got, want = (converted(each[1].state_dict(), np.array) for each in (ours, theirs))
    assert got["param_groups"] == want["param_groups"]
    assert {at: set(state) for at, state in got["state"].items()} == {at: set(s) for at, s in want["state"].items()}
    for at, state in want["state"].items():
        for key, value in state.items():
            assert got["state"][at][key].dtype == value.dtype
            close(got["state"][at][key], value, tol)
    assert repr(ours[1]) == repr(theirs[1])


@pytest.mark.torch
@pytest.mark.parametrize("cut", [0, 5])
@pytest.mark.parametrize(("name", "options"), FULLEST)
def test_state_dicts_go_both_ways(pytorch, name, options, cut):
    for source, target in [(torch, pytorch), (pytorch, torch)]:
        first = make(source, name, options)
        second = make(target, name, {}, start=run(source, *first, range(cut)))
        second[1].load_state_dict(converted(first[1].state_dict(), target.tensor))
        for got, want in zip(run(target, *second, range(cut, 9)), run(source, *first, range(cut, 9))):
            close(got, want, 1e-6)


@pytest.mark.parametrize(("name", "options"), FULLEST)
def test_a_copy_of_any_kind_continues_exactly(name, options):
    first = make(torch, name, options)
    loaded = make(torch, name, {}, start=run(torch, *first, range(4)))
    loaded[1].load_state_dict(first[1].state_dict())
    copies = [loaded, copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    want = run(torch, *first, range(4, 8))
    for each in copies:
        np.testing.assert_equal(run(torch, *each, range(4, 8)), want)


@pytest.mark.parametrize(("name", "options"), FULLEST)
def test_each_device_steps_alike(name, options, device):
    got = run(torch, *make(torch, name, options, device=device), range(3))
    for x, want in zip(got, run(torch, *make(torch, name, options), range(3))):
        close(x, want)


@pytest.mark.parametrize(("name", "options"), FULLEST)
def test_a_step_is_in_place_and_leaves_gradients_and_live_graphs_alone(name, options):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    optimizer, view = getattr(optim, name)([x], **options), x.detach()
    x.grad, loss = torch.ones(2), (x * x).sum()
    optimizer.step()
    optimizer.step()
    assert view.tolist() == x.tolist() != [1, 2] and x.grad.tolist() == [1, 1] and x.is_leaf
    assert torch.autograd.grad(loss, x)[0].tolist() == [2, 4]


def test_adams_first_step_has_the_size_of_the_rate():
    x = torch.zeros(3, requires_grad=True)
    optimizer = optim.Adam([x], lr=np.float64(0.25))

    def closure():
        loss = (x * torch.tensor([1e-3, -5.0, 1e19])).sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure).item() == 0
    close(x, [-0.25, 0.25, -0.25], 1e-5)
    assert optimizer.state[x]["exp_avg"].dtype == torch.float32
    optimizer.zero_grad(set_to_none=False)
    assert x.grad.tolist() == [0, 0, 0]
    optimizer.zero_grad()
    assert x.grad is None


def test_state_follows_a_parameter_that_is_cast():
    layer = torch.nn.Linear(2, 1)
    optimizer = optim.Adagrad(layer.named_parameters())
    layer.double()(torch.ones(1, 2)).sum().backward()
    optimizer.step()
    assert optimizer.state[layer.weight]["sum"].dtype == torch.float64
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]


def test_an_old_state_dict_loads():
    x = torch.zeros(1, requires_grad=True)
    optimizer = optim.AdamW([x], amsgrad=True)
    group = {"lr": 0.5, "betas": (0.0, 0.0), "eps": 0, "weight_decay": 0, "params": [140234]}
    state = {"step": 7, "exp_avg": torch.ones(1).double(), "exp_avg_sq": torch.ones(1).double()}
    optimizer.load_state_dict({"state": {140234: state}, "param_groups": [group]})
    x.grad = torch.ones(1)
    optimizer.step()
    assert x.item() == -0.5 and optimizer.state[x]["step"].item() == 8 and state["step"] == 7
    assert optimizer.param_groups[0]["amsgrad"] is False and optimizer.state[x]["exp_avg"].dtype == torch.float32


def test_a_state_dict_that_does_not_fit_changes_nothing():
    parameters, optimizer = make(torch, "Adam", {})
    run(torch, parameters, optimizer, range(3))
    other = make(torch, "Adam", {"lr": 9}, start=values(0, "float64")[::-1])
    other[0][0].grad = torch.ones_like(other[0][0])
    other[1].step()
    before = repr(optimizer.state_dict())
    for state, words in [
        (other[1].state_dict(), "same parameters in the same order"),
        (make(torch, "SGD", {})[1].state_dict(), "another kind of optimizer"),
        (optim.Adam(parameters).state_dict(), r"sizes \[3\]"),
        ({"weight": 1}, "needs the keys"),
    ]:
        with pytest.raises(ValueError, match=words):
            optimizer.load_state_dict(state)
    assert repr(optimizer.state_dict()) == before


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: optim.SGD(x), "iterable of tensors"),
        (lambda x: optim.SGD(torch.nn.Linear(1, 1)), r"model.parameters\(\)"),
        (lambda x: optim.SGD([]), "empty"),
        (lambda x: optim.SGD([x * 2]), "non-leaf"),
        (lambda x: optim.SGD([{"params": {x}}]), "set"),
        (lambda x: optim.SGD([{"params": x}, {"params": x}]), "more than one"),
        (lambda x: optim.SGD([{"params": x, "lr": -1}]), "lr must be at least 0"),
        (lambda x: optim.SGD([x], lr="1e-3"), "lr must be a number"),
        (lambda x: optim.SGD([x], lr=float("nan")), "lr must be at least 0"),
        (lambda x: optim.SGD([x], nesterov=True), "momentum above 0"),
        (lambda x: optim.Adam([x], betas=(0.9, 1.0)), "betas"),
        (lambda x: optim.Adam([x], capturable=True), "CUDA graphs"),
        (lambda x: optim.Adam([x], differentiable=True), "not offered"),
        (lambda x: optim.SparseAdam, "not offered"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((TypeError, ValueError, AttributeError), match=words):
        call(torch.ones(2, requires_grad=True))


def test_a_subclass_gets_hooks_once_for_each_step():
    class Clipped(optim.SGD):
        def step(self, closure=None):
            x.grad.clamp_(max=1)
            return super().step(closure)

    x, calls = torch.zeros(1, requires_grad=True), []
    x.grad, optimizer = torch.full((1,), 5.0), Clipped([x], lr=1)
    optimizer.register_step_pre_hook(lambda *_: calls.append(x.item()))
    with optimizer.register_step_post_hook(lambda *_: calls.append(x.item())):
        optimizer.step()
    optimizer.step()
    assert calls == [0, -1, -1] and host(x) == -2
    optimizer.register_state_dict_post_hook(lambda _, state: {"inner": state})
    optimizer.register_load_state_dict_pre_hook(lambda _, state: state["inner"])
    optimizer.register_load_state_dict_post_hook(calls.append)
    optimizer.load_state_dict(optimizer.state_dict())
    assert calls[-1] is optimizer


def test_state_from_the_cpu_continues_on_a_gpu(gpu):
    first = make(torch, "Adam", {"amsgrad": True})
    second = make(torch, "Adam", {}, start=run(torch, *first, range(3)), device=gpu)
    second[1].load_state_dict(first[1].state_dict())
    for got, want in zip(run(torch, *second, range(3, 6)), run(torch, *first, range(3, 6))):
        close(got, want)
    state = second[1].state[second[0][0]]
    assert (state["exp_avg"].device, state["step"].device) == (gpu, "cpu")


def test_the_graph_of_a_lazy_parameter_does_not_grow():
    x = torch.ones(4, device="dask", requires_grad=True)
    optimizer, sizes = optim.Adam([x]), []
    for _ in range(6):
        optimizer.zero_grad()
        (x * x).sum().backward()
        optimizer.step()
        sizes.append([len(each.detach().unwrap().dask) for each in (x, optimizer.state[x]["exp_avg"])])
    assert sizes[-1] == sizes[1]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_precision_step_is_computed_in_float32(dtype):
    x = torch.ones(3, dtype=getattr(torch, dtype), requires_grad=True)
    x.grad, optimizer = x.new_tensor([0, 1e-3, -3]), optim.Adam([x], lr=0.25)
    optimizer.step()  # in float16, eps and the second square would be 0
    assert x.tolist() == [1, 0.75, 1.25] and optimizer.state[x]["exp_avg"].dtype == torch.float32


def test_a_state_dict_that_was_taken_earlier_keeps_its_count_in_step_with_its_buffers():
    p = torch.zeros(2, requires_grad=True)
    p.grad, optimizer = torch.ones_like(p), optim.NAdam([p])
    optimizer.step()
    earlier = dict(optimizer.state_dict()["state"][0])
    optimizer.step()
    assert earlier["step"].item() == 2
    assert all(value is optimizer.state[p][key] for key, value in earlier.items())


@pytest.mark.parametrize("name", OPTIONS)
def test_each_argument_is_kept_under_its_own_name_and_in_order(name, monkeypatch):
    cls = getattr(optim, name)
    monkeypatch.setattr(cls, "_check_group", lambda self, group: None)  # so that every value can be distinct
    names = list(inspect.signature(cls).parameters)[1:]
    given = {key: number for number, key in enumerate(names, 1)}
    given |= {key: 0 for key in ("capturable", "nesterov") if key in given}
    implied = {"decoupled_weight_decay": True} if name == "AdamW" else {}
    assert list(cls([torch.ones(1)], **given).defaults.items()) == list((given | implied).items())
