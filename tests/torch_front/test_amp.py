"""Autocast and loss scaling."""

import math
import threading

import numpy as np
import pytest

import ndtensor.torch as T

CALLS = {
    "linear": lambda t, a: t.nn.functional.linear(a, a, a[0]),
    "conv": lambda t, a: t.nn.functional.conv1d(a[None], a[..., None]),
    "transposed conv": lambda t, a: t.nn.functional.conv_transpose1d(a[None], a[..., None]),
    "operator": lambda t, a: a @ a,
    "method": lambda t, a: a.mm(a),
    "matmul": lambda t, a: t.matmul(a, a.bfloat16()),
    "addmm": lambda t, a: t.addmm(a, a, a),
    "bmm": lambda t, a: t.bmm(a[None], a[None]),
    "einsum": lambda t, a: t.einsum("ij,jk->ik", a, a),
    "outer einsum": lambda t, a: t.einsum("i,j->ij", a[0], a[1]),
    "cdist": lambda t, a: t.cdist(a @ a, a.half()),
    "svdvals": lambda t, a: t.linalg.svdvals(a @ a),
    "attention": lambda t, a: t.nn.functional.scaled_dot_product_attention(a[None], a[None], a[None]),
    "float64": lambda t, a: a.double() @ a.double(),
    "elementwise": lambda t, a: (a * a).exp(),
    "mse": lambda t, a: t.nn.functional.mse_loss(a @ a, a.bfloat16()),
    "cross entropy": lambda t, a: t.nn.CrossEntropyLoss()(a @ a, t.arange(4)),
}


@pytest.mark.torch
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_dtypes_values_and_gradients_are_pytorchs(name, half):
    import torch

    found = []
    for t in (T, torch):
        a = t.tensor(np.random.default_rng(0).uniform(size=(4, 4)), dtype=t.float32, requires_grad=True)
        with t.autocast("cpu", dtype=getattr(t, half)):
            y = CALLS[name](t, a)
        y.sum().backward()
        found.append((str(y.dtype).removeprefix("torch."), y.detach().double().numpy(), a.grad.numpy()))
    assert found[0][0] == found[1][0]
    for ours, theirs in zip(found[0][1:], found[1][1:]):
        np.testing.assert_allclose(ours, theirs, rtol=0.03, atol=0.02)


def test_regions_nest_end_and_belong_to_their_thread():
    a, seen = T.ones(2, 2), []
    with T.autocast("cpu"):
        thread = threading.Thread(target=lambda: seen.append((a @ a).dtype))
        thread.start()
        thread.join()
        with T.autocast("cpu", enabled=False):
            seen.append((a @ a).dtype)
        seen.append(T.autocast("cpu", T.float16)(T.mm)(a, a).dtype)
        seen.append((a @ a).dtype)
        assert T.get_autocast_dtype("cpu") == T.bfloat16
        assert T.is_autocast_enabled("cpu") and not T.is_autocast_enabled()
    assert [*seen, (a @ a).dtype] == [T.float32, T.float32, T.float16, T.bfloat16, T.float32]


def test_a_compiled_function_follows_the_region():
    square, a = T.compile(lambda a: a @ a), T.ones(2, 2)
    for _ in range(3):
        assert square(a).dtype == T.float32
        with T.autocast("cpu"):
            assert square(a).dtype == T.bfloat16


@pytest.mark.parametrize(
    "function",
    [
        T.cov, T.corrcoef, T.det, T.inverse, T.pinverse, T.matrix_exp, lambda a: T.cdist(a, a + 1),
        lambda a: T.linalg.pinv(a, rtol=0.3), lambda a: T.linalg.lstsq(a, a[0])[0], lambda a: T.matrix_power(a, 3),
        lambda a: T.linalg.householder_product(a, a[0]), lambda a: T.linalg.svd(a)[0], lambda a: T.linalg.qr(a)[0],
    ],
)  # fmt: skip
def test_formulas_and_rules_that_are_made_of_products_keep_their_precision(function):
    def results():
        a = T.tensor(np.random.default_rng(0).normal(size=(4, 4)), dtype=T.float32, requires_grad=True)
        return (y := function(a)).tolist(), T.autograd.grad(y.abs().sum(), a)[0].tolist()

    with T.autocast("cpu"):
        inside = results()
    assert inside == results()


def test_custom_functions_get_their_dtype():
    seen = []

    class Square(T.autograd.Function):
        @staticmethod
        @T.amp.custom_fwd(device_type="cpu", cast_inputs=T.float32)
        def forward(ctx, x):
            seen.append((x @ x).dtype)
            return x @ x

        @staticmethod
        @T.amp.custom_bwd(device_type="cpu")
        def backward(ctx, g):
            seen.append(T.is_autocast_enabled("cpu"))
            return g

    with T.autocast("cpu"):
        Square.apply(T.ones(2, 2, dtype=T.bfloat16, requires_grad=True)).sum().backward()
    assert seen == [T.float32, False]


def scaled_training(t):
    w = t.ones(2, requires_grad=True)
    optimizer, scaler, history = t.optim.SGD([w], 0.1), t.amp.GradScaler("cpu", 4.0, growth_interval=2), []
    for step, factor in enumerate([1.0, 2.0, math.inf, 1.0, math.nan, 3.0, 1.0, 1.0]):
        optimizer.zero_grad()
        scaler.scale((w * w).sum() * factor).backward()
        if step % 2:
            scaler.unscale_(optimizer)
            t.nn.utils.clip_grad_norm_([w], 1.0)
        scaler.step(optimizer)
        scaler.update()
        history.append([*w.tolist(), *scaler.state_dict().values()])
    return history, list(scaler.state_dict())


@pytest.mark.torch
def test_the_scale_and_the_steps_are_pytorchs():
    import torch

    (ours, our_keys), (theirs, their_keys) = scaled_training(T), scaled_training(torch)
    np.testing.assert_allclose(ours, theirs, 1e-6)
    assert our_keys == their_keys


def test_scaling_saves_a_gradient_that_float16_would_lose():
    found = []
    for enabled in (False, True):
        w, scaler = T.zeros(1, 1, requires_grad=True), T.GradScaler("cpu", enabled=enabled)
        with T.autocast("cpu", T.float16):
            loss = (T.ones(1, 1) @ w).float().sum() * 2.0**-30
        scaler.scale(loss).backward()
        scaler.step(optimizer := T.optim.SGD([w], 1.0))
        found.append(w.item())
    assert found == [0, -(2.0**-30)]
    with pytest.raises(RuntimeError, match="since the last update"):
        scaler.step(optimizer)


@pytest.mark.parametrize("make", [T.cuda.amp.GradScaler, T.amp.GradScaler, T.cuda.amp.autocast])
def test_without_a_gpu_its_mixed_precision_is_disabled_with_a_warning(make):
    with pytest.warns(UserWarning, match="no GPU"):
        assert not make()._enabled
