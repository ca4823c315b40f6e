"""NumPy's own functions and operators on tensors."""

import inspect

import dask.array
import numpy as np
import pytest

import ndtensor as xp
from ndtensor._interop import counterparts
from tests.support import close, differences, leaf

RNG = np.random.default_rng(1)
A, B = RNG.uniform(0.2, 0.9, size=(2, 3, 3))
A += np.eye(3)
CALLS = """
np.sin(x); np.arctan2(B, x); np.fabs(-x); np.float_power(x, 2); np.logaddexp2(x, B); np.divmod(x, 0.3)[1]; B * x; B @ x
np.float64(2) ** x; np.add.reduce(x); np.maximum.reduce(x, axis=None); np.multiply.accumulate(x, 1)
np.subtract.outer(x[0], B); np.vecdot(x, B, axis=0); np.exp(x, dtype=float); np.sum(x); np.sum(x, 0, None, None, True)
np.sum(a=x, axis=1); np.mean(x, 1, float); np.std(x, ddof=1); np.var(x, axis=0, correction=1); np.amax(x, 0)
np.nanstd(x, 0, None, None, 1); np.median(x, 0); np.quantile(x, 0.3, 1); np.percentile(a=x, q=[10, 70]); np.cumsum(x)
np.average(x, weights=B); np.cov(x, rowvar=False); np.concatenate([x, B], 1); np.stack((B, x), axis=-1)
np.vstack([x, B[0]]); np.split(x, 3)[1]; np.where(x > 1, x, B); np.clip(x, 0.4, None); np.clip(x, max=1)
np.sort(x, None); np.roll(x, (1, 3)); np.roll(x, (1, 1), 1); np.roll(x, 1, (0, 1)); np.linspace(x[0], 2, 4)
np.linspace(B[0], x, 3, False, axis=-1); np.take_along_axis(x, np.array([7, 0]), None)
np.sort(x, kind="stable"); np.reshape(x, (9,), order="C"); np.transpose(x); np.moveaxis(x, 0, 1); np.flipud(x)
np.roll(x, 1, 0); np.repeat(x, 2, 1); np.tile(x, 2); np.take(x, [0, 4]); np.take_along_axis(x, np.argsort(x), 1)
np.triu(x, 1); np.diff(x, 2, 0); np.pad(x, 1, constant_values=2); np.pad(x, 1, mode="edge"); np.dot(B, x)
np.einsum("ij,jk", x, B); np.tensordot(x, B, 1); np.trace(x); np.interp(x, [0, 1, 3], [1, 5, 2])
np.gradient(x, 0.5, axis=0); np.convolve(x[0], B[0], "same"); np.full_like(x, x[0, 0]); np.linspace(x[0, 0], 3)
np.linspace(0, x[0, 0], 4); np.meshgrid(x[0], B[0], indexing="ij")[0]; np.broadcast_to(x, (2, 3, 3)); np.copy(x)
np.linalg.solve(x, B); np.linalg.inv(x); np.linalg.norm(x, axis=1); np.linalg.slogdet(x)[1]; np.linalg.pinv(x)
np.linalg.svd(x, compute_uv=False); np.linalg.qr(x, "r"); np.linalg.eigh(x + x.T)[0]
np.linalg.lstsq(x, B, rcond=None)[0]
np.linalg.eigvals(x + x.T); np.linalg.multi_dot([x, B, x]); np.linalg.matrix_power(x, 2); np.abs(np.fft.fft2(x))
np.fft.irfft(np.fft.rfft(x, 4, 0)); np.lib.stride_tricks.sliding_window_view(x, 2, 0); np.nan_to_num(x)
"""


@pytest.mark.parametrize("text", CALLS.strip().replace("\n", "; ").split("; "))
def test_a_numpy_call_stays_in_the_graph_and_on_its_device(text, device):
    def call(x):
        return eval(text, {"np": np, "B": B, "x": x})

    x = xp.asarray(A, device=device, requires_grad=True)
    y = call(x)
    assert y.device == device
    close(y, call(A))
    np.sum(np.sin(y)).backward()
    close(x.grad, differences(lambda x: np.sum(np.sin(call(x))), A), 1e-6)


def test_each_shared_name_takes_numpys_arguments_under_numpys_names():
    """A parameter of ours that NumPy lacks and that has no default could never be given."""
    for module, names in counterparts._SAME_NAME.items():
        for name in filter(lambda name: hasattr(np, name) or module != "numpy", names.split()):
            function = getattr(getattr(np, module[6:], np), name)
            own = inspect.signature(counterparts._target(function.__module__, function.__name__)).parameters.values()
            needed = {p.name for p in own if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD}
            assert needed <= counterparts._signature(function).parameters.keys(), name


@pytest.mark.parametrize(
    "call",
    [
        np.unwrap,
        np.spacing,
        np.unique,
        np.linalg.cond,
        lambda x: np.block([[x, x]]),
        lambda x: np.sum(x, where=B > 0.5),
        lambda x: np.ravel(x, order="F"),
        lambda x: np.add.reduceat(x, [0, 2]),
        lambda x: np.add(x, 1, out=np.empty((3, 3))),
    ],
)
def test_without_a_counterpart_plain_tensors_work_and_tracked_ones_raise(call):
    close(call(xp.asarray(A)), call(A))
    with pytest.raises(RuntimeError, match=r"no counterpart.*detach\(\).*autograd.Function"):
        call(leaf(A))
    x = leaf(A)
    with xp.no_grad():
        close(call(x), call(A))


def test_what_only_numpy_accepts_still_works():
    close(np.histogram(xp.asarray(A), bins="auto")[0], np.histogram(A, bins="auto")[0])
    assert np.where(xp.asarray([True, False]), "a", "b").tolist() == ["a", "b"]


def test_an_augmented_array_is_written_in_place(device):
    array = same = np.ones(3)
    array += xp.asarray([1.0, 2.0, 3.0], device=device)
    assert array is same and array.tolist() == [2, 3, 4]
    with pytest.raises(RuntimeError, match="writing into a NumPy array"):
        array *= leaf([1.0, 2.0, 3.0])
    assert array.tolist() == [2, 3, 4]


def test_out_takes_the_values_and_the_gradient(device):
    x, out = xp.asarray([0.0, 4.0], device=device, requires_grad=True), xp.full(2, 7.0, device=device)
    assert np.sqrt(x, out=out, where=x > 0) is out
    total = xp.zeros((), device=device)
    assert np.sum(out, out=total) is total
    total.backward()
    close(total, 9)
    close(x.grad, [0, 0.25])
    with pytest.raises(TypeError):
        np.add(out, 1, out=xp.zeros(2, dtype=xp.int64, device=device))


def test_a_write_by_numpy_spares_saved_values_and_is_never_lost():
    x, w = leaf([1.0, 2.0]), xp.asarray([3.0, 4.0])
    y = (x * w).sum()
    np.add.at(w, [0, 0], 1)
    y.backward()
    assert (w.tolist(), x.grad.tolist()) == ([5, 4], [3, 4])
    with pytest.raises(TypeError, match="cannot write"):
        np.add.at(w.to("dask"), [0], 1)
    with pytest.raises(ValueError, match="read-only"):
        np.fill_diagonal(xp.zeros((2, 2), device="dask"), 1)


def test_questions_about_layout_need_no_values():
    x = leaf(A, xp.float32)
    assert (np.shape(x), np.ndim(x), np.size(x, 0), np.iscomplexobj(x)) == ((3, 3), 2, 3, False)
    assert np.result_type(x, 1.0) == np.float32
    assert np.shares_memory(x, x[1]) and not np.shares_memory(x, x + 0)


def test_a_backends_own_array_is_an_operand():
    joined = np.concatenate([leaf([1.0]), dask.array.zeros(1)])
    assert (joined.device, joined.requires_grad, joined.tolist()) == ("dask", True, [1, 0])


def test_results_have_what_numpy_code_asks_of_them():
    y = np.transpose(leaf(A * 1j))
    assert y.strides == (16, 48) and y.copy().requires_grad
    close(y.conjugate(), -1j * A.T)
    close(y.detach().to_numpy(), 1j * A.T)
    z = (y * 1).imag[:2]
    z.flat[::4] += 10
    close(z, A.T[:2] + 10 * np.eye(2, 3))
    close(xp.stack(list(z.flat)), z.detach().numpy().ravel())


def test_numpys_scalars_stay_weak():
    assert (np.float64(2) * xp.ones(2, dtype=xp.float32)).dtype == xp.float32


def test_like_makes_a_tensor(device):
    like = xp.ones(1, device=device)
    for made in (np.ones(2, like=like), np.array([1.0, 1.0], like=like)):
        assert made.device == device and made.tolist() == [1, 1]
