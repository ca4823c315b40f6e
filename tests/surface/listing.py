"""Lists the public surface. ``python -m tests.surface.listing`` writes it to the snapshots beside this file.

A line holds only what is the same on every Python and NumPy: no annotations, and no members of their classes.
"""

import argparse
import enum
import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np

import ndtensor as xp
from ndtensor import _cli
from ndtensor._ops.sparse.stored import _Indices

FOLDER = Path(__file__).parent
PLUGINS = ("ndtensor_cupy", "ndtensor_dask", "ndtensor_numpy")
PARTS = ("ndtensor", "torch", "command")

# `import *` would make these slow, shadow a name or bring what only IPython calls, so `__all__` leaves them out.
UNLISTED = {
    "ndtensor": {"bfloat16", "lib", "load_ipython_extension", "unload_ipython_extension"},
    "ndtensor.torch": {"bfloat16"},
}

# Special methods that promise nothing, or that the line of the class covers.
PLUMBING = {"annotate_func", "dir", "getstate", "init", "init_subclass", "new", "repr", "setstate", "str"}

# Objects whose class has no public name.
RETURNED = {
    "ndtensor.__array_namespace_info__()": xp.__array_namespace_info__,
    "ndtensor.finfo()": lambda: xp.finfo(xp.float32),
    "ndtensor.iinfo()": lambda: xp.iinfo(xp.int8),
    "ndtensor.Tensor.flat": lambda: xp.ones(1).flat,
    "ndtensor.Tensor.register_hook()": lambda: xp.ones(1, requires_grad=True).register_hook(print),
    "ndtensor.Tensor.size": lambda: xp.ones(1).size,
}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("ndtensor")


def _walk(name):
    module = importlib.import_module(name)
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            yield from _walk(f"{name}.{child.name}")


@functools.cache
def modules(part):
    """The modules that can be imported without an underscore, outermost first."""
    found = [module for root in ("ndtensor", *PLUGINS) for module in _walk(root)]
    chosen = [module for module in found if module.__name__.startswith("ndtensor.torch") == (part == "torch")]
    return sorted(chosen, key=lambda module: (module.__name__.count("."), module.__name__))


def declared(module):
    return {*getattr(module, "__all__", ()), *UNLISTED.get(module.__name__, ())}


def is_submodule(module, name):
    found = getattr(module, name)
    return inspect.ismodule(found) and found.__name__ == f"{module.__name__}.{name}"


def exports(part):
    for module in modules(part):
        for name in sorted(declared(module)):
            if not is_submodule(module, name):
                yield f"{module.__name__}.{name}", getattr(module, name)


@functools.cache
def homes():
    """The first public name of each class."""
    found = {}
    for part in ("ndtensor", "torch"):
        for path, thing in exports(part):
            if inspect.isclass(thing) and is_ours(thing):
                found.setdefault(thing, path)
    return found


def _is_written_here(member):
    """False for the special methods that Python or a decorator supplies."""
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    if not inspect.isfunction(function) or not function.__code__.co_filename.endswith(".py"):
        return False
    return function.__globals__["__name__"].startswith("ndtensor")


def members(cls):
    """What a class adds to its public bases. An attribute that is only annotated is ``None``."""
    inherited = {base for public in cls.__mro__[1:] if public in homes() for base in public.__mro__}
    found = {}
    for base in reversed(cls.__mro__):
        if is_ours(base) and base not in inherited:
            found |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    for name, member in sorted(found.items()):
        if name.startswith("__") and name.strip("_") not in PLUMBING:
            if _is_written_here(member):
                yield name, member
        elif not name.startswith("_") and (member is None or hasattr(cls, name)):
            yield name, getattr(cls, name) if isinstance(member, classmethod | staticmethod | _Indices) else member


def entries(part):
    """Each public path with what it names."""
    for path, thing in exports(part):
        yield path, thing
        if inspect.isclass(thing) and homes().get(thing) == path and not path.startswith(PLUGINS):
            yield from ((f"{path}.{name}", member) for name, member in members(thing))
    if part == "ndtensor":
        for path, make in RETURNED.items():
            yield from ((f"{path}.{name}", member) for name, member in members(type(make())))


def _default(value):
    if isinstance(value, enum.Enum | np.dtype):
        return value.name
    if isinstance(value, tuple):
        return f"({', '.join(map(_default, value))}{',' * (len(value) == 1)})"
    return repr(value) if value is None or type(value) in (bool, int, float, str) else "..."


def signature(function, method=False):
    found, parts, previous = list(inspect.signature(function).parameters.values()), [], None
    if method and found and found[0].kind is not found[0].VAR_POSITIONAL:
        del found[0]
    for each in found:
        if previous is each.POSITIONAL_ONLY and each.kind is not previous:
            parts.append("/")
        if each.kind is each.KEYWORD_ONLY and previous not in (each.KEYWORD_ONLY, each.VAR_POSITIONAL):
            parts.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        parts.append(stars + each.name + ("" if each.default is each.empty else f"={_default(each.default)}"))
        previous = each.kind
    return f"({', '.join(parts + ['/'] * (previous is inspect.Parameter.POSITIONAL_ONLY))})"


def _constructor(cls):
    if hasattr(cls, "_fields"):
        return signature(cls)
    if issubclass(cls, enum.Enum) or getattr(cls, "_is_protocol", False):
        return ""
    for base in filter(is_ours, cls.__mro__):
        for name in ("__init__", "__new__"):
            if name in vars(base):
                return signature(getattr(base, name), method=True)
    return ""


def _describe_class(path, cls):
    if homes()[cls] != path:
        return f" = {homes()[cls]}"
    bases = [base for base in cls.__mro__[1:] if base in homes() or base.__module__ in ("builtins", "_pickle")]
    nearest = [base for base in bases[:-1] if not any(other is not base and base in other.__mro__ for other in bases)]
    return f"{_constructor(cls)}: class" + "".join(f", a {homes().get(base, base.__name__)}" for base in nearest)


def _describe(path, thing, method):
    if inspect.isclass(thing) and thing in homes():
        return _describe_class(path, thing)
    if isinstance(thing, property):
        return ": property" + ", settable" * (thing.fset is not None)
    if method and re.search(r"\.__(?!array|call|dlpack)\w+__$", path):  # Python passes the arguments by position
        return ""
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        return signature(thing, method and inspect.isfunction(thing))
    return ": attribute"


def _command_lines(path, parser):
    yield path, ""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _command_lines(f"{path} {name}", command)
        elif action.option_strings:
            yield f"{path} {' '.join(action.option_strings)}", "" if action.nargs == 0 else ": takes a value"
        else:
            position = [each for each in parser._actions if not each.option_strings].index(action) + 1
            yield f"{path} {action.metavar or action.dest}", f": argument {position}"


def lines(part):
    """The line of the snapshot for each public name."""
    if part == "command":
        return {path: path + rest for path, rest in _command_lines("ndtensor", _cli._parser())}
    found = {module.__name__: f"{module.__name__}: module" for module in modules(part)}
    classes = {path: cls for cls, path in homes().items()}
    for path, thing in entries(part):
        owner, _, name = path.rpartition(".")
        static = owner in classes and isinstance(inspect.getattr_static(classes[owner], name, None), staticmethod)
        found[path] = path + _describe(path, thing, (owner in classes or owner in RETURNED) and not static)
    return dict(sorted(found.items()))


def snapshot(part):
    return FOLDER / f"{part}.txt"


if __name__ == "__main__":
    for part in PARTS:
        snapshot(part).write_text("".join(f"{line}\n" for line in lines(part).values()), encoding="utf-8")
