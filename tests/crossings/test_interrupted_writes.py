"""Ctrl-C at each step of a write, and a failure of each of its allocations.

Afterwards the tensor has all its old values or all its new ones, with a history to match, and what was computed from it
earlier is as it was.
"""

import contextvars
import gc
import itertools
import sys
import warnings

import numpy as np
import pytest

import ndtensor as xp
from ndtensor import torch

SMALL, LARGE = (4, 6), (520, 1024)  # the large one is cut into tiles, and is lent to Dask without a copy
ALLOCATORS = {"asarray", "astype", "copy", "empty", "frombuffer", "take", "zeros"}


def picked(x):
    return xp.asarray([0, 2, 2], device=x.device)


WRITES = {
    "fill": lambda x, v: x.fill_(7.0),
    "transposed copy": lambda x, v: x.copy_(v.T.contiguous().T),
    "add": lambda x, v: x.add_(v),
    "add a row": lambda x, v: x.add_(v[0]),
    "multiply a strided view": lambda x, v: x[:, 1:].mul_(v[:, 1:]),
    "bound": lambda x, v: x.clamp_min_(2.0),
    "shift": lambda x, v: x[1:].copy_(x[:-1]),
    "rows": lambda x, v: x.__setitem__(picked(x), v[:3]),
    "mask": lambda x, v: x.__setitem__(v > 1, 7.0),
    "add to rows": lambda x, v: x.index_add_(0, xp.arange(len(x)) // 2, v),
    "add to columns": lambda x, v: x.index_add_(1, picked(x), v[:, :3]),
}


class Scene:
    """A tensor, and everything that has a claim on its old values."""

    def __init__(self, shape, device, tracked, exposed):
        self.old = (np.arange(np.prod(shape)) % 5).reshape(shape).astype(np.float32)
        self.tracked, self.scale = tracked, xp.ones((), dtype=xp.float32, requires_grad=True)
        memory = self.old.copy()
        self.x = twin = xp.asarray(memory, device=device, copy=None if exposed else True)
        if exposed:
            twin = xp.asarray(memory[:])
        self.v = xp.asarray(self.old[::-1] + 1, device=device)
        if tracked:
            self.x, self.v = (twin := self.x * self.scale), self.v * self.scale
        self.weights = [xp.ones((), dtype=xp.float32, requires_grad=True) for _ in range(2)]
        self.loss = xp.sum(twin.detach()[:2] * self.weights[0]) + xp.sum(twin.detach()[1] * self.weights[1])
        self.lazy = twin.detach().to("dask") + 0

    def outcome(self):
        """The values, and the slope of their sum."""
        slope = xp.autograd.grad(xp.sum(self.x), self.scale, retain_graph=True)[0].item() if self.tracked else 0
        return self.x.detach().to("cpu").clone().numpy().tobytes(), slope

    def check_readers(self):
        self.x.detach().fill_(-1.0)
        assert [each.item() for each in xp.autograd.grad(self.loss, self.weights)] == [
            self.old[:2].sum(),
            self.old[1].sum(),
        ]
        assert np.array_equal(self.lazy[1].numpy(), self.old[1])


def is_step(frame, event, _):
    """Where Python looks for signals. It does not in a generator that is being closed."""
    return event in ("call", "c_return") and frame.f_code.co_name not in ("<genexpr>", "failing_at")


def is_allocation(frame, event, function):
    owner = getattr(function, "__self__", None)
    from_numpy = isinstance(owner, np.ndarray) or getattr(owner, "__name__", "").startswith("numpy")
    return event == "c_call" and from_numpy and function.__name__ in ALLOCATORS


def failing_at(point, counts, error, task):
    """Gives the number of points passed, and whether the error came out."""
    passed = itertools.count()

    def watch(*event):
        if counts(*event) and next(passed) == point:
            raise error

    gc.disable()  # other libraries' callbacks run in a collection, and Python drops their errors
    try:
        sys.setprofile(watch)
        task()
    except error:
        return next(passed), True
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(passed), False


def sweep(write, setting, counts, error, most):
    def attempt(point):
        scene = Scene(*setting)
        with warnings.catch_warnings():
            warnings.resetwarnings()  # with a filter that raises, updates go through a temporary
            found = contextvars.copy_context().run(failing_at, point, counts, error, lambda: write(scene.x, scene.v))
        return scene, *found

    before, after = Scene(*setting).outcome(), attempt(None)[0].outcome()
    assert before != after
    count = attempt(None)[1]
    for point in np.random.default_rng(0).permutation(count)[:most].tolist():
        scene, passed, came_out = attempt(point)
        if counts is is_step:
            assert came_out or passed <= point, f"Ctrl-C was lost at {point}"
            assert scene.outcome() in (before, after), f"half done at {point}"
        else:
            assert scene.outcome() == (before if came_out else after), f"half done at {point}"
        scene.check_readers()


SETTINGS = {
    "small": ((SMALL, "cpu", False, False), 400),
    "recorded": ((SMALL, "cpu", True, False), 400),
    "shared with NumPy": ((SMALL, "cpu", False, True), 60),
    "large": ((LARGE, "cpu", False, False), 40),
    "lazy and recorded": ((SMALL, "dask", True, False), 15),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(("counts", "error"), [(is_step, KeyboardInterrupt), (is_allocation, MemoryError)])
def test_a_write_is_done_whole_or_not_at_all(write, setting, counts, error, threads):
    threads(2)
    setting, most = SETTINGS[setting]
    sweep(WRITES[write], setting, counts, error, most)


@pytest.mark.parametrize("setting", ["recorded", "large"])
@pytest.mark.parametrize("write", ["fill", "add", "bound"])
def test_any_error_of_a_signal_handler_is_like_ctrl_c(write, setting, threads):
    class Timeout(Exception):
        pass

    threads(2)
    setting, most = SETTINGS[setting]
    sweep(WRITES[write], setting, is_step, Timeout, most)


def test_several_outputs_change_together_or_not_at_all():
    values, places = xp.zeros(0, dtype=xp.float16), xp.full(1, 7)
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        torch.max(xp.asarray([[1.0, 1e9]]), 1, out=(values, places))
    assert (values.shape, places.tolist()) == ((0,), [7])


OVERFLOWS = {
    "NumPy's add.at": lambda x, v, at: np.add.at(x, at, v),
    "add": lambda x, v, at: x.add_(v),
    "add under a mask": lambda x, v, at: x.index_put_((x > 0,), v.flatten(), accumulate=True),
    "index_add": lambda x, v, at: x.index_add_(0, at, v),
    "scatter_add": lambda x, v, at: x.scatter_add_(0, at[:, None].expand(x.shape), v),
    "put": lambda x, v, at: x.put_(xp.arange(x.numel()), v.flatten(), accumulate=True),
    "scatter_reduce": lambda x, v, at: x.scatter_reduce_(0, at[:, None].expand(x.shape), v, "sum"),
    "addcmul": lambda x, v, at: x.addcmul_(v, xp.ones_like(v)),
    "copy from a wider dtype": lambda x, v, at: x.copy_(v.double() * 4),
}


@pytest.mark.parametrize("write", OVERFLOWS)
@pytest.mark.parametrize("shape", [(2, 1), (300, 64), LARGE])
@pytest.mark.parametrize("dtype", [xp.float16, xp.float32])
@pytest.mark.parametrize("how", ["raise", "warn"])  # the tests turn warnings into errors
def test_a_write_that_overflows_and_raises_changes_nothing(write, shape, dtype, how):
    x = xp.ones(shape, dtype=dtype)
    x[-1] = xp.finfo(dtype).max
    v = x.clone()
    with np.errstate(over=how), pytest.raises((FloatingPointError, RuntimeWarning)):
        OVERFLOWS[write](x, v, xp.arange(len(x)))
    assert xp.all(x == v)


def test_no_python_code_runs_when_tensors_are_freed():
    """Ctrl-C in a finalizer would be printed and dropped."""
    w = xp.ones(1 << 19, requires_grad=True)
    held = [w, xp.sum(xp.exp(w) * w), (w + 1).to("dask") * 2, xp.asarray(np.ones(3)) * w[0]]
    del w
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_qualname))
    held.clear()
    sys.setprofile(None)
    assert not calls
