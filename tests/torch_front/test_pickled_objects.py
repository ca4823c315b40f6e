"""Whole models, optimizers and loaders through ``save`` and ``load``, to PyTorch and from it."""

import io

import numpy as np
import pytest

import ndtensor.torch as torch
from ndtensor.serialization import LoadError
from tests.support import close, run_python


@pytest.fixture
def pytorch():
    return pytest.importorskip("torch")


def carried(obj, source, target, **options):
    stream = io.BytesIO()
    source.save(obj, stream, **options)
    stream.seek(0)
    return target.load(stream, weights_only=False)


def network(nn):
    convolutions = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4), nn.GELU())
    head = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(16, 3), nn.LayerNorm(3), nn.LogSoftmax(1))
    return nn.Sequential(convolutions, nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2), head).eval()


def train_step(library, model, optimizer):
    images = library.tensor(np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype("float32"))
    optimizer.zero_grad()
    model(images)[:, 0].sum().backward()
    optimizer.step()
    return model(images).detach().numpy()


@pytest.mark.parametrize(
    "way", ["here", pytest.param("to", marks=pytest.mark.torch), pytest.param("from", marks=pytest.mark.torch)]
)
def test_a_whole_model_and_its_optimizer_train_on(request, way):
    other = torch if way == "here" else request.getfixturevalue("pytorch")
    source, target = (other, torch) if way == "from" else (torch, other)
    source.manual_seed(0)
    model = network(source.nn)
    optimizer = source.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    train_step(source, model, optimizer)
    twin, its_optimizer = carried((model, optimizer), source, target)
    assert type(twin[0][0]) is target.nn.Conv2d and type(twin[0][0].weight) is target.nn.Parameter
    assert type(its_optimizer) is target.optim.SGD and list(twin.state_dict()) == list(model.state_dict())
    close(train_step(target, twin, its_optimizer), train_step(source, model, optimizer), 1e-4)


@pytest.mark.torch
def test_a_whole_transformer_goes_both_ways_and_an_lstm_comes_here(pytorch):
    x = np.random.default_rng(0).normal(size=(3, 2, 4)).astype("float32")
    for source, target, layer in [
        (torch, pytorch, torch.nn.TransformerEncoderLayer(4, 2, 8, activation="gelu")),
        (pytorch, torch, pytorch.nn.TransformerEncoderLayer(4, 2, 8, activation="gelu")),
        (pytorch, torch, pytorch.nn.LSTM(4, 3, bidirectional=True)),
    ]:
        twin = carried(layer.eval(), source, target)
        close(twin(target.tensor(x))[0].tolist(), layer(source.tensor(x))[0].tolist(), 1e-5)


@pytest.mark.torch
def test_every_layer_is_known_by_pytorchs_name(pytorch):
    names = torch.nn.modules.__all__
    ours, theirs = ([getattr(library.nn, name) for name in names] for library in (torch, pytorch))
    assert carried(theirs, pytorch, torch) == ours and carried(ours, torch, pytorch) == theirs


@pytest.mark.torch
def test_functions_sizes_and_schedulers_open_as_ours(pytorch):
    F, optimizer = pytorch.nn.functional, pytorch.optim.AdamW([pytorch.ones(1, requires_grad=True)], lr=1)
    objects = [F.relu, F.gelu, pytorch.tanh, pytorch.Size([2]), pytorch.optim.lr_scheduler.StepLR(optimizer, 1)]
    *functions, size, scheduler = carried(objects, pytorch, torch)
    assert functions == [torch.nn.functional.relu, torch.nn.functional.gelu, torch.tanh] and size.numel() == 2
    scheduler.optimizer.step()
    scheduler.step()
    assert scheduler.get_last_lr() == [0.1]


@pytest.mark.torch
def test_initialisers_and_packed_sequences_go_both_ways(pytorch):
    for writer, reader in ((pytorch, torch), (torch, pytorch)):
        objects = [writer.nn.init.xavier_uniform_, writer.nn.utils.rnn.pack_sequence([writer.ones(2)])]
        fill, packed = carried(objects, writer, reader)
        assert fill is reader.nn.init.xavier_uniform_ and type(packed) is reader.nn.utils.rnn.PackedSequence
        assert packed.batch_sizes.tolist() == [1, 1]


@pytest.mark.torch
def test_a_model_that_holds_the_old_backend_object_opens(pytorch):
    from torch.nn.backends.thnn import _get_thnn_function_backend

    class Backend:
        def __reduce__(self):
            return _get_thnn_function_backend, ()

    model = pytorch.nn.ReLU()
    model._backend = Backend()
    assert carried(model, pytorch, torch)(torch.tensor([-1.0, 2.0])).tolist() == [0, 2]


LOADERS = {
    "shuffled": lambda t, d, rows: d.DataLoader(rows, 4, shuffle=True, generator=t.Generator().manual_seed(3)),
    "workers": lambda t, d, rows: d.DataLoader(rows, 4, num_workers=1, multiprocessing_context="spawn"),
    "single samples": lambda t, d, rows: d.DataLoader(d.Subset(rows, [1, 2]) + rows, None),
    "subset": lambda t, d, rows: d.DataLoader(rows, 2, sampler=d.SubsetRandomSampler([0, 5, 2])),
    "weighted": lambda t, d, rows: d.DataLoader(rows, sampler=d.WeightedRandomSampler([0, 0, 1], 2)),
    "batch sampler": lambda t, d, rows: d.DataLoader(d.StackDataset(rows.tensors[0]), batch_sampler=[[1], [3, 4]]),
    "stream": lambda t, d, rows: d.DataLoader(d.ChainDataset([]), 2),
}


@pytest.mark.torch
@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("name", LOADERS)
def test_pytorchs_loader_opens_and_runs(pytorch, name, old):
    def contents(loader):
        return len(loader), sorted(value for (batch,) in loader for value in batch.reshape(-1).tolist())

    theirs = LOADERS[name](pytorch, pytorch.utils.data, pytorch.utils.data.TensorDataset(pytorch.arange(6)))
    for field in ["pin_memory_device", "in_order", "persistent_workers", "prefetch_factor", "generator"] * old:
        del vars(theirs)[field]
    ours = carried(theirs, pytorch, torch)
    assert type(ours) is torch.utils.data.DataLoader and ours.pin_memory_device == ""
    assert ours.generator is None or (type(ours.generator), ours.generator.initial_seed()) == (torch.Generator, 3)
    here = LOADERS[name](torch, torch.utils.data, torch.utils.data.TensorDataset(torch.arange(6)))
    here.num_workers = 0
    assert contents(ours) == contents(here) == contents(carried(here, torch, torch))


def test_a_whole_model_needs_permission(tmp_path):
    torch.save(torch.nn.Linear(2, 1), path := tmp_path / "model.pt")
    with pytest.raises(LoadError, match="weights_only=False"):
        torch.load(path)
    with torch.serialization.safe_globals([torch.nn.Linear]):
        assert torch.load(path)(torch.ones(2)).shape == (1,)
    code = (
        f"from ndtensor.serialization import load; print(type(load({str(path)!r}, weights_only=False).weight).__name__)"
    )
    assert run_python(code) == "Parameter"


def test_the_legacy_format_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="read but not written"):
        torch.save({}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    assert not list(tmp_path.iterdir())
