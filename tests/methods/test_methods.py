import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, leaf

DATA = np.array([[0.3, 0.9, 0.2], [0.6, 0.1, 0.8]])
LIKE_PYTORCH = (
    """
x.sum(0); x.sum(dim=(0, 1), keepdim=True); x.mean(1, True); x.prod(1); x.std(); x.var(0); x.var(1, correction=0)
x.std(0, False); x.max(); x.max(1).values; x.min(0, keepdim=True).indices; x.max(x * x + 0.2); x.argmax(); x.argmin(1)
(x > 0.5).any(0); (x > 0.2).all(); x.t(); x.view(3, -1); x.reshape([6]); x.flatten(); x[None].flatten(0, 1)
x.unsqueeze(-1); x[None].squeeze(0); x.squeeze(0); x.expand(2, -1, -1); x.permute(1, 0); x.diagonal(1)
x.add(x, alpha=2); x.sub_(1, alpha=3); x.mul_(x); x.div_(2); x.pow_(2); x.clamp_(min=0.25); x.neg_(); x.exp_()
x.fill_(3); x.zero_(); x.copy_(x[0] * 2); x.where(x > 0.5, 2.0); x.matmul(x.T); x.float(); x.half(); x.long(); x.bool()
x.new_zeros(2, 1); x.new_ones((2,)); x.new_full((2,), 3); x.new_tensor([1, 2]); x.type_as(x.int()); x.to(x.float())
x.sum(()); x.mean(dim=[]); x.var(()); (x > 0.5).any(()); x[0, 0].sum((0,)); x[0, 0].transpose(0, -1); x.gt_(0.5)
x.view(size=(6,)); x.reshape(shape=(3, 2)); x.permute(dims=(1, 0)); x.expand(size=(2, 2, 3)); x.new_ones(size=(2,))
x.to("cpu", non_blocking=True); x.copy_(x * 2, non_blocking=True); x.fill_(value=2); x.add_(other=x); x.eq_(0.9)
x.new_ones(x.itemsize, x.ndimension(), x.nelement()); x[0, 0].permute(())
""".replace("\n", ";")
    .strip(";")
    .split(";")
)


@pytest.mark.torch
@pytest.mark.parametrize("code", [code.strip() for code in LIKE_PYTORCH])
def test_methods_mean_what_pytorchs_do(code):
    import torch

    got, want = (eval(code, {"x": library.asarray(DATA.copy())}) for library in (xp, torch))
    assert f"torch.{got.dtype}" == str(want.dtype)
    close(got, want.numpy())


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "min", "std", "var", "argmax", "any"])
def test_axis_and_keepdims_mean_what_numpys_do(name):
    for options in ({"axis": 0}, {"axis": None}, {"keepdims": True}):
        close(getattr(xp.asarray(DATA), name)(**options), getattr(DATA, name)(**options))
    close(getattr(np, name)(xp.asarray(DATA)), getattr(np, name)(DATA))


def test_in_place_forms_keep_identity_and_dtype():
    x = alias = xp.ones(2, dtype=xp.float32)
    x += xp.asarray([1.0, 3.0])
    x @= xp.eye(2) * 2
    assert x.sqrt_() is alias
    assert x.dtype == xp.float32
    close(x, [2, 8**0.5], tol=1e-6)


def test_casts_and_type_names():
    x = xp.ones(1)
    assert x.type() == "ndtensor.DoubleTensor"
    assert x.type(x.short().type()).dtype == x.type(xp.int16).dtype == x.to("cpu", "int16").dtype == xp.int16
    assert x.double() is x
    assert x.to(copy=True) is not x


def test_python_protocols():
    x = xp.asarray([[1.5, 2.0]])
    assert (len(x), [row.tolist() for row in x], 2 in x, 3 in x) == (1, [[1.5, 2.0]], True, False)
    assert (f"{x[0, 0]:.2f}", f"{x[0, 0]}", int(x[0, 0]), "abc"[xp.asarray(1)]) == ("1.50", "1.5", 1, "b")
    assert (x == None) is False  # noqa: E711
    assert isinstance(np.ones(2) * x, xp.Tensor)
    assert x.__array_namespace__() is xp


def test_repr():
    x = leaf([[1.0, 2.5], [3.0, 4.0]], xp.float32)
    assert repr(x) == "Tensor([[1. , 2.5],\n        [3. , 4. ]], dtype=float32, requires_grad=True)"
    assert repr(x.sum()) == "Tensor(10.5, dtype=float32, grad_fn=<sum>)"
    assert repr(xp.ones((0, 2), dtype=xp.bfloat16)) == "Tensor([], shape=(0, 2), dtype=bfloat16)"
    assert len(repr(xp.zeros((1000, 1000)))) < 400


def test_exports_share_memory():
    x = xp.zeros(4)
    for at, export in enumerate((xp.Tensor.numpy, np.asarray, np.from_dlpack, xp.from_dlpack)):
        export(x)[at] = 1
    for copy in (np.array(x), np.from_dlpack(x, copy=True), xp.from_dlpack(x, copy=True)):
        copy[...] = 9
    assert x.tolist() == [1, 1, 1, 1]


@pytest.mark.torch
def test_dlpack_with_pytorch_both_ways():
    import torch

    ours, theirs = xp.zeros((2, 2)), torch.zeros(2)
    torch.from_dlpack(ours.T)[0, 1] = 1
    xp.from_dlpack(theirs).add_(1)
    assert (ours.tolist(), theirs.tolist()) == ([[0, 0], [1, 0]], [1, 1])


@pytest.mark.parametrize(
    "code",
    [
        "divmod(x, 0.25)",
        "divmod(1, x)",
        "round(x.sum()), round(x.mean(), 2)",
        "None in x, 0.9 in x",
        "x.astype(dtype=int)",
        "x.cumsum(), x.cumprod(axis=None), x.cumsum(axis=1).ravel(), x.argsort(axis=None) * 1.0",
        "x.repeat(2, axis=1), x.take([0, 2, 1, 1, 0, 0], axis=1), x.argsort(axis=0).repeat([1, 2, 3], axis=1) * 1.0",
        "np.nonzero(x > 0.5)",
        "np.argsort(x), np.repeat(x, 1, 0), np.round(x, 1), np.cumsum(x, 0), np.swapaxes(x.T, 0, 1)",
        "x.sum(axis=()), x.sum((), keepdims=True)",
    ],
)
def test_numpy_idioms(code):
    got, want = (eval(code, {"x": x, "np": np}) for x in (xp.asarray(DATA), DATA))
    np.testing.assert_array_equal(np.array(got), np.array(want), strict=True)


def test_augmented_assignment_to_a_transpose():
    x, w = xp.asarray(DATA, copy=True), leaf([2.0, 3.0])
    x.T += 1
    x.mT *= w
    close(x, (DATA + 1) * [[2], [3]])
    x.sum().backward()
    close(w.grad, (DATA + 1).sum(1))


@pytest.mark.torch
def test_what_dlpack_cannot_carry_is_named():
    import torch

    with pytest.raises(BufferError, match=r"from_dlpack.*bfloat16"):
        xp.from_dlpack(torch.ones(1, dtype=torch.bfloat16))
