"""Attention over many queries, which goes block by block."""

import numpy as np
import pytest
from scipy import special

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._ops.nn import attention
from ndtensor.torch.nn import functional as F

QUERIES, KEYS = 150, 70
MASKS = {
    "none": None,
    "for each query": np.random.default_rng(0).random((QUERIES, KEYS)) < 0.7,
    "for each key": np.random.default_rng(1).random((2, 1, KEYS)) < 0.7,
    "a vector": np.arange(KEYS) % 3 != 1,
}


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(attention, "_MOST_SCORES", 1)


def operands():
    rng = np.random.default_rng(0)
    return [rng.normal(size=(2, length, width)) for length, width in ((QUERIES, 4), (KEYS, 4), (KEYS, 3))]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("mask", MASKS)
def test_against_numpy(blocks, mask, is_causal):
    (q, k, v), mask = operands(), MASKS[mask]
    allowed = (True if mask is None else mask) & np.tri(QUERIES, KEYS, 0 if is_causal else KEYS, dtype=bool)
    weights = special.softmax(np.where(allowed, q @ k.mT / 2, -1e9), -1) * allowed.any(-1, keepdims=True)
    g = np.cos(expected := weights @ v)
    slopes = weights * (g @ v.mT - (g * expected).sum(-1, keepdims=True)) / 2
    leaves = [torch.tensor(x, requires_grad=True) for x in (q, k, v)]
    options = {"attn_mask": None if mask is None else torch.tensor(mask), "is_causal": is_causal}
    out = F.scaled_dot_product_attention(*leaves, **options)
    with torch.no_grad():
        unrecorded = F.scaled_dot_product_attention(*leaves, **options)
    found = out, unrecorded, *torch.autograd.grad(out, leaves, torch.tensor(g))
    for ours, theirs in zip(found, (expected, expected, slopes @ k, slopes.mT @ q, weights.mT @ g), strict=True):
        np.testing.assert_allclose(ours.numpy(force=True), theirs, atol=1e-12)


def test_backward_sees_the_same_dropout(blocks):
    """The result is linear in the values, so it equals their product with its gradient."""
    q, k, v = [torch.tensor(x, requires_grad=True) for x in operands()]
    total = F.scaled_dot_product_attention(q, k, v, dropout_p=0.5).sum()
    total.backward()
    assert (v * v.grad).sum().item() == pytest.approx(total.item())
    assert total.item() != pytest.approx(F.scaled_dot_product_attention(q, k, v).sum().item())


@pytest.mark.parametrize("options", [{}, {"add_zero_attn": True}])
def test_the_layer_gives_one_result_with_and_without_its_weights(blocks, options):
    layer, x = torch.nn.MultiheadAttention(4, 2, batch_first=True, **options).double(), torch.tensor(operands()[0])
    padding = torch.arange(QUERIES) >= torch.tensor([[100], [QUERIES]])
    first, second = (layer(x, x, x, padding, wanted, is_causal=True)[0] for wanted in (False, True))
    torch.testing.assert_close(first, second)


def test_backward_through_a_tangent(blocks):
    """The tangent of a result that is linear in the values, along the values, is that result."""
    q, k, v = [torch.tensor(x, requires_grad=True) for x in operands()]
    out, tangent = xp.jvp(F.scaled_dot_product_attention, (q, k, v), (q.detach() * 0, k.detach() * 0, v.detach()))
    expected = torch.autograd.grad(F.scaled_dot_product_attention(q, k, v).sum(), q)
    torch.testing.assert_close((tangent, *torch.autograd.grad(tangent.sum(), q)), (out, *expected))
