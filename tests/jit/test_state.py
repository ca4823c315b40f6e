"""However a function reads or changes Python state, the jitted one agrees with it."""

import array
import collections
import dataclasses
import itertools
import json
import operator
import sys
import types
import warnings

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from tests.jit.support import agree, check, normal, replays
from tests.support import run_python

step = 0


def compare(make, calls=8):
    """``make`` gives a function, and one that changes its state between calls and returns what it can see of it."""
    (ours, ours_between), (theirs, theirs_between) = make(), make()
    jitted = xp.jit(ours)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "jit: ")
        for at in range(calls):
            agree(jitted(normal(3, seed=at), at + 0.5), theirs(normal(3, seed=at), at + 0.5))
            agree(ours_between(at), theirs_between(at))
    return jitted


def hidden_tuple():
    s = types.SimpleNamespace(hidden=(xp.zeros(3), xp.ones(3)))

    def function(x, _):
        out, s.hidden = (lambda h, c: (h + c, (c * x, h + 1)))(*s.hidden)
        return out

    return function, lambda _: s.hidden


def stored_results():
    s = types.SimpleNamespace(outputs=None, time=None, pair=None)

    def function(x, dt):
        s.outputs, s.time, s.pair = [x + 1, {"square": x * x}], 2 * dt, (dt, x)

    return function, lambda _: (s.outputs, s.time, s.pair, json.loads(json.dumps(s.time)))


def flag_that_is_reset():
    s = types.SimpleNamespace(is_on=False)

    def function(x, _):
        s.is_on = True
        return x * s.is_on

    def between(at):
        was, s.is_on = s.is_on, at % 3 == 0
        return was

    return function, between


def new_list():
    params = [xp.ones(3)]

    def function(x, dt):
        nonlocal params
        params = [p - dt * x for p in params]

    return function, lambda _: params


def total():
    found = 0.0

    def function(x, _):
        nonlocal found
        found += x.sum()

    return function, lambda _: found


def clock():
    c = types.SimpleNamespace(t=0.0)

    def function(x, _):
        t = c.t = c.t + 0.5
        return x * t

    return function, lambda _: c.t


def coefficient_on_a_line_that_stores():
    k = [1.0]

    def function(y, _):
        dy = xp.zeros(3)
        dy[0] = -k[0] * y[0]
        return dy

    return function, lambda at: k.__setitem__(0, at // 3)


def iterator():
    numbers = itertools.count()
    return lambda x, _: x * next(numbers), lambda _: None


def order_of_keys():
    weights = {"a": 1, "b": 2, "c": 3}
    return lambda x, _: x * xp.asarray([*weights.values()]), lambda _: weights.update(
        {(k := next(iter(weights))): weights.pop(k)}
    )


def new_class_attribute():
    class Settings:
        pass

    s = Settings()
    return lambda x, _: x * getattr(s, "gain", 1), lambda at: setattr(Settings, "gain", at) if at > 2 else None


def constructor():
    s = types.SimpleNamespace(gain=1)

    @dataclasses.dataclass
    class Scaled:
        x: object

        def __post_init__(self):
            self.x = self.x * s.gain

    return lambda x, _: Scaled(x).x, lambda at: setattr(s, "gain", at // 3)


def attribute_of_a_parameter():
    p = torch.nn.Parameter(xp.ones(3))
    p.gain = 1
    return lambda x, _: x * p.detach() * p.gain, lambda at: setattr(p, "gain", at // 3)


@pytest.mark.parametrize("make", [hidden_tuple, stored_results, flag_that_is_reset])
def test_stores_are_replayed(make):
    assert replays(compare(make)) >= 6


@pytest.mark.parametrize(
    "make",
    [
        new_list, total, clock, coefficient_on_a_line_that_stores, iterator, order_of_keys, new_class_attribute,
        constructor, attribute_of_a_parameter,
    ],
)  # fmt: skip
def test_changing_state_is_never_stale(make):
    compare(make)


GETTER = operator.attrgetter("gain")
NAME = "gain"


@pytest.mark.parametrize(
    "read",
    [
        lambda s: sum(vars(s).values()),
        lambda s: getattr(s, NAME),
        lambda s: GETTER(s),
        lambda s: operator.attrgetter(*("gain", "gain"))(s)[0],
    ],
)
def test_attributes_read_by_reflection(read):
    def make():
        s = types.SimpleNamespace(gain=1)
        return lambda x, _: x * read(s), lambda at: setattr(s, "gain", at // 3)

    assert replays(compare(make)) == 5


@pytest.mark.parametrize(
    ("holder", "view"),
    [
        (lambda: collections.UserDict({0: 1}), lambda x: x),
        (lambda: collections.UserList([1]), lambda x: x),
        (lambda: {0: 1}, collections.ChainMap),
        (lambda: {0: 1}, types.MappingProxyType),
        (lambda: array.array("i", [1]), lambda x: x),
        (lambda: bytearray([1]), lambda x: x),
    ],
)
def test_containers_of_the_standard_library(holder, view):
    def make():
        seen = view(own := holder())
        return lambda x, _: x * seen[0], lambda at: operator.setitem(own, 0, at // 3)

    assert replays(compare(make)) == 5


def test_a_local_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "own_settings", settings := types.ModuleType("own_settings"))
    settings.__file__ = __file__

    @xp.jit
    def function(x):
        from own_settings import gain

        return x * gain

    for settings.gain in (1, 1, 3):
        assert function(xp.ones(())).item() == settings.gain


def test_a_global_with_the_name_of_an_attribute_is_not_guarded(monkeypatch):
    jitted = xp.jit(lambda x: x * slice(0, 9, 3).step)
    for at in range(4):
        monkeypatch.setitem(globals(), "step", at)
        jitted(xp.ones(2))
    assert replays(jitted) == 3


def test_a_generator_with_no_seed_draws_again():
    jitted = xp.jit(lambda x: x + np.random.default_rng().normal())
    with pytest.warns(UserWarning, match="no seed"):
        assert len({jitted(xp.zeros(())).item() for _ in range(3)}) == 3


def test_a_float_in_a_log_is_a_float():
    log = []
    xp.jit(lambda x, dt: log.append((dt / 2, "half")) or x * dt)(xp.ones(()), 0.5)
    assert json.dumps(log) == '[[0.25, "half"]]'


@pytest.mark.parametrize("library", [xp, torch])
@pytest.mark.parametrize(
    "function",
    [
        lambda lib, x, h: lib.asarray(h),
        lambda lib, x, h: lib.asarray([h, 2 * h, 1]),
        lambda lib, x, h: lib.asarray([[h], [np.float64(1)]]),
        lambda lib, x, h: lib.full((2,), h),
        lambda lib, x, h: lib.where(x > 0, h, 0.0),
        lambda lib, x, h: lib.clip(x, -h, h),
        lambda lib, x, h: lib.arange(0, 2, h),
        lambda lib, x, h: lib.linspace(0, h, 3),
        lambda lib, x, h: x.long() * h,
        lambda lib, x, h: lib.multiply(x.int(), h),
        lambda lib, x, h: h ** x.half(),
        lambda lib, x, h: x.clone().fill_(h).add_(x, alpha=h),
    ],
)
def test_a_float_argument_acts_as_a_float(library, function):
    x, jitted = normal(3).float(), xp.jit(function)
    for h in (0.5, 0.25, np.float64(0.75)):
        agree(jitted(library, x, h), function(library, x, h))


def loops(body):
    """Each runs ``body`` twice, and has a function that it never runs."""
    return [
        lambda x: xp.scan(lambda c, _: (body(c), None), x, length=2)[0],
        lambda x: xp.scan(lambda c, _: (body(c), None), x, length=2, checkpoint=True)[0],
        lambda x: xp.while_loop(lambda c: c[1] < 2, lambda c: (body(c[0]), c[1] + 1), (x, 0))[0],
        lambda x: xp.cond(x[0] > 99, body, lambda c: body(body(c)), x),
    ]


@pytest.mark.parametrize("loop", range(4))
@pytest.mark.parametrize("state", ["count", "list", "dict", "array", "random", "iterator"])
def test_a_body_that_changes_python_state_runs_each_step(loop, state):
    def function(x):
        count, seen, table, counts, rng, numbers = 0, [], {}, np.zeros(2), np.random.default_rng(0), iter(range(9))

        def counted(c):
            nonlocal count
            count += 1
            return c * 2

        body = {
            "count": counted,
            "list": lambda c: seen.append(c) or c * 2,
            "dict": lambda c: c + table.setdefault(len(table), len(table)),
            "array": lambda c: c + float(np.add(counts, 1, out=counts)[0]),
            "random": lambda c: c + rng.normal(),
            "iterator": lambda c: c + next(numbers),
        }[state]
        return loops(body)[loop](x), count, seen, len(table)

    check(function, (normal(3),), (normal(3, seed=1),))


def test_a_branch_that_is_not_taken_cannot_hang():
    def fibonacci(n):
        return xp.cond(n < 2, lambda n: n, lambda n: fibonacci(n - 1) + fibonacci(n - 2), n)

    def halved(x):
        while x != 1:
            x = x / 2
        return x

    jitted = xp.jit(fibonacci)
    assert [jitted(xp.asarray(n)).item() for n in (4, 4, 5)] == [3, 3, 5]
    assert xp.jit(lambda x: xp.cond(x > 0, halved, abs, x))(xp.asarray(-3.0)).item() == 3


def test_a_jitted_module_keeps_its_attributes():
    jitted = xp.jit(model := torch.nn.Linear(2, 2))
    jitted.eval()
    jitted.note = "kept"
    assert [*jitted.parameters()] == [model.weight, model.bias] and not model.training and model.note == "kept"


def test_a_jitted_function_of_a_script_is_pickled():
    script = """
import pickle, cloudpickle, ndtensor as xp
@xp.jit
def twice(x, by=2): return by * x
print(*[pickle.loads(each.dumps(twice))(xp.ones(())).item() for each in (pickle, cloudpickle)])
"""
    assert run_python(script).split() == ["2.0", "2.0"]
