"""The random trees of views and writes, run again inside ``jit`` on other values."""

import os
import types

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

import ndtensor as xp
from tests.autograd.test_view_machine import Views
from tests.jit.support import check

PROGRAMS = int(os.environ.get("VIEW_PROGRAMS", "60"))


class Repeated(Views):
    def __init__(self, scale):
        super().__init__("cpu")
        self.scale = scale

    def fresh(self, shape):
        tensor, array, pure = super().fresh(shape)
        self.leaves[-1][0] = tensor = (tensor.detach() * self.scale).requires_grad_()
        return tensor, array, pure


def repeat(steps, scale):
    machine = Repeated(scale)
    for name, options, drawn in steps:
        data = {"data": types.SimpleNamespace(draw=lambda _, drawn=drawn: drawn[0])} if drawn is not None else {}
        getattr(machine, name)(**options, **data)
    tensors, leaves = [view.tensor for view in machine.views], [pair[0] for pair in machine.leaves]
    loss = sum(pair[0] for pair in machine.losses) + sum(xp.sum(xp.sin(x)) for x in (*tensors, *leaves))
    return [x.detach() for x in tensors], xp.autograd.grad(loss, leaves)


@pytest.mark.jit_tables
def test_random_programs(engine, monkeypatch):
    steps = []

    def logged(name, rule):
        def run(self, data=None, **options):
            drawn = data and []
            steps.append((name, options, drawn))
            if data is not None:
                options = options | {
                    "data": types.SimpleNamespace(draw=lambda st: drawn.append(data.draw(st)) or drawn[0])
                }
            rule(self, **options)

        return run

    class Logged(Views):
        def teardown(self):
            program = steps.copy()
            steps.clear()
            if program:
                repeat(program, xp.asarray(1.0))  # Hypothesis adds an attribute to the class at its first use
                check(lambda scale: repeat(program, scale), (xp.asarray(1.0),), (xp.asarray(0.7),))
                compared.append(len(program))

    compared = []
    for rule in (*Logged.setup_state().rules, *Logged.setup_state().initializers):
        monkeypatch.setattr(rule, "function", logged(rule.function.__name__, rule.function))
    chosen = settings(max_examples=PROGRAMS, stateful_step_count=16, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Logged("cpu"), settings=chosen)
    assert sum(compared) > 5 * PROGRAMS
