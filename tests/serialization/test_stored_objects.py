"""The pickled objects of each release open, and go on as they did then."""

import pickle

import numpy as np
import pytest

import ndtensor.torch as torch
from tests.serialization.samples import DATA
from tests.serialization.stored_objects import USES, plain

READERS = {
    "objects.pt": lambda path: torch.load(path, weights_only=False),
    "objects.pickle": lambda path: pickle.loads(path.read_bytes()),
}


def agree(got, want):
    if isinstance(want, list):
        return isinstance(got, list) and len(got) == len(want) and all(map(agree, got, want))
    return got == want or np.isclose(got, want, rtol=1e-6, atol=1e-9, equal_nan=True)


@pytest.mark.parametrize("file", READERS)
@pytest.mark.parametrize(("release", "lacks"), [("0.1", {"distribution", "scaler"}), ("0.2", set())])
def test_objects_of_a_release_go_on(file, release, lacks):
    cases = READERS[file](DATA / f"saved-{release}" / file)
    assert {kind for kind, *_ in cases} == set(USES) - lacks
    assert [(kind, name) for kind, name, given, want in cases if not agree(plain(USES[kind](*given)), want)] == []
