"""A call that is spelled as in NumPy or PyTorch is told how it is spelled here."""

import operator

import pytest

import ndtensor as xp
from ndtensor._interop.spellings import IN_TORCH, INSTEAD


def test_the_advice_names_something_that_exists():
    for name in INSTEAD.keys() - {"round"}:
        with pytest.raises(AttributeError, match=f"'{name}'; use ndtensor") as caught:
            getattr(xp, name)
        assert operator.attrgetter(str(caught.value).partition("use ndtensor.")[2])(xp) is not None


def test_pytorchs_modules_are_pointed_to():
    import ndtensor.torch as torch

    for name in set(IN_TORCH) - {"torch"}:
        with pytest.raises(AttributeError, match=r"import ndtensor\.torch"):
            getattr(xp, name)
        assert hasattr(torch, name)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: xp.nonsense, AttributeError, "'nonsense'$"),
        (lambda: xp.random.default_rng(0), AttributeError, r"random\.Generator\(seed\)"),
        (lambda: xp.save("a.npy", xp.ones(1)), TypeError, r"save\(x, path\)"),
        (lambda: xp.load("a.safetensors", device="cpu"), TypeError, "'device'; pass map_location"),
        (lambda: xp.load("a.npy", mmap_mode="r"), TypeError, "mmap=True"),
    ],
)
def test_other_libraries_calls(call, error, words):
    with pytest.raises(error, match=words):
        call()
