"""Whatever a recording has assumed, a later call gives what eager code gives."""

import dataclasses
import math
import pickle
import random
import threading
import traceback
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize, stats

import ndtensor as xp
from tests.jit.support import agree, check, normal, replays

pytestmark = pytest.mark.usefixtures("engine")
SCALE = 2.0


def stays_eager(function, *calls, match):
    jitted = xp.jit(function)
    with pytest.warns(UserWarning, match=match) as caught:
        results = [jitted(*arguments) for arguments in calls]
    assert len(caught) == 1 and caught[0].filename == __file__
    assert "as eager code" in jitted.explain()
    return results


def test_python_runs_only_while_it_records():
    log, count, boxed = [], 0, [0]

    def function(x):
        nonlocal count
        log.append(x)
        count += 1
        boxed[0] += 1
        return xp.sin(x)

    jitted = xp.jit(function)
    for seed in range(4):
        agree(jitted(x := normal(5, seed=seed)), xp.sin(x))
    assert (len(log), count, boxed) == (1, 1, [1])


def test_each_side_of_a_branch_gets_a_program():
    def function(x):
        return xp.exp(x) if x.sum() > 0 else -x

    jitted = check(function, *[(xp.full(3, value),) for value in (1.0, -1.0, 2.0, -2.0, math.nan, 3.0)], recordings=2)
    assert f"a read of values at {__file__}:{function.__code__.co_firstlineno + 1}" in jitted.explain()


def test_a_mask_whose_count_changes():
    points = [1.0, -1.0, 2.0], [-1.0, 3.0, 4.0], [1.0, 2.0, 3.0], [-1.0, -1.0, -1.0], [5.0, 6.0, -1.0]
    check(lambda x: (x[x > 0] * 2, len(xp.nonzero(x < 0)[0])), *[(xp.asarray(x),) for x in points], recordings=3)


def test_a_value_that_always_differs_leaves_it_eager():
    found = stays_eager(
        lambda x: x / x.sum().item(), *[(xp.full(2, at + 1.0),) for at in range(9)], match="read of values"
    )
    assert [x.tolist() for x in found] == [[0.5, 0.5]] * 9


def test_guards_tell_zeros_apart_and_take_nan():
    def function(x):
        return xp.asarray(math.copysign(1, x.item()))

    check(function, *[(xp.asarray(x),) for x in (0.0, -0.0, math.nan, math.nan, 0.0)], recordings=3)


def test_a_failed_guard_has_written_and_drawn_nothing():
    def run(wrap):
        state, rng = xp.zeros(40), xp.random.Generator(0)

        @wrap
        def function(x):
            state.add_(rng.normal(size=40))
            return state * 2 if x > 0 else state * 3

        return [function(xp.asarray(x)) for x in (1.0, 1.0, -1.0, 1.0, -1.0)], state

    agree(run(xp.jit), run(lambda function: function))


@pytest.mark.parametrize(
    ("function", "good", "bad", "error"),
    [
        (lambda x: xp.arange(5.0)[x].sum() * 0, [1, 2], [1, 5], IndexError),
        (lambda x: xp.zeros(5).index_add_(0, x, xp.ones(2)), [1, 2], [5, 0], IndexError),
        (lambda x: (xp.linalg.cholesky(x), x)[1], np.eye(2), -np.eye(2), np.linalg.LinAlgError),
        (lambda x: xp.linalg.inv(x), np.eye(2), np.ones((2, 2)), np.linalg.LinAlgError),
        (lambda x: xp.linalg.solve(x, x), np.eye(9), np.zeros((9, 9)), np.linalg.LinAlgError),
        (lambda x: x**x, [1, 2], [2, -1], ValueError),
    ],
)
def test_errors_are_those_of_eager_code(function, good, bad, error):
    jitted = check(function, (xp.asarray(good),), (xp.asarray(good),))
    with pytest.raises(error) as eager:
        function(xp.asarray(bad))
    with pytest.raises(error) as caught:
        jitted(xp.asarray(bad))
    assert str(caught.value) == str(eager.value)
    assert function.__code__.co_firstlineno in [frame.lineno for frame in traceback.extract_tb(caught.tb)]
    agree(jitted(xp.asarray(good)), function(xp.asarray(good)))


def test_an_error_that_the_function_catches():
    def function(x):
        try:
            return xp.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            return x * 0

    found = stays_eager(function, (-xp.eye(2),), (4 * xp.eye(2),), match="catches a LinAlgError")
    assert found[1].tolist() == [[2, 0], [0, 2]]


def test_errstate_that_raises():
    def inside(x):
        with np.errstate(divide="raise"):
            return xp.tanh(1 / x)

    outside = xp.jit(lambda x: xp.tanh(1 / x))
    for function in (xp.jit(inside), np.errstate(divide="raise")(lambda x: outside(x))):
        for each in (outside, outside, outside, function, function):
            each(xp.ones(2))
        with pytest.raises(FloatingPointError):
            function(xp.zeros(2))


def test_a_range_check_that_fails_is_not_tried_again():
    points = [1.0, 2.0], [1.7e308, 1.7e308], [3.0, 4.0], [1.7e308, 1.6e308]
    jitted = xp.jit(lambda x: xp.mean(x))
    assert [jitted(xp.asarray(x)).item() for x in points] == pytest.approx([1.5, 1.7e308, 3.5, 1.65e308])
    assert replays(jitted) == 2 and "1 program" in jitted.explain()


# Python numbers


@pytest.mark.parametrize("dtype", [xp.float64, xp.float32, xp.int32, xp.complex64])
@pytest.mark.parametrize("kind", [float, np.float64])
def test_floats_are_inputs(dtype, kind):
    def function(x, dt):
        assert isinstance(dt, float)
        return x * (dt / 2) + (1 - dt) ** 2 if dt > 0 else x, xp.asarray([dt, 1.0]), xp.asarray(dt), -dt

    check(function, *[(xp.arange(9).to(dtype), kind(dt)) for dt in (0.1, 0.2, 3.0)])


@pytest.mark.parametrize("use", [math.sqrt, int, round, np.sin, lambda dt: len(f"{dt}"), {0.25: 1, 4.0: 2}.get])
def test_other_uses_of_a_float_are_guarded(use):
    check(lambda x, dt: x * use(dt), *[(xp.ones(2), dt) for dt in (0.25, 4.0, 0.25, 4.0)], recordings=2)


def test_arithmetic_on_floats_raises_as_pythons_does():
    jitted = check(lambda x, dt: x * (1 / dt), (xp.ones(2), 2.0), (xp.ones(2), 4.0))
    with pytest.raises(ZeroDivisionError):
        jitted(xp.ones(2), 0.0)


def test_equal_values_of_different_types_are_different_keys():
    check(lambda x, n: x * n, *[(xp.asarray([True]), n) for n in (1, True, 1.0, 1j)], recordings=4)


def test_ever_new_keys_leave_it_eager():
    found = stays_eager(lambda x, n: x + n, *[(xp.zeros(()), n) for n in range(30)], match="each call has new")
    assert [x.item() for x in found] == list(range(30))


# Variables and attributes


def test_globals_closures_attributes_and_helpers_are_guarded(monkeypatch):
    class Settings:
        shift = 1.0

        def apply(self, x):
            return x * self.table["gain"][0] + self.shift

    settings, power = Settings(), 2
    settings.table = {"gain": [1.0]}

    def helper(x):
        return x * SCALE

    def function(x):
        return helper(settings.apply(x)) ** power

    jitted, x = xp.jit(function), normal(3)
    changes = [
        lambda: monkeypatch.setitem(globals(), "SCALE", 5.0),
        lambda: settings.table["gain"].__setitem__(0, 7.0),
        lambda: setattr(Settings, "shift", 4.0),
        lambda: setattr(settings, "shift", -0.5),
        lambda: setattr(Settings, "apply", lambda self, x: -x),
    ]
    for change in [int, *changes]:
        change()
        for _ in range(2):
            agree(jitted(x), function(x))
    power = 3
    agree(jitted(x), function(x))
    assert replays(jitted) == 6


def test_tensors_from_outside_are_live():
    box, weight = types.SimpleNamespace(bias=xp.zeros(3)), xp.ones(3)

    def function(x):
        return x * weight + box.bias

    jitted, x = xp.jit(function), normal(3)
    jitted(x)
    weight += 1
    agree(jitted(x), function(x))
    weight, box.bias = normal(3, seed=1), normal(3, seed=2)
    agree(jitted(x), function(x))
    weight.data = normal(3, seed=3)
    agree(jitted(x), function(x))
    assert replays(jitted) == 3
    box.bias = 2.0
    agree(jitted(x), function(x))


def test_stored_tensors_are_stored_again():
    class Average:
        def __init__(self):
            self.mean, self.last = xp.zeros(3), None

        def __call__(self, x):
            self.mean, self.last = 0.9 * self.mean + 0.1 * x, x

    ours, theirs = Average(), Average()
    jitted = xp.jit(ours)
    for seed in range(5):
        jitted(x := normal(3, seed=seed))
        theirs(x)
        agree(ours.mean, theirs.mean)
        assert ours.last is x
    assert replays(jitted) == 4


def test_a_flag_that_the_first_call_sets():
    class Lazy:
        ready, scale = False, xp.ones(())

        def __call__(self, x):
            if not self.ready:
                self.scale, self.ready = x.max(), True
            return x / self.scale

    jitted = xp.jit(Lazy())
    assert [jitted(xp.asarray([value])).item() for value in (2.0, 4.0, 6.0, 8.0)] == [1, 2, 3, 4]
    assert replays(jitted) == 2


def test_a_counter_that_is_read_leaves_it_eager():
    step = 0

    def function(x):
        nonlocal step
        step += 1
        return x * step

    assert [x.item() for x in stays_eager(function, *[(xp.ones(()),)] * 8, match="`step`")] == list(range(1, 9))


@pytest.mark.parametrize("use", [lambda data: data, lambda data: data.sum(), lambda data: xp.asarray(data[1:]).sum()])
def test_numpy_arrays_from_outside(use):
    data = np.ones(3)

    def function(x):
        return x * use(data)

    jitted, x = check(function, (normal(3),), (normal(3),)), normal(3)
    data[1] = 5
    agree(jitted(x), function(x))


def test_fresh_numpy_memory_is_fresh_on_every_call():
    def function(x):
        total = xp.asarray(np.zeros(3))
        total += x
        return total * 1

    check(function, (normal(3),), (normal(3),), (normal(3, seed=1),))


def test_a_write_through_numpy_leaves_it_eager():
    def function(x):
        y = x * 1
        y.numpy()[0] = 7
        return y

    found = stays_eager(function, (xp.zeros(2),), (xp.ones(2),), match="through a NumPy array")
    assert found[1].tolist() == [7, 1]


@pytest.mark.parametrize(
    "make", [lambda: np.random.default_rng().random, lambda: np.random.rand, lambda: random.random]
)
def test_foreign_random_numbers_leave_it_eager(make):
    draw = make()
    first, second = stays_eager(lambda x: x + draw(), *[(xp.zeros(()),)] * 2, match="random generator")
    assert first != second


def test_work_in_another_thread_leaves_it_eager():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(float, x[0]).result() + x

    agree(stays_eager(function, (normal(2),), (xp.ones(2),), match="other threads")[1], function(xp.ones(2)))


def test_a_changed_argument_container():
    def function(state):
        state["x"] = state["x"] + 1

    state = {"x": xp.zeros(()), "dt": 0.5}
    stays_eager(function, (state,), (state,), match="changes a list or dict")
    assert state["x"].item() == 2 and type(state["dt"]) is float


def test_defaults_and_the_grad_mode_are_in_the_key():
    jitted, x = xp.jit(lambda x: xp.ones(2) * x[0].item()), xp.ones(1)
    assert [jitted(x).dtype for _ in range(3)] == [xp.float64] * 3
    xp.set_default_dtype(xp.float32)
    try:
        assert jitted(x).dtype == xp.float32
    finally:
        xp.set_default_dtype(xp.float64)
    jitted, x = xp.jit(lambda x: x * xp.is_grad_enabled()), xp.ones(())
    assert [jitted(x).item() for _ in range(3)] == [1, 1, 1]
    with xp.no_grad():
        assert jitted(x).item() == 0


# Memory


def test_aliased_arguments():
    def function(a, b):
        a += 1
        return a * b

    pairs = [
        lambda x: (x[:4], x[4:]),
        lambda x: (x[:4], x[2:6]),
        lambda x: (y := x[:4], y),
        lambda x: (x[::2], x[3::-1]),
    ]
    pairs += [lambda x: (x[:4], x[4:].clone()), lambda x: (xp.asarray(x.numpy()[:4]), xp.asarray(x.numpy()[1:5]))]
    pairs += [lambda x: (xp.asarray(x.numpy()[:4]), xp.asarray(x.numpy()[4:]))]
    jitted = xp.jit(function)
    with warnings.catch_warnings(action="ignore"):
        for pair in pairs[::-1] * 2:
            ours, theirs = normal(8), normal(8)
            agree((jitted(*pair(ours)), ours), (function(*pair(theirs)), theirs))


def test_swapping_through_writes():
    def function(a, b):
        kept = a.clone()
        a[...], b[...] = b.flip(0), kept

    jitted, a, b = xp.jit(function), xp.arange(50.0), xp.zeros(50)
    for _ in range(3):
        jitted(a, b)
    assert b.tolist() == list(range(50))[::-1] and not a.any()


def test_results_share_memory_as_in_eager_code():
    def function(x):
        y = x * 2
        return x, x[1:], y, y.T, y[0], xp.broadcast_to(y, (2, 2, 3))

    jitted = check(function, (normal(2, 3),), (normal(2, 3),))
    same, rest, y, turned, row, wide = results = jitted(x := normal(2, 3))
    assert same is x and [each.stride() for each in results] == [each.stride() for each in function(x)]
    rest[0, 0] = row[1] = 9.0
    assert x[1, 0] == y[0, 1] == turned[1, 0] == wide[1, 0, 1] == 9
    with pytest.raises(ValueError, match="read-only"):
        wide[0] = 0.0


@pytest.mark.parametrize("size", [3, 1 << 18])
def test_a_later_call_leaves_results_alone(size):
    jitted = xp.jit(lambda x: (x + 1, xp.zeros(size)))
    results = []
    for value in range(4):
        results.append(jitted(xp.full(size, float(value))))
        results[-1][1].add_(value)
    assert [(y[-1].item(), z[-1].item()) for y, z in results] == [(1, 0), (2, 1), (3, 2), (4, 3)]


def test_a_read_only_argument_is_refused_as_in_eager_code():
    jitted, frozen = xp.jit(lambda x: x.add_(1)), np.zeros(2)
    frozen.flags.writeable = False
    jitted(np.zeros(2))
    with pytest.raises(ValueError, match="read-only"):
        jitted(frozen)
    assert not frozen.any()


# Interface


def test_nested_arguments_and_result_objects():
    @dataclasses.dataclass(frozen=True)
    class Point:
        x: xp.Tensor
        dt: float

    def function(tree, *, point):
        test = stats.ttest_1samp(tree["a"][0] * point.dt, 0.4)
        return {"test": test, "point": Point(point.x + 1, point.dt), "svd": xp.linalg.svd(tree["a"][1]), "n": "text"}

    jitted = xp.jit(function)
    for seed in range(3):
        tree, point = {"a": [normal(6, seed=seed), normal(2, 2, seed=seed)]}, Point(normal(2, seed=seed), seed + 0.5)
        got, want = (each(tree, point=point) for each in (jitted, function))
        views = [lambda r: r["test"].confidence_interval().low, lambda r: vars(r["point"]), lambda r: r["svd"].S]
        agree([view(got) for view in views], [view(want) for view in views])
    assert replays(jitted) == 2


def test_scipy_minimizes_a_jitted_gradient():
    jitted = xp.jit(xp.value_and_grad(optimize.rosen))
    assert [type(x) for x in jitted(np.zeros(3))] == [np.float64, np.ndarray]
    np.testing.assert_allclose(optimize.minimize(jitted, np.zeros(3), jac=True).x, 1, rtol=1e-4)
    assert replays(jitted) > 10
    assert [xp.jit(xp.grad(xp.square))(x) for x in (1.5, 2)] == [3.0, 4.0]


@xp.jit
def doubled(x):
    """Twice."""
    return 2 * x


def test_it_acts_as_a_function():
    class Model:
        def __init__(self, gain):
            self.gain = gain

        @xp.jit
        def forward(self, x):
            return doubled(x) * self.gain

    assert [Model(gain).forward(xp.ones(())).item() for gain in (1, 2, 3)] == [2, 4, 6]
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice.")
    assert pickle.loads(pickle.dumps(xp.jit(xp.sin)))(xp.zeros(())) == 0
    for bad in (None, int, lambda: (yield)):
        with pytest.raises(TypeError, match="jit: "):
            xp.jit(bad)


def test_a_lazy_tensor_runs_under_fuse():
    jitted, x = xp.jit(lambda x: xp.sum(xp.sin(x) * x)), normal(9)
    for _ in range(2):
        agree(jitted(x.to("dask")).cpu(), xp.sum(xp.sin(x) * x))
    assert "under fuse" in jitted.explain()


@pytest.mark.parametrize("size", [5, 100_000])
def test_threads_call_one_function_at_once(size):
    jitted, barrier = xp.jit(lambda x: xp.cumulative_sum(x * 2)[-1] + xp.sum(x)), threading.Barrier(4)

    def work(value):
        barrier.wait()
        return {jitted(xp.full(size, float(value))).item() for _ in range(30)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{3.0 * size * value} for value in range(4)]
