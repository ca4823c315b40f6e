"""Every kernel and every host read reaches the modes."""

import asyncio
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._core.dispatch.modes import Mode, Read, active
from ndtensor.backend._kernels import KernelClass
from ndtensor.torch import nn
from ndtensor.torch.nn import functional as F
from tests.op_table import CASES
from tests.recording import Recorder


def host(x):
    return x.numpy(force=True).copy()


def test_small_arithmetic_is_seen():
    a, b = xp.arange(16.0), xp.ones(16)
    recorder = Recorder(a, b)
    recorder.run(lambda: (a * b + a)[2:9].sum())
    assert recorder.names == ["multiply", "add", "index", "sum"]


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)
        self.words, self.out = nn.Embedding(5, 8), nn.Linear(16, 3)

    def forward(self, images, words):
        h = F.max_pool2d(self.norm(self.conv(images)), 2).flatten(1).tanh()
        h = torch.cat([F.gelu(h), self.words(words)], 1)
        squares = h * h
        h[:, 0] = h[:, 1:3].mT.sum(0)  # the product has saved it
        h[1:].mul_(0.5)
        h = h.index_add(0, words % 2, squares)
        for _ in range(3):
            h = torch.tanh(h * squares + h)
        return self.out(F.dropout(xp.autograd.checkpoint(lambda h: torch.where(h > 0, h.exp(), h).sin(), h), 0.25))


def training(seed, device, optimizer_class):
    """A step, the tensors that it reads, and a function that gives those that it has changed."""
    torch.manual_seed(seed)
    model = Network().to(device)
    optimizer = optimizer_class(model.parameters(), lr=0.1)
    images, words, labels = (
        x.to(device) for x in (torch.randn(4, 1, 6, 6), torch.randint(5, (4,)), torch.randint(3, (4,)))
    )
    torch.manual_seed(0)  # the draws' keys are part of the recording

    def step():
        for _ in range(2):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images + 0.1 * torch.randn_like(images), words), labels)
            loss.backward()
            optimizer.step()
        return [loss, *state, *[each.grad for each in model.parameters()]]

    state = [*model.parameters(), *model.buffers()]
    return step, [images, words, labels, *state]


@pytest.mark.parametrize("optimizer_class", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
def test_a_recorded_training_step_replays_on_other_inputs(optimizer_class):
    step, inputs = training(1, "cpu", optimizer_class)
    recorder = Recorder(*inputs)
    outputs = recorder.run(step)
    classes = {kernel.kind for kernel, *_ in recorder.steps}
    assert classes >= {KernelClass[name] for name in ("ELEMENTWISE", "VIEW", "SCATTER", "RANDOM", "GATHER", "WINDOW")}

    step, inputs = training(2, "cpu", optimizer_class)
    replayed = recorder.replay([host(x) for x in inputs], outputs)
    for got, want, recorded in zip(replayed, step(), outputs, strict=True):
        np.testing.assert_allclose(got, host(want), rtol=1e-5, atol=1e-6)
        assert not want.is_floating_point() or not np.array_equal(got, host(recorded))


@pytest.mark.parametrize("device", ["dask", "cuda"], indirect=True)
def test_a_recording_on_another_device_replays_on_numpy(device):
    def step(x, w):
        h = xp.tanh(x.to(device) @ w.to(device))
        h[0] = h[1] ** 2
        return xp.autograd.grad(xp.sum(xp.concat([h, h[:, ::-1]]) ** 3), w)[0]

    rng = np.random.default_rng(0)
    x, w = xp.asarray(rng.normal(size=(5, 3))), xp.asarray(rng.normal(size=(3, 2)), requires_grad=True)
    recorder = Recorder(x, w)
    gradient = recorder.run(step, x, w)
    (got,) = recorder.replay([host(x) * 2, host(w)], [gradient])
    np.testing.assert_allclose(got, host(step(x * 2, w)))
    assert recorder.reads == []


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_op_and_its_gradient_replays(case):
    def run():
        results = case.results(xp, leaves)
        loss = sum(xp.sum(xp.sin(xp.real(y)).flatten()[1:]) for y in results)
        return [*results, *xp.autograd.grad(loss, leaves)]

    arrays = case.inputs(2, False, np.random.default_rng(0))
    leaves = [xp.asarray(x, requires_grad=True) for x in arrays]
    recorder = Recorder(*leaves)
    for got, want in zip(recorder.replay(arrays, recorder.run(run)), run(), strict=True):
        np.testing.assert_allclose(got, host(want), rtol=1e-9, atol=1e-12)


def test_fused_code_is_seen_as_its_plain_kernels():
    formula, x = xp.fuse(lambda x: xp.sum((x * x).add_(1))), xp.ones(1 << 20, dtype=xp.float32)
    for run in (lambda mode: mode.run(formula, x), lambda mode: xp.fuse(mode.run)(formula, x)):
        recorder = Recorder(x)
        total = run(recorder)
        assert recorder.replay([np.full(x.shape, 2, np.float32)], [total]) == [5 << 20]


@pytest.mark.parametrize(
    "read, reason",
    [
        *[(read, Read.VALUES) for read in (bool, int, repr, format, xp.Tensor.item, xp.Tensor.tolist)],
        (lambda x: [0, 1][x.long()], Read.VALUES),
        (lambda x: F.embedding(x.long(), xp.ones((2, 2))), Read.SHORTCUT),
        *[(read, Read.NUMBER) for read in (float, complex)],
        *[(read, Read.EXPORT) for read in (np.asarray, np.from_dlpack, xp.Tensor.numpy, xp.Tensor.unwrap)],
        (lambda x: xp.nonzero(x[None]), Read.SHAPE),
        (lambda x: xp.unique_values(x), Read.SHAPE),
        (lambda x: x[None][x[None] > 0], Read.SHAPE),
    ],
)
def test_host_reads_are_seen(read, reason):
    class Reads(Mode):
        def on_read(self, x, reason):
            seen.append(reason)

    seen = []
    Reads().run(read, xp.asarray(1.0))
    assert set(seen) == {reason}


class Named(Mode):
    def __init__(self, name, log):
        self.name, self.log = name, log

    def apply(self, call):
        self.log.append((self.name, call.kernel.name))
        return call.run()


def test_modes_nest_and_may_replace_a_kernel():
    class Doubling(Mode):
        def apply(self, call):
            return call.run() * 2

    log, x = [], xp.asarray([0.0])
    y = Named("outer", log).run(Doubling().run, Named("inner", log).run, xp.exp, x)
    assert y.tolist() == [2.0]
    assert log == [("inner", "exp"), ("outer", "exp"), ("outer", "multiply")]


def test_a_mode_stays_on_its_thread_and_ends_with_its_call():
    async def outlives():
        return xp.exp(x)

    async def main():
        await Named("task", log).run(asyncio.ensure_future, outlives())

    def fail():
        (thread := threading.Thread(target=xp.exp, args=(x,))).start()
        thread.join()
        raise KeyError

    log, x = [], xp.ones(3)
    with pytest.raises(KeyError):
        Named("main", log).run(fail)
    assert active == []
    Named("other", []).run(asyncio.run, main())
    assert log == []


def test_the_lint_rule_finds_a_way_round_the_modes():
    violations = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "boundaries.py"))["violations"]
    source = "x._data\nx._kind.kernels['add']\nx._kind.backend.write(a, k, v)\nx._kind.backend.lazy\nx.copy()"
    assert sorted(line for line, _ in violations(source)) == [1, 2, 3]
