"""Models that are mapped, narrowed, copied and saved in the middle of training."""

import copy
import io
import pickle

import numpy as np
import pytest

import ndtensor as xp
import ndtensor.torch as torch
from tests.crossings.network import (
    INPUTS,
    START,
    Network,
    all_close,
    by_hand,
    gradients_of,
    optimizer_for,
    train,
    trained_by_hand,
)
from tests.support import close


@pytest.fixture(params=[".pt", ".safetensors", ".h5", ".npz"])
def path(request, tmp_path):
    if request.param == ".h5":
        pytest.importorskip("h5py")
    return tmp_path / f"model{request.param}"


@pytest.mark.parametrize("how", [{"mmap": True}, {"map_location": "dask"}], ids=["mapped", "lazy"])
def test_a_checkpoint_is_fine_tuned_and_saved_over_itself(path, how):
    model = Network()
    train(model, optimizer := optimizer_for(model), 1)
    xp.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
    for steps in (2, 3):
        before, saved, untouched = path.read_bytes(), xp.load(path, **how), xp.load(path, mmap=True)
        model.load_state_dict(saved["model"], assign=True)
        (optimizer := optimizer_for(model)).load_state_dict(saved["optimizer"])
        train(model, optimizer, 1)
        assert path.read_bytes() == before
        xp.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
        all_close(untouched["model"], trained_by_hand(steps - 1))
        all_close(xp.load(path)["model"], trained_by_hand(steps))
    train(model, optimizer, 1)
    all_close(model.state_dict(), trained_by_hand(4))
    assert list(path.parent.iterdir()) == [path]


def test_a_graph_on_mapped_weights_outlives_their_update_and_their_file(path):
    xp.save((model := Network()).state_dict(), path)
    model.load_state_dict(xp.load(path, mmap=True), assign=True)
    loss = model(xp.asarray(INPUTS))
    train(model, optimizer_for(model), 1)
    xp.save(model.state_dict(), path)
    model.zero_grad()
    loss.backward()
    all_close(gradients_of(model), by_hand()[1])


@pytest.mark.parametrize("how", [{}, {"mmap": True}, {"map_location": "dask"}], ids=["read", "mapped", "lazy"])
def test_bfloat16_weights_from_a_file_train(path, how):
    narrow = pytest.importorskip("ml_dtypes").bfloat16
    rounded = {name: value.astype(narrow).astype(float) for name, value in START.items()}
    xp.save((model := Network()).bfloat16().state_dict(), path)
    model.load_state_dict(xp.load(path, **how), assign=True)
    loss, (expected, gradients) = model(xp.asarray(INPUTS)), by_hand(rounded)
    loss.backward()
    assert loss.dtype == model.dense.weight.grad.dtype == xp.bfloat16
    close(loss.double(), expected, 0.01)
    for name, got in gradients_of(model).items():
        assert np.abs(got.double().cpu().numpy() - gradients[name]).max() < 0.02 * np.abs(gradients[name]).max()
    optimizer_for(model).step()
    xp.save(model.state_dict(), path)
    all_close(xp.load(path), trained_by_hand(1, rounded), 0.004)


def through_a_file(parts):
    torch.save(parts, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("device", ["cpu", "dask"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda parts: pickle.loads(pickle.dumps(parts)), through_a_file])
def test_a_copy_in_the_middle_of_training_goes_on_alone(duplicate, device):
    model = Network().to(device)
    optimizer = optimizer_for(model)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.0)
    train(model, optimizer, 1)
    loss = model(xp.asarray(INPUTS))
    twin, its_optimizer, its_schedule = duplicate((model, optimizer, schedule))
    train(twin, its_optimizer, 1)
    its_schedule.step()
    train(twin, its_optimizer, 1)
    all_close(twin.state_dict(), trained_by_hand(2))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    all_close(model.state_dict(), trained_by_hand(2))
