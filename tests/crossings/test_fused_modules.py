"""Fused functions inside modules, with devices, transforms, hooks and the tools of autograd."""

import contextlib

import numpy as np
import pytest

import ndtensor as xp
from ndtensor.torch import nn
from ndtensor.torch.utils.checkpoint import checkpoint
from tests.crossings.network import (
    INPUTS,
    START,
    Network,
    all_close,
    by_hand,
    gradients_of,
    optimizer_for,
    train,
    trained_by_hand,
)
from tests.support import close

LOSS, GRADIENTS = by_hand()


@pytest.mark.parametrize(("weights_on", "data_on"), [("cpu", "cpu"), ("cpu", "dask"), ("dask", "dask")])
def test_training(weights_on, data_on):
    model = Network().to(weights_on)
    train(model, optimizer_for(model), 2, data_on)
    all_close(model.state_dict(), trained_by_hand(2))


def test_training_on_a_gpu_and_then_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(xp.ones(1, device=gpu)._kind.backend, "fusing_size", INPUTS.size)
    model = Network().to(gpu)
    optimizer = optimizer_for(model)
    train(model, optimizer, 2, gpu)
    train(model.cpu(), optimizer, 1)
    all_close(model.state_dict(), trained_by_hand(3))


@pytest.mark.parametrize("device", ["cpu", "dask"])
@pytest.mark.parametrize("watch", [contextlib.nullcontext, xp.autograd.detect_anomaly])
@pytest.mark.parametrize("part", ["outside", "inside"])
def test_checkpointing_and_a_write_before_backward(part, watch, device):
    model, x = Network(), xp.asarray(INPUTS, device=device, copy=True)
    inside = xp.fuse(lambda x: xp.mean(checkpoint(model.gate, model.dense(x) * 1.0) ** 2))
    with watch():
        loss = checkpoint(model, x) if part == "outside" else inside(x)
        with xp.no_grad():
            for each in (x, *model.parameters()):
                each.zero_()
        loss.backward()
    close(loss, LOSS)
    all_close(gradients_of(model), GRADIENTS)


@pytest.mark.parametrize("watches_forward", [True, False])
def test_an_anomaly_in_a_fused_layer_is_named(watches_forward):
    model, root = Network(), xp.fuse(lambda h: xp.sum(xp.sqrt(h * 0.0) * 0.0))
    with xp.autograd.detect_anomaly() if watches_forward else contextlib.nullcontext():
        loss = root(model.gate(xp.asarray(INPUTS)))
    with xp.autograd.detect_anomaly(), pytest.raises(RuntimeError, match=r"through sqrt holds NaN") as caught:
        loss.backward()
    assert ("xp.sqrt(h * 0.0)" in str(caught.value)) == watches_forward
    assert model.gate.scale.grad is None


def test_a_step_between_forward_and_backward():
    model = Network()
    loss = model(xp.asarray(INPUTS))
    train(model, optimizer := optimizer_for(model), 1)
    optimizer.zero_grad()
    loss.backward()
    all_close(gradients_of(model), GRADIENTS)


def test_hooks_of_a_layer_inside_a_fused_caller():
    model, seen = Network(), {}
    model.gate.register_forward_hook(lambda _, args, y: seen.update(y=y))
    model.gate.register_full_backward_hook(lambda _, to_input, to_output: seen.update(g=to_output[0]))
    model(xp.asarray(INPUTS)).backward()
    optimizer_for(model).step()
    close(xp.mean(seen["y"] ** 2), LOSS)
    close(seen["g"] * (INPUTS.size / 2), seen["y"].detach().numpy())
    all_close(gradients_of(model), GRADIENTS)


def test_a_deferred_result_becomes_a_parameter_or_a_buffer():
    @xp.fuse
    def build(x):
        return nn.Parameter(x * 2), nn.Buffer(x + 1)

    parameter, buffer = build(xp.asarray(INPUTS, copy=True))
    close(parameter, INPUTS * 2)
    close(buffer, INPUTS + 1)


def test_a_transform_of_parameters_leaves_their_grad_alone():
    model = Network()

    def loss(weights):
        h = nn.functional.linear(xp.asarray(INPUTS), weights["dense.weight"], weights["dense.bias"])
        return xp.mean((xp.tanh(h * weights["gate.scale"]) + 0.5 * h) ** 2)

    all_close(xp.grad(xp.fuse(loss))(dict(model.named_parameters())), GRADIENTS)
    assert set(gradients_of(model).values()) == {None}


def test_a_penalty_on_the_gradient_of_the_input_trains_the_parameters():
    model, step = Network(), 1e-5
    direction = np.random.default_rng(1).normal(size=INPUTS.shape)
    xp.sum(xp.grad(model)(xp.asarray(INPUTS)) * xp.asarray(direction)).backward()
    up, down = (by_hand(START, INPUTS + sign * step * direction)[1] for sign in (1, -1))
    all_close(gradients_of(model), {name: (up[name] - down[name]) / (2 * step) for name in START}, 1e-8)


def test_a_transform_of_parameters_that_the_function_reads_from_its_model():
    model = Network()
    for transform in (xp.grad, xp.jacobian):
        with pytest.raises(ValueError, match=r"reads a Parameter from its module.*autograd\.grad"):
            transform(lambda weights: model(xp.asarray(INPUTS)))(dict(model.named_parameters()))
    scale, bias = model.gate.scale, model.dense.bias
    by_copy, unused = xp.grad(lambda a, b: xp.sum(a * scale), argnums=(0, 1))(scale, bias)
    close(by_copy, START["gate.scale"])
    close(unused, np.zeros(bias.shape))
