import pytest

import ndtensor.torch as torch
from ndtensor.torch.utils.checkpoint import checkpoint, checkpoint_sequential
from tests.support import close


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: checkpoint(model, x, use_reentrant=True),
        lambda model, x: checkpoint(lambda *, given: model(given), given=x, use_reentrant=False),
        lambda model, x: checkpoint_sequential(model, 2, x, use_reentrant=False),
        lambda model, x: checkpoint_sequential(list(model), 5, x),
    ],
)
def test_gradients_are_those_of_the_plain_call(call):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 8), nn.Sigmoid())
    found = []
    for run in (call, lambda model, x: model(x)):
        torch.manual_seed(0)
        found.append(torch.autograd.grad(run(model, torch.randn(4, 3)).sum(), list(model.parameters())))
    for got, want in zip(*found):
        close(got, want.numpy(), 1e-6)


def test_what_cannot_be_honoured_is_refused():
    with pytest.raises(ValueError, match="context_fn"):
        checkpoint(abs, torch.ones(1), context_fn=tuple)
    with pytest.raises(ValueError, match="1 functions into 2 segments"):
        checkpoint_sequential([abs], 2, torch.ones(1))
