"""A program that sends itself Ctrl-C at one point after another of a task, and prints what was left wrong.

The points are where Python looks for signals: the start of a function, and the return from a built-in one.
"""

import contextlib
import itertools
import json
import os
import signal
import sys

import numpy as np
import threadpoolctl

import ndtensor as xp
from ndtensor._core.dispatch.modes import active
from ndtensor.torch import nn, optim

DATA = np.random.default_rng(0).normal(size=(4, 2, 256, 256))
X = xp.asarray(DATA, copy=True)
BLAS = threadpoolctl.ThreadpoolController().select(user_api="blas")
EXPOSED = ("errstate.__e", "_GeneratorContextManager.__e")


def same(got, want):
    return got is not None and np.allclose(got.detach().clone().numpy(), want)


def threaded_op():
    def check():
        assert same(xp.sum(X * X, axis=0), expected)

    expected = (DATA * DATA).sum(0)
    return lambda: xp.sum(X * X, axis=0), check


def fused_op():
    def check():
        assert same(formula(X), expected)

    formula, expected = xp.fuse(lambda x: xp.sum(x * x + 1)), (DATA * DATA + 1).sum()
    return lambda: formula(X), check


def convolution():
    def task():
        return nn.functional.conv2d(X, xp.ones((1, 2, 2, 1)))

    def check():
        assert same(task()[:, 0], expected)

    expected = (DATA[:, :, 1:] + DATA[:, :, :-1]).sum(1)
    return task, check


def backward():
    def task():
        loss.backward(retain_graph=True)

    def check():
        passes = round(b.grad.item() / DATA.sum())
        assert same(a.grad, passes * DATA), "only some gradients were added"
        a.grad = b.grad = None
        task()
        assert same(a.grad, DATA)

    a, b = xp.ones_like(X).requires_grad_(), xp.asarray(1.0, requires_grad=True)
    loss = xp.fuse(lambda a, b: xp.sum(a * b * X))(a, b)
    task()
    return task, check


def optimizer_step():
    def check():  # with a constant gradient, each step of Adam is its rate
        steps = optimizer.state[parameters[0]]["step"].item()
        for each in parameters:
            assert same(each, -0.5 * steps), "a step was left partly done"
            assert same(optimizer.state[each]["exp_avg"], 1 - 0.999**steps), "a step was left partly done"

    parameters = [nn.Parameter(xp.zeros(size)) for size in (1 << 19, 3)]
    for each in parameters:
        each.grad = xp.ones_like(each)
    optimizer = optim.Adam(parameters, lr=0.5, betas=(0.999, 0.999), eps=0)
    optimizer.step()
    return optimizer.step, check


def grad_modes():
    def task():
        with xp.no_grad():
            inner()

    def check():
        with xp.no_grad():
            task()
            assert not xp.is_grad_enabled()
        assert xp.is_grad_enabled()

    inner = xp.enable_grad(xp.no_grad(xp.is_grad_enabled))
    return task, check


def save(suffix):
    def check():
        assert os.listdir(suffix) == [os.path.basename(path)], "a temporary file was left"
        found = xp.load(path)
        assert any(same(found["a"], value) and same(found["b"], value) for value in (0, 1))
        xp.save(old, path)

    os.mkdir(suffix)
    path = f"{suffix}/state.{suffix}"
    old, new = ({"a": xp.full((300,), value), "b": xp.full((3,), value)} for value in (0.0, 1.0))
    xp.save(old, path)
    return lambda: xp.save(new, path), check


def is_exposed(frame, builtin):
    """Whether this is the way into or out of a ``with`` block or ``np.errstate`` that Python code cannot make safe."""
    if frame.f_code.co_qualname.startswith("errstate.__call__") and builtin and builtin.__name__ == "set":
        return True  # the decorator sets its variable just before its `try`
    while frame:
        if frame.f_code.co_qualname.startswith(EXPOSED):
            return True
        frame = frame.f_back
    return False


def interrupt(task, point):
    """Gives the number of points passed, the place of the chosen one, and whether Ctrl-C came out."""
    passed, place, in_finalizers = itertools.count(), None, []

    def watch(frame, event, builtin):
        nonlocal place
        counts = event in ("call", "c_return") and frame.f_code is not interrupt.__code__
        counts &= (event, frame.f_code.co_qualname) != ("call", "_Mode.__exit__")  # no line of it has run yet
        if counts and next(passed) == point and not is_exposed(frame, builtin):
            place = f"{event} {frame.f_code.co_qualname}:{frame.f_lineno}"
            signal.raise_signal(signal.SIGINT)

    sys.unraisablehook = lambda error: in_finalizers.append(error.exc_type)  # there Python prints it and goes on
    try:
        sys.setprofile(watch)
        task()
    except KeyboardInterrupt:
        return next(passed), place, True
    finally:
        sys.setprofile(None)
    return next(passed), place, KeyboardInterrupt in in_finalizers


def settings():
    return {
        "grad mode": xp.is_grad_enabled(),
        "errstate": np.geterr(),
        "BLAS threads": [library.num_threads for library in BLAS.lib_controllers],
        "modes": len(active),
        "handler": signal.getsignal(signal.SIGINT),
    }


def sweep(most, task, check):
    task()
    count, before, tried = interrupt(task, None)[0], settings(), 0
    check()
    for point in range(0, count, -(-count // most)):
        _, place, came_out = interrupt(task, point)
        tried += place is not None
        try:
            assert came_out or place is None, "Ctrl-C was lost"
            assert settings() == before, settings()
            check()
        except Exception as error:
            return f"{place}: {error!r}"
    return "sound" if tried > min(most, count) / 3 else f"only {tried} points were tried"


def presses_twice():
    class Impatient(optim.SGD):
        def _update(self, *_):
            for _ in range(3):
                signal.raise_signal(signal.SIGINT)
                survived.append(True)

    survived, x = [], nn.Parameter(xp.ones(1))
    x.grad = xp.ones(1)
    with contextlib.suppress(KeyboardInterrupt):
        Impatient([x]).step()
    return len(survived)


def main(suffixes):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    xp.set_num_threads(2)
    BLAS.limit(limits=2)
    found = {each.__name__: sweep(60, *each()) for each in (threaded_op, convolution, optimizer_step, grad_modes)}
    found |= {each.__name__: sweep(200, *each()) for each in (fused_op, backward)}
    found |= {suffix: sweep(40, *save(suffix)) for suffix in suffixes}
    print(json.dumps(found | {"presses survived": presses_twice()}))
