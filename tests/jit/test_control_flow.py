"""``scan``, ``while_loop`` and ``cond``, plain and compiled, against Python's loops."""

import math
import tracemalloc

import numpy as np
import pytest

import ndtensor as xp
from tests.jit.support import agree, check, normal, replays
from tests.support import run_python


@pytest.fixture(params=["plain", "native", "interpreted"])
def wrap(request, monkeypatch):
    """Gives a function that has been recorded already, on other values. A compiled one must need no fallback."""
    if request.param == "plain":
        return lambda function: function
    monkeypatch.setenv("NDTENSOR_NATIVE", str(int(request.param == "native")))

    def replaying(function):
        def call(*arguments):
            (jitted := xp.jit(function))(*[x * 1.01 for x in arguments])
            result = jitted(*arguments)
            assert replays(jitted) == 1 and "step by step" not in jitted.explain(), jitted.explain()
            return result

        return call

    return replaying


def python_scan(f, carry, xs, reverse=False, checkpoint=False):
    ys = []
    for x in xs.flip(0) if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, xp.stack(ys[::-1] if reverse else ys)


def python_while(condition, body, value):
    while condition(value):
        value = body(value)
    return value


def python_cond(predicate, if_true, if_false, *operands):
    return (if_true if predicate else if_false)(*operands)


def everything(loss):
    """The value, the gradient, a Hessian-vector product and a forward derivative."""

    def function(x):
        return xp.value_and_grad(loss)(x), xp.hvp(loss, x, xp.cos(x)), xp.jvp(loss, x, xp.cos(x))[1]

    return function


@pytest.mark.parametrize(("reverse", "checkpoint"), [(False, False), (True, False), (False, True), (True, True)])
def test_scan(wrap, reverse, checkpoint):
    def loss(x, scan):
        gain = xp.exp(x[0])

        def step(carry, row):
            new = xp.tanh(carry["a"] * gain + row) + carry["b"][0]
            return {"a": new, "b": (carry["b"][0] * row[0], carry["b"][1] + 1)}, new * carry["a"]

        carry, ys = scan(step, {"a": x[1], "b": (1.0, 0)}, x, reverse=reverse, checkpoint=checkpoint)
        return xp.sum(ys[1:] ** 2) + xp.sum(carry["a"]) * carry["b"][1]

    x = normal(11, 2)
    agree(wrap(everything(lambda x: loss(x, xp.scan)))(x), everything(lambda x: loss(x, python_scan))(x))


def test_nested_loops_and_branches(wrap):
    def loss(x, scan, while_loop, cond):
        def step(total, row):
            inner = scan(lambda y, each: (xp.sin(y + each * x[0, 0]), y), total, row)[0]
            grown = while_loop(lambda y: y < 3, lambda y: y * 1.5 + row[0] ** 2, inner**2 + 0.1)
            total = cond(row[1] > 0, lambda y: y * row[1], lambda y: xp.cos(y) + x[1, 1], grown)
            return total, total

        return xp.sum(scan(step, x[0, 1], x)[1])

    x = normal(5, 3)
    got = wrap(everything(lambda x: loss(x, xp.scan, xp.while_loop, xp.cond)))(x)
    agree(got, everything(lambda x: loss(x, python_scan, python_while, python_cond))(x))


@pytest.mark.parametrize("start", [0.5, 7.0])
def test_while_loop(wrap, start):
    def loss(x, while_loop):
        return while_loop(
            lambda state: state[0] < 5, lambda state: (state[0] * x[1], state[1] + state[0]), (x[0], x[1])
        )[1]

    x = xp.asarray([start, 1.3])
    agree(wrap(everything(lambda x: loss(x, xp.while_loop)))(x), everything(lambda x: loss(x, python_while))(x))


def test_a_while_loop_may_take_more_steps_than_it_was_recorded_with(engine):
    def loss(x):
        return xp.while_loop(lambda y: y < 2, lambda y: y * x, x)

    check(loss, *[(xp.asarray(x),) for x in (1.5, 1.0001, 3.0)])
    check(xp.grad(loss), *[(xp.asarray(x),) for x in (1.5, 1.1, 1.002, 1.003, 3.0)], recordings=2)


def test_steps_and_branches_that_are_not_used_give_no_nan(wrap):
    def loss(x):
        ys = xp.scan(lambda y, _: (xp.sqrt(y - 1), y), x, length=6)[1]
        return ys[1] + xp.cond(x > 0, lambda: x, lambda: xp.log(-x))

    with np.errstate(invalid="ignore"):
        assert wrap(xp.grad(loss))(xp.asarray(5.0)).item() == 1.25


def test_the_branch_that_is_not_taken_may_be_endless_or_wrong(engine):
    def function(x):
        count = xp.cond(x > 0, lambda: xp.while_loop(lambda y: y < 9, lambda y: y + x, x), lambda: x)
        return count + xp.cond(x > 0, lambda: xp.linalg.cholesky(x[None, None])[0, 0], lambda: x)

    jitted = xp.jit(function)
    assert [jitted(xp.asarray(x)).item() for x in (-1.0, 4.0, -2.0, 9.0)] == [-2, 14, -4, 12]


def test_a_body_writes_only_to_its_own_copies(wrap):
    def function(x):
        def step(u, row):
            u[1:] += u[:-1] * row.mul_(2)[0]
            return u, u

        return xp.scan(step, x[0], x), x

    rows = np.random.default_rng(0).normal(size=(4, 40))
    u, want = rows[0].copy(), []
    for row in rows:
        u[1:] += u[:-1] * 2 * row[0]
        want.append(u.copy())
    (_, ys), x = wrap(function)(xp.asarray(rows.copy()))
    agree((ys, x), (xp.asarray(np.array(want)), xp.asarray(rows)))


def test_draws_in_a_scan_are_eager_codes(engine):
    def run(wrap, reverse):
        rng = xp.random.Generator(0)

        def step(y, _):
            inner = xp.scan(lambda z, _: (z * rng.random(), None), y, length=2)[0]
            return inner + rng.normal(size=2), y

        function = wrap(xp.value_and_grad(lambda x: xp.scan(step, x, length=5, reverse=reverse)[1].sum()))
        return function, [function(xp.ones(2)) for _ in range(3)] + [rng.random()]

    for reverse in (False, True):
        jitted, got = run(xp.jit, reverse)
        agree(got, run(lambda function: function, reverse)[1])
        assert replays(jitted) == 2 and "step by step" not in jitted.explain()


def test_a_body_that_cannot_be_compiled_is_recorded_step_by_step(engine):
    def branches(x):
        return xp.scan(lambda y, each: (y + each if each > 0 else y * 2, y), 1.0, x)

    def writes(x):
        total = xp.zeros(())
        return xp.scan(lambda _, each: (None, total.add_(each) * 1), None, x)[1], total

    for function in (branches, writes):
        jitted = check(function, (xp.asarray([1.0, -1.0, 2.0]),), (xp.asarray([3.0, -2.0, 5.0]),))
        assert "step by step" in jitted.explain()


def test_a_counter_as_an_index(wrap):
    def loss(x, while_loop):
        def step(state):
            at, table, total = state
            table = table.clone()
            table[at] += xp.sin(x[at]) * total
            table[at, 0] = table[at - 1, 1] * x[:, 1][at]
            return at + 1, table, total + xp.sum(table[at] * x[-1 - at, at % 2])

        _, table, total = while_loop(lambda state: state[0] < 5, step, (xp.asarray(0), xp.cos(x), x[0, 0]))
        return xp.sum(table**2) + total

    x = normal(5, 2)
    agree(wrap(everything(lambda x: loss(x, xp.while_loop)))(x), everything(lambda x: loss(x, python_while))(x))


def through_the_view(table, at):
    table[at].mul_(2)
    return table


def behind_the_view(table, at):
    row = table[at]
    table += 1
    return table * row


def to_another_place(table, at):
    row = table[at]
    row += 1
    table[at - 1] = row
    return table


@pytest.mark.parametrize("change", [through_the_view, behind_the_view, to_another_place])
def test_a_view_at_a_counter_is_still_a_view(change, engine):
    def function(x):
        return xp.scan(lambda table, at: (change(table, at), None), x, xp.arange(3))[0]

    check(function, (normal(3, 3),), (normal(3, 3, seed=1),))


def test_no_steps_and_no_carry(wrap):
    carry, ys = wrap(lambda x: xp.scan(lambda y, row: (y + 1, xp.stack([row, row])), x.sum(), x))(xp.zeros((0, 3)))
    assert (carry.item(), ys.shape) == (0, (0, 2, 3))
    carry, ys = wrap(lambda x: xp.scan(lambda _, row: (None, {"y": -row}), None, x))(xp.ones(2))
    assert carry is None and ys["y"].tolist() == [-1, -1]


def test_a_python_number_as_init_takes_the_dtype_of_the_first_step(wrap):
    total = wrap(lambda x: xp.scan(lambda total, each: (total + each, None), 0, x)[0])(xp.ones(3, dtype=xp.float32))
    assert (total.item(), total.dtype) == (3, xp.float32)


@pytest.mark.parametrize("compiler", [lambda function: function, xp.jit])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: xp.scan(lambda y, _: (y, y), x), ValueError, "needs xs or length"),
        (lambda x: xp.scan(lambda y, _: (y, y), x, (x, x[1:])), ValueError, "must agree"),
        (lambda x: xp.scan(lambda y, _: (y, y), x, x[0]), ValueError, "0-d"),
        (lambda x: xp.scan(lambda y, _: (y, y), x, length=-1), ValueError, "length"),
        (lambda x: xp.scan(lambda y, _: y, x, x), TypeError, "must return a pair"),
        (lambda x: xp.scan(lambda y, _: (y[1:], y), x, x), TypeError, r"shape \(3,\) .* shape \(2,\)"),
        (lambda x: xp.scan(lambda y, _: ((y, y), y), x, x), TypeError, "structure|expected"),
        (lambda x: xp.while_loop(lambda y: y > 0, lambda y: y, x), TypeError, "boolean scalar"),
        (lambda x: xp.while_loop(lambda y: y[0] > 0, lambda y: y.float(), x), TypeError, "float32"),
        (lambda x: xp.cond(x > 0, xp.sin, xp.cos, x), TypeError, "boolean scalar"),
        (lambda x: xp.cond(True, x, x), TypeError, "if_true must be a function"),
    ],
)
def test_bad_arguments(call, error, message, compiler):
    with pytest.raises(error, match=message):
        compiler(call)(xp.ones(3))


@pytest.mark.parametrize("compiler", [lambda function: function, xp.jit])
def test_checkpoint_keeps_about_the_square_root_of_the_steps(compiler):
    steps, x, peaks = 256, normal(5000), []
    for checkpoint in (False, True):
        slope = compiler(
            xp.grad(lambda x, flag: xp.scan(lambda y, _: (xp.sin(y), None), x, length=steps, checkpoint=flag)[0].sum())
        )
        slope(x, checkpoint)
        xp.empty_cache()
        tracemalloc.start()
        compiler(slope)(x, checkpoint)
        peaks.append(tracemalloc.get_traced_memory()[1] / x.nbytes)
        tracemalloc.stop()
    assert peaks[0] > steps and peaks[1] < 7 * math.sqrt(steps)


@pytest.mark.parametrize("size", [1, 200_000])
def test_ctrl_c_stops_a_compiled_loop(size, native):
    program = f"""
        import signal, threading, ndtensor as xp
        signal.signal(signal.SIGINT, signal.default_int_handler)
        total = xp.zeros({size})

        @xp.jit
        def count(limit):
            total.add_(xp.while_loop(lambda y: y[0] < limit, lambda y: y + 1, total * 0))

        count(xp.asarray(2.0))
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        try:
            count(xp.asarray(1e18))
        except KeyboardInterrupt:
            count(xp.asarray(3.0))
            print(total[-1].item())
    """
    assert run_python(program) == "5.0"
