"""Objects of every kind that a user may pickle, each with what it did after it was stored.

``python -m tests.serialization.stored_objects FOLDER`` writes them, and a file of each format.
Each release adds a folder.
"""

import copy
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor.torch import nn, optim
from ndtensor.torch.utils import data
from tests.serialization.samples import SUFFIXES, training_state
from tests.torch_front.nn_table import ROWS, Run
from tests.torch_front.test_distributions import CASES as DISTRIBUTIONS
from tests.torch_front.test_distributions import made


def plain(value):
    """Lists in place of tensors and tuples."""
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    return value.tolist() if hasattr(value, "tolist") else value


def digest(y):
    """A few numbers that depend on each element and its place."""
    if isinstance(y, tuple):
        return [digest(part) for part in y]
    return [y.shape, y.flatten().double() @ xp.sin(xp.arange(1.0, y.numel() + 1))]


def use_layer(layer, inputs, keywords):
    return digest(layer(*inputs, **keywords))


def use_optimizer(optimizer):
    (weight,) = optimizer.param_groups[0]["params"]

    def closure():
        weight.grad = weight.detach().sin()
        return -weight.detach().cos().sum()

    for _ in range(2):
        optimizer.step(closure)
    return weight


def use_scheduler(scheduler):
    rates = []
    for _ in range(4):
        scheduler.optimizer.step()
        scheduler.step(*[1.0] * isinstance(scheduler, optim.lr_scheduler.ReduceLROnPlateau))
        rates += scheduler.get_last_lr()
    return rates


def use_state(state):
    return torch.rand(3, generator=torch.Generator().set_state(state))


USES = {
    "layer": use_layer,
    "container": lambda module: list(module.parameters()) + list(module.buffers()),
    "optimizer": use_optimizer,
    "scheduler": use_scheduler,
    "loader": list,
    "generator": lambda generator: generator.random(3),
    "torch generator": lambda generator: torch.rand(3, generator=generator),
    "generator state": use_state,
    "result": lambda result, fields: [getattr(result, field) for field in fields],
    "storage": list,
    "sparse": lambda sparse: sparse.to_dense(),
    "distribution": lambda distribution, value: distribution.log_prob(value),
    "scaler": lambda scaler: list(scaler.state_dict().values()),
    "function": lambda function: function(xp.asarray([-1.0, 2.0])),
}


def _layers():
    for name, row in {row.name: row for row in reversed(ROWS) if row.inputs is not None}.items():
        run = Run(torch, row)
        with xp.no_grad():
            given = run.layer().eval(), run.make(row.inputs), run.make(row.keywords)
        yield "layer", name, given
    hooked = nn.Linear(1, 1)
    hooked.scale, hooked.handle = nn.Buffer(xp.ones(1)), hooked.register_forward_hook(slice)
    for module in (
        nn.ModuleList([hooked]),
        nn.ModuleDict({"a": nn.PReLU()}),
        nn.ParameterList([xp.ones(1)]),
        nn.ParameterDict({"a": xp.ones(1)}),
    ):
        yield "container", type(module).__name__, (module,)


def _training():
    def made(kind=optim.SGD, **options):
        return kind([nn.Parameter(xp.asarray([1.0, -2.0]))], lr=0.1, **options)

    for name in sorted({name for name in optim.__all__ if name[0].isupper()} - {"Optimizer"}):
        optimizer = made(getattr(optim, name), **{"momentum": 0.9} if name == "SGD" else {})
        use_optimizer(optimizer)
        yield "optimizer", name, (optimizer,)
    s, first, second = optim.lr_scheduler, made(), made()
    for scheduler in (
        s.ChainedScheduler([s.ConstantLR(first), s.ExponentialLR(first, 0.9)]),
        s.SequentialLR(second, [s.LinearLR(second), s.StepLR(second, 1)], [6]),
        s.CosineAnnealingLR(made(), 9),
        s.CosineAnnealingWarmRestarts(made(), 3),
        s.CyclicLR(made(), 0.1, 1, 3),
        s.LambdaLR(made(), float),
        s.MultiplicativeLR(made(), float),
        s.MultiStepLR(made(), [2, 6]),
        s.OneCycleLR(made(), 1, 12),
        s.PolynomialLR(made(), 9),
        s.ReduceLROnPlateau(made(), patience=1),
    ):
        use_scheduler(scheduler)
        yield "scheduler", type(scheduler).__name__, (scheduler,)
    rows = data.TensorDataset(torch.arange(5))
    for name, loader in {
        "joined": data.DataLoader(data.Subset(rows, [3, 1]) + rows, 2, drop_last=True),
        "shuffled": data.DataLoader(data.Subset(rows, [2, 2]), shuffle=True, generator=torch.Generator()),
        "subset": data.DataLoader(data.StackDataset(torch.arange(5)), sampler=data.SubsetRandomSampler([4])),
        "weighted": data.DataLoader(rows, sampler=data.WeightedRandomSampler([0, 0, 1], 2)),
        "stream": data.DataLoader(data.ChainDataset([])),
    }.items():
        yield "loader", name, (loader,)


def _later_additions():
    for name in DISTRIBUTIONS:
        distribution = made(torch, name, xp.Tensor.detach)[0]
        yield "distribution", name, (distribution, distribution.sample())
    yield "scaler", "for the CPU", (torch.amp.GradScaler("cpu", 8.0),)
    yield "layer", "compiled", (torch.compile(nn.Linear(2, 2)), [torch.ones(2)], {})
    for name, sparse in {"coo": xp.eye(2).to_sparse(), "csc": xp.sparse.csc_matrix(xp.eye(2).flip(0))}.items():
        yield "sparse", name, (sparse,)
    yield "result", "cholesky_ex", (torch.linalg.cholesky_ex(xp.eye(2)), ("L", "info"))


def _values():
    generator, theirs = xp.random.Generator(1), torch.Generator().manual_seed(1)
    generator.random(), torch.rand(1, generator=theirs)
    yield "generator", "drawn from", (generator,)
    yield "torch generator", "drawn from", (theirs,)
    yield "generator state", "drawn from", (theirs.get_state(),)
    m, layer = xp.asarray([[2.0, 1.0], [1.0, 3.0]]), nn.Linear(1, 1)
    for result in (
        *(f(m) for f in (xp.linalg.eigh, xp.linalg.qr, xp.linalg.slogdet, xp.linalg.svd)),
        *(f(m) for f in (xp.unique_all, xp.unique_counts, xp.unique_inverse, torch.linalg.lu, torch.linalg.lu_factor)),
        *(f(m, m) for f in (xp.linalg.lstsq, torch.linalg.lstsq)),
        *(m.max(0), m.aminmax(), m.histogram(2), m.svd()),
        layer.load_state_dict(layer.state_dict()),
        nn.utils.rnn.pack_sequence([m], enforce_sorted=False),
    ):
        yield "result", type(result).__name__, (result, result._fields)
    yield "result", "finfo", (xp.finfo(xp.float32), ("bits", "eps"))
    yield "result", "iinfo", (xp.iinfo(xp.int8), ("bits", "min"))
    yield "storage", "typed", (m.storage(),)
    yield "storage", "untyped", (xp.arange(3, dtype=xp.uint8).untyped_storage(),)
    yield "storage", "size", (m.size(),)
    yield "result", "memory format", (torch.channels_last, ())
    parts = xp.asarray([0, 1, 1]), xp.asarray([1]), xp.asarray([5.0])
    yield "sparse", "csr", (xp.serialization.SparseTensor(xp.sparse_csr, parts, (2, 2)),)
    for function in (xp.tanh, torch.sigmoid, nn.functional.gelu):
        yield "function", function.__name__, (function,)


def objects():
    return [each for source in (_layers, _training, _values, _later_additions) for each in source()]


def write(folder):
    folder.mkdir()
    for suffix in SUFFIXES:
        xp.save(training_state(), folder / f"state{suffix}")
    xp.save(xp.arange(6, dtype=xp.int16).view(2, 3), folder / "state.npy")
    labels = {"labels": np.array(["cat", "é"]), "x": xp.asarray([1.5, -2], dtype=xp.bfloat16)}
    for suffix in (".h5", ".npz", ".zarr", ".pt"):
        xp.save(labels, folder / f"labels{suffix}")
    with warnings.catch_warnings(action="ignore"):
        cases = [(kind, name, given, plain(USES[kind](*copy.deepcopy(given)))) for kind, name, given in objects()]
    torch.save(cases, folder / "objects.pt")
    (folder / "objects.pickle").write_bytes(pickle.dumps(cases, 4))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
