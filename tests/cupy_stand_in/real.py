"""The installed CuPy's names and signatures."""

import functools
import importlib
import inspect
import operator
import re


@functools.cache
def find(path):
    """The object at a dotted path such as ``cupy.linalg.svd``, or an ``AttributeError``."""
    root, _, rest = path.partition(".")
    if path.startswith(("cupyx.scipy.special", "cupyx.scipy.sparse")):
        importlib.import_module(".".join(path.split(".")[:3]))
    found = importlib.import_module(root)
    return operator.attrgetter(rest)(found) if rest else found


def _documented(thing):
    """Cython puts a signature, with C types, on the first line of the docstring."""
    listed = re.match(r"[\w.]+\((.*?)\)(?: ->|$)", thing.__doc__.lstrip(), re.MULTILINE)[1]
    parts = [part.strip().partition("=") for part in listed.replace("\\", "").split(",") if part.strip()]
    names = [name.split(":")[0].split()[-1] + ("=None" if default else "") for name, default, _ in parts]
    return inspect.signature(eval(f"lambda {', '.join(names)}: None"))


@functools.cache
def signature(path):
    thing = find(path)
    if isinstance(thing, find("cupy.ufunc")):
        return inspect.signature(eval(f"lambda {''.join(f'x{n}, ' for n in range(thing.nin))}/, out=None: None"))
    if path == "cupy.ndarray":  # its own signature is (*args, **kwargs)
        return _documented(thing)
    try:
        return inspect.signature(thing)
    except ValueError:
        return _documented(thing)


@functools.cache
def bind(path, count, keywords):
    """Raise unless the real callable takes this many positional arguments and these keywords."""
    try:
        signature(path).bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError as error:
        raise AssertionError(f"{path}{signature(path)}: {error}") from None


def checked(path, function):
    """``function``, which refuses any call that the real one would not bind."""
    find(path)

    def call(*args, **options):
        bind(path, len(args), tuple(options))
        return function(*args, **options)

    return call


def imitates(path):
    """Check each public method of a class against the real class."""

    def decorate(cls):
        for name, member in list(vars(cls).items()):
            if name == "__dlpack__" or not name.startswith("_"):
                find(f"{path}.{name}")
                if inspect.isfunction(member):
                    setattr(cls, name, checked(f"{path}.{name}", member))
        return cls

    return decorate
