"""What a user can get hold of and pickle: every public name, and instances of the classes that calls return.

``python -m tests.serialization.public_objects FOLDER`` writes those whose pickles name a private module. Run on release
0.1, it made tests/data/private-names-0.1.
"""

import dataclasses
import functools
import importlib
import inspect
import io
import pickle
import sys
from pathlib import Path

import ndtensor as xp
import ndtensor.torch as torch
from ndtensor.torch import nn, optim
from ndtensor.torch.utils import data
from tests.surface import listing

UNPICKLABLE = {"ndtensor.backend.one_blas_thread"}  # it holds a lock


def private_modules(thing):
    """Those of ndtensor's that the object's pickle names."""
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(thing))).load()
    return {module for module in found if module.startswith("ndtensor.") and "._" in module}


def resolve(path):
    return functools.reduce(getattr, path.split(".")[1:], importlib.import_module("ndtensor"))


def named():
    """Each export by its path, and each method but those that a class inherits from a private base."""
    found = {}
    for part in ("ndtensor", "torch"):
        for path, thing in listing.exports(part):
            if path.startswith("ndtensor.") and path not in UNPICKLABLE:
                found[path] = thing
                if inspect.isclass(thing) and listing.homes().get(thing) == path:
                    methods = {name: getattr(thing, name) for name, _ in listing.members(thing) if name in vars(thing)}
                    found |= {f"{path}.{name}": each for name, each in methods.items() if inspect.isfunction(each)}
    return found


def _worker_info(sample):
    return dataclasses.replace(data.get_worker_info(), seed=0)


def _raised(function, *arguments):
    try:
        function(*arguments)
    except RuntimeError as error:
        return error
    raise AssertionError(f"{function} did not raise")


def returned():
    """An instance of each class that is reached by a call. It needs the ``cuda`` device, or the stand-in for it."""
    m, layer = xp.asarray([[2.0, 1.0], [1.0, 3.0]], device="cpu"), nn.Linear(2, 2, device="cpu")
    return {
        **{f.__name__: f(m) for f in (xp.linalg.eigh, xp.linalg.qr, xp.linalg.slogdet, xp.linalg.svd)},
        **{f.__name__: f(m) for f in (xp.unique_all, xp.unique_counts, xp.unique_inverse)},
        **{f"torch.{f.__name__}": f(m) for f in (torch.linalg.lu, torch.linalg.lu_factor, torch.svd, torch.aminmax)},
        "lstsq": xp.linalg.lstsq(m, m),
        "torch.lstsq": torch.linalg.lstsq(m, m),
        "sort": m.sort(),
        "histogram": m.histogram(2),
        "flat": m.flat,
        "finfo": xp.finfo(xp.float32),
        "iinfo": xp.iinfo(xp.int8),
        "info": xp.__array_namespace_info__(),
        "no_grad": xp.no_grad(),
        "enable_grad": xp.enable_grad(),
        "context": xp.autograd.FunctionCtx.__new__(xp.autograd.FunctionCtx),
        "incompatible keys": layer.load_state_dict({}, strict=False),
        "module hook": nn.Identity().register_forward_hook(slice),
        "optimizer hook": optim.SGD(layer.parameters()).register_step_post_hook(slice),
        "worker": next(iter(data.DataLoader([0], num_workers=1, collate_fn=_worker_info))),
        "mixed devices": _raised(xp.add, m, m.to("cuda")),
        "stray layer": _raised(layer, m.float().to("cuda")),
    }


def contents(thing):
    """An object's state as plain values, to compare across releases."""
    if isinstance(thing, xp.Tensor):
        return thing.tolist()
    if isinstance(thing, BaseException):
        return thing.args
    if isinstance(thing, list | tuple):
        return [getattr(thing, "_fields", None), *map(contents, thing)]
    if listing.is_ours(type(thing)):
        return {name: contents(value) for name, value in vars(thing).items()}
    return thing


def _was_private(thing):
    try:
        return private_modules(thing)
    except pickle.PicklingError:
        return False


def _opens_safely(thing):
    torch.save(thing, file := io.BytesIO())
    try:
        with xp.serialization.safe_globals([type(thing)]):
            torch.load(io.BytesIO(file.getvalue()))
    except pickle.UnpicklingError:
        return False
    return True


def write(folder):
    names = {path: thing for path, thing in named().items() if _was_private(thing)}
    objects = {label: (thing, contents(thing)) for label, thing in returned().items() if _was_private(thing)}
    (folder / "objects.pickle").write_bytes(pickle.dumps((names, objects), 4))
    names = {path: thing for path, thing in names.items() if ".Size." not in path}  # a checkpoint cannot hold these
    torch.save((names, objects), folder / "objects.pt")
    torch.save({label: thing for label, (thing, _) in objects.items() if _opens_safely(thing)}, folder / "safe.pt")


if __name__ == "__main__":
    from tests import cupy_stand_in

    with cupy_stand_in.two_gpus():
        write(Path(sys.argv[1]))
