"""The public names: each is a promise, so none appears, changes or goes by accident."""

import inspect
import pickle
import re

import pytest

import ndtensor as xp
from ndtensor.backend import Backend
from tests.surface import listing

VOCABULARIES = pytest.mark.parametrize("part", ["ndtensor", "torch"])


def differences(promised, present):
    """What separates two listings, in words."""

    def by_name(lines):
        return {re.match(r"(\(\)\.|[^(:=])+", line).group().strip(): line for line in lines}

    old, new = by_name(promised), by_name(present)
    return [
        *(f"removed  {old[name]}" for name in old if name not in new),
        *(f"changed  {old[name]}\n     to  {new[name]}" for name in old if new.get(name, old[name]) != old[name]),
        *(f"added    {new[name]}" for name in new if name not in old),
    ]


def functions(part):
    """Each public function, method and property getter with its path."""
    for path, thing in listing.entries(part):
        function = thing.fget if isinstance(thing, property) else thing
        if inspect.isfunction(function) or inspect.ismethod(function):
            yield path, function


def is_special(path):
    return path.rpartition(".")[2].startswith("__")


@pytest.mark.parametrize("part", listing.PARTS)
def test_the_surface_is_the_snapshot(part):
    found = differences(listing.snapshot(part).read_text(encoding="utf-8").splitlines(), listing.lines(part).values())
    if found:
        advice = (
            "A removal, or a change that refuses a call which used to work, breaks a promise to users. An addition "
            "makes a new one. If that is meant, run `python -m tests.surface.listing` and say so in the changelog."
        )
        pytest.fail("\n".join([f"The public surface differs from {part}.txt:", *found, advice]), pytrace=False)


def test_differences_are_told_apart():
    promised = ["m.f(x, /)", "m.g(): class", "m.g().size: property", "m.h(x)"]
    present = ["m.f(x, /, y=1)", "m.g(): class", "m.h(x)", "m.k = m.g"]
    assert differences(promised, present) == [
        "removed  m.g().size: property",
        "changed  m.f(x, /)\n     to  m.f(x, /, y=1)",
        "added    m.k = m.g",
    ]


@VOCABULARIES
def test_no_module_leaks_a_name(part):
    leaked = [
        f"{module.__name__}.{name}"
        for module in listing.modules(part)
        for name in sorted({*vars(module), *dir(module)} - listing.declared(module))
        if not name.startswith("_") and not listing.is_submodule(module, name)
    ]
    assert not leaked, "import these under a private name, or list them in __all__:\n" + "\n".join(leaked)


@VOCABULARIES
def test_everything_has_a_docstring(part):
    def is_documented(path, function):
        owner, _, name = path.rpartition(".")
        bases = next((cls.__mro__ for cls, home in listing.homes().items() if home == owner), ())
        if Backend in bases and name in xp.__all__:  # a kernel, which the standard describes
            return True
        return function.__doc__ or any(name in vars(base) and getattr(base, name).__doc__ for base in bases)

    bare = [module.__name__ for module in listing.modules(part) if not module.__doc__]
    bare += [path for path, cls in listing.entries(part) if inspect.isclass(cls) and not cls.__doc__]
    bare += [path for path, function in functions(part) if not (is_special(path) or is_documented(path, function))]
    assert not bare, "\n".join(bare)


@VOCABULARIES
def test_every_function_has_types(part):
    def is_typed(function):
        found = inspect.signature(function)
        taken = [each for each in found.parameters.values() if each.name not in ("self", "cls")]
        return found.return_annotation is not found.empty and all(each.annotation is not each.empty for each in taken)

    bare = [path for path, function in functions(part) if not (is_special(path) or is_typed(function))]
    assert not bare, "\n".join(bare)


@VOCABULARIES
def test_no_function_goes_by_the_name_of_its_wrapper(part):
    """Python puts ``__qualname__`` in the error for a wrong call, and pickles a function by it."""
    misnamed = [
        f"{path} is {thing.__qualname__}"
        for path, thing in listing.entries(part)
        if inspect.isfunction(thing) and re.search(r"<|^_(?!_)[^.]*$", thing.__qualname__)
    ]
    assert not misnamed, "\n".join(misnamed)


def test_a_function_pickles_under_a_public_path():
    """A saved model may hold one as an attribute, and must load after the private modules have moved."""
    for path, thing in listing.exports("ndtensor"):
        if inspect.isfunction(thing) and not path.startswith("ndtensor.backend."):
            assert "._" not in thing.__module__ and pickle.loads(pickle.dumps(thing)) is thing, path


def test_errors_name_the_function_that_was_called():
    # The standard sets the error of the first. The others name the op that they are made of.
    exempt = {xp.from_dlpack, xp.allclose, xp.outer, xp.trace, xp.vdot, xp.sparse.issparse}
    for path, function in listing.exports("ndtensor"):
        is_ours = inspect.isfunction(function) and not path.startswith("ndtensor.scipy.")  # those have SciPy's errors
        taken = inspect.signature(function).parameters if is_ours else {}
        needed = [name for name, each in taken.items() if each.default is each.empty]
        if needed in (["x"], ["x1", "x2"]) and function not in exempt:
            named = f"^{function.__name__}: "
            with pytest.raises(TypeError, match=named):
                function(*["text"] * len(needed))
            if "axis" in taken and needed == ["x"]:
                with pytest.raises((IndexError, ValueError), match=named):
                    function(xp.ones((2, 2)), axis=7)
