"""``torch.func`` and ``torch.compile``."""

import collections
import copy
import pickle

import numpy as np
import pytest

import ndtensor.torch as T
from ndtensor._transforms.containers import leaves


def f(x, y):
    return (x.sin() * y).cumsum(0)


def model_of(t):
    model = t.nn.Sequential(t.nn.Linear(3, 3), t.nn.Tanh(), t.nn.Linear(3, 3)).double()
    model[2].weight = model[0].weight
    for x in model.parameters():
        x.data.copy_(t.arange(x.numel()).cos().view(x.shape))
    return model


def per_sample(t, x, y):
    model = model_of(t)
    gradient = t.func.grad(lambda p, x: t.func.functional_call(model, p, x).square().sum())
    return t.vmap(gradient, (None, 0))({name: p.detach() for name, p in model.named_parameters()}, t.stack([x, y]))


def ensemble(t, x, y):
    models = [model_of(t), model_of(t)]
    models[1][0].bias.data += 1
    state = t.func.stack_module_state(models)
    out = t.vmap(lambda *state: t.func.functional_call(models[0], state, (x,)))(*state)
    return out, t.autograd.grad(out.sum(), list(state[0].values()))


CALLS = {
    "grad": lambda t, x, y: t.func.grad(lambda x, y: (f(x, y).sum(), x + y), (0, 1), True)(x, y),
    "grad_and_value": lambda t, x, y: t.func.grad_and_value(lambda x: (f(x, y).sum(), y), has_aux=True)(x),
    "jacrev": lambda t, x, y: t.func.jacrev(f, (0, 1), chunk_size=2)(x, y),
    "jacfwd": lambda t, x, y: t.func.jacfwd(lambda x: (f(x, y), y), has_aux=True)(x),
    "hessian": lambda t, x, y: t.func.hessian(f, (0, 1))(x, y),
    "jvp": lambda t, x, y: t.func.jvp(f, (x, y), (y, x)),
    "vjp": lambda t, x, y: t.func.vjp(f, x, y)[1](x),
    "vmap": lambda t, x, y: t.vmap(lambda x, y: x * y, out_dims=1)(x, y=y),
    "per sample": per_sample,
    "ensemble": ensemble,
}


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", CALLS)
def test_results_are_pytorchs(name):
    import torch

    ours, theirs = (CALLS[name](t, *t.tensor([[0.0, 1.0, 2.0], [3.0, -1.0, 0.5]]).double()) for t in (T, torch))
    for a, b in zip(leaves(ours), leaves(theirs), strict=True):
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), 1e-6, 1e-12, strict=True)


def test_vmap_honours_randomness():
    def noisy(x):
        return x + T.randn(())

    assert len(set(T.vmap(noisy, randomness="different")(T.zeros(4)).tolist())) == 4
    assert len(set(T.vmap(noisy, randomness="same")(T.zeros(4)).tolist())) == 1
    with pytest.raises(RuntimeError, match="randomness='different'"):
        T.vmap(noisy)(T.zeros(4))


def test_functional_call_puts_the_module_back_after_an_error():
    model = model_of(T)
    before = list(model.parameters())
    with pytest.raises(ValueError, match="linear"):
        T.func.functional_call(model, {"0.weight": T.ones(2, 2)}, T.ones(3))
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.bias"):
        T.func.functional_call(model, {"0.weight": T.ones(3, 3)}, T.ones(3), strict=True)
    assert all(a is b for a, b in zip(model.parameters(), before, strict=True))


def trained(wrap):
    T.manual_seed(0)
    model = T.nn.Sequential(T.nn.Linear(3, 4), T.nn.BatchNorm1d(4), T.nn.Dropout(0.3), T.nn.Linear(4, 1))
    wrapped, x = wrap(model), T.randn(8, 3)
    optimizer = T.optim.SGD(wrapped.parameters(), 0.1)
    for step in range(6):
        wrapped.train(step != 3)
        optimizer.zero_grad()
        wrapped(x).square().mean().backward()
        optimizer.step()
    return wrapped, T.cat([x.flatten().float() for x in model.state_dict().values()]).numpy()


@pytest.mark.parametrize("wrap", [T.compile, T.compile(mode="max-autotune"), lambda model: model.compile() or model])
def test_a_compiled_module_trains_as_the_plain_one(wrap):
    np.testing.assert_allclose(trained(wrap)[1], trained(lambda model: model)[1], 1e-4, 1e-6)


def test_a_compiled_module_stands_for_its_original():
    model = T.nn.Linear(2, 2)
    compiled, x = T.compile(model), T.ones(2)
    compiled.note = "kept"
    assert compiled._orig_mod is model and compiled.in_features == 2 and model.note == "kept"
    assert list(compiled.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    wanted = compiled(x).tolist()
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert twin(x).tolist() == wanted
        twin.bias.data += 1
        assert twin(x).tolist() != wanted == compiled(x).tolist()


def test_only_a_disabled_function_prints_on_every_call(capsys):
    def note(x):
        print(T.compiler.is_compiling())
        return x + 1

    def printed(function):
        assert [function(T.zeros(())).item() for _ in range(3)] == [1] * 3
        return capsys.readouterr().out.split()

    assert printed(T.compile(note)) == ["True"] and printed(T.compile(note, backend="eager")) == ["False"] * 3
    with pytest.warns(UserWarning, match="compiler.disable"):
        assert len(printed(T.compile(T.compiler.disable(note)))) == 3


@pytest.mark.parametrize("log", [[], collections.deque()])
def test_what_a_hook_collects_is_not_lost(log):
    model = T.nn.Sequential(T.nn.Linear(2, 2), T.nn.ReLU())
    model[0].register_forward_hook(lambda module, args, y: log.append(y))
    compiled = T.compile(model)
    with pytest.warns(UserWarning, match="adds to a counter or a list"):
        for count in (1, 2, 3):
            compiled(T.ones(2))
            assert len(log) == count


@pytest.mark.parametrize("options", [{"backend": "tvm"}, {"mode": "fast"}])
def test_compile_refuses_what_it_cannot_honour(options):
    with pytest.raises(ValueError, match=r"^compile: "):
        T.compile(abs, **options)
