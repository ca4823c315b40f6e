"""Schedulers: against PyTorch over their options, and their own promises."""

import copy
import warnings

import pytest

import ndtensor.torch as torch
from ndtensor.torch.optim import lr_scheduler
from tests.support import close

STEPS = 24
METRICS = [5, 4, 4, 3.9, 4.2, 4.1, 2, 2, 1.9, 2.5, 3, 6, 6, 6.1, 5, 5, 5, -1, -1, -1.05, -1, 0, 0, 0]


class Halving:
    def __init__(self):
        self.rate = 0.5

    def __call__(self, step):
        return self.rate**step


def warm_up_then(s, optimizer, second):
    return s.SequentialLR(optimizer, [s.LinearLR(optimizer, 0.1, total_iters=4), second], [4])


PLAIN = [
    ("StepLR", {"step_size": 3}),
    ("StepLR", {"step_size": 1, "gamma": 0.9}),
    ("MultiStepLR", {"milestones": [2, 9, 9, 15], "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [0, 7]}),
    ("ExponentialLR", {"gamma": 0.8}),
    ("ConstantLR", {}),
    ("ConstantLR", {"factor": 0.5, "total_iters": 11}),
    ("LinearLR", {}),
    ("LinearLR", {"start_factor": 1, "end_factor": 0, "total_iters": 13}),
    ("PolynomialLR", {}),
    ("PolynomialLR", {"total_iters": 17, "power": 0.9}),
    ("CosineAnnealingLR", {"T_max": 24}),
    ("CosineAnnealingLR", {"T_max": 5, "eta_min": 0.01}),
    ("CosineAnnealingLR", {"T_max": 1}),
    ("CosineAnnealingWarmRestarts", {"T_0": 5}),
    ("CosineAnnealingWarmRestarts", {"T_0": 3, "T_mult": 2, "eta_min": 0.01}),
    ("LambdaLR", {"lr_lambda": lambda step: 1 / (1 + step)}),
    ("LambdaLR", {"lr_lambda": [Halving(), lambda step: 2]}),
    ("MultiplicativeLR", {"lr_lambda": lambda step: 0.9 if step % 2 else 1.05}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": [0.5, 0.2], "step_size_up": 4}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": 1, "step_size_up": 2, "step_size_down": 5, "mode": "triangular2"}),
    ("CyclicLR", {"base_lr": 0, "max_lr": 1, "step_size_up": 3, "mode": "exp_range", "gamma": 0.9}),
    ("CyclicLR", {"base_lr": 0, "max_lr": 1, "step_size_up": 3, "scale_fn": Halving(), "cycle_momentum": False}),
    ("CyclicLR", {"base_lr": 0, "max_lr": 1, "step_size_up": 3, "scale_fn": Halving(), "scale_mode": "iterations"}),
    ("OneCycleLR", {"max_lr": [1.0, 0.5], "total_steps": 24}),
    ("OneCycleLR", {"max_lr": 1.0, "epochs": 5, "steps_per_epoch": 6, "three_phase": True, "pct_start": 0.25}),
    ("OneCycleLR", {"max_lr": 1.0, "total_steps": 25, "anneal_strategy": "linear", "max_momentum": [0.9, 0.99]}),
    ("OneCycleLR", {"max_lr": 1, "total_steps": 30, "cycle_momentum": False, "div_factor": 5, "final_div_factor": 9}),
]
PLATEAU = [
    {"patience": 1},
    {"patience": 0, "cooldown": 2, "factor": 0.5, "min_lr": [0.02, 0.0]},
    {"patience": 1, "threshold": 0.1, "eps": 0.005},
    {"patience": 2, "mode": "max", "threshold": 0.05},
    {"patience": 1, "mode": "max", "threshold": 0.5, "threshold_mode": "abs"},
    {"patience": 1, "threshold": 0.2, "threshold_mode": "abs"},
]
COMBINED = {
    "warm-up": lambda s, o: warm_up_then(s, o, s.CosineAnnealingLR(o, 20)),
    "restarts": lambda s, o: warm_up_then(s, o, s.CosineAnnealingWarmRestarts(o, 6)),
    "three": lambda s, o: s.SequentialLR(o, [s.ConstantLR(o), s.StepLR(o, 2), s.LambdaLR(o, Halving())], [3, 10]),
    "chain": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9), s.CosineAnnealingLR(o, 30)]),
}


def maker(name, options):
    return lambda s, optimizer, **more: getattr(s, name)(optimizer, **copy.deepcopy(options), **more)


def cases(rows):
    return [pytest.param(maker(name, options), id=f"{name}-{at}") for at, (name, options) in enumerate(rows)]


TABLE = [
    *cases(PLAIN + [("ReduceLROnPlateau", each) for each in PLATEAU]),
    *[pytest.param(make, id=name) for name, make in COMBINED.items()],
]


@pytest.fixture
def pytorch():
    return pytest.importorskip("torch")


def optimizer_of(library, kind="SGD", lr=0.1):
    groups = [{"params": library.zeros(1, requires_grad=True), "lr": rate} for rate in (lr, lr * 3)]
    return getattr(library.optim, kind)(groups)


def build(library, make, kind="SGD", lr=0.1):
    return make(library.optim.lr_scheduler, optimizer_of(library, kind, lr))


def settings(scheduler):
    groups = scheduler.optimizer.param_groups
    return [float(x) for group in groups for x in (group["lr"], group.get("momentum", 0), *group.get("betas", ()))]


def follow(scheduler, steps):
    rows = [settings(scheduler)]
    for step in steps:
        scheduler.optimizer.step()
        scheduler.step(*[METRICS[step]] * hasattr(scheduler, "patience"))
        assert scheduler.get_last_lr() == [group["lr"] for group in scheduler.optimizer.param_groups]
        rows.append(settings(scheduler))
    return rows


def resumed(library, make, first):
    second = build(library, make)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    return second


def test_the_table_has_every_scheduler():
    tested = {name for name, _ in PLAIN} | {"ReduceLROnPlateau", "SequentialLR", "ChainedScheduler", "LRScheduler"}
    assert tested == set(lr_scheduler.__all__)


@pytest.mark.torch
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("make", TABLE)
def test_rates_are_pytorchs(pytorch, make, kind):
    close(follow(build(torch, make, kind), range(STEPS)), follow(build(pytorch, make, kind), range(STEPS)), 1e-12)


@pytest.mark.torch
@pytest.mark.parametrize("cut", [2, 11])
@pytest.mark.parametrize("make", TABLE)
def test_state_dicts_go_both_ways(pytorch, make, cut):
    for source, target in [(torch, pytorch), (pytorch, torch)]:
        first = build(source, make)
        follow(first, range(cut))
        close(follow(resumed(target, make, first), range(cut, STEPS)), follow(first, range(cut, STEPS)), 1e-12)


@pytest.mark.torch
@pytest.mark.parametrize("make", cases(PLAIN))
def test_jumps_and_last_epoch_are_pytorchs(pytorch, make):
    found = []
    for library in (torch, pytorch):
        first = build(library, make)
        follow(first, range(3))
        # PyTorch's StepLR applies a drop twice if it resumes on one, and its MultiplicativeLR cannot jump.
        kind = type(first).__name__
        second = first if kind == "StepLR" else make(library.optim.lr_scheduler, first.optimizer, last_epoch=2)
        rows = follow(second, range(8))
        for epoch in (12, 13) if kind == "MultiplicativeLR" else (20, 21, 7, 0):
            with warnings.catch_warnings(action="ignore"):  # PyTorch deprecates the argument
                second.step(epoch)
            rows.append(settings(second))
        found.append(rows)
    close(*found, 1e-12)


@pytest.mark.parametrize("make", TABLE)
def test_a_schedule_resumes_exactly(make):
    first = build(torch, make)
    follow(first, range(7))
    assert follow(resumed(torch, make, first), range(7, STEPS)) == follow(first, range(7, STEPS))


def sequence(s, o, last_epoch=-1):
    members = [s.LinearLR(o, 0.1, 1, 3), s.MultiplicativeLR(o, Halving()), s.CosineAnnealingLR(o, 9)]
    return s.SequentialLR(o, members, [3, 6], last_epoch)


RESUMABLE = {
    "sequence": sequence,
    "sequence and members": lambda s, o, last_epoch=-1: s.SequentialLR(
        o, [s.ConstantLR(o, last_epoch=last_epoch), s.StepLR(o, 2, last_epoch=last_epoch)], [4], last_epoch
    ),
    "nested sequence": lambda s, o, **k: s.SequentialLR(o, [sequence(s, o), s.CyclicLR(o, 0.1, 1, 2)], [8], **k),
    "chain": lambda s, o, **k: s.ChainedScheduler([s.ConstantLR(o, 0.1, 7, **k), s.StepLR(o, 4, **k)]),
    "chain with a function": lambda s, o, **k: s.ChainedScheduler(
        [s.LambdaLR(o, Halving(), **k), s.ExponentialLR(o, 0.9, **k)]
    ),
    "chain in a sequence": lambda s, o, **k: s.SequentialLR(o, [s.LinearLR(o), COMBINED["chain"](s, o)], [3], **k),
}


@pytest.mark.parametrize("make", [*cases(PLAIN), *[pytest.param(make, id=name) for name, make in RESUMABLE.items()]])
def test_last_epoch_goes_on_as_an_unbroken_run(make):
    unbroken = follow(build(torch, make), range(16))
    for cut in range(1, 13):
        first, optimizer = build(torch, make), optimizer_of(torch)
        follow(first, range(cut))
        optimizer.load_state_dict(first.optimizer.state_dict())
        close(follow(make(lr_scheduler, optimizer, last_epoch=cut - 1), range(cut, 16)), unbroken[cut:], 1e-12)


@pytest.mark.parametrize("make", cases(PLAIN))
def test_a_step_is_reached_without_those_before_it(make):
    unbroken = follow(build(torch, make), range(16))
    jumping = build(torch, make)
    jumping.optimizer.step()
    for epoch in (9, 10, 4, 15):
        jumping.step(epoch)
        close(settings(jumping), unbroken[epoch], 1e-12)
        optimizer = optimizer_of(torch)
        for group in optimizer.param_groups:
            group["initial_lr"] = group["lr"]
        close(settings(make(lr_scheduler, optimizer, last_epoch=epoch - 1)), unbroken[epoch], 1e-12)


def test_resuming_keeps_a_rate_that_was_set_by_hand_and_takes_a_drop_that_is_due():
    for saved, want in [(0.07, 0.07), (0.01, 0.001), (0.001, 0.001)]:
        optimizer = torch.optim.SGD([{"params": torch.zeros(1), "initial_lr": 0.1}], lr=saved)
        close(lr_scheduler.StepLR(optimizer, 3, last_epoch=5).get_last_lr(), [want])


def test_a_tensor_rate_is_updated_in_place():
    rate = torch.tensor(0.5)
    scheduler = build(torch, maker("StepLR", {"step_size": 1, "gamma": 0.5}), lr=rate)
    follow(scheduler, range(2))
    assert rate.item() == 0.125 and scheduler.base_lrs[0].item() == 0.5


def test_a_subclass_needs_only_get_lr():
    class Ramp(lr_scheduler._LRScheduler):
        def get_lr(self):
            return [rate * self.last_epoch for rate in self.base_lrs]

    assert [row[0] for row in follow(Ramp(optimizer_of(torch, lr=1)), range(3))] == [0, 1, 2, 3]


def test_a_chain_can_follow_a_warm_up():
    def make(s, o):
        return warm_up_then(s, o, s.ChainedScheduler([s.ExponentialLR(o, 0.5), s.ConstantLR(o, 0.1, 2)]))

    rates = [row[0] for row in follow(build(torch, make, lr=1), range(7))]
    close(rates, [0.1, 0.325, 0.55, 0.775, 0.1, 0.05, 0.25, 0.125])


def test_stepping_before_the_optimizer_warns():
    with pytest.warns(UserWarning, match="before optimizer.step"):
        lr_scheduler.StepLR(optimizer_of(torch), 1).step()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda s, o: s.StepLR([], 1), "needs an Optimizer"),
        (lambda s, o: s.StepLR(o, 0), "step_size must be positive"),
        (lambda s, o: s.StepLR(o, 1, last_epoch=3), "load its state dict first"),
        (lambda s, o: s.StepLR(o, 1).load_state_dict(o.state_dict()), "no scheduler's state dict"),
        (lambda s, o: s.LambdaLR(o, [abs]), "1 values for 2 parameter groups"),
        (lambda s, o: s.OneCycleLR(o, 1), "total_steps"),
        (lambda s, o: follow(s.OneCycleLR(o, 1, 5), range(6)), "stepped 6 times"),
        (lambda s, o: s.CyclicLR(optimizer_of(torch, "Adagrad"), 0, 1), "cycle_momentum=False"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [3]), "one fewer"),
        (lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]), "without a metric"),
        (lambda s, o: s.ChainedScheduler([s.StepLR(o, 1)], optimizer_of(torch)), "same optimizer"),
    ],
)
def test_bad_arguments(make, words):
    with pytest.raises((TypeError, ValueError, KeyError), match=words):
        build(torch, make)
