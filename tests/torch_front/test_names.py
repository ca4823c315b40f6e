"""A public name of ``ndtensor.torch`` exists only where PyTorch has it, and takes PyTorch's arguments."""

import enum
import importlib
import inspect
import pickle
import pkgutil
import re
from inspect import Parameter

import pytest

import ndtensor.torch as T

PATHS = [T.__name__] + [m.name for m in pkgutil.walk_packages(T.__path__, f"{T.__name__}.") if "._" not in m.name]
PATHS += [f"{package.__name__}.{name}" for package in (T.distributions, T.optim) for name in package._PARTS]

# Where a call that is written for our signature would not work in PyTorch.
DEPARTURES = {
    "torch.install",
    "torch.backends.cuda.is_available",  # 0.1 had both questions for each library
    "torch.backends.cudnn.is_built",
    "torch.cuda.amp.autocast(dtype)",  # float16 in both
    "torch.distributions.half_cauchy.HalfCauchy.icdf(value)",  # PyTorch calls it prob in these two alone
    "torch.distributions.half_normal.HalfNormal.icdf(value)",
    "torch.distributions.geometric.Geometric.param_shape",  # PyTorch has it in their kin
    "torch.distributions.relaxed_bernoulli.RelaxedBernoulli.param_shape",
    "torch.distributions.relaxed_categorical.RelaxedOneHotCategorical.param_shape",
    "torch.uninstall",
    "torch.hub.load_state_dict_from_url(weights_only)",  # a download may not run code unless it is allowed to
    "torch.serialization.save(compact)",  # an option of ndtensor's own
    "torch.serialization.save(durable)",  # and another
    "torch.utils.data.sampler.Sampler(data_source)",  # PyTorch took it until lately, and subclasses still pass it
    "torch.utils.data.dataset.random_split(generator)",  # None stands for the default generator
    "torch.nn.utils.rnn.PackedSequence(batch_sizes)",  # PyTorch refuses its own default
    # Named tuples take their fields one by one, and PyTorch's result types take one sequence.
    *(
        f"torch.return_types.{name}({field})"
        for name in T.return_types.__all__
        for field in getattr(T.return_types, name)._fields
    ),
}


def is_of(departure, path):
    """Whether this is the innermost module on the way to a name."""
    return max([each for each in PATHS if f"ndtensor.{departure}".startswith(f"{each}.")], key=len) == path


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_") and hasattr(owner, name)}


def is_of_the_front(thing):
    """False for what is shared with ``ndtensor``, whose signatures serve both vocabularies."""
    return (
        inspect.isclass(thing) or inspect.isfunction(thing) or inspect.ismethod(thing)
    ) and thing.__module__.startswith(T.__name__)


def has_member(cls, name):
    """Whether the class has the name, or gives it to its instances."""
    if hasattr(cls, name):
        return True
    sources = (inspect.getsource(base) for base in cls.__mro__[:-1] if base.__module__.startswith("torch."))
    return any(re.search(rf"self\.{name}\b", source) for source in sources)


def misfits(ours, theirs):
    """Our parameters that PyTorch lacks, or has in another place or with another default. We may lack some of its."""
    try:
        wanted = inspect.signature(theirs).parameters
    except (TypeError, ValueError):  # written in C
        return
    kinds = {each.kind for each in wanted.values()}
    if getattr(theirs, "__name__", "") == "_forward_unimplemented":
        return
    for at, (name, own) in enumerate(inspect.signature(ours).parameters.items()):
        if name == "self" or own.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD, Parameter.POSITIONAL_ONLY):
            continue
        if name not in wanted:
            fits = Parameter.VAR_KEYWORD in kinds
        else:
            defaults = [getattr(each.default, "__name__", each.default) for each in (own, wanted[name])]
            placed = own.kind is Parameter.KEYWORD_ONLY or Parameter.VAR_POSITIONAL in kinds
            fits = defaults[0] == defaults[1] and (placed or list(wanted).index(name) == at)
        if not fits:
            yield name


def test_a_misfit_is_found():
    assert list(misfits(lambda a, c, b, d=1, *, e, f: 0, lambda a, b, c, d=2, f=Parameter.empty: 0)) == list("cbde")


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", PATHS)
def test_names_and_signatures_are_pytorchs(path):
    home, found = path.removeprefix("ndtensor."), []
    theirs = importlib.import_module(home)
    for name, thing in public(importlib.import_module(path)).items():
        if inspect.ismodule(thing) and thing.__name__ == f"{path}.{name}":
            continue
        if not hasattr(theirs, name):
            found.append(f"{home}.{name}")
        elif isinstance(thing, enum.EnumType):  # PyTorch keeps the members only in the module
            strays = [key for key in thing.__members__ if not isinstance(getattr(theirs, key), getattr(theirs, name))]
            found += [f"{home}.{name}.{key}" for key in strays]
        elif is_of_the_front(thing) and thing.__module__ == path:
            other = getattr(theirs, name)
            found += [f"{home}.{name}({each})" for each in misfits(thing, other)]
            for key, member in public(thing).items() if inspect.isclass(thing) else ():
                if not ((issubclass(thing, T.Tensor) and hasattr(T.Tensor, key)) or has_member(other, key)):
                    found.append(f"{home}.{name}.{key}")
                elif inspect.isroutine(member) and is_of_the_front(member):
                    found += [f"{home}.{name}.{key}({each})" for each in misfits(member, getattr(other, key))]
    assert set(found) == {each for each in DEPARTURES if is_of(each, path)}


@pytest.mark.parametrize("path", PATHS)
def test_a_module_pickles_its_names_by_a_public_path_and_refuses_others(path):
    module = importlib.import_module(path)
    for thing in filter(is_of_the_front, public(module).values()):
        assert "._" not in thing.__module__
        assert pickle.loads(pickle.dumps(thing)) is thing
    with pytest.raises(AttributeError, match=rf"{path}' .*'nested'.*not offered"):
        _ = module.nested


def test_help_shows_how_to_call():
    def shown(function):
        return list(inspect.signature(function).parameters)

    assert shown(T.pow) == ["input", "exponent", "out"]
    assert shown(T.transpose) == ["input", "dim0", "dim1"]
    assert shown(T.linalg.inv) == ["A", "out"]
    assert shown(T.nn.functional.conv2d)[:3] == ["input", "weight", "bias"]
    assert shown(T.nn.MSELoss().forward) == ["input", "target"]
    assert [T.cat.__name__, T.sigmoid.__name__, T.special.bessel_j0.__name__] == ["cat", "sigmoid", "bessel_j0"]
    assert "``input + alpha * other``" in T.add.__doc__
