"""New pickles name only public modules, and those of release 0.1 that name private ones still open."""

import inspect
import pickle
import pkgutil
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor._core.legacy_names import LEGACY_NAMES, current_name
from tests.serialization import stored_objects
from tests.serialization.public_objects import contents, named, private_modules, resolve, returned
from tests.serialization.samples import DATA
from tests.serialization.test_stored_objects import READERS
from tests.support import run_python
from tests.surface import listing

FOLDER = DATA / "private-names-0.1"


def leaks(objects):
    return {label: found for label, thing in objects.items() if (found := private_modules(thing))}


def test_a_private_module_is_found():
    assert leaks({"private": [current_name], "public": [xp.sin]}) == {"private": {"ndtensor._core.legacy_names"}}


def test_no_public_name_pickles_under_a_private_module():
    assert leaks(named()) == {}


@pytest.mark.filterwarnings("ignore")
def test_no_instance_pickles_under_a_private_module(two_gpus):
    stored = {name: given for _, name, given in stored_objects.objects()}
    assert leaks(returned() | stored) == {}


def test_no_public_function_returns_a_private_tuple_or_dataclass():
    """Goes by the annotations, so that a new function is covered without a line in ``returned``."""
    found, seen = set(), set()
    for part in ("ndtensor", "torch"):
        for _, thing in listing.entries(part):
            while hasattr(thing, "__wrapped__"):
                thing = thing.__wrapped__
            result = getattr(thing, "__globals__", {}).get(getattr(thing, "__annotations__", {}).get("return"))
            if hasattr(result, "_fields") or hasattr(result, "__dataclass_fields__"):
                seen.add(result)
                found |= private_modules(result)
    assert xp.return_types.SVDResult in seen and not found


@pytest.mark.parametrize("file", READERS)
def test_the_first_releases_private_names_open(file):
    names, objects = READERS[file](FOLDER / file)
    for path in [path for path in names if inspect.ismodule(resolve(path))]:  # 0.1 had objects with the same flags
        assert names.pop(path).is_available() is resolve(path).is_available()
    constants = {path for path, thing in names.items() if not callable(thing)}
    assert [path for path in names.keys() - constants if names[path] != resolve(path)] == []
    assert [path for path in constants if contents(names[path]) != contents(resolve(path))] == []
    assert [label for label, (thing, want) in objects.items() if contents(thing) != want] == []


def test_a_legacy_name_opens_before_ndtensor_is_imported():
    code = """
        import pickle
        print(pickle.loads(b"cndtensor._ops.sets\\nUniqueAllResult\\n.").__module__)
        print(pickle.loads(b"cndtensor.torch._algebra\\n_PLU\\n.").__module__)
    """
    assert run_python(code).split() == ["ndtensor.return_types", "ndtensor.torch.return_types"]


def test_the_safe_loader_opens_an_allowed_class_under_its_legacy_name():
    trusted = torch.load(FOLDER / "safe.pt", weights_only=False)
    with pytest.raises(pickle.UnpicklingError, match=r"ndtensor\.return_types\.EigResult"):
        torch.load(FOLDER / "safe.pt")
    with xp.serialization.safe_globals([type(thing) for thing in trusted.values()]):
        loaded = torch.load(FOLDER / "safe.pt")
    assert contents(list(loaded.values())) == contents(list(trusted.values()))


def test_each_legacy_name_is_the_object_at_its_public_path():
    for module, names in LEGACY_NAMES.items():
        for name, path in names.items():
            thing = pkgutil.resolve_name(f"{module}:{name}")
            assert thing is pkgutil.resolve_name(path), path
            assert f"{thing.__module__}.{thing.__qualname__}" == current_name(module, name)


def test_no_legacy_module_hides_a_real_one():
    for module in LEGACY_NAMES:
        if pkgutil.resolve_name(f"{module}:").__spec__ is None:
            folder = Path(xp.__file__).parents[1].joinpath(*module.split(".")[:-1])
            assert PathFinder.find_spec(module, [str(folder)]) is None, f"{module} is in LEGACY_NAMES; rename the file"
