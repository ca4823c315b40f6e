"""Module and the containers. Each test that takes ``torch`` holds on PyTorch too."""

import copy
import importlib
import pickle
import signal
from collections import OrderedDict

import pytest

import ndtensor.torch as ours


@pytest.fixture(params=["ndtensor.torch", pytest.param("torch", marks=pytest.mark.torch)])
def torch(request):
    return importlib.import_module(request.param)


def network(torch):
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(2, 2)
            self.rest = nn.Sequential(OrderedDict(norm=nn.BatchNorm1d(2), again=self.first))
            self.gain = nn.Parameter(torch.ones(2))
            self.register_buffer("cache", torch.zeros(2), persistent=False)
            self.steps = nn.Buffer(torch.tensor(3))

        def forward(self, x):
            return self.rest(self.first(x)) * self.gain

    return Net()


def names(pairs):
    return [name for name, _ in pairs]


def values(module):
    return {name: x.tolist() for name, x in module.state_dict().items()}


def test_members_are_listed_once_and_in_order(torch):
    net = network(torch)
    assert names(net.named_parameters()) == ["gain", "first.weight", "first.bias", "rest.norm.weight", "rest.norm.bias"]
    assert names(net.named_parameters("net", remove_duplicate=False))[-1] == "net.rest.again.bias"
    assert names(net.named_buffers(recurse=False)) == ["cache", "steps"]
    assert names(net.named_modules()) == ["", "first", "rest", "rest.norm"]
    assert list(net.modules(remove_duplicate=False)) == [*net.modules(), net.first]
    assert list(net.children()) == [net.first, net.rest]
    assert list(net.state_dict(prefix="p."))[:3] == ["p.gain", "p.steps", "p.first.weight"]
    assert net.get_parameter("rest.again.bias") is net.first.bias and net.get_buffer("cache") is net.cache
    assert {"gain", "first", "cache", "forward"} <= set(dir(net))
    visited = []
    assert net.apply(visited.append) is net and visited == [net.first, net.rest.norm, net.first, net.rest, net]


def test_assignment_follows_the_kind_of_the_value(torch):
    net = network(torch)
    net.cache = torch.ones(5)
    assert "cache" not in net.state_dict() and len(dict(net.named_buffers())["cache"]) == 5
    net.gain = net.first = None
    assert net.gain is None and names(net.named_children()) == ["rest"]
    net.steps = torch.nn.Parameter(torch.ones(1))
    assert names(net.named_parameters(recurse=False)) == ["steps"] and names(net.named_buffers(recurse=False)) == [
        "cache"
    ]
    net.set_submodule("rest.norm", torch.nn.Tanh())
    assert type(net.get_submodule("rest.norm")) is torch.nn.Tanh
    del net.steps
    assert not hasattr(net, "steps")
    for name, value in (("gain", torch.ones(2)), ("rest", torch.ones(2)), ("cache", 1), ("gain", torch.nn.Tanh())):
        with pytest.raises(TypeError, match=name):
            setattr(net, name, value)
    for name in ("a.b", "", "rest", "training"):
        with pytest.raises(KeyError):
            net.register_buffer(name, None)


def test_mistakes_in_a_subclass_are_named(torch):
    class Hasty(torch.nn.Module):
        def __init__(self):
            self.layer = torch.nn.Tanh()

    with pytest.raises(AttributeError, match=r"before Module.__init__"):
        Hasty()
    with pytest.raises(NotImplementedError, match="forward"):
        torch.nn.Module()(1)
    with pytest.raises(TypeError):
        torch.nn.Sequential([torch.nn.Tanh()])


def test_parameters_share_memory_and_give_plain_tensors(torch):
    source = torch.zeros(2)
    weight = torch.nn.Parameter(source)
    source += 1
    weight.tag = "decay"
    assert weight.tolist() == [1, 1] and weight.is_leaf and weight.requires_grad and not source.requires_grad
    assert {type(x) for x in (weight * 2, weight[0], weight.data, weight.clone())} == {torch.Tensor}
    assert repr(weight).startswith("Parameter containing:\n")
    assert pickle.loads(pickle.dumps(weight)).tag == "decay"
    assert not torch.nn.Parameter(torch.arange(2), requires_grad=False).requires_grad


def test_copies_keep_tied_weights_tied(torch):
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    net[1].weight = net[0].weight
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert twin[0].weight is twin[1].weight and values(twin) == values(net)
        torch.nn.init.zeros_(twin[0].weight)
        assert values(twin) != values(net)


def test_casts_keep_parameters_and_carry_gradients(torch):
    net = network(torch)
    gain = net.gain
    net(torch.randn(3, 2)).sum().backward()
    for convert, dtype in (
        (net.double, torch.float64),
        (net.half, torch.float16),
        (lambda: net.to(torch.ones(1)), torch.float32),
        (lambda: net.to("cpu", torch.float64), torch.float64),
        (lambda: net.to(device="cpu"), torch.float64),
        (net.bfloat16, torch.bfloat16),
    ):
        assert convert() is net and net.gain is gain and net.steps.dtype == torch.int64
        assert gain.dtype == gain.grad.dtype == net.cache.dtype == dtype
    with pytest.raises(TypeError, match="floating"):
        net.to(torch.int32)
    conv = torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    assert conv.weight.stride() == (8, 1, 4, 2)


def test_modes_and_gradients(torch):
    net = network(torch)
    assert not any(module.training for module in net.eval().modules()) and net.train().rest.norm.training
    net.first.requires_grad_(False)
    net(torch.randn(3, 2)).sum().backward()
    assert net.first.weight.grad is None
    net.zero_grad(set_to_none=False)
    assert net.gain.grad.tolist() == [0, 0]
    net.zero_grad()
    assert net.gain.grad is None


def test_load_state_dict(torch):
    net, other = network(torch), network(torch)
    state, weight = other.state_dict(), net.first.weight
    assert repr(net.load_state_dict(state)) == "<All keys matched successfully>"
    assert values(net) == values(other) and net.first.weight is weight
    state["spare.weight"] = state["first.spare"] = state.pop("gain")
    assert tuple(net.load_state_dict(state, strict=False)) == (["gain"], ["spare.weight", "first.spare"])
    with pytest.raises(RuntimeError, match=r'(?s)Missing key.*"gain".*Unexpected key.*"spare.weight"'):
        net.load_state_dict(state)
    with pytest.raises(RuntimeError, match="size mismatch for gain"):
        net.load_state_dict({"gain": torch.ones(1)}, strict=False)
    net.load_state_dict(other.double().state_dict(), assign=True)
    assert net.gain.dtype == torch.float64 and net.gain.requires_grad and net.gain.data_ptr() == other.gain.data_ptr()


def test_a_checkpoint_from_before_batches_were_counted_loads(torch):
    norm = torch.nn.BatchNorm2d(2)
    norm.load_state_dict({name: x + 1 for name, x in norm.state_dict().items() if name != "num_batches_tracked"})
    assert norm.running_var.tolist() == [2, 2] and norm.num_batches_tracked == 0


def test_a_module_can_extend_its_state(torch):
    class Renamed(torch.nn.Linear):
        note = "new"

        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state

        def _load_from_state_dict(self, state_dict, prefix, *rest):
            state_dict[prefix + "weight"] = state_dict.pop(prefix + "kernel")
            super()._load_from_state_dict(state_dict, prefix, *rest)

    net, calls = torch.nn.Sequential(Renamed(1, 1, False)), []
    net.register_state_dict_pre_hook(lambda module, prefix, keep_vars: calls.append("saving"))
    net.register_state_dict_post_hook(lambda module, state, prefix, metadata: calls.append(list(state)))
    net.register_load_state_dict_pre_hook(lambda module, state, *rest: state.pop("junk"))
    net.register_load_state_dict_post_hook(lambda module, keys: calls.append(tuple(keys)))
    net.load_state_dict({"0.kernel": torch.ones(1, 1), "0._extra_state": "old", "junk": 0})
    assert net.state_dict()["0._extra_state"] == "old" and net[0].weight.item() == 1
    assert calls == [([], []), "saving", ["0.weight", "0._extra_state"]]


def test_forward_hooks(torch):
    layer, seen = torch.nn.Identity(), []
    doubling = layer.register_forward_pre_hook(lambda module, args: args[0] * 2)
    layer.register_forward_pre_hook(lambda module, args, kw: ((args[0] + 1,), kw), with_kwargs=True, prepend=True)
    layer.register_forward_hook(lambda module, args, out: out + 100)
    with layer.register_forward_hook(lambda module, args, kw, out: seen.append((args, kw, out)), with_kwargs=True):
        assert layer(1) == 104
    doubling.remove()
    assert layer(1) == 102 and seen == [((4,), {}, 104)]
    layer.register_forward_hook(lambda module, args, out: seen.append(out), always_call=True)
    with pytest.raises(TypeError):
        layer(None)
    assert seen[1:] == [None]


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
def test_backward_hooks(torch):
    layer, seen = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.constant_(layer.weight, 3.0)

    def watch(module, of_inputs, of_outputs):
        seen.append([None if g is None else g.item() for g in (*of_inputs, *of_outputs)])
        return None if of_inputs[0] is None else (-of_inputs[0],)

    layer.register_full_backward_pre_hook(lambda module, of_outputs: (of_outputs[0] * 2,))
    layer.register_full_backward_hook(watch)
    x = torch.ones(1, requires_grad=True)
    layer(x).backward()
    layer(x.detach()).backward()
    assert seen == [[6, 2], [None, 2]] and x.grad.item() == -6 and layer.weight.grad.item() == 4


def test_lists_of_modules(torch):
    nn = torch.nn
    a, b, c = nn.Tanh(), nn.ReLU(), nn.Sigmoid()
    for row in (nn.Sequential(a, b), nn.ModuleList([a, b])):
        row.append(c).insert(0, b)
        assert list(row) == [b, a, b, c] and row[-1] is c and type(row[1:]) is type(row) and list(row[::2]) == [b, b]
        del row[1]
        row[0] = a
        assert row.pop(1) is b and list(row._modules.items()) == [("0", a), ("1", c)]
        assert list(row + row) == [a, c, a, c] and len(row.extend([b])) == 3
        with pytest.raises(IndexError):
            row[3]
    assert list(nn.Sequential(OrderedDict(x=a, y=b))[1:]._modules) == ["y"] and len(nn.Sequential(a) * 3) == 3
    assert repr(nn.ModuleList([a, a, b])) == "ModuleList(\n  (0-1): 2 x Tanh()\n  (2): ReLU()\n)"


def test_dicts_and_lists_of_parameters(torch):
    nn = torch.nn
    table = nn.ModuleDict({"z": nn.Tanh(), "a": nn.Linear(1, 1)})
    table.update([("b", nn.ReLU())])
    assert type(table.pop("z")) is nn.Tanh and list(table) == ["a", "b"] and "a" in table and table.a is table["a"]
    listed = nn.ParameterList([torch.ones(2, 3)]).append(nn.Parameter(torch.ones(1)))
    assert names(listed.named_parameters()) == ["0", "1"] and listed[-1].shape == (1,) and len(listed[:1]) == 1
    assert "(0): Parameter containing: [torch.float32 of size 2x3]" in repr(listed)
    named = nn.ParameterDict({"z": torch.ones(1), "a": nn.Parameter(torch.ones(2))})
    named["m"] = torch.zeros(3)
    del named["z"]
    assert list(named.keys()) == list(named.state_dict()) == ["a", "m"] and named.get("z") is None
    assert "(m): Parameter containing: [torch.FloatTensor of size 3]" in repr(named)


def test_data_parallel_prefixes_the_keys(torch):
    state = torch.nn.DataParallel(torch.nn.Linear(1, 1)).state_dict()
    assert list(state) == ["module.weight", "module.bias"]
    torch.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    torch.nn.Linear(1, 1).load_state_dict(state)


# Beyond PyTorch


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("flaw", [{"first.bias": ours.ones(3)}, {"spare": ours.ones(1)}, {"steps": [1]}])
def test_a_refused_checkpoint_changes_nothing(flaw, assign):
    net = network(ours)
    before, gain = values(net), net.gain
    with pytest.raises(RuntimeError, match=next(iter(flaw))):
        net.load_state_dict({name: x + 1 for name, x in net.state_dict().items()} | flaw, assign=assign)
    assert values(net) == before and net.gain is gain


def test_old_and_new_pickles_open():
    def reopened(module, *lacking):
        state = {key: value for key, value in vars(module).items() if key not in lacking and "hook" not in key}
        twin = object.__new__(type(module))
        twin.__setstate__(state | {"added_later": 1})
        return twin

    nn, x = ours.nn, ours.randn(2, 2, 4, 4)
    for module, *lacking in (
        (nn.Conv2d(2, 2, 1), "padding_mode", "_reversed_padding_repeated_twice", "_non_persistent_buffers_set"),
        (nn.GELU(), "approximate"),
        (nn.AvgPool2d(2), "divisor_override"),
        (nn.Upsample(scale_factor=2), "recompute_scale_factor"),
        (nn.BatchNorm2d(2), "track_running_stats"),
    ):
        assert ours.equal(reopened(module, *lacking)(x), module(x))
    assert reopened(nn.CrossEntropyLoss(), "label_smoothing", "reduction")(x, x.abs()).shape == ()


def test_names_that_are_not_offered_say_so():
    for owner, name in ((ours.nn, "CTCLoss"), (ours.nn.functional, "ctc_loss"), (ours.nn.Tanh(), "share_memory")):
        with pytest.raises(AttributeError, match="not offered"):
            getattr(owner, name)


class Forgetful(ours.nn.Module):
    def __init__(self):
        super().__init__()
        self.kept = ours.nn.Conv2d(1, 1, 1)

    def forward(self, x):
        return ours.nn.BatchNorm2d(1)(self.kept(x))


def test_a_layer_left_behind_is_named_with_the_fixes(gpu):
    net, x = ours.nn.Sequential(Forgetful()).cuda(gpu), ours.rand(2, 1, 2, 2, device=gpu)
    assert net[0].kept.weight.device == gpu
    with pytest.raises(RuntimeError, match=rf"^BatchNorm2d: .* on cpu, .* on {gpu}.*__init__.*with torch.device"):
        net(x)
    with pytest.raises(RuntimeError, match=r"^Conv2d: .*Move the input"):
        net(x.cpu())
    with pytest.raises(RuntimeError, match=r"^GRU: .*__init__"):
        ours.nn.GRU(2, 1)(ours.nn.utils.rnn.pack_sequence(x[0]))
    with ours.device(gpu):
        net(x).sum().backward()
    assert net[0].kept.weight.grad.device == gpu and net.cpu()[0].kept.weight.grad.device == "cpu"


def test_data_parallel_runs_on_one_gpu(gpu):
    net = ours.nn.DataParallel(ours.nn.Linear(2, 1), [gpu])
    assert net(ours.ones(3, 2)).device == gpu
    net.module.forward = lambda batch: {"devices": [batch["x"][0].device], "x": batch["x"]}
    net.output_device = "cpu"
    out = net({"x": (ours.ones(2),)})
    assert out["devices"] == [gpu] and out["x"][0].device == "cpu"
    with pytest.raises(ValueError, match="one GPU"):
        ours.nn.DataParallel(net, [0, 1])


def two_layers_and_other_weights():
    model, other = (ours.nn.Sequential(ours.nn.Linear(2, 2), ours.nn.Linear(2, 2)) for _ in range(2))
    return model, other.state_dict()


def values_of(state):
    return {key: x.tolist() for key, x in state.items()}


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_load_that_a_hook_stops_changes_nothing(error, assign):
    def refuse(*_):
        raise error

    model, state = two_layers_and_other_weights()
    before = values_of(model.state_dict())
    model[1].register_load_state_dict_pre_hook(refuse)
    with pytest.raises(error):
        model.load_state_dict(state, assign=assign)
    assert values_of(model.state_dict()) == before


def test_a_load_into_a_read_only_tensor_changes_nothing():
    model, state = two_layers_and_other_weights()
    model[1].bias = ours.nn.Parameter(model[1].bias.new_zeros(1).expand(2))
    before = values_of(model.state_dict())
    with pytest.raises(RuntimeError, match=r"cannot load 1\.bias"):
        model.load_state_dict(state)
    assert values_of(model.state_dict()) == before


def test_ctrl_c_waits_for_a_load():
    model, state = two_layers_and_other_weights()
    model[1].register_load_state_dict_pre_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.load_state_dict(state)
    assert values_of(model.state_dict()) == values_of(state)


def test_a_cell_of_your_own_gets_its_gates(torch):
    assert torch.nn.RNNCellBase(3, 2, True, num_chunks=5).weight_ih.shape == (10, 3)


def test_an_embedding_from_pretrained_weights(torch):
    weights = torch.arange(6.0).view(3, 2)
    layer = torch.nn.Embedding.from_pretrained(weights, False, 0)
    layer(torch.tensor([0, 2])).sum().backward()
    assert (layer.weight.data_ptr(), layer.weight.grad.tolist()) == (weights.data_ptr(), [[0, 0], [0, 0], [1, 1]])
    assert not torch.nn.Embedding.from_pretrained(weights).weight.requires_grad


def test_the_distance_of_integers_has_the_default_dtype(torch):
    assert torch.nn.PairwiseDistance()(torch.tensor([0, 3]), torch.tensor([4, 0])).dtype == torch.float32
